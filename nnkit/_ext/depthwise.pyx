"""Convolution with one filter for each channel. Weights are (taps, channels or more) here.

Windows 3, 5 or 7 wide have kernels that go along the image's rows, and a wider one is cut into such
segments. Any other is swept like pooling. Those kernels can read the source from copies of its rows
in their scratch, which may be normalized and clipped.
"""

from libc.string cimport memcpy, memset

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut, power_of_two, round_up
from nnkit._ext.epilogue cimport Epilogue, Finish, finish_of, finish_run, take_tail
from nnkit._ext.family cimport table_for
from nnkit._ext.filters cimport Filters, add_parts, cleared_part, filters, split_into_parts
from nnkit._ext.pooling cimport Sliding, cached_pixels, run_sliding, slide_part, sliding, use_norm
from nnkit._ext.primitives cimport SLIDE_DEPTHWISE, SLIDE_DEPTHWISE_GRAD, Channels, Slide, Tail
from nnkit._ext.schedule cimport Schedule, submit, tasks_of
from nnkit._ext.sweep cimport Axis, Plan, Span, Sweep, cut_regions, walk_bytes
from nnkit._ext.tensor cimport elements, require


cdef extern from "depthwise/interface.h":
    enum:
        PIXELS

    ctypedef struct Row:
        ptrdiff_t channels, pixels, source_pixels, pad, source_stride, target_stride, rows
        ptrdiff_t *source_rows
        ptrdiff_t *weight_rows
        ptrdiff_t weight_stride
        const char *source
        const char *bias
        char *weights
        char *target
        const char *next_source
        const char *next_target
        bint accumulates
        const Tail *tail

    ctypedef void (*RowFunction)(const Row *) noexcept nogil

    ctypedef struct DepthwiseTable:
        RowFunction convolve[2][3]
        RowFunction grad_weight[2][3]
        void (*normalize)(const Channels *, ptrdiff_t) noexcept nogil


cdef enum:
    LINE = 64
    CROWDED_BYTES = 24 << 10  # most of the first cache
    MOST_PARTS = 128
    MOST_ROWS = 64  # of a window
    ROW_PIXELS = 256  # a longer row is cut into pieces, which are whole stretches of the kernel

LONGEST_ROW = ROW_PIXELS


cdef struct Job:
    Sliding sliding
    Filters W
    const DepthwiseTable *table
    const RowFunction *by_rows  # for each of the three widths, or NULL
    Row row  # what all rows have in common
    ptrdiff_t pieces, units  # of one row, and of the whole target
    ptrdiff_t pitch, ring_bytes  # of a pixel and of a row among the copies; 0 bytes for none


cdef void choose_rows(Job *job, Sweep sweep, bint is_gradient) except *:
    cdef const DepthwiseTable *table = <const DepthwiseTable *>table_for(job.W.itemsize)
    cdef const Plan *plan = &job.sliding.plan
    cdef const Axis *axis = &plan.axes[2]
    cdef ptrdiff_t width = axis.ksize, stride = axis.source_step
    job.table, job.by_rows = table, NULL
    if width < 3 or width == 4 or stride > 2 or axis.target_step > 1 or abs(axis.tap_reach) > 1:
        return
    if plan.taps > MOST_ROWS * width:
        return
    job.by_rows = &table.convolve[stride - 1][0]
    if is_gradient:
        job.by_rows = &table.grad_weight[stride - 1][0]
    cdef Row *row = &job.row
    row.channels, row.bias, row.tail = plan.source.channels, job.sliding.slide.bias, NULL
    row.source_pixels, row.pad = axis.source_size, axis.pad
    row.source_stride, row.target_stride = plan.source.stride[3], plan.target.stride[3]
    row.weights, row.weight_stride = job.W.data, job.sliding.slide.weight_stride
    if sweep.backward:  # which is the convolution with the mirrored window
        row.weights += (width - 1) * row.weight_stride
        row.weight_stride, row.pad = -row.weight_stride, width - 1 - axis.pad
    job.pieces = ceil_div(axis.target_size, ROW_PIXELS)
    job.units = plan.total_pixels // axis.target_size * job.pieces


cdef bint crowds_cache(const Plan *plan) noexcept:
    """Tells whether the pixels that a stretch sees would overfill their sets of the first cache."""
    cdef const Axis *axes = plan.axes
    cdef ptrdiff_t across = (PIXELS - 1) * axes[2].source_step + min(axes[2].ksize, 7)
    cdef ptrdiff_t pitch = plan.source.stride[3]
    cdef ptrdiff_t period = min(pitch & -pitch, 4096)  # its power of two, up to a way's size
    cdef ptrdiff_t down = min(axes[1].ksize, axes[1].source_size)
    cdef ptrdiff_t lines = down * min(across, axes[2].source_size)
    return axes[1].ksize > 1 and period >= 512 and lines * period > CROWDED_BYTES


