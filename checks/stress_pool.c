/* Works the pool hard, for ThreadSanitizer: several callers, resizing, sleep, interruption and the background. */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "pool.h"

enum { CALLERS = 3, ROUNDS = 1500, MOST_THREADS = 6, MOST_TASKS = 40, SLOW_TASKS = 4000 };

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "Line %d: %s\n", __LINE__, #condition), abort()))

/* Nothing here is atomic: only the pool orders a task's accesses with its caller's. */
typedef struct {
    int input, pause_us;
    int *outputs;
} Job;

static void task(void *pointer, ptrdiff_t index, char *scratch) {
    const Job *job = pointer;
    *(volatile int *)scratch = job->input;
    if (job->pause_us) usleep(job->pause_us);
    job->outputs[index] += *(volatile int *)scratch;
}

static int never(void) { return 0; }
static int always(void) { return 1; }

/* Returns how many tasks ran. None may run twice, and all must unless the loop is interrupted. */
static int run(int input, int count, int threads, int pause_us, int (*interrupted)(void)) {
    Job job = {input, pause_us, calloc(count + 1, sizeof(int))};
    Loop loop = {task, &job, count, threads, malloc(threads * 64), 64, interrupted};
    int status = nnkit_parallel_for(&loop), done = 0;
    for (int i = 0; i < count; i++) {
        CHECK(job.outputs[i] == 0 || job.outputs[i] == input);
        done += job.outputs[i] != 0;
    }
    CHECK(status == (done == count ? 0 : -1));
    free(job.outputs);
    free(loop.scratch);
    return done;
}

/* Runs an ordinary loop, on any number of threads, while another is in the background. */
static void run_beside(int input, int count, int threads, int later_threads, int cancels) {
    Job job = {input, input % 4 == 0, calloc(count + 1, sizeof(int))};
    Loop loop = {task, &job, count, threads, malloc(threads * 64), 64, never};
    int is_started = nnkit_start_background(&loop);
    CHECK(run(input, count, later_threads, 0, never) == count);
    int status = nnkit_finish_background(&loop, cancels);
    CHECK(status == (!is_started ? 0 : cancels ? -1 : 1));
    for (int i = 0; i < count; i++) CHECK(job.outputs[i] == 0 ? status != 1 : job.outputs[i] == input && is_started);
    free(job.outputs);
    free(loop.scratch);
}

static void *call(void *first_seed) {
    unsigned seed = (unsigned)(uintptr_t)first_seed;
    int threads = 2;
    for (int round = 1; round <= ROUNDS; round++) {
        if (rand_r(&seed) % 30 == 0) threads = 1 + rand_r(&seed) % MOST_THREADS;
        if (rand_r(&seed) % 20 == 0) usleep(rand_r(&seed) % 3000); /* workers sleep after 1 ms */
        int count = rand_r(&seed) % MOST_TASKS, pause_us = rand_r(&seed) % 10 == 0;
        CHECK(run(round, count, threads, pause_us, never) == count);
        int later_threads = rand_r(&seed) % 30 ? threads : 1 + rand_r(&seed) % MOST_THREADS;
        run_beside(round, count, threads, later_threads, rand_r(&seed) % 10 == 0);
    }
    return NULL;
}

int main(void) {
    alarm(600); /* a deadlock fails too */
    call(NULL);
    for (int threads = 1; threads <= 3; threads++)
        CHECK(run(1, SLOW_TASKS, threads, 2000, always) < SLOW_TASKS);
    pthread_t callers[CALLERS];
    for (intptr_t i = 0; i < CALLERS; i++)
        CHECK(pthread_create(&callers[i], NULL, call, (void *)(i + 1)) == 0);
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    printf("The pool ran %d loops correctly.\n", 3 * (CALLERS + 1) * ROUNDS);
    return 0;
}
