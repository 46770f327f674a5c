"""Rows chosen by index: copied, added to, mixed, or blended into a resized image."""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memcpy, memset

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut
from nnkit._ext.family cimport table_for
from nnkit._ext.runtime cimport run, useful_tasks
from nnkit._ext.schedule cimport Schedule, submit
from nnkit._ext.tensor cimport (
    C_ORDER, Dense, Image, channels_last, dense, elements, pixel_rows, require,
)


cdef extern from "gather/interface.h":
    ctypedef struct Taps:
        const int64_t *elements
        const double *weights
        ptrdiff_t outputs, count

    ctypedef struct GatherTable:
        void (*blend)(
            const Taps *taps, const char *x, ptrdiff_t stride, ptrdiff_t width, char *out,
            ptrdiff_t out_stride,
        ) noexcept nogil
        void (*add)(const char *x, ptrdiff_t width, char *total) noexcept nogil
        void (*take_numbers)(
            const char *table, ptrdiff_t rows, const int64_t *ids, ptrdiff_t count, char *out
        ) noexcept nogil
        void (*add_numbers)(
            char *table, ptrdiff_t rows, const int64_t *ids, ptrdiff_t count, const char *values
        ) noexcept nogil
        void (*add_scaled)(const char *x, const char *weight, ptrdiff_t, char *total) noexcept nogil
        void (*dot)(const char *a, const char *b, ptrdiff_t width, char *out) noexcept nogil


cdef struct Picking:
    # In each layer, each of the `count` rows of `picked` stands for the row of `table` that its id
    # names. In a mix, it has `terms` ids and weights, which are `count` apart.
    const GatherTable *simd
    char *table
    char *picked
    char *weights
    const int64_t *ids
    ptrdiff_t layers, rows, count, terms, width, itemsize, row_bytes, tasks
    ptrdiff_t owners  # how many tasks share the rows of a layer that is added to


cdef inline ptrdiff_t row_of(const Picking *job, ptrdiff_t i) noexcept nogil:
    """Returns -1 for a stray id. Tasks ask again, as another thread may have changed it."""
    cdef int64_t row = job.ids[i]
    if row < 0:
        row += job.rows
    return row if 0 <= row < job.rows else -1


cdef inline bint owns(const Picking *job, ptrdiff_t index, ptrdiff_t row) noexcept nogil:
    """A row belongs to one task, which adds its terms in order. A hash spreads common ids."""
    cdef uint64_t hashed = <uint64_t>row * 0x9E3779B97F4A7C15ULL >> 32
    return row >= 0 and <ptrdiff_t>(hashed * job.owners >> 32) == index


cdef void take_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Picking *job = <Picking *>pointer
    cdef ptrdiff_t i, last, size = job.row_bytes, total = job.layers * job.count
    cdef ptrdiff_t done = cut(total, job.tasks, index), stop = cut(total, job.tasks, index + 1)
    cdef ptrdiff_t first = done % job.count
    cdef const char *table = job.table + done // job.count * job.rows * size
    cdef char *out
    while done < stop:
        last, out = min(job.count, first + stop - done), job.picked + done * size
        if job.width == 1:
            job.simd.take_numbers(table, job.rows, job.ids + first, last - first, out)
        else:
            for i in range(first, last):
                memcpy(out + (i - first) * size, table + max(row_of(job, i), 0) * size, size)
        done, first, table = done + last - first, 0, table + job.rows * size


cdef void add_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Picking *job = <Picking *>pointer
    cdef ptrdiff_t layer, i, row, size = job.row_bytes
    cdef ptrdiff_t parts = job.tasks // job.owners, part = index // job.owners
    cdef char *table
    cdef const char *values
    for layer in range(cut(job.layers, parts, part), cut(job.layers, parts, part + 1)):
        table, values = job.table + layer * job.rows * size, job.picked + layer * job.count * size
        if job.width == 1:
            job.simd.add_numbers(table, job.rows, job.ids, job.count, values)
            continue
        for i in range(job.count):
            row = row_of(job, i)
            if owns(job, index % job.owners, row):
                job.simd.add(values + i * size, job.width, table + row * size)