cdef ptrdiff_t plan_copies(Job *job, tuple norm) except -1:
    """Has the source's rows copied if they go through a ``norm``, or if their pixels are better
    spread out. Returns the scratch that this needs."""
    cdef const Plan *plan = &job.sliding.plan
    cdef bint may_copy = job.by_rows != NULL and job.pieces == 1 and plan.axes[0].ksize == 1
    may_copy &= abs(plan.axes[1].tap_reach) == 1
    if norm is not None:
        require(may_copy, "a usual window of adjacent, short rows")
        use_norm(&job.sliding, norm)
    job.pitch, job.ring_bytes = plan.source.stride[3], 0
    if may_copy and crowds_cache(plan):
        job.pitch = round_up(plan.source.channels * job.W.itemsize, 2 * LINE) + LINE
    elif norm is None:
        return 0
    job.ring_bytes = round_up(plan.source.extent[3] * job.pitch, 2 * LINE) + LINE
    return plan.axes[1].ksize * job.ring_bytes


cdef void copy_row(const Job *job, const char *source, char *copy) noexcept nogil:
    cdef Channels block = job.sliding.slide.norm
    cdef ptrdiff_t i
    block.rows, block.stride = job.row.source_pixels, job.row.source_stride
    block.x, block.out = source, copy
    if block.center != NULL:
        job.table.normalize(&block, job.pitch)
        return
    for i in range(block.rows):
        memcpy(copy + i * job.pitch, source + i * block.stride, job.row.channels * job.W.itemsize)


cdef void use_copies(
    const Job *job, Row *row, ptrdiff_t first, const char **held, char *scratch
) noexcept nogil:
    """Points a row at copies of its sources, the first of which has that number.

    They lie in a ring, and ``held`` says what is in each place.
    """
    cdef const Axis *axis = &job.sliding.plan.axes[1]
    cdef ptrdiff_t i, place
    for i in range(row.rows):
        place, source = (first + i * axis.tap_reach) % axis.ksize, row.source + row.source_rows[i]
        row.source_rows[i] = place * job.ring_bytes
        if held[place] != source:
            held[place] = source
            copy_row(job, source, scratch + row.source_rows[i])
    row.source, row.source_stride = scratch, job.pitch


cdef Span span_at(const Axis *axis, ptrdiff_t position) noexcept nogil:
    """The taps of one position of the target, and what the first of them reads."""
    cdef const Span *span = &axis.spans[axis.phase_starts[position % axis.target_step]]
    while position >= span.first + span.count * axis.target_step:
        span += 1
    cdef Span found = span[0]
    found.source += (position - span.first) // axis.target_step * axis.source_step
    return found


