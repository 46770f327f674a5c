/* A private thread pool with one operation. It survives fork, which GNU OpenMP does not. */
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

int64_t nnkit_nanoseconds(void);

#endif