cdef Picking picking(table, ids, picked, bint writes_table, bint writes_picked) except *:
    """``table`` is (layers, rows, width), ``picked`` (layers, count, width), ``ids`` of int64."""
    cdef Picking job
    cdef Dense whole = dense(table, writes_table), part = dense(picked, writes_picked)
    require(whole.size > 0 and part.size > 0, "a table and rows that are not empty")
    require(whole.order & part.order & C_ORDER, "a table and rows in C order")
    job.simd, job.itemsize = <const GatherTable *>table_for(whole.itemsize), whole.itemsize
    job.layers, job.rows, job.width = whole.batch, whole.channels, whole.pixels
    require(
        part.batch == job.layers and part.pixels == job.width and part.itemsize == job.itemsize,
        "rows like the table's",
    )
    job.count, job.terms = part.channels, dense(ids, False).size // part.channels
    require(job.terms > 0, "ids for each row")
    job.table, job.picked, job.row_bytes = whole.data, part.data, job.width * job.itemsize
    job.ids = <int64_t *>elements(ids, job.terms * job.count, sizeof(int64_t), False)
    job.weights, job.tasks, job.owners = NULL, 1, 1
    cdef ptrdiff_t i
    for i in range(job.terms * job.count):
        if row_of(&job, i) < 0:
            raise IndexError(f"index {job.ids[i]} is out of bounds for an axis of size {job.rows}")
    return job


