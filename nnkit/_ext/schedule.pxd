from nnkit._ext.runtime cimport Planned, Task


cdef class Schedule:
    cdef Planned *loops
    cdef ptrdiff_t count, scratch_bytes
    cdef list kept
    cdef bint is_serial
    cdef char *stray  # where range checks leave their mark

cdef int submit(
    Schedule schedule, Task task, void *job, size_t job_bytes, ptrdiff_t count,
    ptrdiff_t scratch_bytes, object operands,
) except -1
cdef ptrdiff_t threads_of(Schedule schedule) noexcept
cdef ptrdiff_t tasks_of(Schedule schedule, double cycles, ptrdiff_t per_thread) noexcept
