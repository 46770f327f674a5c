"""Rows chosen by index: copied, added to, or blended into a resized image."""

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut
from nnkit._ext.family cimport table_for
from nnkit._ext.runtime cimport run, useful_tasks
from nnkit._ext.schedule cimport Schedule, submit
from nnkit._ext.tensor cimport (
    C_ORDER, Dense, Image, channels_last, dense, elements, pixel_rows, require,
)


cdef extern from "gather/interface.h":
    enum: OWNED_BYTES

    ctypedef struct Taps:
        const int64_t *elements
        const double *weights
        ptrdiff_t outputs, count

    ctypedef struct Picks:
        char *table
        char *picked
        const int64_t *ids
        ptrdiff_t rows, count, width

    ctypedef void (*PickFunction)(const Picks *, ptrdiff_t, ptrdiff_t) noexcept nogil

    ctypedef struct GatherTable:
        void (*blend)(
            const Taps *taps, const char *x, ptrdiff_t stride, ptrdiff_t width, char *out,
            ptrdiff_t out_stride,
        ) noexcept nogil
        PickFunction take, add


cdef struct Picking:
    # Each layer has a table and picked rows of its own, and the same ids.
    const GatherTable *simd
    Picks picks
    ptrdiff_t layers, itemsize, row_bytes, tasks
    ptrdiff_t owners  # how many tasks share the rows of a layer that is added to


cdef inline Picks layer_of(const Picking *job, ptrdiff_t layer) noexcept nogil:
    cdef Picks picks = job.picks
    picks.table += layer * picks.rows * job.row_bytes
    picks.picked += layer * picks.count * job.row_bytes
    return picks


cdef void read_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Picking *job = <Picking *>pointer
    cdef ptrdiff_t count = job.picks.count, first, last
    cdef ptrdiff_t done = cut(job.layers * count, job.tasks, index)
    cdef ptrdiff_t stop = cut(job.layers * count, job.tasks, index + 1), layer = done // count
    cdef Picks picks
    while done < stop:
        picks, first = layer_of(job, layer), done - layer * count
        last = min(count, first + stop - done)
        job.simd.take(&picks, first, last)
        done, layer = done + last - first, layer + 1


cdef void add_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Picking *job = <Picking *>pointer
    cdef ptrdiff_t layer, parts = job.tasks // job.owners, part = index // job.owners
    cdef ptrdiff_t owner = index % job.owners
    cdef Picks picks
    for layer in range(cut(job.layers, parts, part), cut(job.layers, parts, part + 1)):
        picks = layer_of(job, layer)
        job.simd.add(&picks, owner, job.owners)


cdef Picking picking(table, ids, picked, bint writes_table, bint writes_picked) except *:
    """``table`` is (layers, rows, width), ``picked`` (layers, count, width), ``ids`` of int64."""
    cdef Picking job
    cdef Picks *p = &job.picks
    cdef Dense whole = dense(table, writes_table), part = dense(picked, writes_picked)
    require(whole.size > 0 and part.size > 0, "a table and rows that are not empty")
    require(whole.order & part.order & C_ORDER, "a table and rows in C order")
    job.simd, job.itemsize = <const GatherTable *>table_for(whole.itemsize), whole.itemsize
    job.layers, p.rows, p.width = whole.batch, whole.channels, whole.pixels
    require(
        part.batch == job.layers and part.pixels == p.width and part.itemsize == job.itemsize,
        "rows like the table's",
    )
    require(ids is not None, "an id for each row")
    p.table, p.picked, p.count = whole.data, part.data, part.channels
    p.ids = <int64_t *>elements(ids, p.count, sizeof(int64_t), False)
    job.row_bytes, job.tasks, job.owners = p.width * job.itemsize, 1, 1
    cdef ptrdiff_t i
    for i in range(p.count):
        if not -p.rows <= p.ids[i] < p.rows:
            raise IndexError(f"index {p.ids[i]} is out of bounds for an axis of size {p.rows}")
    return job


cdef double cycles_of(const Picking *job) noexcept:
    cdef double each = 2 if job.picks.width == 1 else 10 + job.row_bytes / 8.0
    return each * job.layers * job.picks.count


def take_rows(table, ids, out):
    """``out[...] = table[:, ids]``, for C-contiguous arrays of three axes, and int64 ids."""
    cdef Picking job = picking(table, ids, out, False, True)
    job.tasks = min(job.layers * job.picks.count, useful_tasks(cycles_of(&job), 4))
    run(read_task, &job, job.tasks, 0)


def add_rows(table, ids, values):
    """``table[:, ids] += values``, likewise. A row that is named twice gets both."""
    cdef Picking job = picking(table, ids, values, True, False)
    cdef ptrdiff_t parts = min(job.layers, useful_tasks(cycles_of(&job), 4))
    cdef double cycles = job.picks.count * (job.row_bytes / 8.0)
    cdef ptrdiff_t blocks = ceil_div(job.picks.rows * job.row_bytes, OWNED_BYTES)
    # Each owner reads all the ids, which only long rows make up for.
    job.owners = ceil_div(min(useful_tasks(cycles, 1), 1 + job.row_bytes // 128, blocks), parts)
    job.tasks = parts * job.owners
    run(add_task, &job, job.tasks, 0)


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
