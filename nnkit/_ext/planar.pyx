"""Convolution with few channels on both sides, whose vectors run along the image's rows.

A task copies a box of the source to zero-padded planes, one for each channel and each phase of the
stride. There every tap is a fixed offset, so a row of the result is a matrix product of the weights
with shifted planes. With ``u = tap % phases``, position ``o`` and that tap read

    x[o * stride + tap * dilate - pad] == plane[u][o + tap // phases * reach]
    where plane[u][j] == x[j * stride + u * dilate - pad].

The input gradient runs the same equation backwards, from planes of ``gy`` to one phase at a time.
"""

from cython cimport floating
from libc.string cimport memset

from nnkit._ext.arithmetic cimport (
    ceil_div, clamp, cut, even_block, power_of_two, progression, reserve, round_up,
)
from nnkit._ext.filters cimport (
    Filters, Section, add_parts, filters, packed_row_bytes, split_into_parts, unpack,
)
from nnkit._ext.primitives cimport Product, new_product
from nnkit._ext.runtime cimport run
from nnkit._ext.tensor cimport Image, elements, image, require, three_axes

from math import gcd

cdef enum:
    BOX_ELEMENTS = 4096
    MOST_PARTS = 64


cdef struct Axis:
    ptrdiff_t ksize, stride, pad, dilate
    ptrdiff_t period, phases, reach, halo  # taps repeat their phase after `period`
    ptrdiff_t first, stop  # the range of j in the planes that are computed
    ptrdiff_t block, blocks


cdef struct Job:
    Image x, y
    Filters W
    Axis axes[3]
    const char *bias
    ptrdiff_t phases, boxes, parts, plane_bytes
    ptrdiff_t plane_stride[3]
    ptrdiff_t sources, targets, tables, table_bytes, sums  # offsets into scratch


cdef struct Box:
    ptrdiff_t sample
    ptrdiff_t first[3]
    ptrdiff_t count[3]


