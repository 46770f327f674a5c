"""Borders, strides and dilation for every window kernel, so that the vector code knows none.

A sweep visits each pixel of a target image once, with the source pixels that its window sees.
Forward, the target is the window's output. Backward, it is the input, which gathers from the
outputs that saw it: threads never share a pixel, and a stride costs no multiplications by zero.

Pixels whose windows have the same taps inside the source form a patch. The interior is one patch
(backward, one for each phase of the stride) and each edge and corner is another, so padding is
never stored or read.
"""

cimport cython
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memchr

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut
from nnkit._ext.lookahead cimport SOURCE, TARGET, aim_at_pixels
from nnkit._ext.tensor cimport channels_last, require, three_axes

from math import gcd


cdef Span forward_span(Axis *axis, ptrdiff_t position, ptrdiff_t pad) noexcept:
    cdef ptrdiff_t start = position * axis.source_step - pad, dilate = axis.tap_reach
    cdef ptrdiff_t low = max(0, ceil_div(-start, dilate))
    cdef ptrdiff_t high = min(axis.ksize, ceil_div(axis.source_size - start, dilate))
    if low >= high:
        return Span(position, 1, 0, 0, 0)
    return Span(position, 1, low, high - low, start + low * dilate)


cdef Span backward_span(
    Axis *axis, ptrdiff_t position, ptrdiff_t pad, ptrdiff_t inverse
) noexcept:
    """Solves ``output * stride + tap * dilate == position + pad``, given the inverse of the
    reduced dilation modulo the reduced stride."""
    cdef ptrdiff_t common = axis.target_step // axis.tap_step, back = -axis.tap_reach
    cdef ptrdiff_t reduced = (position + pad) // common
    cdef ptrdiff_t tap = reduced % axis.tap_step * inverse % axis.tap_step
    cdef ptrdiff_t output = (reduced - tap * back) // axis.tap_step
    cdef ptrdiff_t low = max(0, ceil_div(output - axis.source_size + 1, back))
    cdef ptrdiff_t high = min(ceil_div(axis.ksize - tap, axis.tap_step), output // back + 1)
    if (position + pad) % common or output < 0 or low >= high:
        return Span(position, 1, 0, 0, 0)
    return Span(position, 1, tap + low * axis.tap_step, high - low, output - low * back)


cdef int find_spans(Axis *axis, ptrdiff_t pad, bint backward) except -1:
    cdef ptrdiff_t phase, i, position, capacity = 0
    cdef Span span
    cdef Span *last
    cdef ptrdiff_t phases = min(axis.target_step, axis.target_size)
    cdef ptrdiff_t inverse = pow(<object>-axis.tap_reach, -1, axis.tap_step) if backward else 0
    axis.phase_starts = <ptrdiff_t *>calloc(phases + 1, sizeof(ptrdiff_t))
    if axis.phase_starts == NULL:
        raise MemoryError()
    for phase in range(phases):
        last = NULL
        for i in range(ceil_div(axis.target_size - phase, axis.target_step)):
            position = phase + i * axis.target_step
            if backward:
                span = backward_span(axis, position, pad, inverse)
            else:
                span = forward_span(axis, position, pad)
            if last != NULL and last.tap == span.tap and last.taps == span.taps:
                last.count += 1
                continue
            if axis.span_count == capacity:
                capacity = 2 * capacity + 8
                last = <Span *>realloc(axis.spans, capacity * sizeof(Span))
                if last == NULL:
                    raise MemoryError()
                axis.spans = last
            last = &axis.spans[axis.span_count]
            last[0] = span
            axis.span_count += 1
        axis.phase_starts[phase + 1] = axis.span_count
    return 0


@cython.final
cdef class Sweep:
    """The spans of a ``Window`` of rank 1 to 3, in one direction."""

    def __cinit__(self, window, bint backward):
        cdef Axis *axis
        taps = most_taps = phases = 1
        for i, (size, ksize, stride, pad, dilate, positions) in enumerate(three_axes(window)):
            require(min(size, ksize, stride, dilate, positions, pad + 1) >= 1, "positive sizes")
            reach = size + pad + ksize * dilate + positions * stride
            require(reach < 2**62 and stride < 2**31, "a window whose offsets fit in 64 bits")
            axis = &self.axes[i]
            axis.ksize, axis.pad = ksize, pad
            if backward:
                axis.source_size, axis.target_size = positions, size
                axis.target_step, axis.source_step = stride, 1
                axis.tap_step = stride // gcd(stride, dilate)
                axis.tap_reach = -(dilate // gcd(stride, dilate))
                phases *= min(stride, size)
            else:
                axis.source_size, axis.target_size = size, positions
                axis.target_step, axis.source_step = 1, stride
                axis.tap_step, axis.tap_reach = 1, dilate
            find_spans(axis, pad, backward)
            taps *= ksize
            most_taps *= min(ksize, axis.source_size)
        require(taps < 2**31, "a window of fewer than 2**31 elements")
        self.taps, self.most_taps, self.phases, self.backward = taps, most_taps, phases, backward

    def __dealloc__(self):
        for i in range(3):
            free(self.axes[i].spans)
            free(self.axes[i].phase_starts)


cdef Plan make_plan(Sweep sweep, Image source, Image target) except *:
    cdef Plan plan
    cdef int i
    cdef ptrdiff_t reach
    require(source.extent[0] == target.extent[0], "images of one batch size")
    require(source.itemsize == target.itemsize, "images of one dtype")
    plan.axes, plan.taps, plan.source, plan.target = sweep.axes, sweep.taps, source, target
    plan.most_taps, plan.total_pixels = sweep.most_taps, target.extent[0]
    plan.source_pixels, plan.lead, plan.mask.data = source.extent[0], 0, NULL
    for i in range(3):
        require(source.extent[i + 1] == sweep.axes[i].source_size, "a source of the window's size")
        require(target.extent[i + 1] == sweep.axes[i].target_size, "a target of the window's size")
        plan.total_pixels *= target.extent[i + 1]
        plan.source_pixels *= source.extent[i + 1]
        reach = abs(sweep.axes[i].tap_reach) * (sweep.axes[i].ksize // sweep.axes[i].tap_step // 2)
        plan.lead = plan.lead * source.extent[i + 1] + min(reach, source.extent[i + 1] - 1)
    return plan


cdef int restrict_to(Plan *plan, mask) except -1:
    """Leaves out the target's pixels that are false in ``mask``, an image of one channel."""
    cdef int i
    if mask is not None:
        plan.mask = channels_last(mask, False)
        require(plan.mask.itemsize == plan.mask.channels == 1, "a mask of one byte for each pixel")
        for i in range(4):
            require(plan.mask.extent[i] == plan.target.extent[i], "a mask of the target's size")
    return 0


cdef void cut_regions(Plan *plan, ptrdiff_t pixels) noexcept:
    """Cuts the target into boxes of about that many pixels: whole rows and images if they fit."""
    cdef ptrdiff_t extent
    cdef int i
    plan.regions = plan.pixels = 1
    for i in range(3, -1, -1):
        extent = plan.target.extent[i]
        plan.parts[i] = clamp((extent * plan.pixels + pixels // 2) // max(pixels, 1), 1, extent)
        plan.pixels *= ceil_div(extent, plan.parts[i])
        plan.regions *= plan.parts[i] if extent else 0


cdef ptrdiff_t pixels_within(const Plan *plan, ptrdiff_t size) noexcept:
    """How many target pixels take that many bytes, with their share of the source."""
    cdef double sources = <double>plan.source_pixels / max(plan.total_pixels, 1)
    cdef double channels = plan.target.channels + plan.source.channels * min(sources, plan.taps)
    return <ptrdiff_t>(size / (max(channels, 16) * plan.target.itemsize))


cdef void aim_at_region(
    Lookahead *ahead, const Plan *plan, ptrdiff_t region, Slice source, Slice target, ptrdiff_t work
) noexcept nogil:
    """Regions lie in the order of memory, so a region's number tells nearly where it is."""
    cdef double start = <double>region / plan.regions, stop = (region + 1.0) / plan.regions
    if plan.source_pixels // plan.taps <= plan.total_pixels:  # else most would go unread
        aim_at_pixels(
            &ahead.streams[SOURCE], &plan.source, source.first, source.count, start, stop,
            plan.lead, work,
        )
    aim_at_pixels(
        &ahead.streams[TARGET], &plan.target, target.first, target.count, start, stop, 0, work
    )


cdef ptrdiff_t walk_bytes(const Plan *plan) noexcept:
    cdef ptrdiff_t in_mask = plan.pixels if plan.mask.data != NULL else 0
    return (2 * (plan.pixels + plan.most_taps) + in_mask) * sizeof(ptrdiff_t)


cdef void rewind(Walk *walk, int i, ptrdiff_t position) noexcept nogil:
    """Moves to just before the first span in the phase of ``position``."""
    cdef const Axis *axis = &walk.plan.axes[i]
    walk.position[i] = position
    walk.span[i] = axis.phase_starts[position % axis.target_step] - 1


cdef bint advance(Walk *walk, int i) noexcept nogil:
    """Moves to the axis's next span that has positions in the region."""
    cdef const Axis *axis = &walk.plan.axes[i]
    cdef const Span *span
    cdef ptrdiff_t skipped, stop, step = axis.target_step
    cdef ptrdiff_t low = walk.low[i + 1], high = walk.high[i + 1]
    while True:
        walk.span[i] += 1
        if walk.span[i] == axis.phase_starts[walk.position[i] % step + 1]:
            if walk.position[i] + 1 == min(high, low + step):
                return False
            rewind(walk, i, walk.position[i] + 1)
            continue
        span = &axis.spans[walk.span[i]]
        skipped = max(0, ceil_div(low - span.first, step))
        stop = min(span.count, ceil_div(high - span.first, step))
        if skipped < stop:
            walk.first[i], walk.count[i] = span.first + skipped * step, stop - skipped
            walk.source[i] = span.source + skipped * axis.source_step if span.taps else 0
            return True


cdef Walk start_walk(const Plan *plan, ptrdiff_t region, char *scratch) noexcept nogil:
    """``scratch`` has ``walk_bytes`` for the patch's tables."""
    cdef Walk walk
    cdef int i
    walk.plan = plan
    walk.patch.sources = <ptrdiff_t *>scratch
    walk.patch.targets = walk.patch.sources + plan.pixels
    walk.patch.tap_offsets = walk.patch.targets + plan.pixels
    walk.patch.tap_ids = walk.patch.tap_offsets + plan.most_taps
    for i in range(3, -1, -1):
        walk.low[i] = cut(plan.target.extent[i], plan.parts[i], region % plan.parts[i])
        walk.high[i] = cut(plan.target.extent[i], plan.parts[i], region % plan.parts[i] + 1)
        region //= plan.parts[i]
    for i in range(3):
        rewind(&walk, i, walk.low[i + 1])
    advance(&walk, 0)
    advance(&walk, 1)
    return walk


cdef bint is_masked_out(const Plan *plan, ptrdiff_t region) noexcept nogil:
    """Whether the mask has no pixel from the region's first to its last."""
    cdef const Image *mask = &plan.mask
    cdef ptrdiff_t i, part, first = 0, last = 0
    if mask.data == NULL:
        return False
    for i in range(3, -1, -1):
        part, region = region % plan.parts[i], region // plan.parts[i]
        first += cut(mask.extent[i], plan.parts[i], part) * mask.stride[i]
        last += (cut(mask.extent[i], plan.parts[i], part + 1) - 1) * mask.stride[i]
    return memchr(mask.data + first, True, last + 1 - first) == NULL


cdef void list_taps(Walk *walk) noexcept nogil:
    cdef const Axis *axes = walk.plan.axes
    cdef const Span *spans[3]
    cdef ptrdiff_t reach[3]
    cdef ptrdiff_t i, d, h, w, row, count = 0
    for i in range(3):
        spans[i] = &axes[i].spans[walk.span[i]]
        reach[i] = axes[i].tap_reach * walk.plan.source.stride[i + 1] if spans[i].taps > 1 else 0
    for d in range(spans[0].taps):
        for h in range(spans[1].taps):
            row = (spans[0].tap + d * axes[0].tap_step) * axes[1].ksize
            row = (row + spans[1].tap + h * axes[1].tap_step) * axes[2].ksize + spans[2].tap
            for w in range(spans[2].taps):
                walk.patch.tap_ids[count] = row + w * axes[2].tap_step
                walk.patch.tap_offsets[count] = d * reach[0] + h * reach[1] + w * reach[2]
                count += 1
    walk.patch.taps = count


cdef void list_pixels(
    const Walk *walk, const Image *image, const ptrdiff_t *first, const ptrdiff_t *steps,
    ptrdiff_t *offsets,
) noexcept nogil:
    cdef ptrdiff_t stride[3]
    cdef ptrdiff_t i, n, d, h, w, row, origin = 0, count = 0, width = walk.count[2]
    for i in range(3):
        origin += first[i] * image.stride[i + 1]
        stride[i] = steps[i] * image.stride[i + 1] if walk.count[i] > 1 else 0
    for n in range(walk.low[0], walk.high[0]):
        for d in range(walk.count[0]):
            for h in range(walk.count[1]):
                row = origin + n * image.stride[0] + d * stride[0] + h * stride[1]
                for w in range(width):
                    offsets[count + w] = row + w * stride[2]
                count += width


cdef void apply_mask(Walk *walk, const ptrdiff_t *steps) noexcept nogil:
    cdef Patch *patch = &walk.patch
    cdef ptrdiff_t *in_mask = patch.tap_ids + walk.plan.most_taps
    cdef ptrdiff_t i, kept = 0
    list_pixels(walk, &walk.plan.mask, walk.first, steps, in_mask)
    for i in range(patch.pixels):
        if walk.plan.mask.data[in_mask[i]]:
            patch.sources[kept], patch.targets[kept] = patch.sources[i], patch.targets[i]
            kept += 1
    patch.pixels = kept


cdef bint next_patch(Walk *walk) noexcept nogil:
    """Fills ``walk.patch`` with the region's next patch, if there is one. A mask may empty it."""
    cdef const Plan *plan = walk.plan
    cdef ptrdiff_t source_steps[3]
    cdef ptrdiff_t target_steps[3]
    cdef int i = 2
    while not advance(walk, i):  # like an odometer
        if i == 0:
            return False
        rewind(walk, i, walk.low[i + 1])
        advance(walk, i)
        i -= 1
    list_taps(walk)
    for i in range(3):
        source_steps[i] = plan.axes[i].source_step if walk.patch.taps else 0
        target_steps[i] = plan.axes[i].target_step
    list_pixels(walk, &plan.source, walk.source, source_steps, walk.patch.sources)
    list_pixels(walk, &plan.target, walk.first, target_steps, walk.patch.targets)
    walk.patch.pixels = walk.high[0] - walk.low[0]
    for i in range(3):
        walk.patch.pixels *= walk.count[i]
    if plan.mask.data != NULL:
        apply_mask(walk, target_steps)
    return True