cdef ptrdiff_t owners_for(const Picking *job) noexcept:
    """Each one reads all the ids, and rows shorter than a cache line would be fought over."""
    cdef double cycles = job.terms * job.count * (job.row_bytes / 8.0)
    return min(useful_tasks(cycles, 1), 1 + job.row_bytes // 64)


cdef double cycles_of(const Picking *job) noexcept:
    cdef double each = 2 if job.width == 1 else 10 + job.row_bytes / 8.0
    return each * job.layers * job.terms * job.count


def take_rows(table, ids, out):
    """``out[...] = table[:, ids]``, for C-contiguous arrays of three axes, and int64 ids."""
    cdef Picking job = picking(table, ids, out, False, True)
    job.tasks = min(job.layers * job.count, useful_tasks(cycles_of(&job), 4))
    run(take_task, &job, job.tasks, 0)


def add_rows(table, ids, values):
    """``table[:, ids] += values``, likewise. A row that is named twice gets both."""
    cdef Picking job = picking(table, ids, values, True, False)
    cdef ptrdiff_t parts = min(job.layers, useful_tasks(cycles_of(&job), 4))
    job.owners = ceil_div(owners_for(&job), parts)
    job.tasks = parts * job.owners
    run(add_task, &job, job.tasks, 0)


cdef void mix_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Picking *job = <Picking *>pointer
    cdef ptrdiff_t i, k, term, size = job.row_bytes
    for i in range(cut(job.count, job.tasks, index), cut(job.count, job.tasks, index + 1)):
        memset(job.picked + i * size, 0, size)
        for k in range(job.terms):
            term = k * job.count + i
            job.simd.add_scaled(
                job.table + max(row_of(job, term), 0) * size, job.weights + term * job.itemsize,
                job.width, job.picked + i * size,
            )


cdef void unmix_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Picking *job = <Picking *>pointer
    cdef ptrdiff_t i, k, row, size = job.row_bytes
    for i in range(job.count):
        for k in range(job.terms):
            row = row_of(job, k * job.count + i)
            if owns(job, index, row):
                job.simd.add_scaled(
                    job.picked + i * size, job.weights + (k * job.count + i) * job.itemsize,
                    job.width, job.table + row * size,
                )


cdef void dot_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Picking *job = <Picking *>pointer
    cdef ptrdiff_t i, k, term, size = job.row_bytes
    for i in range(cut(job.count, job.tasks, index), cut(job.count, job.tasks, index + 1)):
        for k in range(job.terms):
            term = k * job.count + i
            job.simd.dot(
                job.table + max(row_of(job, term), 0) * size, job.picked + i * size,
                job.width, job.weights + term * job.itemsize,
            )


cdef int set_weights(Picking *job, weights, bint writable) except -1:
    require(job.layers == 1 and weights is not None, "one table, and weights")
    job.weights = elements(weights, job.terms * job.count, job.itemsize, writable)
    job.tasks = min(job.count, useful_tasks(cycles_of(job), 4))
    return 0


def mix_rows(table, ids, weights, out):
    """The kernel of this name. ``table`` and ``out`` have a first axis of size 1."""
    cdef Picking job = picking(table, ids, out, False, True)
    set_weights(&job, weights, False)
    run(mix_task, &job, job.tasks, 0)


def unmix_rows(table, ids, weights, values):
    """Adds the result of the kernel of this name to ``table``."""
    cdef Picking job = picking(table, ids, values, True, False)
    set_weights(&job, weights, False)
    job.owners = owners_for(&job)
    run(unmix_task, &job, job.owners, 0)


def dot_rows(table, ids, values, out):
    """The kernel of this name."""
    cdef Picking job = picking(table, ids, values, False, False)
    set_weights(&job, out, True)
    run(dot_task, &job, job.tasks, 0)


cdef struct Lookup:
    Dense table, ids
    char *out
    ptrdiff_t row_bytes, tasks


cdef void lookup_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Lookup *job = <Lookup *>pointer
    cdef ptrdiff_t i, row, size = job.row_bytes, count = job.ids.size
    for i in range(cut(count, job.tasks, index), cut(count, job.tasks, index + 1)):
        if job.ids.itemsize == 4:
            row = (<int32_t *>job.ids.data)[i]
        else:
            row = (<int64_t *>job.ids.data)[i]
        memcpy(job.out + i * size, job.table.data + clamp(row, 0, job.table.batch - 1) * size, size)


def look_up(table, ids, out, Schedule schedule not None):
    """Adds ``out[...] = table[ids]`` to a schedule, with a range check of the ids."""
    cdef Lookup job
    job.table, job.ids = dense(table, False), dense(ids, False)
    require(job.table.size > 0 and job.table.order & job.ids.order & C_ORDER, "arrays in C order")
    require(job.ids.itemsize in (4, 8) and out is not None, "ids of 32 or 64 bits, and an output")
    cdef ptrdiff_t width = job.table.size // job.table.batch
    job.out = elements(out, job.ids.size * width, job.table.itemsize, True)
    job.row_bytes = width * job.table.itemsize
    job.tasks = useful_tasks(job.ids.size * (10 + job.row_bytes / 8.0), 4)
    schedule.add_range_check(ids, 0, job.table.batch)
    submit(schedule, lookup_task, &job, sizeof(job), job.tasks, 0, (table, ids, out))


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
    cdef ptrdiff_t pitch = job.out.stride[3] // job.x.itemsize
    cdef Taps taps = job.vertical
    taps.outputs = 1
    for row in range(cut(job.rows, job.tasks, index), cut(job.rows, job.tasks, index + 1)):
        first = row % height * taps.count
        taps.elements, taps.weights = job.vertical.elements + first, job.vertical.weights + first
        job.simd.blend(&taps, job.x.data + row // height * image_bytes, width, width, scratch, 0)
        job.simd.blend(
            &job.horizontal, scratch, channels, channels, job.out.data + row * job.out.stride[2],
            pitch,
        )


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


def resize(x, rows, row_weights, columns, column_weights, out, Schedule schedule=None):
    """The kernel ``resize``, for channels-last images and C-contiguous taps."""
    cdef Resizing job
    job.x, job.out = channels_last(x, False), pixel_rows(out, True)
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
    cdef ptrdiff_t used = job.x.extent[3] * job.x.channels * job.x.itemsize
    operands = x, rows, row_weights, columns, column_weights, out
    submit(schedule, resize_task, &job, sizeof(job), job.tasks, used, operands)
