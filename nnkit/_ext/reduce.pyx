"""Sums, products, maxima and minima over any axes, with any strides, and running sums."""

from cpython.buffer cimport PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memcpy

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut, even_block, power_of_two, round_up
from nnkit._ext.family cimport table_for
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.runtime cimport run, useful_tasks
from nnkit._ext.schedule cimport Schedule, submit
from nnkit._ext.tensor cimport C_ORDER, Dense, dense, require

from nnkit._ext.tensor import empty

SUM, PRODUCT, MAX, MIN = REDUCE_SUM, REDUCE_PRODUCT, REDUCE_MAX, REDUCE_MIN

cdef enum:
    MOST_TOTALS = 1024  # of one piece; they stay in the first-level cache
    # With fewer pieces than this, long reductions are cut into parts, of at least these sizes.
    ENOUGH_PIECES = 64
    PART_ELEMENTS = 1 << 15
    PART_TERMS = 128


cdef struct Job:
    # A piece is one part of the terms of a block of outputs, which lie along the fastest kept axis.
    const Reducer *simd
    const Reducer *merger  # reduces the parts' totals
    const char *x
    char *out
    char *partial  # the totals of each part, if there are several
    Axes kept, reduced
    ptrdiff_t itemsize, total_size, block, blocks, parts, pieces, tasks
    double scale


cdef const Reducer *reducer(int kind, ptrdiff_t itemsize) except NULL:
    return &(<const ReduceTable *>table_for(itemsize)).kinds[kind]


