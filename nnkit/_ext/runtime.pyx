"""The chosen instruction set, and running a driver's tasks on the pool without the GIL."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t
from libc.time cimport time, time_t

from nnkit._ext.arithmetic cimport clamp, round_up
from nnkit._ext.memory cimport EXACT_BLOCKS, Block, allocate
from nnkit._ext.primitives cimport InstructionSet, nnkit_instruction_set
from nnkit._ext.tensor cimport require


cdef extern from "pool.h":
    enum:
        NNKIT_MAX_THREADS

    ctypedef struct Loop:
        Task task
        void *job
        ptrdiff_t count, scratch_bytes
        int threads
        char *scratch
        int (*interrupted)() noexcept nogil

    int nnkit_parallel_for(const Loop *loop) nogil
    bint nnkit_start_background(const Loop *loop) nogil
    int nnkit_finish_background(const Loop *loop, bint cancels) nogil


cdef extern from "simulation.h":
    ctypedef struct LoopTimes:
        int64_t loops, tasks, work_ns, span_ns, elapsed_ns

    ctypedef struct Imagined:
        int threads
        LoopTimes times

    int nnkit_simulate(const Loop *loop, Imagined *pool) nogil
    int nnkit_simulate_start(const Loop *loop, int64_t *durations, Imagined *pool) nogil
    void nnkit_simulate_finish(Imagined *pool) nogil


cdef extern from *:
    """
    #include <unistd.h>
    #ifdef _SC_LEVEL2_CACHE_SIZE
    #define first_level_cache() sysconf(_SC_LEVEL1_DCACHE_SIZE)
    #define second_level_cache() sysconf(_SC_LEVEL2_CACHE_SIZE)
    #else
    #define first_level_cache() 0
    #define second_level_cache() 0
    #endif
    static int signal_raised(void) {
        PyGILState_STATE state = PyGILState_Ensure();
        int raised = PyErr_CheckSignals() != 0;  /* the exception stays set for `run` */
        PyGILState_Release(state);
        return raised;
    }
    """
    long first_level_cache()
    long second_level_cache()
    int signal_raised() noexcept nogil


cdef enum:
    LEAST_TASK_CYCLES = 12000  # handing over less work than this costs more than it saves
    MOST_TASK_CYCLES = 200000000  # Ctrl-C is noticed between tasks
    KEPT_BYTES = 1 << 20  # of each thread's scratch
    STACK_BYTES = 8192  # the smallest calls would notice a visit to the heap

MAX_THREADS = NNKIT_MAX_THREADS

cdef const InstructionSet *chosen = nnkit_instruction_set(0)
cdef int threads = 1
cdef ptrdiff_t first_cache = max(first_level_cache(), 32 << 10)
cdef ptrdiff_t cache = clamp(second_level_cache(), 512 << 10, 2 << 20)
cdef list spare_scratch = []
cdef dict simulations = {}  # by the thread that runs each


cdef class Simulation:
    """Inside its ``with`` block, this thread cuts its loops for ``threads`` and runs them alone."""

    cdef Imagined pool
    cdef Block durations  # of the background's tasks

    def __cinit__(self, int threads):
        require(1 <= threads <= NNKIT_MAX_THREADS, "a thread count within its limit")
        self.pool.threads = threads

    @property
    def times(self):
        return self.pool.times

    def __enter__(self):
        require(simulation() is None, "one simulation at a time")
        simulations[PyThread_get_thread_ident()] = self
        return self

    def __exit__(self, *error):
        simulations.pop(PyThread_get_thread_ident(), None)


cdef Simulation simulation():
    return simulations.get(PyThread_get_thread_ident()) if simulations else None


def instruction_sets():
    """Returns the names of the sets that this CPU can run, from the plainest up."""
    names = []
    while nnkit_instruction_set(len(names)) != NULL:
        names.append(nnkit_instruction_set(len(names)).name.decode())
    return names


cdef const char *instruction_set() noexcept:
    return chosen.name


def get_instruction_set():
    return chosen.name.decode()


def set_instruction_set(name):
    global chosen
    chosen = nnkit_instruction_set(instruction_sets().index(name))


def get_cache_bytes():
    return cache


def get_threads():
    return thread_count()


def set_threads(int count):
    global threads
    require(1 <= count <= NNKIT_MAX_THREADS, "a thread count within its limit")
    threads = count


cdef const Primitives *primitives(ptrdiff_t itemsize) except NULL:
    require(itemsize == 4 or itemsize == 8, "float32 or float64")
    return &chosen.float32 if itemsize == 4 else &chosen.float64


cdef ptrdiff_t thread_count() noexcept:
    cdef Simulation imagined = simulation()
    return threads if imagined is None else imagined.pool.threads


cdef ptrdiff_t first_cache_bytes() noexcept:
    return first_cache


cdef ptrdiff_t cache_bytes() noexcept:
    """The size of one core's second-level cache, which blocks are cut to fit."""
    return cache