cdef void run_segments(const Job *job, Row row) noexcept nogil:
    cdef const Tail *tail = row.tail
    cdef ptrdiff_t width, left = job.sliding.plan.axes[2].ksize
    row.accumulates = False
    while left:
        width = 3 if left in (3, 6, 9) else 5 if left in (5, 8, 10, 11) else 7
        left -= width
        row.tail = NULL
        if left == 0:
            row.tail = tail
        job.by_rows[width // 2 - 1](&row)
        row.weights, row.pad = row.weights + width * row.weight_stride, row.pad - width
        row.accumulates = True


cdef void run_rows(const Job *job, ptrdiff_t part, char *weights, char *scratch) noexcept nogil:
    cdef const Plan *plan = &job.sliding.plan
    cdef const Axis *axes = plan.axes
    cdef ptrdiff_t source_rows[MOST_ROWS]
    cdef ptrdiff_t weight_rows[MOST_ROWS]
    cdef const char *held[MOST_ROWS]
    cdef ptrdiff_t unit, index, first, offset, d, h, parts = job.sliding.parts
    cdef Span deep, high
    cdef Tail tail
    cdef Row row = job.row
    cdef const Finish *rest
    row.source_rows, row.weight_rows, row.weights = source_rows, weight_rows, weights
    memset(held, 0, sizeof(held))
    for unit in range(cut(job.units, parts, part), cut(job.units, parts, part + 1)):
        index, first = unit // job.pieces, unit % job.pieces * ROW_PIXELS
        offset = (index * axes[2].target_size + first) * row.target_stride
        high, index = span_at(&axes[1], index % axes[1].target_size), index // axes[1].target_size
        deep, index = span_at(&axes[0], index % axes[0].target_size), index // axes[0].target_size
        row.rows = 0
        for d in range(deep.taps):
            for h in range(high.taps):
                source_rows[row.rows] = (
                    (deep.source + d * axes[0].tap_reach) * plan.source.stride[1]
                    + (high.source + h * axes[1].tap_reach) * plan.source.stride[2]
                )
                weight_rows[row.rows] = axes[2].ksize * job.sliding.slide.weight_stride * (
                    (deep.tap + d * axes[0].tap_step) * axes[1].ksize
                    + high.tap + h * axes[1].tap_step
                )
                row.rows += 1
        row.source = plan.source.data + index * plan.source.stride[0]
        row.source_stride = job.row.source_stride
        row.target, row.pad = plan.target.data + offset, job.row.pad - first * axes[2].source_step
        row.pixels = min(<ptrdiff_t>ROW_PIXELS, axes[2].target_size - first)
        row.next_source = row.source + plan.source.stride[2] - row.pad * row.source_stride
        if row.rows:
            row.next_source += max(source_rows[0], source_rows[row.rows - 1])
        row.next_target = row.target + row.pixels * row.target_stride
        if job.ring_bytes:
            use_copies(job, &row, high.source, held, scratch)
        rest = take_tail(job.sliding.finish, 0, &tail, &row.tail)
        if row.tail != NULL and tail.residual != NULL:
            tail.residual += offset
        run_segments(job, row)
        finish_run(rest, offset, row.target_stride, row.pixels, 0, row.channels)


cdef void convolve_task(void *job, ptrdiff_t part, char *scratch) noexcept nogil:
    run_rows(<Job *>job, part, (<Job *>job).row.weights, scratch)


cdef Filters use_weights(Sliding *job, W, bint writable) except *:
    cdef ptrdiff_t channels = W.shape[1], itemsize = job.plan.source.itemsize
    require(channels >= job.slide.channels, "a weight for each channel")
    cdef Filters found = filters(
        W, channels, channels, channels, job.plan.taps, itemsize, False, writable
    )
    require(found.packed == NULL, "weights by tap")
    job.slide.weights, job.slide.weight_stride = found.data, channels * itemsize
    return found


def convolve(
    Sweep sweep not None, source, W, bias, target, Epilogue epilogue=None, Schedule schedule=None,
    tuple norm=None,
):
    """Writes the forward pass or, on a backward sweep, the input gradient to ``target``."""
    cdef Job job
    cdef Sliding *swept = &job.sliding
    swept[0] = sliding(sweep, SLIDE_DEPTHWISE, source, target, True)
    job.W = use_weights(swept, W, False)
    swept.slide.bias = elements(bias, swept.slide.channels, job.W.itemsize, False)
    swept.finish = finish_of(epilogue, &swept.plan.target)
    choose_rows(&job, sweep, False)
    cdef ptrdiff_t used = plan_copies(&job, norm)
    operands = sweep, source, W, bias, target, epilogue, norm
    if job.by_rows == NULL:
        run_sliding(swept, sweep, schedule, operands)
        return
    cdef double cycles = <double>swept.plan.total_pixels * job.W.size / job.W.simd.lanes
    swept.parts = min(job.units, tasks_of(schedule, cycles, 8))
    submit(schedule, convolve_task, &job, sizeof(job), swept.parts, used, operands)


cdef void grad_weight_task(void *pointer, ptrdiff_t part, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef Slide slide = job.sliding.slide
    slide.weights = cleared_part(&job.W, part)
    if job.by_rows == NULL:
        slide_part(&job.sliding, part, &slide, scratch)
    else:
        run_rows(job, part, slide.weights, scratch)


def grad_weight(Sweep sweep not None, x, gy, gW, Schedule schedule=None, tuple norm=None):
    """Writes the weight gradient to ``gW``."""
    cdef Job job
    require(not sweep.backward, "a forward sweep")
    job.sliding = sliding(sweep, SLIDE_DEPTHWISE_GRAD, x, gy, False)
    job.W = use_weights(&job.sliding, gW, True)
    choose_rows(&job, sweep, True)
    cdef Plan *plan = &job.sliding.plan
    cdef char *total = job.W.data
    cut_regions(plan, max(cached_pixels(plan), 32))
    job.sliding.parts = power_of_two(clamp(plan.regions // 2, min(plan.regions, 8), MOST_PARTS))
    cdef ptrdiff_t parts = job.sliding.parts
    cdef ptrdiff_t used = max(plan_copies(&job, norm), walk_bytes(plan))
    operands = sweep, x, gy, gW, norm, split_into_parts(&job.W, parts)
    submit(schedule, grad_weight_task, &job, sizeof(job), parts, used, operands)
    add_parts(&job.W, parts, total, schedule)
