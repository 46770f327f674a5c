from nnkit._ext.primitives cimport Primitives


cdef extern from "pool.h":
    ctypedef void (*Task)(void *job, ptrdiff_t index, char *scratch) noexcept nogil


cdef struct Planned:
    Task task
    void *job
    ptrdiff_t count


cdef const Primitives *primitives(ptrdiff_t itemsize) except NULL
cdef const char *instruction_set() noexcept
cdef ptrdiff_t thread_count() noexcept
cdef ptrdiff_t first_cache_bytes() noexcept
cdef ptrdiff_t cache_bytes() noexcept
cdef ptrdiff_t useful_tasks(double cycles, ptrdiff_t per_thread) noexcept
cdef int run(Task task, void *job, ptrdiff_t count, ptrdiff_t scratch_bytes) except -1
cdef int run_loops(const Planned *loops, ptrdiff_t count, ptrdiff_t scratch_bytes) except -1
cdef object start(Planned planned, ptrdiff_t scratch_bytes, owner)
