"""Layer, RMS and L2 normalization along one axis of a dense array, wherever it lies in memory."""

from libc.string cimport memset

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut
from nnkit._ext.family cimport table_for
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.runtime cimport primitives, run
from nnkit._ext.schedule cimport Schedule, submit
from nnkit._ext.tensor cimport Dense, dense, elements, require


cdef extern from "axis_norm/interface.h":
    enum:
        MOST_COLUMNS

    ctypedef struct Lines:
        const char *x
        const char *gy
        const char *gamma
        const char *beta
        char *out
        char *mean
        char *variance
        double *totals
        char *scratch
        ptrdiff_t count, size, stride
        double eps
        bint centered, eps_outside

    ctypedef void (*LinesFunction)(const Lines *) noexcept nogil

    ctypedef struct AxisNormTable:
        LinesFunction rows, rows_grad, columns, columns_grad
        ChannelFunction *planar

cdef enum:
    TASK_BYTES = 64 << 10
    LEAST_SUM_LINES = 32  # so that a task's sums are small beside its lines
    MOST_SUM_TASKS = 128


cdef struct Job:
    Lines whole
    LinesFunction function
    # A piece is a row, or some neighboring columns: one of `across` in a slab of `size` rows.
    ptrdiff_t itemsize, pieces, across, tasks


cdef ChannelFunction channel_function(int operation, ptrdiff_t itemsize, bint planar) except NULL:
    """For batch and group normalization, whose planar forms share this family's sums."""
    if not planar:
        return primitives(itemsize).channels[operation]
    cdef ChannelFunction function = (<const AxisNormTable *>table_for(itemsize)).planar[operation]
    require(function != NULL, "a channels-last array")
    return function


cdef char *data_of(const Job *job, array, ptrdiff_t size, bint writable) except? NULL:
    cdef Dense found = dense(array, writable)
    require(found.size == size and found.itemsize == job.itemsize, "matching sizes and dtypes")
    return found.data


cdef Job describe(x, ptrdiff_t stride, gamma, mean, variance, out, bint is_grad) except *:
    cdef Job job
    cdef Dense found = dense(x, False)
    cdef const AxisNormTable *table = <const AxisNormTable *>table_for(found.itemsize)
    cdef ptrdiff_t size = len(gamma)
    require(0 < size and 0 < stride <= found.size // size, "an axis of a filled array")
    require(found.size % (size * stride) == 0, "whole lines")
    memset(&job, 0, sizeof(Job))
    job.itemsize, job.whole.x = found.itemsize, found.data
    job.whole.count, job.whole.size, job.whole.stride = found.size // size, size, stride
    job.whole.gamma = elements(gamma, size, job.itemsize, False)
    job.whole.mean = data_of(&job, mean, job.whole.count, not is_grad)
    job.whole.variance = data_of(&job, variance, job.whole.count, not is_grad)
    job.whole.out = data_of(&job, out, found.size, True)
    if stride == 1:
        job.function = table.rows_grad if is_grad else table.rows
    else:
        job.function = table.columns_grad if is_grad else table.columns
    job.across = ceil_div(stride, MOST_COLUMNS)
    job.pieces = job.whole.count // stride * job.across
    job.tasks = min(job.pieces, ceil_div(found.size * job.itemsize, TASK_BYTES))
    return job


cdef void call(
    const Job *job, Lines lines, ptrdiff_t slab, ptrdiff_t column, ptrdiff_t count
) noexcept nogil:
    cdef ptrdiff_t offset = (slab * lines.size * lines.stride + column) * job.itemsize
    lines.x += offset
    lines.out += offset
    if lines.gy != NULL:
        lines.gy += offset
    lines.mean += (slab * lines.stride + column) * job.itemsize
    lines.variance += (slab * lines.stride + column) * job.itemsize
    lines.count = count
    job.function(&lines)


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef Lines lines = job.whole
    cdef ptrdiff_t piece, column
    cdef ptrdiff_t first = cut(job.pieces, job.tasks, index)
    cdef ptrdiff_t stop = cut(job.pieces, job.tasks, index + 1)
    lines.scratch = scratch
    if lines.totals != NULL:
        lines.totals += 2 * index * lines.size
        memset(lines.totals, 0, 2 * lines.size * sizeof(double))
    if lines.stride == 1:
        call(job, lines, first, 0, stop - first)
        return
    for piece in range(first, stop):
        column = piece % job.across * MOST_COLUMNS
        call(job, lines, piece // job.across, column, min(MOST_COLUMNS, lines.stride - column))


def forward(
    x, ptrdiff_t stride, gamma, beta, double eps, y, mean, variance, bint eps_outside,
    Schedule schedule=None,
):
    """Writes ``y`` and the statistics. Without ``beta``, the mean is taken to be zero.

    The axis has a ``stride`` in elements. All arrays have the memory order of ``x``. With
    ``eps_outside``, the divisor is ``sqrt(variance) + eps``.
    """
    cdef Job job = describe(x, stride, gamma, mean, variance, y, False)
    job.whole.beta = elements(beta, job.whole.size, job.itemsize, False)
    job.whole.eps, job.whole.eps_outside, job.whole.centered = eps, eps_outside, beta is not None
    submit(schedule, task, &job, sizeof(job), job.tasks, 0, (x, gamma, beta, y, mean, variance))


def backward(
    x, ptrdiff_t stride, gy, gamma, mean, variance, double eps, bint centered, gx, sums,
    bint eps_outside,
):
    """Writes ``gx``, which may be ``gy``, and the gradients of gamma and beta as float64 rows."""
    cdef Job job = describe(x, stride, gamma, mean, variance, gx, True)
    cdef ptrdiff_t index, i, size = 2 * job.whole.size
    require(sums is not None, "an array for the sums")
    cdef double *total = <double *>elements(sums, size, sizeof(double), True)
    job.whole.gy = data_of(&job, gy, job.whole.count * job.whole.size, False)
    job.whole.eps, job.whole.eps_outside, job.whole.centered = eps, eps_outside, centered
    # The number of tasks follows from the shape alone, and so do the bits.
    job.tasks = clamp(min(job.tasks, job.whole.count // LEAST_SUM_LINES), 1, MOST_SUM_TASKS)
    cdef Block totals = allocate(job.tasks * size * sizeof(double))
    job.whole.totals = <double *>totals.data
    run(task, &job, job.tasks, size * job.itemsize)
    memset(total, 0, size * sizeof(double))
    for index in range(job.tasks):
        for i in range(size):
            total[i] += job.whole.totals[index * size + i]
