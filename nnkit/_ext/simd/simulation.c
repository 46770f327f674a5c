#include "simulation.h"

enum { HANDOVER_NS = 3000 }; /* to tell the workers of a loop, and to hear that they are done */

typedef struct {
    const Loop *loop;
    Imagined *pool;
    int64_t end;        /* of the tasks so far */
    int64_t *durations; /* where a loop for the background notes its tasks instead */
} Timed;

static int64_t now(const Imagined *pool) { return nnkit_nanoseconds() + pool->times.span_ns - pool->times.elapsed_ns; }
static int64_t later(int64_t a, int64_t b) { return a > b ? a : b; }

static int64_t *first_free(Imagined *pool, int first, int stop) {
    int64_t *found = &pool->free_at[first];
    for (int i = first + 1; i < stop; i++)
        if (pool->free_at[i] < *found) found = &pool->free_at[i];
    return found;
}

/* The threads from `first` on take the background's tasks whenever they are free before that time. */
static void deal_background(Imagined *pool, int first, int64_t until) {
    int64_t *thread;
    while (pool->waiting < pool->end && *(thread = first_free(pool, first, pool->threads)) < until)
        pool->background_end = later(pool->background_end, *thread += *pool->waiting++);
}

static void advance(Imagined *pool, int64_t time) {
    deal_background(pool, 1, time);
    for (int i = 0; i < pool->threads; i++) pool->free_at[i] = later(pool->free_at[i], time);
}

static void timed_task(void *pointer, ptrdiff_t index, char *scratch) {
    Timed *timed = pointer;
    int64_t start = nnkit_nanoseconds();
    timed->loop->task(timed->loop->job, index, scratch);
    int64_t duration = nnkit_nanoseconds() - start;
    timed->pool->times.work_ns += duration;
    if (timed->durations) timed->durations[index] = duration;
    else timed->end = later(timed->end, *first_free(timed->pool, 0, timed->loop->threads) += duration);
}

static int run_timed(const Loop *loop, int64_t *durations, Imagined *pool) {
    int64_t real_start = nnkit_nanoseconds(), start = now(pool);
    Timed timed = {loop, pool, start, durations};
    Loop alone = *loop;
    alone.task = timed_task, alone.job = &timed, alone.threads = 1;
    advance(pool, start);
    int status = nnkit_parallel_for(&alone);
    pool->times.loops++, pool->times.tasks += loop->count;
    pool->times.span_ns += timed.end - start + (loop->threads > 1 ? HANDOVER_NS : 0);
    pool->times.elapsed_ns += nnkit_nanoseconds() - real_start;
    return status;
}

int nnkit_simulate(const Loop *loop, Imagined *pool) { return run_timed(loop, NULL, pool); }

int nnkit_simulate_start(const Loop *loop, int64_t *durations, Imagined *pool) {
    int status = run_timed(loop, durations, pool);
    pool->waiting = durations, pool->end = durations + (status == 0 ? loop->count : 0);
    return status;
}

void nnkit_simulate_finish(Imagined *pool) {
    int64_t start = now(pool);
    advance(pool, start);
    deal_background(pool, 0, INT64_MAX);
    pool->times.span_ns += later(pool->background_end - start, 0);
}
