from nnkit._ext.runtime cimport Planned, Task


cdef class Schedule:
    cdef Planned *loops
    cdef ptrdiff_t count, scratch_bytes
    cdef list kept
    cdef bint is_serial, runs_once
    cdef char *stray  # where range checks leave their mark

cdef int submit(
    Schedule schedule, Task task, void *job, size_t job_bytes, ptrdiff_t count,
    ptrdiff_t scratch_bytes, object operands,
) except -1
cdef ptrdiff_t threads_of(Schedule schedule) noexcept
cdef ptrdiff_t tasks_of(Schedule schedule, double cycles, ptrdiff_t per_thread) noexcept


cdef inline bint has_values(Schedule schedule) noexcept:
    """Tells whether a driver may read its operands while it plans."""
    return schedule is None or schedule.runs_once
