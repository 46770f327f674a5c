"""Pooling of channels-last images, and the driver that depthwise and grouped layers share."""

from libc.string cimport memset

from nnkit._ext.arithmetic cimport ceil_div, cut
from nnkit._ext.epilogue cimport finish_pixels
from nnkit._ext.lookahead cimport clear
from nnkit._ext.map_blocks cimport VECTOR_BYTES
from nnkit._ext.primitives cimport (
    SLIDE_GATHER, SLIDE_MAX, SLIDE_SCATTER, SLIDE_SPREAD, SLIDE_SUM, Channels, Lookahead, Patch,
)
from nnkit._ext.runtime cimport cache_bytes, primitives
from nnkit._ext.schedule cimport submit, tasks_of
from nnkit._ext.sweep cimport (
    Slice, Walk, aim_at_region, cut_regions, make_plan, next_patch, pixels_within, start_walk,
    walk_bytes,
)
from nnkit._ext.tensor cimport Image, channels_last, elements, pixel_rows, require

cdef enum:
    FINISHED_BYTES = 8192  # are still in the first cache for their epilogue


cdef Sliding sliding(Sweep sweep, int operation, source, target, bint writes_target) except *:
    cdef Sliding job
    cdef Image image = pixel_rows(source, operation == SLIDE_SPREAD)  # which runs against its sweep
    job.plan = make_plan(sweep, image, pixel_rows(target, writes_target))
    require(job.plan.source.channels == job.plan.target.channels, "images of equal channels")
    memset(&job.slide, 0, sizeof(Slide))
    job.slide.source, job.slide.target = job.plan.source.data, job.plan.target.data
    job.slide.channels, job.finish = job.plan.source.channels, NULL
    job.joins_pixels = operation in (SLIDE_MAX, SLIDE_SUM, SLIDE_GATHER, SLIDE_SCATTER)
    job.joins_pixels &= job.slide.channels * job.plan.source.itemsize < VECTOR_BYTES
    job.function = primitives(job.plan.source.itemsize).slide[operation]
    return job