cdef ptrdiff_t useful_tasks(double cycles, ptrdiff_t per_thread) noexcept:
    """How many tasks to cut work into. Only for cuts that cannot change the result's bits."""
    cdef double even = min(cycles / LEAST_TASK_CYCLES, <double>(thread_count() * per_thread))
    return <ptrdiff_t>max(1.0, even, cycles / MOST_TASK_CYCLES)


cdef int run(Task task, void *job, ptrdiff_t count, ptrdiff_t scratch_bytes) except -1:
    """Runs ``count`` tasks. Each thread has ``scratch_bytes`` of its own, uninitialised."""
    cdef Planned loop = Planned(task, job, count)
    return run_loops(&loop, 1, scratch_bytes)


cdef Block take_scratch(Loop *loop, int threads):
    """The same memory serves loop after loop, so each thread finds its part in its own cache."""
    cdef Block block = None
    if loop.scratch_bytes <= KEPT_BYTES and not EXACT_BLOCKS:
        loop.scratch_bytes = KEPT_BYTES
        try:
            block = spare_scratch.pop()
        except IndexError:
            pass
    if block is None or block.size < threads * loop.scratch_bytes:
        block = allocate(threads * loop.scratch_bytes)
    loop.scratch = block.data
    return block


cdef void keep_scratch(const Loop *loop, Block block):
    if block is not None and loop.scratch_bytes == KEPT_BYTES and not EXACT_BLOCKS:
        if len(spare_scratch) < 2:  # one is for the background
            spare_scratch.append(block)


cdef int run_loops(const Planned *loops, ptrdiff_t count, ptrdiff_t scratch_bytes) except -1:
    """``run`` for several loops in turn, which all have the same scratch."""
    cdef Loop loop
    cdef Block scratch = None
    cdef char stack[STACK_BYTES + 64]
    cdef int status = 0, most = thread_count() if count > 1 or (count and loops.count > 1) else 1
    cdef time_t polled = time(NULL) if count > 1 else 0
    cdef Simulation imagined = simulation()
    cdef Imagined *pool = NULL if imagined is None else &imagined.pool
    cdef ptrdiff_t i
    loop.interrupted, loop.scratch_bytes = signal_raised, round_up(scratch_bytes, 128)
    if EXACT_BLOCKS and most == 1:
        loop.scratch_bytes = scratch_bytes
    if most * loop.scratch_bytes <= STACK_BYTES and not EXACT_BLOCKS:
        loop.scratch = <char *>round_up(<ptrdiff_t>stack, 64)
    else:
        scratch = take_scratch(&loop, most)
    with nogil:
        for i in range(count):
            loop.task, loop.job, loop.count = loops[i].task, loops[i].job, loops[i].count
            loop.threads = most if loop.count > 1 else 1
            status = nnkit_simulate(&loop, pool) if pool else nnkit_parallel_for(&loop)
            if status == 0 and i > 0 and time(NULL) != polled:  # the pool polls only in long loops
                polled, status = time(NULL), -signal_raised()
            if status != 0:
                break
    keep_scratch(&loop, scratch)
    return status


cdef int raised(int status) except -1:
    return status  # which is -1 if a signal's handler has set an exception


@cython.final
@cython.no_gc
cdef class Background:
    """A loop that workers run when they would be idle."""

    cdef Loop loop
    cdef Block scratch
    cdef Simulation imagined
    cdef object owner  # of all that the loop points to

    def finish(self):
        """Runs the rest. Returns False if the workers do not have the loop: it is then to run."""
        cdef int status = 1
        if self.imagined is None:
            with nogil:
                status = nnkit_finish_background(&self.loop, False)
        else:
            nnkit_simulate_finish(&self.imagined.pool)
        keep_scratch(&self.loop, self.scratch)
        self.scratch = self.imagined = self.owner = None
        raised(status)
        return status != 0

    def __dealloc__(self):
        nnkit_finish_background(&self.loop, True)


cdef object start(Planned planned, ptrdiff_t scratch_bytes, owner):
    """Returns the loop's ``Background``."""
    cdef Background work = Background.__new__(Background)
    cdef Loop *loop = &work.loop
    cdef Simulation imagined = simulation()
    loop.task, loop.job, loop.count = planned.task, planned.job, planned.count
    loop.threads, loop.interrupted = thread_count(), signal_raised
    loop.scratch_bytes = round_up(scratch_bytes, 128)
    work.scratch, work.owner, work.imagined = take_scratch(loop, loop.threads), owner, imagined
    if imagined is None:
        nnkit_start_background(loop)
    else:
        nnkit_simulate_finish(&imagined.pool)  # any that was given up
        imagined.durations = allocate(loop.count * sizeof(int64_t))
        raised(nnkit_simulate_start(loop, <int64_t *>imagined.durations.data, &imagined.pool))
    return work