cdef ptrdiff_t parts_for(ptrdiff_t outputs, ptrdiff_t terms, ptrdiff_t pieces) noexcept:
    """Into how many parts to cut each output's terms, if the outputs make so many pieces."""
    cdef ptrdiff_t size = outputs * terms
    cdef ptrdiff_t most = min(max(ENOUGH_PIECES, size >> 24), size // PART_ELEMENTS) // pieces
    return power_of_two(min(most, terms // PART_TERMS))


cdef void reduce_piece(const Job *job, ptrdiff_t piece, char *totals) noexcept nogil:
    cdef ptrdiff_t part = piece % job.parts, line = piece // job.parts // job.blocks
    cdef ptrdiff_t first = piece // job.parts % job.blocks * job.block
    cdef ptrdiff_t origin = offset_of(&job.kept, line) + first * job.kept.stride[0]
    cdef ptrdiff_t length = job.reduced.extent[0], output = line * job.kept.extent[0] + first
    cdef ptrdiff_t term = cut(job.reduced.size, job.parts, part)
    cdef ptrdiff_t end = cut(job.reduced.size, job.parts, part + 1), offset
    cdef Slab slab
    slab.kept = min(job.block, job.kept.extent[0] - first)
    slab.kept_stride, slab.reduced_stride = job.kept.stride[0], job.reduced.stride[0]
    job.simd.start(totals, slab.kept)
    while term < end:
        offset = offset_at(&job.reduced, term)
        slab.x = job.x + (origin + offset) * job.itemsize
        slab.reduced = min(length - term % length, end - term)
        job.simd.fold(&slab, totals)
        term += slab.reduced
    if job.parts == 1:
        job.simd.finish(totals, slab.kept, job.scale, job.out + output * job.itemsize)
    else:
        offset = (part * job.kept.size + output) * job.total_size
        memcpy(job.partial + offset, totals, slab.kept * job.total_size)


cdef void reduce_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t piece
    for piece in range(cut(job.pieces, job.tasks, index), cut(job.pieces, job.tasks, index + 1)):
        reduce_piece(job, piece, scratch)


cdef void merge_task(void *pointer, ptrdiff_t _index, char *totals) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t first = 0
    cdef Slab slab
    slab.kept_stride, slab.reduced, slab.reduced_stride = 1, job.parts, job.kept.size
    while first < job.kept.size:
        slab.x = job.partial + first * job.total_size
        slab.kept = min(job.block, job.kept.size - first)
        job.merger.start(totals, slab.kept)
        job.merger.fold(&slab, totals)
        job.simd.finish(totals, slab.kept, job.scale, job.out + first * job.itemsize)
        first += slab.kept


cdef int sort_axes(const Py_buffer *view, int *order) noexcept:
    """Lists the axes longer than 1 from the fastest to the slowest, and returns their number."""
    cdef int axis, place, count = 0
    cdef size_t distances[MOST_AXES]
    for axis in range(view.ndim - 1, -1, -1):
        if view.shape[axis] > 1:
            # A broadcast axis, whose stride is 0, wraps around to be the slowest.
            distances[axis] = <size_t>max(view.strides[axis], -view.strides[axis]) - 1
            place = count
            while place and distances[order[place - 1]] > distances[axis]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = axis
            count += 1
    return count


cdef object lay_out(Job *job, const Py_buffer *view, tuple axes, dtype, out, bint flat):
    """Describes the input to the job, and returns an output with its axes in the same order."""
    cdef int order[MOST_AXES]
    cdef bint is_reduced[MOST_AXES]
    cdef ptrdiff_t sizes[MOST_AXES]
    cdef ptrdiff_t strides[MOST_AXES]
    cdef int i, axis, latest = view.ndim
    cdef bint is_c_order = True
    cdef size_t offsets = <size_t>view.buf
    require(view.ndim <= MOST_AXES and view.len > 0, "an array with elements")
    job.x, job.itemsize = <char *>view.buf, view.itemsize
    job.kept.rank = job.reduced.rank = 0
    job.kept.size = job.reduced.size = 1
    for axis in range(view.ndim):
        sizes[axis], strides[axis], is_reduced[axis] = 1, view.itemsize, False
    for axis in axes:
        require(0 <= axis < view.ndim, "axes of the array")
        is_reduced[axis] = True
    for i in range(sort_axes(view, order)):
        axis = order[i]
        offsets |= view.strides[axis]
        if is_reduced[axis]:
            append(&job.reduced, view.shape[axis], view.strides[axis] // view.itemsize)
        else:
            sizes[axis], strides[axis] = view.shape[axis], job.kept.size * view.itemsize
            is_c_order, latest = is_c_order and axis < latest, axis
            append(&job.kept, view.shape[axis], view.strides[axis] // view.itemsize)
    require(offsets % view.itemsize == 0, "an aligned array")
    if job.kept.rank == 0:
        append(&job.kept, 1, 0)
    if job.reduced.rank == 0:
        append(&job.reduced, 1, 0)
    if flat:
        require(out is None, "no output for a flat result")
        return empty((job.kept.size,), dtype, C_ORDER)
    shape = tuple([sizes[i] for i in range(view.ndim)])
    if out is not None:
        require(out.shape == shape and out.dtype == dtype, "an output of the right shape")
        for axis in range(view.ndim):
            require(sizes[axis] == 1 or out.strides[axis] == strides[axis], "the input's order")
        return out
    out = empty(shape, dtype, C_ORDER)
    if is_c_order:
        return out
    return type(out)(shape, dtype, out, 0, [strides[i] for i in range(view.ndim)])


def reduce(
    x, tuple axes, int kind, double scale, out=None, Schedule schedule=None, bint flat=False
):
    """Returns ``x`` reduced over ``axes``, which keep size 1, or as a new ``flat`` array in memory
    order. An extremum is not scaled."""
    cdef Job job
    cdef Py_buffer view
    cdef Block partial = None
    require(0 <= kind < REDUCE_KINDS, "a kind of reduction")
    PyObject_GetBuffer(x, &view, PyBUF_STRIDES)
    try:
        job.simd = reducer(kind, view.itemsize)
        out = lay_out(&job, &view, axes, x.dtype, out, flat)
    finally:
        PyBuffer_Release(&view)
    PyObject_GetBuffer(out, &view, PyBUF_STRIDES | PyBUF_WRITABLE)
    job.out, job.scale = <char *>view.buf, scale
    PyBuffer_Release(&view)
    job.total_size = job.itemsize if kind in (REDUCE_MAX, REDUCE_MIN) else sizeof(double)
    job.merger = reducer(kind, job.total_size)

    # The cuts depend on the layout alone, so the number of threads cannot change the bits.
    cdef ptrdiff_t size = job.kept.size * job.reduced.size, most = MOST_TOTALS
    if job.reduced.stride[0] == 1:
        most = clamp(PART_ELEMENTS // job.reduced.extent[0], 1, MOST_TOTALS)
    job.block = even_block(job.kept.extent[0], most)
    job.blocks = ceil_div(job.kept.extent[0], job.block)
    job.pieces = job.kept.size // job.kept.extent[0] * job.blocks
    job.parts = parts_for(job.kept.size, job.reduced.size, job.pieces)
    job.pieces *= job.parts
    job.tasks = min(job.pieces, useful_tasks(size / 2.0, 4))
    if job.parts > 1:
        partial = allocate(job.parts * job.kept.size * job.total_size)
        job.partial = partial.data
    cdef ptrdiff_t scratch = round_up(job.block * job.total_size, 64)
    submit(schedule, reduce_task, &job, sizeof(job), job.tasks, scratch, (x, out, partial))
    if job.parts > 1:
        submit(schedule, merge_task, &job, sizeof(job), 1, scratch, None)
    return out


cdef struct Scan:
    # Arrays of (outer, length, inner) elements. A piece is a block of columns of one matrix.
    const ReduceTable *simd
    Dense x, out
    ptrdiff_t length, inner, block, blocks, pieces, tasks
    bint reverse


cdef void scan_task(void *pointer, ptrdiff_t index, char *totals) noexcept nogil:
    cdef const Scan *job = <Scan *>pointer
    cdef ptrdiff_t piece, row, column, offset
    cdef Slab slab
    slab.kept_stride, slab.reduced = 1, job.length
    slab.reduced_stride = -job.inner if job.reverse else job.inner
    for piece in range(cut(job.pieces, job.tasks, index), cut(job.pieces, job.tasks, index + 1)):
        row = piece // job.blocks * job.length + (job.length - 1 if job.reverse else 0)
        column = piece % job.blocks * job.block
        offset = (row * job.inner + column) * job.x.itemsize
        slab.x, slab.kept = job.x.data + offset, min(job.block, job.inner - column)
        job.simd.scan(&slab, totals, job.out.data + offset)


def cumsum(x, out, ptrdiff_t length, ptrdiff_t inner, bint reverse):
    """Writes the running sums along an axis of ``length`` elements that are ``inner`` apart."""
    cdef Scan job
    job.x, job.out = dense(x, False), dense(out, True)
    require(
        job.x.size == job.out.size and job.x.itemsize == job.out.itemsize
        and job.x.order & job.out.order,
        "arrays of one size, dtype and memory order",
    )
    if job.x.size == 0:
        return
    require(length > 0 and inner > 0 and job.x.size % (length * inner) == 0, "an axis of the array")
    job.simd = <const ReduceTable *>table_for(job.x.itemsize)
    job.length, job.inner, job.reverse = length, inner, reverse
    job.block = even_block(inner, MOST_TOTALS)
    job.blocks = ceil_div(inner, job.block)
    job.pieces = job.x.size // (length * inner) * job.blocks
    job.tasks = min(job.pieces, useful_tasks(job.x.size, 4))
    run(scan_task, &job, job.tasks, round_up(job.block * sizeof(double), 64))