cdef Job describe(window, x, W, y, ptrdiff_t groups, bint backward, bint gradient) except *:
    cdef Job job
    cdef Axis *a
    cdef ptrdiff_t i, room = BOX_ELEMENTS
    job.x, job.y = image(x, backward), image(y, not backward and not gradient)
    require(job.x.extent[0] == job.y.extent[0], "images of one batch size")
    require(job.x.itemsize == job.y.itemsize, "images of one dtype")
    rows = three_axes(window)
    job.phases, job.boxes, job.plane_bytes, taps = 1, job.x.extent[0], job.x.itemsize, 1
    for i in range(2, -1, -1):
        size, ksize, stride, pad, dilate, positions = rows[i]
        require(min(ksize, stride, dilate, pad + 1) >= 1 and size * positions > 0, "positive sizes")
        require(max(ksize * dilate, stride, pad) <= 4096, "a small window")
        require((size, positions) == (job.x.extent[i + 1], job.y.extent[i + 1]), "its images")
        a = &job.axes[i]
        a.ksize, a.stride, a.pad, a.dilate = ksize, stride, pad, dilate
        a.period, a.reach = stride // gcd(stride, dilate), dilate // gcd(stride, dilate)
        a.phases, a.halo = min(a.ksize, a.period), (a.ksize - 1) // a.period * a.reach
        a.first, a.stop = 0, positions
        if backward:
            a.first = max(0, ceil_div(a.pad - (a.phases - 1) * a.dilate, a.stride))
            a.stop = (job.x.extent[i + 1] - 1 + a.pad) // a.stride + 1
        # A box leaves room for the outer axes, or it would be mostly halo.
        a.block = even_block(a.stop - a.first, room // 8 if i and rows[i - 1][1] > 1 else room)
        a.blocks, room = max(0, ceil_div(a.stop - a.first, a.block)), room // a.block
        job.plane_stride[i] = job.plane_bytes
        job.plane_bytes *= a.block + a.halo
        job.phases, job.boxes, taps = job.phases * a.phases, job.boxes * a.blocks, taps * ksize
    require(taps <= 4096, "a small window")
    job.W = filters(
        W, groups, job.y.channels if backward else job.x.channels,
        job.x.channels if backward else job.y.channels, taps, job.x.itemsize, backward, gradient,
    )
    return job


cdef ptrdiff_t reserve_scratch(Job *job, ptrdiff_t target_bytes) except -1:
    cdef ptrdiff_t used = 0, planes = job.W.sources * (1 if job.W.backward else job.phases)
    cdef ptrdiff_t rows = job.axes[0].block * job.axes[1].block
    require(<double>planes * job.plane_bytes < 2.0 ** 40, "planes of a sensible size")
    # The tile reads whole vectors, past the end of the last plane.
    job.sources = reserve(&used, planes * job.plane_bytes + 64)
    job.targets = reserve(&used, job.W.targets * target_bytes)
    job.table_bytes = max(job.W.sources * job.W.taps, job.W.targets, rows) * sizeof(ptrdiff_t)
    job.tables = reserve(&used, 4 * job.table_bytes)
    return used


cdef inline char *table(const Job *job, int number, char *scratch) noexcept nogil:
    return scratch + job.tables + number * job.table_bytes


cdef Box box_at(const Job *job, ptrdiff_t index) noexcept nogil:
    cdef Box box
    cdef const Axis *a
    cdef int i
    for i in range(2, -1, -1):
        a = &job.axes[i]
        box.first[i] = a.first + index % a.blocks * a.block
        box.count[i] = min(a.block, a.stop - box.first[i])
        index //= a.blocks
    box.sample = index
    return box


cdef void move_row(
    floating *row, char *element, ptrdiff_t step, ptrdiff_t low, ptrdiff_t high, bint out,
    const char *bias,
) noexcept nogil:
    cdef floating addend = (<const floating *>bias)[0] if bias != NULL else 0
    cdef ptrdiff_t j
    if out:
        for j in range(low, high):
            (<floating *>(element + j * step))[0] = row[j] + addend
    else:
        for j in range(low, high):
            row[j] = (<floating *>(element + j * step))[0]


cdef void move(
    const Job *job, bint of_x, Box box, ptrdiff_t channel, ptrdiff_t phase, char *plane,
    const ptrdiff_t *plane_stride, bint out,
) noexcept nogil:
    """Copies the elements of a box that lie in an image into a plane, or ``out`` of it."""
    cdef const Image *side = &job.x if of_x else &job.y
    cdef ptrdiff_t low[3]
    cdef ptrdiff_t high[3]
    cdef ptrdiff_t step[3]
    cdef ptrdiff_t i, d, h, start, stride, size = side.itemsize
    cdef char *corner = side.data + box.sample * side.stride[0] + channel * side.channel_stride
    cdef const char *bias = job.bias + channel * size if out and job.bias != NULL else NULL
    cdef char *row
    cdef char *element
    for i in range(2, -1, -1):
        start, stride = box.first[i], 1
        if of_x:
            stride = job.axes[i].stride
            start = start * stride + phase % job.axes[i].phases * job.axes[i].dilate
            start, phase = start - job.axes[i].pad, phase // job.axes[i].phases
        low[i] = clamp(ceil_div(-start, stride), 0, box.count[i])
        high[i] = clamp(ceil_div(side.extent[i + 1] - start, stride), low[i], box.count[i])
        corner, step[i] = corner + start * side.stride[i + 1], stride * side.stride[i + 1]
    for d in range(low[0], high[0]):
        for h in range(low[1], high[1]):
            row = plane + d * plane_stride[0] + h * plane_stride[1]
            element = corner + d * step[0] + h * step[1]
            if size == 4:
                move_row(<float *>row, element, step[2], low[2], high[2], out, bias)
            else:
                move_row(<double *>row, element, step[2], low[2], high[2], out, bias)


cdef void copy_sources(const Job *job, Box box, ptrdiff_t group, char *scratch) noexcept nogil:
    """Fills the source planes. Their padding is the same for every group, so it is zeroed once."""
    cdef ptrdiff_t i, phases = 1 if job.W.backward else job.phases
    for i in range(3):
        box.first[i] -= job.axes[i].halo if job.W.backward else 0
        box.count[i] += job.axes[i].halo
    if group == 0:
        memset(scratch + job.sources, 0, job.W.sources * phases * job.plane_bytes + 64)
    for i in range(job.W.sources * phases):
        move(
            job, not job.W.backward, box, group * job.W.sources + i // phases, i % phases,
            scratch + job.sources + i * job.plane_bytes, job.plane_stride, False,
        )


cdef ptrdiff_t list_terms(
    const Job *job, ptrdiff_t target_phase, ptrdiff_t *in_planes, ptrdiff_t *in_weights
) noexcept nogil:
    """Lists where the taps and source channels that reach a phase of the target are."""
    cdef const Filters *W = &job.W
    cdef const Axis *a
    cdef ptrdiff_t tap, rest, t, c, i, shift, offset, phase, scale, plane, count = 0
    for tap in range(W.taps):
        rest, offset, phase, scale = tap, 0, 0, 1
        for i in range(2, -1, -1):
            a = &job.axes[i]
            t, rest = rest % a.ksize, rest // a.ksize
            shift = t // a.period * a.reach
            offset += (a.halo - shift if W.backward else shift) * job.plane_stride[i]
            phase, scale = phase + t % a.period * scale, scale * a.phases
        for c in range(0 if W.backward and phase != target_phase else W.sources):
            plane = c if W.backward else c * job.phases + phase
            in_planes[count] = offset + plane * job.plane_bytes
            in_weights[count] = ((c * W.targets if W.backward else c) * W.taps + tap) * W.itemsize
            count += 1
    return count


cdef void convolve_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef const Filters *W = &job.W
    cdef Box box = box_at(job, index)
    cdef ptrdiff_t group, phase, d, k, offset, column, size = W.itemsize
    cdef ptrdiff_t length = (box.count[1] - 1) * job.plane_stride[1] // size + box.count[2]
    cdef ptrdiff_t *in_planes = <ptrdiff_t *>table(job, 0, scratch)
    cdef ptrdiff_t *in_weights = <ptrdiff_t *>table(job, 1, scratch)
    cdef ptrdiff_t filter_bytes = (1 if W.backward else W.sources) * W.taps * size
    cdef Product p = new_product()
    p.rows = W.targets
    p.a_rows = progression(table(job, 2, scratch), W.targets, filter_bytes)
    p.c_rows = progression(table(job, 3, scratch), W.targets, job.plane_bytes)
    p.a_steps, p.b_steps, p.depth = in_weights, in_planes, 0
    for group in range(W.groups):
        copy_sources(job, box, group, scratch)
        p.a = W.data + group * W.sources * W.targets * W.taps * size
        for phase in range(job.phases if W.backward else 1):
            if group == 0 or (W.backward and job.phases > 1):
                p.depth = list_terms(job, phase, in_planes, in_weights)
            # Rows run on into each other; what falls in the halo between them is never read.
            for d in range(box.count[0]):
                for column in range(ceil_div(length, W.simd.panel)):
                    offset = d * job.plane_stride[0] + column * W.simd.panel * size
                    p.b, p.c = scratch + job.sources + offset, scratch + job.targets + offset
                    p.columns = min(W.simd.panel, length - column * W.simd.panel)
                    W.simd.product(&p)
            for k in range(W.targets):
                move(
                    job, W.backward, box, group * W.targets + k, phase,
                    scratch + job.targets + k * job.plane_bytes, job.plane_stride, True,
                )


def convolve(window, bint backward, x, W, bias, y, ptrdiff_t groups):
    """Writes ``y`` or, if ``backward``, the elements of ``x`` in the phases that some tap sees."""
    cdef Job job = describe(window, x, W, y, groups, backward, False)
    job.bias = elements(bias, groups * job.W.targets, job.W.itemsize, False)
    run(convolve_task, &job, job.boxes, reserve_scratch(&job, job.plane_bytes))


cdef inline ptrdiff_t gy_row_bytes(const Job *job) noexcept nogil:
    return round_up(job.axes[2].block, job.W.simd.lanes) * job.W.itemsize


cdef void grad_weight_task(void *pointer, ptrdiff_t part, char *scratch) noexcept nogil:
    """Each weight's gradient is the dot product of a shifted plane of x with a plane of gy."""
    cdef const Job *job = <Job *>pointer
    cdef const Filters *W = &job.W
    cdef ptrdiff_t gy_stride[3]
    gy_stride[:] = [job.axes[1].block * gy_row_bytes(job), gy_row_bytes(job), W.itemsize]
    cdef ptrdiff_t index, group, i, k, gy_bytes = job.axes[0].block * gy_stride[0]
    cdef ptrdiff_t row_bytes = packed_row_bytes(W, W.targets)
    cdef ptrdiff_t *in_planes = <ptrdiff_t *>table(job, 0, scratch)
    cdef ptrdiff_t *in_sums = <ptrdiff_t *>table(job, 1, scratch)
    cdef ptrdiff_t *x_rows = <ptrdiff_t *>table(job, 2, scratch)
    cdef ptrdiff_t *gy_rows = <ptrdiff_t *>table(job, 3, scratch)
    cdef Box box
    cdef Product p = new_product()
    p.rows, p.columns = list_terms(job, 0, in_planes, in_sums), W.targets
    p.a, p.b, p.accumulate = scratch + job.sources, scratch + job.targets, True
    p.a_rows, p.c_rows, p.a_steps, p.b_steps = in_planes, in_sums, x_rows, gy_rows
    for i in range(p.rows):
        in_sums[i] = in_sums[i] // W.itemsize * row_bytes
    memset(scratch + job.sums, 0, W.groups * p.rows * row_bytes)
    for index in range(cut(job.boxes, job.parts, part), cut(job.boxes, job.parts, part + 1)):
        box = box_at(job, index)
        p.depth = box.count[0] * box.count[1]
        for i in range(p.depth):
            x_rows[i] = i // box.count[1] * job.plane_stride[0]
            x_rows[i] += i % box.count[1] * job.plane_stride[1]
            gy_rows[i] = i // box.count[1] * gy_stride[0] + i % box.count[1] * gy_stride[1]
        memset(scratch + job.targets, 0, W.targets * gy_bytes)
        for group in range(W.groups):
            copy_sources(job, box, group, scratch)
            for k in range(W.targets):
                move(
                    job, False, box, group * W.targets + k, 0,
                    scratch + job.targets + k * gy_bytes, gy_stride, False,
                )
            p.c = scratch + job.sums + group * p.rows * row_bytes
            W.simd.dots(&p, box.count[2], gy_bytes)
    for group in range(W.groups):
        p.c = scratch + job.sums + group * p.rows * row_bytes
        unpack(W, part, Section(group, 0, W.sources, 0, W.targets), p.c)


def grad_weight(window, x, gy, gW, ptrdiff_t groups):
    """Writes the weight gradient to ``gW``."""
    cdef Job job = describe(window, x, gW, gy, groups, False, True)
    cdef ptrdiff_t rows = job.axes[0].block * job.axes[1].block
    cdef ptrdiff_t used = reserve_scratch(&job, rows * gy_row_bytes(&job))
    cdef ptrdiff_t terms = groups * job.W.sources * job.W.taps
    cdef char *total = job.W.data
    job.bias, job.sums = NULL, reserve(&used, terms * packed_row_bytes(&job.W, job.W.targets))
    job.parts = power_of_two(min(job.boxes, MOST_PARTS))
    _room = split_into_parts(&job.W, job.parts)
    run(grad_weight_task, &job, job.parts, used)
    add_parts(&job.W, job.parts, total)
