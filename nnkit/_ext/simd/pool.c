/* Each thread starts on its own share of the tasks, so from one kernel to the next it meets the data
 * that its caches hold. Then it takes what others have left, so a worker that is asleep or
 * descheduled delays nobody. The caller works too. One loop has the workers at a time; any other runs on its caller.
 * A worker that would be idle, as while Python runs, takes a task of the background's loop. */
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

/* The unclaimed tasks of one thread: the first in the low half, their end in the high half. */
typedef struct { _Alignas(64) _Atomic uint64_t range; } Share;
static const uint64_t END_UNIT = UINT64_C(1) << 32;

static struct {
    /* A successful claim proves that `loop` is live: its caller waits for `unfinished` to be 0. */
    Share shares[NNKIT_MAX_THREADS];
    _Alignas(64) atomic_uint round; /* changes whenever there is news for the workers */
    const Loop *loop;
    uint64_t mode;
    _Alignas(64) atomic_ptrdiff_t unfinished;
    _Alignas(64) atomic_int sleepers, stopping, taken;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    int threads, workers; /* as asked for, and as started */
    pthread_t handles[NNKIT_MAX_THREADS];
} pool;

static struct {
    Share tasks;
    _Atomic(const Loop *) loop; /* from its start to its finish, and else NULL */
    uint64_t mode;
    atomic_ptrdiff_t unfinished;
} background;

int64_t nnkit_nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* Waits for a moment, and returns how long the wait that began at `start` has lasted. */
static int64_t idle(int64_t start) {
    int64_t waited = nnkit_nanoseconds() - start;
    if (waited < PAUSE_NS) relax();
    else sched_yield();
    return waited;
}

typedef struct {
    int64_t next_poll;
    uint64_t mode; /* the caller's own, which Python's signal handlers must see */
} Caller;

static int is_interrupted(const Loop *loop, Caller *caller) {
    if (nnkit_nanoseconds() < caller->next_poll) return 0;
    set_float_mode(caller->mode);
    int interrupted = loop->interrupted();
    set_float_mode(caller->mode | FLUSH_DENORMALS);
    caller->next_poll = nnkit_nanoseconds() + POLL_NS;
    return interrupted;
}

/* Returns a task's index, or -1. The owner takes from the front, and others from the back. */
static ptrdiff_t claim(Share *share, int is_owner) {
    uint64_t range = atomic_load(&share->range);
    while ((uint32_t)range < range >> 32)
        if (atomic_compare_exchange_weak(&share->range, &range, is_owner ? range + 1 : range - END_UNIT))
            return is_owner ? (uint32_t)range : (ptrdiff_t)(range >> 32) - 1;
    return -1;
}

/* Runs a thread's own tasks and then the others'. Only the calling thread has a `caller`; once it
 * is interrupted it drops the tasks that it claims, and returns -1. */
static int run_tasks(int thread, Caller *caller) {
    ptrdiff_t index, finished = 0;
    int status = 0;
    for (int i = 0; i < pool.threads; i++)
        for (; (index = claim(&pool.shares[(thread + i) % pool.threads], i == 0)) >= 0; finished++) {
            const Loop *loop = pool.loop;
            if (status != 0) continue;
            if (!caller && float_mode() != pool.mode) set_float_mode(pool.mode);
            loop->task(loop->job, index, loop->scratch + thread * loop->scratch_bytes);
            if (caller && is_interrupted(loop, caller)) status = -1;
        }
    if (finished) atomic_fetch_sub(&pool.unfinished, finished);
    return status;
}

/* Tells whether there was a task to run, or to drop. */
static int take_background_task(int thread, int drops) {
    ptrdiff_t index = claim(&background.tasks, 1);
    if (index < 0) return 0;
    const Loop *loop = atomic_load(&background.loop);
    if (float_mode() != background.mode) set_float_mode(background.mode);
    if (!drops) loop->task(loop->job, index, loop->scratch + thread * loop->scratch_bytes);
    atomic_fetch_sub(&background.unfinished, 1);
    return 1;
}

static void *work(void *thread) {
    for (unsigned round = atomic_load(&pool.round); !atomic_load(&pool.stopping);) {
        run_tasks((int)(intptr_t)thread, NULL);
        if (take_background_task((int)(intptr_t)thread, 0)) continue;
        int64_t start = nnkit_nanoseconds();
        while (atomic_load(&pool.round) == round && idle(start) < SPIN_NS) {}
        if (atomic_load(&pool.round) == round) {
            pthread_mutex_lock(&pool.mutex);
            atomic_fetch_add(&pool.sleepers, 1);
            if (atomic_load(&pool.round) == round) pthread_cond_wait(&pool.wake, &pool.mutex);
            atomic_fetch_sub(&pool.sleepers, 1);
            pthread_mutex_unlock(&pool.mutex);
        }
        round = atomic_load(&pool.round);
    }
    return NULL;
}

