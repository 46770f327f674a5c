#include "simulation.h"

enum { HANDOVER_NS = 3000 }; /* to tell the workers of a loop, and to hear that they are done */

typedef struct {
    const Loop *loop;
    int64_t busy[NNKIT_MAX_THREADS];
} Imagined;

static void timed_task(void *pointer, ptrdiff_t index, char *scratch) {
    Imagined *pool = pointer;
    int64_t *first_free = pool->busy;
    for (int i = 1; i < pool->loop->threads; i++)
        if (pool->busy[i] < *first_free) first_free = &pool->busy[i];
    int64_t start = nnkit_nanoseconds();
    pool->loop->task(pool->loop->job, index, scratch);
    *first_free += nnkit_nanoseconds() - start;
}

int nnkit_simulate(const Loop *loop, LoopTimes *times) {
    int64_t start = nnkit_nanoseconds(), span = 0;
    Imagined pool = {loop, {0}};
    Loop alone = *loop;
    alone.task = timed_task, alone.job = &pool, alone.threads = 1;
    int status = nnkit_parallel_for(&alone);
    for (int i = 0; i < loop->threads; i++) {
        times->work_ns += pool.busy[i];
        if (pool.busy[i] > span) span = pool.busy[i];
    }
    times->loops++, times->tasks += loop->count;
    times->span_ns += span + (loop->threads > 1 ? HANDOVER_NS : 0);
    times->elapsed_ns += nnkit_nanoseconds() - start;
    return status;
}
