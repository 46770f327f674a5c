"""Joins and clears gapless memory with the C library.

Its string instructions write whole cache lines without reading them first, unlike a vector loop.
"""

from libc.string cimport memcpy, memset

from nnkit._ext.arithmetic cimport cut
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.runtime cimport run, useful_tasks
from nnkit._ext.tensor cimport C_ORDER, Dense, dense, require


cdef struct Part:
    const char *data
    ptrdiff_t row_bytes


cdef struct Job:
    # Each row of the result has a row of each part.
    char *out
    const Part *parts
    ptrdiff_t count, row_bytes, size, tasks


cdef void join_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t done = cut(job.size, job.tasks, index)
    cdef ptrdiff_t stop = cut(job.size, job.tasks, index + 1)
    cdef ptrdiff_t row = done // job.row_bytes, skipped = done % job.row_bytes, size
    cdef const Part *part = job.parts
    while done < stop:
        if skipped < part.row_bytes:
            size = min(part.row_bytes - skipped, stop - done)
            memcpy(job.out + done, part.data + row * part.row_bytes + skipped, size)
            done += size
        skipped, part = max(skipped - part.row_bytes, 0), part + 1
        if part == job.parts + job.count:
            row, part = row + 1, job.parts


def join(tuple parts not None, ptrdiff_t rows, out):
    """Concatenates C-contiguous arrays, each taken as a matrix of ``rows``, along those rows."""
    cdef Block block = allocate(max(len(parts), 1) * sizeof(Part))
    cdef Part *found = <Part *>block.data
    cdef Dense whole = dense(out, True), each
    cdef Job job = Job(whole.data, found, len(parts), 0, whole.size * whole.itemsize, 1)
    cdef ptrdiff_t i
    require(whole.order & C_ORDER and whole.size > 0 and rows > 0, "a result in C order")
    for i in range(job.count):
        each = dense(parts[i], False)
        require(each.order & C_ORDER and each.size % rows == 0, "parts of whole rows in C order")
        found[i] = Part(each.data, each.size // rows * each.itemsize)
        job.row_bytes += found[i].row_bytes
    require(job.row_bytes * rows == job.size, "parts that fill the result")
    job.tasks = useful_tasks(job.size / 8.0, 4)
    run(join_task, &job, job.tasks, 0)


cdef void clear_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t start = cut(job.size, job.tasks, index)
    memset(job.out + start, 0, cut(job.size, job.tasks, index + 1) - start)


def clear(out):
    """Fills a gapless array with zeros."""
    cdef Dense whole = dense(out, True)
    cdef Job job
    job.out, job.size = whole.data, whole.size * whole.itemsize
    job.tasks = useful_tasks(job.size / 16.0, 4)
    run(clear_task, &job, job.tasks, 0)
