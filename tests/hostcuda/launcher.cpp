// Runs the threads of a launch on one core. Each has a stack of its own, so that it can wait at a
// barrier while the others catch up.
#include "launcher.h"

#include <cstdio>
#include <cstring>
#include <map>
#include <unordered_set>

Extent threadIdx, blockIdx, blockDim, gridDim;

// Saves the caller's registers and stack in *from, and goes on wherever `to` left off. The C
// library's swapcontext would spend a system call on each of the millions of switches.
extern "C" void hostcuda_switch(void** from, void* to);
asm(R"(
    .text
hostcuda_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
)");

namespace {

constexpr int MAX_THREADS = 1024, WARP = 32, SAVED_REGISTERS = 6;
constexpr int STACK_WORDS = 8192 + 8;  // not a power of two, so stacks share no cache lines

enum State { READY, AT_BLOCK_BARRIER, FINISHED };
struct Thread {
    Extent index;
    State state;
    void* stack_pointer;
};
struct Snapshot {
    int bytes;
    char before[16];
};

alignas(64) void* stacks[MAX_THREADS][STACK_WORDS];
Thread threads[MAX_THREADS], *running;
void* scheduler;

void (*kernel)(void**);
void** arguments;
char fault[128];

bool has_barriers;
std::map<const char*, Snapshot> watched;   // by the running thread
std::unordered_set<const char*> written;  // by the threads that have finished

void pause(State state) {
    running->state = state;
    hostcuda_switch(&running->stack_pointer, scheduler);
}

// A barrier makes it right for two threads to write one element, so such kernels go unchecked.
void check_for_races() {
    for (auto& [element, snapshot] : watched) {
        bool changed = !has_barriers && memcmp(element, snapshot.before, snapshot.bytes);
        if (changed && !written.insert(element).second)
            strcpy(fault, "two threads wrote one element without an atomic");
    }
    watched.clear();
}

void thread_main() {
    kernel(arguments);
    check_for_races();
    pause(FINISHED);
}

Extent unravel(unsigned i, Extent size) {
    return {i % size.x, i / size.x % size.y, i / size.x / size.y};
}

// Runs a warp until each of its threads has finished or waits for the whole block. Threads, warps
// and blocks go from last to first, which shows up a kernel that counts on the natural order.
void run_warp(Thread* first, Thread* end) {
    for (bool any_ready = true; any_ready;) {
        any_ready = false;
        for (running = end - 1; running >= first && !*fault; running--) {
            if (running->state != READY) continue;
            threadIdx = running->index;
            hostcuda_switch(&scheduler, running->stack_pointer);
            any_ready |= running->state == READY;
        }
    }
}

void run_block(int count) {
    for (int t = 0; t < count; t++) {
        void** top = stacks[t] + STACK_WORDS - 2;  // aligned as after a call
        *top = (void*)thread_main;
        threads[t].state = READY;
        threads[t].stack_pointer = top - SAVED_REGISTERS;
    }
    for (bool any_waiting = true; any_waiting && !*fault;) {
        for (int t = (count - 1) / WARP * WARP; t >= 0; t -= WARP)
            run_warp(threads + t, threads + std::min(t + WARP, count));
        any_waiting = false;
        for (int t = 0; t < count; t++)
            if (threads[t].state == AT_BLOCK_BARRIER) threads[t].state = READY, any_waiting = true;
    }
}

}  // namespace

void __syncthreads() { has_barriers = true, pause(AT_BLOCK_BARRIER); }

void __syncwarp(unsigned) { has_barriers = true, pause(READY); }

void hostcuda_check_index(long index, long size) {
    if (0 <= index && index < size) return;
    snprintf(fault, sizeof fault, "index %ld outside [0, %ld)", index, size);
    pause(FINISHED);
}

void hostcuda_watch(const void* element, int bytes) {
    if (has_barriers || bytes > sizeof Snapshot::before) return;
    auto [entry, is_new] = watched.try_emplace((const char*)element, Snapshot{bytes});
    if (is_new) memcpy(entry->second.before, element, bytes);
}

void hostcuda_unwatch(const void* address, int bytes) {
    auto start = (const char*)address;
    watched.erase(watched.lower_bound(start), watched.lower_bound(start + bytes));
}

// Returns what went wrong, or an empty string.
extern "C" const char* hostcuda_launch(void (*entry)(void**), Extent* extents, void** args) {
    kernel = entry, arguments = args, gridDim = extents[0], blockDim = extents[1];
    *fault = 0, has_barriers = false, watched.clear(), written = {};
    long blocks = 1L * gridDim.x * gridDim.y * gridDim.z;
    long count = 1L * blockDim.x * blockDim.y * blockDim.z;
    if (blocks == 0 || count == 0 || count > MAX_THREADS) return "invalid launch configuration";
    for (int t = 0; t < count; t++) threads[t].index = unravel(t, blockDim);
    while (blocks-- && !*fault) {
        blockIdx = unravel(blocks, gridDim);
        run_block(count);
    }
    return fault;
}
