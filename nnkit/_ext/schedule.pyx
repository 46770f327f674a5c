"""Parallel loops that are planned once and run many times.

A driver plans a job on given arrays, and submits it. Without a schedule the job runs at once. With
one it is only noted, so a driver that takes a schedule must not read its operands while it plans.
"""

cimport cython
from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.runtime cimport run, run_loops, start, thread_count, useful_tasks
from nnkit._ext.tensor cimport Dense, dense, require


cdef struct Lane:
    const Planned *loops
    ptrdiff_t count


cdef void lane_task(void *lanes, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef Lane lane = (<Lane *>lanes)[index]
    cdef ptrdiff_t i, task
    for i in range(lane.count):
        for task in range(lane.loops[i].count):
            lane.loops[i].task(lane.loops[i].job, task, scratch)


cdef struct Range:
    Dense values
    bint are_floats
    double low, high
    char *stray


cdef void range_task(void *pointer, ptrdiff_t _index, char *scratch) noexcept nogil:
    cdef const Range *job = <Range *>pointer
    cdef const char *data = job.values.data
    cdef ptrdiff_t i, size = job.values.itemsize
    cdef double x
    for i in range(job.values.size):
        if job.are_floats:
            x = (<float *>data)[i] if size == 4 else (<double *>data)[i]
        elif size == 1:
            x = data[i]
        else:
            x = (<int32_t *>data)[i] if size == 4 else (<int64_t *>data)[i]
        if not job.low <= x < job.high:
            job.stray[0] = True


@cython.final
cdef class Schedule:
    """A list of loops. It keeps their operands alive, and serves one thread at a time.

    With a ``parent`` it is one of that schedule's lanes, whose loops one thread runs alone. One
    that ``runs_once`` has its operands' values already, so a driver may begin on them.
    """

    def __cinit__(self, Schedule parent=None, bint runs_once=False):
        cdef Block mark = allocate(1) if parent is None else parent.kept[0]
        self.kept, self.stray, self.is_serial = [mark], mark.data, parent is not None
        self.runs_once = runs_once

    def __dealloc__(self):
        free(self.loops)

    def __len__(self):
        return self.count

    def add_lanes(self, list lanes not None):
        """Adds a loop whose tasks are these schedules, which must not change afterwards."""
        cdef Block table = allocate(len(lanes) * sizeof(Lane))
        cdef ptrdiff_t i, scratch_bytes = 0
        cdef Schedule lane
        for i in range(len(lanes)):
            lane = <Schedule?>lanes[i]
            require(lane.is_serial and lane.stray == self.stray, "lanes of this schedule")
            (<Lane *>table.data)[i] = Lane(lane.loops, lane.count)
            scratch_bytes = max(scratch_bytes, lane.scratch_bytes)
        submit(self, lane_task, table.data, table.size, len(lanes), scratch_bytes, tuple(lanes))

    def add_range_check(self, values, double low, double high):
        """Adds a test that ``low <= values < high``, for dense floats, bytes or signed integers."""
        cdef bint are_floats = values.dtype.kind == "f"
        cdef Range job
        job.values, job.are_floats = dense(values, False), are_floats
        job.low, job.high, job.stray = low, high, self.stray
        require(job.values.itemsize in (1, 4, 8), "values of 1, 4 or 8 bytes")
        submit(self, range_task, &job, sizeof(job), 1, 0, values)

    def run(self):
        """Runs the loops without the GIL, and tells whether every range check passed."""
        self.stray[0] = False
        run_loops(self.loops, self.count, self.scratch_bytes)
        return not self.stray[0]

    def start(self):
        """Leaves the first loop to idle threads, and returns what ``finish`` takes."""
        return start(self.loops[0], self.scratch_bytes, self) if self.count else None

    def finish(self, started):
        """``run``, without what has run since ``start``."""
        cdef ptrdiff_t done = started is not None and started.finish()
        run_loops(self.loops + done, self.count - done, self.scratch_bytes)


cdef int submit(
    Schedule schedule, Task task, void *job, size_t job_bytes, ptrdiff_t count,
    ptrdiff_t scratch_bytes, object operands,
) except -1:
    """Runs a job or adds a copy of it to the schedule. ``operands`` owns all that it points to."""
    if schedule is None:
        return run(task, job, count, scratch_bytes)
    cdef Block copy = allocate(job_bytes)
    cdef void *grown = realloc(schedule.loops, (schedule.count + 1) * sizeof(Planned))
    if grown == NULL:
        raise MemoryError()
    schedule.loops = <Planned *>grown
    schedule.kept.append((copy, operands))
    schedule.loops[schedule.count] = Planned(task, memcpy(copy.data, job, job_bytes), count)
    schedule.count += 1
    schedule.scratch_bytes = max(schedule.scratch_bytes, scratch_bytes)
    return 0


cdef ptrdiff_t threads_of(Schedule schedule) noexcept:
    return 1 if schedule is not None and schedule.is_serial else thread_count()


cdef ptrdiff_t tasks_of(Schedule schedule, double cycles, ptrdiff_t per_thread) noexcept:
    return 1 if schedule is not None and schedule.is_serial else useful_tasks(cycles, per_thread)
