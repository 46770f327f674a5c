"""Rows chosen by index: copied, added to, or blended into a resized image."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from nnkit._ext.arithmetic cimport cut
from nnkit._ext.family cimport table_for
from nnkit._ext.runtime cimport run, useful_tasks
from nnkit._ext.tensor cimport Dense, Image, channels_last, dense, elements, require


cdef extern from "gather/interface.h":
    ctypedef struct Taps:
        const int64_t *elements
        const double *weights
        ptrdiff_t outputs, count

    ctypedef struct GatherTable:
        void (*blend)(
            const Taps *taps, const char *x, ptrdiff_t stride, ptrdiff_t width, char *out
        ) noexcept nogil
        void (*add)(const char *x, ptrdiff_t width, char *total) noexcept nogil


cdef struct Picking:
    # Each of the `count` rows of `picked` stands for the row of `table` that its id names.
    const GatherTable *simd
    char *table
    char *picked
    const int64_t *ids
    ptrdiff_t rows, count, width, row_bytes, tasks


cdef inline ptrdiff_t row_of(const Picking *job, ptrdiff_t i) noexcept nogil:
    """Returns -1 for a stray id. Tasks ask again, as another thread may have changed it."""
    cdef int64_t row = job.ids[i]
    if row < 0:
        row += job.rows
    return row if 0 <= row < job.rows else -1


cdef void take_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Picking *job = <Picking *>pointer
    cdef ptrdiff_t i, size = job.row_bytes
    for i in range(cut(job.count, job.tasks, index), cut(job.count, job.tasks, index + 1)):
        memcpy(job.picked + i * size, job.table + max(row_of(job, i), 0) * size, size)


cdef void add_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """A row belongs to one task, which adds its terms in order. A hash spreads common ids."""
    cdef const Picking *job = <Picking *>pointer
    cdef ptrdiff_t i, row, size = job.row_bytes
    cdef uint64_t hashed
    for i in range(job.count):
        row = row_of(job, i)
        hashed = <uint64_t>row * 0x9E3779B97F4A7C15ULL >> 32
        if row >= 0 and <ptrdiff_t>(hashed * job.tasks >> 32) == index:
            job.simd.add(job.picked + i * size, job.width, job.table + row * size)


cdef Picking picking(table, ids, picked, bint writes_table) except *:
    cdef Picking job
    cdef Dense whole = dense(table, writes_table), part = dense(picked, not writes_table)
    require(whole.size > 0 and whole.order & part.order, "a table and rows in one memory order")
    job.simd = <const GatherTable *>table_for(whole.itemsize)
    job.rows, job.count, job.width = whole.batch, dense(ids, False).size, whole.size // whole.batch
    require(part.size == job.count * job.width and part.itemsize == whole.itemsize, "a row per id")
    job.table, job.picked, job.row_bytes = whole.data, part.data, job.width * whole.itemsize
    job.ids = <int64_t *>elements(ids, job.count, sizeof(int64_t), False)
    job.tasks = 1
    cdef ptrdiff_t i
    for i in range(job.count):
        if row_of(&job, i) < 0:
            raise IndexError(f"index {job.ids[i]} is out of bounds for axis 0 with size {job.rows}")
    return job


def take_rows(table, ids, out):
    """``out[...] = table[ids]``, for dense arrays in one memory order, and int64 ids."""
    cdef Picking job = picking(table, ids, out, False)
    job.tasks = min(job.count, useful_tasks(job.count * (10 + job.row_bytes / 8.0), 4))
    run(take_task, &job, job.tasks, 0)


def add_rows(table, ids, values):
    """``table[ids] += values``, likewise. A row that is named twice gets both."""
    cdef Picking job = picking(table, ids, values, True)
    # Each task reads all the ids, and rows shorter than a cache line would be fought over.
    job.tasks = min(useful_tasks(job.count * (job.row_bytes / 8.0), 1), 1 + job.row_bytes // 64)
    run(add_task, &job, job.tasks, 0)


cdef struct Resizing:
    const GatherTable *simd
    Image x, out
    Taps vertical, horizontal
    ptrdiff_t rows, tasks


cdef void resize_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """Blends the input's rows into one in ``scratch``, and then that row's pixels."""
    cdef const Resizing *job = <Resizing *>pointer
    cdef ptrdiff_t row, first, height = job.vertical.outputs, channels = job.x.channels
    cdef ptrdiff_t width = job.x.extent[3] * channels
    cdef ptrdiff_t image_bytes = job.x.extent[2] * width * job.x.itemsize
    cdef ptrdiff_t out_bytes = job.horizontal.outputs * channels * job.x.itemsize
    cdef Taps taps = job.vertical
    taps.outputs = 1
    for row in range(cut(job.rows, job.tasks, index), cut(job.rows, job.tasks, index + 1)):
        first = row % height * taps.count
        taps.elements, taps.weights = job.vertical.elements + first, job.vertical.weights + first
        job.simd.blend(&taps, job.x.data + row // height * image_bytes, width, width, scratch)
        job.simd.blend(&job.horizontal, scratch, channels, channels, job.out.data + row * out_bytes)


cdef Taps taps_of(places, weights, ptrdiff_t inputs, ptrdiff_t outputs) except *:
    cdef Taps taps
    cdef ptrdiff_t i
    require(weights is not None, "weights")
    taps.outputs, taps.count = outputs, dense(places, False).channels
    taps.elements = <int64_t *>elements(places, outputs * taps.count, sizeof(int64_t), False)
    taps.weights = <double *>elements(weights, outputs * taps.count, sizeof(double), False)
    for i in range(outputs * taps.count):
        require(0 <= taps.elements[i] < inputs, "taps inside the image")
    return taps


def resize(x, rows, row_weights, columns, column_weights, out):
    """The kernel ``resize``, for channels-last images and C-contiguous taps."""
    cdef Resizing job
    job.x, job.out = channels_last(x, False), channels_last(out, True)
    require(
        job.x.itemsize == job.out.itemsize and job.x.channels == job.out.channels
        and job.x.extent[0] == job.out.extent[0] and job.x.extent[1] == job.out.extent[1] == 1,
        "images that differ only in height and width",
    )
    job.simd = <const GatherTable *>table_for(job.x.itemsize)
    job.vertical = taps_of(rows, row_weights, job.x.extent[2], job.out.extent[2])
    job.horizontal = taps_of(columns, column_weights, job.x.extent[3], job.out.extent[3])
    job.rows = job.out.extent[0] * job.out.extent[2]
    cdef double pixels = <double>job.rows * (job.x.extent[3] + job.out.extent[3])
    job.tasks = min(job.rows, useful_tasks(pixels * (4 + job.x.channels / 2.0), 4))
    run(resize_task, &job, job.tasks, job.x.extent[3] * job.x.channels * job.x.itemsize)
