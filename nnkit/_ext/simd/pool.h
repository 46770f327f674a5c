/* A private thread pool for parallel loops. It survives fork, which GNU OpenMP does not. */
#ifndef NNKIT_POOL_H
#define NNKIT_POOL_H

#include <stddef.h>
#include <stdint.h>

enum { NNKIT_MAX_THREADS = 1024 };

typedef void (*Task)(void *job, ptrdiff_t index, char *scratch);

typedef struct {
    Task task;
    void *job;
    ptrdiff_t count;
    int threads;
    char *scratch; /* `scratch_bytes` for each of the threads */
    ptrdiff_t scratch_bytes;
    int (*interrupted)(void); /* asked a few times a second, on the calling thread */
} Loop;

/* Runs task(job, index, scratch) for each index below `count`, with denormals flushed to zero.
 * Returns 0, or -1 if it was interrupted and left tasks undone. */
int nnkit_parallel_for(const Loop *loop);

/* Leaves a loop to the workers' idle moments. Returns 0 if there are no workers, or they have such a
 * loop already. Otherwise the caller must keep it until it has finished it. */
int nnkit_start_background(const Loop *loop);

/* Helps with the rest, or drops that if it `cancels`. Returns 1 if all tasks have run, -1 if it was
 * cancelled or interrupted, and 0 for a loop that the workers do not have, as in a forked child. */
int nnkit_finish_background(const Loop *loop, int cancels);

int64_t nnkit_nanoseconds(void);

#endif
