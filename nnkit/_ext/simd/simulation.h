/* Predicts how long the pool's loops would take on more threads than the machine has. */
#ifndef NNKIT_SIMULATION_H
#define NNKIT_SIMULATION_H

#include <stdint.h>

#include "pool.h"

typedef struct {
    int64_t loops, tasks;
    int64_t work_ns;    /* the sum of the tasks' times */
    int64_t span_ns;    /* what the loops would take, each until its last thread is done */
    int64_t elapsed_ns; /* what they took here */
} LoopTimes;

/* Imagined threads, of which the first is the caller. Times are on their clock. */
typedef struct {
    int threads;
    LoopTimes times;
    int64_t free_at[NNKIT_MAX_THREADS];
    const int64_t *waiting, *end; /* how long the background's tasks take that no thread has yet */
    int64_t background_end;       /* when those that threads have are done */
} Imagined;

/* Runs a loop on the calling thread alone, times each task, and gives it to the first imagined
 * thread that is free. Returns what `nnkit_parallel_for` does. */
int nnkit_simulate(const Loop *loop, Imagined *pool);

/* The same for the background. `durations` has room for each task, until the loop is finished. */
int nnkit_simulate_start(const Loop *loop, int64_t *durations, Imagined *pool);
void nnkit_simulate_finish(Imagined *pool);

#endif