static void wake_workers(void) {
    atomic_fetch_add(&pool.round, 1);
    if (atomic_load(&pool.sleepers) == 0) return;
    pthread_mutex_lock(&pool.mutex);
    pthread_cond_broadcast(&pool.wake);
    pthread_mutex_unlock(&pool.mutex);
}

/* A forked child has none of the workers, and may have inherited any state. */
static void forget_workers(void) {
    atomic_store(&background.tasks.range, 0);
    atomic_store(&background.unfinished, 0);
    atomic_store(&background.loop, NULL);
    for (int i = 0; i < pool.threads; i++) pool.shares[i].range = 0;
    atomic_store(&pool.unfinished, 0);
    atomic_store(&pool.sleepers, 0);
    atomic_store(&pool.stopping, 0);
    atomic_store(&pool.taken, 0);
    pool.threads = pool.workers = 0;
    pthread_mutex_init(&pool.mutex, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

__attribute__((constructor)) static void set_up(void) {
    forget_workers();
    pthread_atfork(NULL, NULL, forget_workers);
}

static void restart_workers(int threads) {
    atomic_store(&pool.stopping, 1);
    wake_workers();
    while (pool.workers > 0) pthread_join(pool.handles[--pool.workers], NULL);
    atomic_store(&pool.stopping, 0);
    pool.threads = threads;

    /* Signals are for Python's threads. If the system refuses a thread, fewer do the work. */
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (intptr_t thread = 1; thread < threads; thread++) {
        if (pthread_create(&pool.handles[pool.workers], NULL, work, (void *)thread) != 0) break;
        pool.workers++;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static int run_alone(const Loop *loop, Caller *caller) {
    for (ptrdiff_t index = 0; index < loop->count; index++) {
        if (index > 0 && is_interrupted(loop, caller)) return -1;
        loop->task(loop->job, index, loop->scratch);
    }
    return 0;
}

static int run_together(const Loop *loop, Caller *caller) {
    pool.loop = loop;
    pool.mode = caller->mode | FLUSH_DENORMALS;
    atomic_store(&pool.unfinished, loop->count);
    for (int i = 0; i < pool.threads; i++) {
        uint64_t first = (loop->count * i + pool.threads - 1) / pool.threads;
        uint64_t end = (loop->count * (i + 1) + pool.threads - 1) / pool.threads;
        /* Each line is in another core's cache. A full fence would wait for them one by one.
         * The last loop has left all shares empty. */
        if (first < end) atomic_store_explicit(&pool.shares[i].range, end * END_UNIT + first, memory_order_release);
    }
    wake_workers();
    int status = run_tasks(0, caller);
    for (int64_t start = nnkit_nanoseconds(); atomic_load(&pool.unfinished) > 0;) idle(start);
    return status;
}

/* Tells whether the caller now has the loop's threads, which it gives back by clearing `taken`.
 * Their number stays while the background has tasks, whose scratch is for so many. */
static int take_pool(const Loop *loop) {
    if (loop->threads == 1 || loop->count > INT32_MAX || atomic_exchange(&pool.taken, 1)) return 0;
    if (pool.threads != loop->threads && atomic_load(&background.unfinished) == 0) restart_workers(loop->threads);
    if (pool.threads == loop->threads) return 1;
    atomic_store(&pool.taken, 0);
    return 0;
}

int nnkit_parallel_for(const Loop *loop) {
    Caller caller = {loop->count > 1 ? nnkit_nanoseconds() + POLL_NS : 0, float_mode()};
    int status;
    set_float_mode(caller.mode | FLUSH_DENORMALS);
    if (loop->count > 1 && take_pool(loop)) {
        status = run_together(loop, &caller);
        atomic_store(&pool.taken, 0);
    } else {
        status = run_alone(loop, &caller);
    }
    set_float_mode(caller.mode);
    return status;
}

int nnkit_start_background(const Loop *loop) {
    if (!take_pool(loop)) return 0;
    int is_free = !atomic_load(&background.loop);
    if (is_free) {
        background.mode = float_mode() | FLUSH_DENORMALS;
        atomic_store(&background.loop, loop);
        atomic_store(&background.unfinished, loop->count);
        atomic_store(&background.tasks.range, loop->count * END_UNIT);
        wake_workers();
    }
    atomic_store(&pool.taken, 0);
    return is_free;
}

int nnkit_finish_background(const Loop *loop, int cancels) {
    if (atomic_load(&background.loop) != loop) return 0;
    Caller caller = {nnkit_nanoseconds() + POLL_NS, float_mode()};
    /* A signal's handler may finish the loop meanwhile. */
    while (atomic_load(&background.loop) == loop && take_background_task(0, cancels))
        cancels = cancels || is_interrupted(loop, &caller);
    set_float_mode(caller.mode);
    if (atomic_load(&background.loop) == loop) {
        for (int64_t start = nnkit_nanoseconds(); atomic_load(&background.unfinished) > 0;) idle(start);
        atomic_store(&background.loop, NULL);
    }
    return cancels ? -1 : 1;
}
