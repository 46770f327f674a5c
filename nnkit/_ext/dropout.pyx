"""Dropout whose mask is a hash of each element's index in C order, whatever the memory order."""

from libc.stdint cimport uint32_t, uint64_t

from nnkit._ext.arithmetic cimport ceil_div, cut
from nnkit._ext.primitives cimport Dropout, Primitives
from nnkit._ext.runtime cimport primitives, run
from nnkit._ext.tensor cimport C_ORDER, Dense, dense, require

cdef enum:
    TASK_ELEMENTS = 1 << 14


cdef struct Job:
    const Primitives *simd
    Dropout whole
    Dense x
    ptrdiff_t tasks


cdef void drop(
    const Job *job, ptrdiff_t element, ptrdiff_t index, ptrdiff_t rows, ptrdiff_t columns
) noexcept nogil:
    cdef Dropout block = job.whole
    block.x += element * job.x.itemsize
    block.y += element * job.x.itemsize
    block.first, block.rows, block.columns = <uint32_t>index, rows, columns
    job.simd.dropout(&block)


cdef void flat_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t first = index * TASK_ELEMENTS
    drop(job, first, first, 1, min(TASK_ELEMENTS, job.x.size - first))


cdef void channels_last_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t pixels = job.x.pixels, channels = job.x.channels, count
    cdef ptrdiff_t row = cut(job.x.batch * pixels, job.tasks, index)
    cdef ptrdiff_t stop = cut(job.x.batch * pixels, job.tasks, index + 1)
    while row < stop:  # a sample at a time
        count = min(stop - row, pixels - row % pixels)
        drop(job, row * channels, row // pixels * channels * pixels + row % pixels, count, channels)
        row += count


def dropout(x, y, uint64_t key, uint32_t threshold, double scale):
    """Writes ``x * scale`` to ``y``, but zero where the element's hash is below ``threshold``."""
    cdef Job job
    cdef Dense out = dense(y, True)
    job.x = dense(x, False)
    require(out.size == job.x.size and out.itemsize == job.x.itemsize, "arrays of one size")
    require(out.order == job.x.order, "arrays of one memory order")
    job.simd, job.tasks = primitives(out.itemsize), ceil_div(out.size, TASK_ELEMENTS)
    job.whole.x, job.whole.y = job.x.data, out.data
    job.whole.key, job.whole.threshold, job.whole.scale = key, threshold, scale
    job.whole.step = 1 if out.order & C_ORDER else <uint32_t>job.x.pixels
    run(flat_task if out.order & C_ORDER else channels_last_task, &job, job.tasks, 0)
