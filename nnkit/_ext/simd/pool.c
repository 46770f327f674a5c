/* The caller works too, and tasks are claimed one at a time, so a worker that is asleep or
 * descheduled delays nobody. One loop has the workers at a time; any other runs on its caller. */
#define _GNU_SOURCE
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

enum {
    PAUSE_NS = 20000,    /* a waiting thread spins this long before it offers its core, */
    SPIN_NS = 1000000,   /* and a worker sleeps after this long */
    POLL_NS = 200000000, /* between checks for Ctrl-C */
};

#if defined(__x86_64__)
#include <xmmintrin.h>
static const uint64_t FLUSH_DENORMALS = 0x8040;
static uint64_t float_mode(void) { return _mm_getcsr(); }
static void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
static void relax(void) { _mm_pause(); }
#elif defined(__aarch64__)
static const uint64_t FLUSH_DENORMALS = 1 << 24;
static uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static void relax(void) { __asm__ volatile("yield"); }
#else
static const uint64_t FLUSH_DENORMALS = 0;
static uint64_t float_mode(void) { return 0; }
static void set_float_mode(uint64_t mode) { (void)mode; }
static void relax(void) {}
#endif

static struct {
    /* A successful claim proves that `loop` is live: its caller waits for `unfinished` to be 0. */
    _Alignas(64) atomic_ptrdiff_t unclaimed;
    const Loop *loop;
    uint64_t mode;
    _Alignas(64) atomic_ptrdiff_t unfinished;
    _Alignas(64) atomic_int sleepers, stopping, taken;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    int threads, workers; /* as asked for, and as started */
    pthread_t handles[NNKIT_MAX_THREADS];
} pool = {.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Waits for a moment, and returns how long the wait that began at `start` has lasted. */
static int64_t idle(int64_t start) {
    int64_t waited = now() - start;
    if (waited < PAUSE_NS) relax();
    else sched_yield();
    return waited;
}

static int run_one_task(intptr_t thread) {
    ptrdiff_t left = atomic_load(&pool.unclaimed);
    while (left > 0 && !atomic_compare_exchange_weak(&pool.unclaimed, &left, left - 1)) {}
    if (left <= 0) return 0;
    const Loop *loop = pool.loop;
    if (thread > 0 && float_mode() != pool.mode) set_float_mode(pool.mode);
    loop->task(loop->job, loop->count - left, loop->scratch + thread * loop->scratch_bytes);
    atomic_fetch_sub(&pool.unfinished, 1);
    return 1;
}

static int has_news(void) { return atomic_load(&pool.unclaimed) > 0 || atomic_load(&pool.stopping); }

static void *work(void *thread) {
    while (!atomic_load(&pool.stopping)) {
        while (run_one_task((intptr_t)thread)) {}
        int64_t start = now();
        while (!has_news() && idle(start) < SPIN_NS) {}
        if (has_news()) continue;
        pthread_mutex_lock(&pool.mutex);
        atomic_fetch_add(&pool.sleepers, 1);
        if (!has_news()) pthread_cond_wait(&pool.wake, &pool.mutex);
        atomic_fetch_sub(&pool.sleepers, 1);
        pthread_mutex_unlock(&pool.mutex);
    }
    return NULL;
}

static void wake_workers(void) {
    if (atomic_load(&pool.sleepers) == 0) return;
    pthread_mutex_lock(&pool.mutex);
    pthread_cond_broadcast(&pool.wake);
    pthread_mutex_unlock(&pool.mutex);
}

/* A forked child has none of the workers, and may have inherited any state. */
static void forget_workers(void) {
    pool.unclaimed = pool.unfinished = pool.sleepers = pool.stopping = pool.taken = 0;
    pool.threads = pool.workers = 0;
    pthread_mutex_init(&pool.mutex, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

static void restart_workers(int threads) {
    atomic_store(&pool.stopping, 1);
    wake_workers();
    while (pool.workers > 0) pthread_join(pool.handles[--pool.workers], NULL);
    atomic_store(&pool.stopping, 0);

    /* Signals are for Python's threads. If the system refuses a thread, fewer do the work. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (intptr_t thread = 1; thread < threads; thread++) {
        if (pthread_create(&pool.handles[pool.workers], NULL, work, (void *)thread) != 0) break;
        pool.workers++;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pool.threads = threads;
}

typedef struct {
    int64_t next_poll;
    uint64_t mode; /* the caller's own, which Python's signal handlers must see */
} Caller;

static int is_interrupted(const Loop *loop, Caller *caller) {
    if (now() < caller->next_poll) return 0;
    set_float_mode(caller->mode);
    int interrupted = loop->interrupted();
    set_float_mode(caller->mode | FLUSH_DENORMALS);
    caller->next_poll = now() + POLL_NS;
    return interrupted;
}

static int run_alone(const Loop *loop, Caller *caller) {
    for (ptrdiff_t index = 0; index < loop->count; index++) {
        if (index > 0 && is_interrupted(loop, caller)) return -1;
        loop->task(loop->job, index, loop->scratch);
    }
    return 0;
}

static int run_together(const Loop *loop, Caller *caller) {
    int status = 0;
    if (pool.threads != loop->threads) restart_workers(loop->threads);
    pool.loop = loop;
    pool.mode = caller->mode | FLUSH_DENORMALS;
    atomic_store(&pool.unfinished, loop->count);
    atomic_store(&pool.unclaimed, loop->count);
    wake_workers();
    while (run_one_task(0))
        if (is_interrupted(loop, caller)) {
            atomic_fetch_sub(&pool.unfinished, atomic_exchange(&pool.unclaimed, 0));
            status = -1;
        }
    for (int64_t start = now(); atomic_load(&pool.unfinished) > 0;) idle(start);
    return status;
}

int nnkit_parallel_for(const Loop *loop) {
    Caller caller = {loop->count > 1 ? now() + POLL_NS : 0, float_mode()};
    int status;
    set_float_mode(caller.mode | FLUSH_DENORMALS);
    if (loop->count > 1 && loop->threads > 1 && !atomic_exchange(&pool.taken, 1)) {
        status = run_together(loop, &caller);
        atomic_store(&pool.taken, 0);
    } else {
        status = run_alone(loop, &caller);
    }
    set_float_mode(caller.mode);
    return status;
}
