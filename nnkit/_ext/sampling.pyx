"""Reading images bilinearly at any points, and the gradients of that.

``x`` is channels-last. ``rows`` and ``columns`` are (N, P) and the values (N, P, C), in C order.
"""

from libc.string cimport memset

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut
from nnkit._ext.family cimport table_for
from nnkit._ext.runtime cimport Task, run, useful_tasks
from nnkit._ext.tensor cimport Image, channels_last, elements, require


cdef extern from "sampling/interface.h":
    enum:
        MOST_SIDE

    ctypedef struct Points:
        char *image
        char *outside
        ptrdiff_t height, width, channels, top, bottom, count
        const char *rows
        const char *columns
        char *values
        char *g_rows
        char *g_columns
        bint row_slope, column_slope

    ctypedef void (*PointFunction)(const Points *) noexcept nogil

    ctypedef struct SamplingTable:
        PointFunction read, add, grad


cdef struct Job:
    const SamplingTable *table
    PointFunction function
    Points points  # those of the first image
    ptrdiff_t images, itemsize, parts, tasks  # parts of each image's points, or of its rows


cdef Points points_of(
    const Job *job, ptrdiff_t image, ptrdiff_t first, ptrdiff_t stop, char *scratch
) noexcept nogil:
    cdef Points p = job.points
    cdef ptrdiff_t offset = (image * p.count + first) * job.itemsize
    p.image += image * p.height * p.width * p.channels * job.itemsize
    p.rows, p.columns = p.rows + offset, p.columns + offset
    p.values += offset * p.channels
    if p.g_rows != NULL:
        p.g_rows, p.g_columns = p.g_rows + offset, p.g_columns + offset
    p.count, p.outside = stop - first, <char *>memset(scratch, 0, p.channels * job.itemsize)
    return p


cdef void read_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t unit, part, count = job.points.count, units = job.images * job.parts
    cdef Points p
    for unit in range(cut(units, job.tasks, index), cut(units, job.tasks, index + 1)):
        part = unit % job.parts
        p = points_of(
            job, unit // job.parts, cut(count, job.parts, part), cut(count, job.parts, part + 1),
            scratch,
        )
        job.function(&p)


cdef void add_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """A band of rows gets its terms in the order of the points, so the cut changes no bits."""
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t unit, part, units = job.images * job.parts
    cdef ptrdiff_t row_bytes = job.points.width * job.points.channels * job.itemsize
    cdef Points p
    for unit in range(cut(units, job.tasks, index), cut(units, job.tasks, index + 1)):
        p, part = points_of(job, unit // job.parts, 0, job.points.count, scratch), unit % job.parts
        p.top, p.bottom = cut(p.height, job.parts, part), cut(p.height, job.parts, part + 1)
        memset(p.image + p.top * row_bytes, 0, (p.bottom - p.top) * row_bytes)
        job.table.add(&p)


cdef Job describe(
    x, rows, columns, values, tuple slopes, bint writes_x, bint writes_values
) except *:
    cdef Job job
    cdef Points *p = &job.points
    cdef Image found = channels_last(x, writes_x)
    require(x.ndim == 4 and max(x.shape[2:]) <= MOST_SIDE, "two axes of at most 2**30 pixels")
    require(rows.ndim == 2 and columns is not None and values is not None, "points and values")
    job.images, job.itemsize = found.extent[0], found.itemsize
    job.table = <const SamplingTable *>table_for(job.itemsize)
    p.image, p.height, p.width, p.channels = found.data, x.shape[2], x.shape[3], found.channels
    p.top, p.bottom, p.count, p.g_rows, p.g_columns = 0, p.height, rows.shape[1], NULL, NULL
    p.row_slope, p.column_slope = slopes
    p.rows = elements(rows, job.images * p.count, job.itemsize, False)
    p.columns = elements(columns, job.images * p.count, job.itemsize, False)
    p.values = elements(values, job.images * p.count * p.channels, job.itemsize, writes_values)
    return job


cdef int run_parts(Job *job, Task task, ptrdiff_t per_thread, ptrdiff_t most_parts) except -1:
    cdef const Points *p = &job.points
    cdef double cycles = <double>job.images * p.count * (20 + p.channels * job.itemsize / 4.0)
    job.tasks = useful_tasks(cycles + <double>job.images * p.height * p.width / 2, per_thread)
    job.parts = clamp(ceil_div(job.tasks, max(job.images, 1)), 1, most_parts)
    job.tasks = min(job.tasks, job.images * job.parts)
    return run(task, job, job.tasks, p.channels * job.itemsize)


def read(x, rows, columns, values, tuple slopes):
    """Writes the result of the kernel ``sample`` to ``values``."""
    cdef Job job = describe(x, rows, columns, values, slopes, False, True)
    job.function = job.table.read
    run_parts(&job, read_task, 4, job.points.count)


def add_up(x, rows, columns, values, tuple slopes):
    """Writes the result of the kernel ``unsample`` to ``x``."""
    cdef Job job = describe(x, rows, columns, values, slopes, True, False)
    run_parts(&job, add_task, 1, job.points.height // 4)  # each band looks at all points


def grad_points(x, rows, columns, gy, g_rows, g_columns):
    """Writes the results of the kernel ``sample_grad_points``."""
    cdef Job job = describe(x, rows, columns, gy, (False, False), False, False)
    require(g_rows is not None and g_columns is not None, "room for the gradients")
    job.points.g_rows = elements(g_rows, job.images * job.points.count, job.itemsize, True)
    job.points.g_columns = elements(g_columns, job.images * job.points.count, job.itemsize, True)
    job.function = job.table.grad
    run_parts(&job, read_task, 4, job.points.count)