cdef void slide_patch(const Sliding *job, const Slide *slide, Patch patch) noexcept nogil:
    cdef ptrdiff_t left = patch.pixels, most = patch.pixels
    if job.finish != NULL:
        most = 6 * ceil_div(FINISHED_BYTES // 6, slide.channels * job.plan.source.itemsize)
    while left > 0:
        patch.pixels = min(left, most)
        job.function(slide, &patch)
        finish_pixels(job.finish, patch.targets, patch.pixels, 0, slide.channels)
        patch.sources, patch.targets = patch.sources + patch.pixels, patch.targets + patch.pixels
        left -= patch.pixels


cdef inline bint are_adjacent(const Sliding *job, const Patch *patch, ptrdiff_t i) noexcept nogil:
    """Tells whether a pixel directly follows the one before it, in both images."""
    cdef ptrdiff_t size = job.slide.channels * job.plan.source.itemsize
    cdef ptrdiff_t source_step = patch.sources[i] - patch.sources[i - 1]
    return source_step == size == patch.targets[i] - patch.targets[i - 1]


cdef void slide_runs(const Sliding *job, Slide slide, Patch patch) noexcept nogil:
    """Pixels that are adjacent in both images are one pixel of more channels."""
    cdef ptrdiff_t run, left = patch.pixels, channels = slide.channels
    patch.pixels = 1
    while left > 0:
        run = 1
        while run < left and are_adjacent(job, &patch, run):
            run += 1
        slide.channels = run * channels
        job.function(&slide, &patch)
        patch.sources, patch.targets, left = patch.sources + run, patch.targets + run, left - run


cdef void slide_part(
    const Sliding *job, ptrdiff_t part, Slide *slide, char *scratch
) noexcept nogil:
    """Runs through one part of the regions."""
    cdef const Plan *plan = &job.plan
    cdef ptrdiff_t region, stop = cut(plan.regions, job.parts, part + 1)
    cdef Slice channels = Slice(0, slide.channels)
    cdef ptrdiff_t work = plan.pixels * slide.channels
    cdef Lookahead ahead
    cdef Walk walk
    slide.ahead = &ahead
    for region in range(cut(plan.regions, job.parts, part), stop):
        clear(&ahead)
        if region + 1 < plan.regions:  # the next part is mostly this thread's too
            aim_at_region(&ahead, plan, region + 1, channels, channels, work)
        walk = start_walk(plan, region, scratch)
        while next_patch(&walk):
            if job.joins_pixels and walk.patch.pixels > 1 and are_adjacent(job, &walk.patch, 1):
                slide_runs(job, slide[0], walk.patch)
            else:
                slide_patch(job, slide, walk.patch)


cdef void sliding_task(void *pointer, ptrdiff_t part, char *scratch) noexcept nogil:
    cdef Slide slide = (<Sliding *>pointer).slide
    slide_part(<Sliding *>pointer, part, &slide, scratch)


cdef ptrdiff_t cached_pixels(const Plan *plan) noexcept:
    """A region's patches interleave, so it has to stay in cache, beside the next one."""
    return pixels_within(plan, cache_bytes() // 3)


cdef int run_sliding(Sliding *job, Sweep sweep, Schedule schedule, operands) except -1:
    cdef ptrdiff_t pixels = job.plan.total_pixels
    cdef ptrdiff_t lines = ceil_div(job.slide.channels * job.plan.source.itemsize, 64)
    cdef double cycles = <double>pixels * lines * (4 + sweep.taps // sweep.phases)
    cdef ptrdiff_t tasks = tasks_of(schedule, cycles, 8)
    cdef ptrdiff_t cached = max(cached_pixels(&job.plan), 8 * sweep.phases)
    cut_regions(&job.plan, min(ceil_div(pixels, tasks), cached))
    job.parts = min(tasks, job.plan.regions)
    cdef ptrdiff_t used = walk_bytes(&job.plan)
    return submit(schedule, sliding_task, job, sizeof(Sliding), job.parts, used, (sweep, operands))


cdef int use_taps(Sliding *job, const Image *pooled, taps, bint writable) except -1:
    cdef Image ids = channels_last(taps, writable)
    require(ids.itemsize == 4 or ids.itemsize == 1 and job.plan.taps <= 256, "wide enough tap ids")
    require(ids.channels == pooled.channels, "a tap id for each pooled element")
    require(pooled.stride[3] == pooled.channels * pooled.itemsize, "a pooled image without gaps")
    for i in range(4):
        require(ids.extent[i] == pooled.extent[i], "a tap id for each pooled element")
    job.slide.chosen, job.slide.chosen_size = ids.data, ids.itemsize
    return 0


cdef int use_norm(Sliding *job, tuple norm) except -1:
    """``norm`` is (center, scale, shift, low, high), which the source is to be read through."""
    cdef Channels *factors = &job.slide.norm
    cdef ptrdiff_t channels = job.slide.channels, size = job.plan.source.itemsize
    center, scale, shift, factors.tail.low, factors.tail.high = norm
    require(center is not None and scale is not None and shift is not None, "a norm's factors")
    factors.channels, factors.is_clipped = channels, True
    job.joins_pixels = False  # the factors are those of one pixel
    factors.center = elements(center, channels, size, False)
    factors.scale = elements(scale, channels, size, False)
    factors.shift = elements(shift, channels, size, False)
    return 0


def maximum(
    Sweep sweep not None, x, y, taps, Schedule schedule=None, tuple norm=None, inner=None,
    ptrdiff_t inner_taps=1,
):
    """Writes each window's maximum to ``y``, and which of its elements that was to ``taps``.

    If ``x`` holds the maxima of ``inner_taps`` elements along later axes, ``inner`` says which
    those were, and ``taps`` counts through both windows.
    """
    cdef Sliding job = sliding(sweep, SLIDE_MAX, x, y, True)
    cdef ptrdiff_t axis, span
    for axis in range(3):
        for span in range(sweep.axes[axis].span_count):
            require(sweep.axes[axis].spans[span].taps > 0, "an input element in every window")
    if inner is not None:
        require(inner.dtype == taps.dtype, "tap ids of one dtype")
        use_taps(&job, &job.plan.source, inner, False)
        job.slide.inner, job.slide.inner_taps = job.slide.chosen, inner_taps
    use_taps(&job, &job.plan.target, taps, True)
    if norm is not None:
        require(job.slide.chosen_size == 1 and inner is None, "a small window for a norm")
        use_norm(&job, norm)
    run_sliding(&job, sweep, schedule, (x, y, taps, norm, inner))


def move_chosen(Sweep sweep not None, source, target, taps):
    """Gathers the elements that ``taps`` names or, on a backward sweep, scatters to them."""
    cdef int operation = SLIDE_SCATTER if sweep.backward else SLIDE_GATHER
    cdef Sliding job = sliding(sweep, operation, source, target, True)
    use_taps(&job, &job.plan.source if sweep.backward else &job.plan.target, taps, False)
    run_sliding(&job, sweep, None, None)


def scaled_sum(Sweep sweep not None, source, target, double scale, Schedule schedule=None):
    """Writes the sum of what each target pixel sees, times ``scale``."""
    cdef Sliding job = sliding(sweep, SLIDE_SUM, source, target, True)
    job.slide.scale = scale
    run_sliding(&job, sweep, schedule, (source, target))


def spread(Sweep sweep not None, y, x, double scale, taps):
    """Fills each window of ``x`` with its value in ``y`` times ``scale``, or with that value where
    ``taps`` says and else zeros. The sweep is a forward one, whose windows have to tile ``x``."""
    require(not sweep.backward, "a forward sweep")
    require(taps is None or taps.itemsize == 1, "tap ids of one byte")
    cdef Sliding job = sliding(sweep, SLIDE_SPREAD, x, y, False)
    job.slide.scale = scale
    if taps is not None:
        use_taps(&job, &job.plan.target, taps, False)
    run_sliding(&job, sweep, None, None)
