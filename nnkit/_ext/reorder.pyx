"""Copies between C order and channels-last order: a transpose of each sample."""

from nnkit._ext.arithmetic cimport ceil_div, cut
from nnkit._ext.primitives cimport Primitives
from nnkit._ext.runtime cimport primitives, run
from nnkit._ext.tensor cimport C_ORDER, Dense, dense, require

cdef enum:
    BLOCK = 128  # the side of a square that stays in cache
    TASK_ELEMENTS = 1 << 14


cdef struct Job:
    const Primitives *simd
    const char *source
    char *target
    ptrdiff_t itemsize, rows, columns, across, down, blocks, tasks


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t block, row, column, sample, size = job.itemsize
    for block in range(cut(job.blocks, job.tasks, index), cut(job.blocks, job.tasks, index + 1)):
        row, column = block // job.across % job.down * BLOCK, block % job.across * BLOCK
        sample = block // job.across // job.down * job.rows * job.columns
        job.simd.transpose(
            job.source + (sample + row * job.columns + column) * size, job.columns * size,
            min(BLOCK, job.rows - row), min(BLOCK, job.columns - column),
            job.target + (sample + column * job.rows + row) * size, job.rows * size, False,
        )


cdef int transpose(
    const char *source, char *target, ptrdiff_t count, ptrdiff_t rows, ptrdiff_t columns,
    ptrdiff_t itemsize,
) except -1:
    """Transposes each of so many dense matrices."""
    cdef Job job
    job.simd, job.source, job.target = primitives(itemsize), source, target
    job.itemsize, job.rows, job.columns = itemsize, rows, columns
    job.down, job.across = ceil_div(rows, BLOCK), ceil_div(columns, BLOCK)
    job.blocks = count * job.down * job.across
    job.tasks = min(job.blocks, ceil_div(count * rows * columns, TASK_ELEMENTS))
    return run(task, &job, job.tasks, 0)


def reorder(source, target):
    """Copies ``source`` to ``target``, which has the same shape and the other order."""
    cdef Dense a = dense(source, False), b = dense(target, True)
    require(a.order != b.order and a.itemsize == b.itemsize, "one dtype in two orders")
    require(a.batch == b.batch and a.channels == b.channels and a.pixels == b.pixels, "one shape")
    rows, columns = (a.channels, a.pixels) if a.order & C_ORDER else (a.pixels, a.channels)
    transpose(a.data, b.data, a.batch, rows, columns, a.itemsize)
