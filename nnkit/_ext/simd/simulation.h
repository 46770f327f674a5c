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

/* Runs a loop on the calling thread alone, times each task, and gives it to the first of
 * `loop->threads` imagined threads that is free. Returns what `nnkit_parallel_for` does. */
int nnkit_simulate(const Loop *loop, LoopTimes *times);

#endif
