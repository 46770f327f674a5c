"""Direct convolution: a matrix product that reads the image in place, through offset tables.

For each patch of a sweep, the rows are its pixels and the sum runs over its taps and the source
channels. The input gradient is the same product on the backward sweep. The weight gradient swaps
the two tables: its rows are taps and channels, and its sum runs over pixels.
"""

from libc.string cimport memset

from nnkit._ext.arithmetic cimport (
    ceil_div, clamp, cut, even_block, progression, reserve, round_up,
)
from nnkit._ext.filters cimport (
    Filters, add_parts, filters, pack, packed_row_bytes, split_into_parts, unpack,
)
from nnkit._ext.primitives cimport Patch, Product
from nnkit._ext.runtime cimport run, useful_tasks
from nnkit._ext.sweep cimport (
    Plan, Sweep, Walk, cut_regions, make_plan, next_patch, start_walk, walk_bytes,
)
from nnkit._ext.tensor cimport cells, channels_last, image, require

cdef enum:
    REGION_PIXELS = 768  # enough to make packing the weights negligible
    LEAST_REGION_PIXELS = 96
    MOST_DEPTH = 768  # longer float32 sums would lose accuracy
    GRAD_REGION_PIXELS = 256
    GRAD_ROWS = 768
    LEAST_PART_PIXELS = 1024  # enough to make a partial sum's own traffic negligible
    GRAD_TASKS = 64


cdef struct Job:
    Plan plan
    Filters W
    const char *bias
    ptrdiff_t chunk  # source channels in one packed block
    ptrdiff_t panels  # in each group
    ptrdiff_t parts
    ptrdiff_t packed, in_image, in_packed, gy, gy_rows  # offsets into scratch; the walk is at 0


cdef ptrdiff_t prepare(Job *job, ptrdiff_t most_rows) noexcept:
    """Sizes the packed block, after the regions, and returns the scratch needed."""
    cdef ptrdiff_t used = 0, rows
    job.chunk = even_block(job.W.sources, most_rows // job.W.taps)
    if job.chunk > job.W.simd.lanes:
        job.chunk = round_up(job.chunk, job.W.simd.lanes)
    rows = job.chunk * job.W.taps
    reserve(&used, walk_bytes(&job.plan))
    job.packed = reserve(&used, rows * job.W.simd.panel * job.W.itemsize)
    job.in_image = reserve(&used, rows * sizeof(ptrdiff_t))
    job.in_packed = reserve(&used, rows * sizeof(ptrdiff_t))
    return used


cdef ptrdiff_t list_terms(
    const Job *job, const Patch *patch, ptrdiff_t channels, ptrdiff_t row_bytes, char *scratch
) noexcept nogil:
    """Lists where each pair of a tap and a channel is, in the image and in the packed block."""
    cdef ptrdiff_t *in_image = <ptrdiff_t *>(scratch + job.in_image)
    cdef ptrdiff_t *in_packed = <ptrdiff_t *>(scratch + job.in_packed)
    cdef ptrdiff_t t, c, offset, row
    cdef ptrdiff_t image_step = job.plan.source.channel_stride, packed_step = job.W.taps * row_bytes
    for t in range(patch.taps):
        offset, row = patch.tap_offsets[t], patch.tap_ids[t] * row_bytes
        for c in range(channels):
            in_image[t * channels + c] = offset + c * image_step
            in_packed[t * channels + c] = row + c * packed_step
    return patch.taps * channels


cdef inline const char *source_channel(
    const Job *job, ptrdiff_t group, ptrdiff_t channel
) noexcept nogil:
    return job.plan.source.data + (group * job.W.sources + channel) * job.plan.source.channel_stride


cdef void multiply_in_slices(const Filters *W, Product p) noexcept nogil:
    """One channel of a long window can exceed a chunk's depth by any amount."""
    cdef ptrdiff_t left = p.depth
    while left > 2 * MOST_DEPTH:
        p.depth = MOST_DEPTH
        W.simd.product(&p)
        p.a_steps, p.b_steps, p.accumulate = p.a_steps + p.depth, p.b_steps + p.depth, True
        left -= p.depth
    p.depth = left
    W.simd.product(&p)


cdef void convolve_panel(
    const Job *job, ptrdiff_t region, ptrdiff_t group, ptrdiff_t column, char *scratch
) noexcept nogil:
    cdef const Filters *W = &job.W
    cdef ptrdiff_t channel = 0, channels, offset = (group * W.targets + column) * W.itemsize
    cdef Walk walk
    cdef Product p
    p.columns = min(W.simd.panel, W.targets - column)
    cdef ptrdiff_t row_bytes = packed_row_bytes(W, p.columns)
    p.b, p.c = scratch + job.packed, job.plan.target.data + offset
    p.bias = job.bias + offset if job.bias != NULL else NULL
    p.a_steps = <ptrdiff_t *>(scratch + job.in_image)
    p.b_steps = <ptrdiff_t *>(scratch + job.in_packed)
    while channel < W.sources:
        channels = min(job.chunk, W.sources - channel)
        pack(W, group, channel, channels, column, p.columns, scratch + job.packed)
        p.a, p.accumulate = source_channel(job, group, channel), channel > 0
        walk = start_walk(&job.plan, region, scratch)
        p.a_rows, p.c_rows = walk.patch.sources, walk.patch.targets
        while next_patch(&walk):
            p.rows = walk.patch.pixels
            p.depth = list_terms(job, &walk.patch, channels, row_bytes, scratch)
            multiply_in_slices(W, p)
        channel += channels


cdef void convolve_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One region, and one part of the panels of all groups."""
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t i, part = index % job.parts, panels = job.W.groups * job.panels
    for i in range(cut(panels, job.parts, part), cut(panels, job.parts, part + 1)):
        convolve_panel(
            job, index // job.parts, i // job.panels, i % job.panels * job.W.simd.panel, scratch
        )


def convolve(Sweep sweep not None, source, W, bias, target, ptrdiff_t groups):
    """Writes the forward pass or, on a backward sweep, the input gradient to ``target``."""
    cdef Job job
    job.plan = make_plan(sweep, image(source, False), channels_last(target, True))
    job.W = filters(
        W, groups, job.plan.source.channels, job.plan.target.channels, sweep.taps,
        job.plan.target.itemsize, sweep.backward, False,
    )
    job.bias = cells(bias, job.plan.target.channels, job.W.itemsize, False)
    job.panels = ceil_div(job.W.targets, job.W.simd.panel)

    # More tasks come first from the panels, which is free, then from smaller regions.
    cdef ptrdiff_t panels = groups * job.panels, pixels = job.plan.total_pixels // sweep.phases
    cdef double cycles = <double>pixels * job.W.size / min(job.W.targets, job.W.simd.lanes) / 2
    cdef ptrdiff_t tasks = useful_tasks(cycles, 8)
    cdef ptrdiff_t region = ceil_div(pixels, ceil_div(tasks, panels))
    cut_regions(&job.plan, clamp(region, LEAST_REGION_PIXELS, REGION_PIXELS) * sweep.phases)
    job.parts = clamp(ceil_div(2 * tasks - 1, max(1, job.plan.regions)), 1, panels)
    run(convolve_task, &job, job.plan.regions * job.parts, prepare(&job, MOST_DEPTH))


cdef void grad_weight_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One packed block of the gradient, over one part of the regions."""
    cdef const Job *job = <Job *>pointer
    cdef const Filters *W = &job.W
    cdef ptrdiff_t chunks = ceil_div(W.sources, job.chunk)
    cdef ptrdiff_t column = index % job.panels * W.simd.panel
    cdef ptrdiff_t channel = index // job.panels % chunks * job.chunk
    cdef ptrdiff_t group = index // (job.panels * chunks) % W.groups
    cdef ptrdiff_t part = index // (job.panels * chunks * W.groups)
    cdef ptrdiff_t region, regions = job.plan.regions
    cdef ptrdiff_t channels = min(job.chunk, W.sources - channel)
    cdef const char *gy = job.plan.target.data + (group * W.targets + column) * W.itemsize
    cdef Walk walk
    cdef Product p
    p.columns = min(W.simd.panel, W.targets - column)
    cdef ptrdiff_t row_bytes = packed_row_bytes(W, p.columns)
    p.a, p.b, p.c = source_channel(job, group, channel), scratch + job.gy, scratch + job.packed
    p.a_rows = <ptrdiff_t *>(scratch + job.in_image)
    p.c_rows = <ptrdiff_t *>(scratch + job.in_packed)
    p.b_steps = progression(scratch + job.gy_rows, job.plan.pixels, row_bytes)
    p.bias, p.accumulate = NULL, True
    memset(p.c, 0, channels * W.taps * row_bytes)
    for region in range(cut(regions, job.parts, part), cut(regions, job.parts, part + 1)):
        walk = start_walk(&job.plan, region, scratch)
        p.a_steps = walk.patch.sources
        while next_patch(&walk):
            p.rows = list_terms(job, &walk.patch, channels, row_bytes, scratch)
            p.depth = walk.patch.pixels
            W.simd.pack_rows(gy, walk.patch.targets, p.depth, p.columns, scratch + job.gy)
            W.simd.product(&p)
    unpack(W, part, group, channel, channels, column, p.columns, p.c)


def grad_weight(Sweep sweep not None, x, gy, gW, ptrdiff_t groups):
    """Writes the weight gradient to ``gW``."""
    cdef Job job
    require(not sweep.backward, "a forward sweep")
    job.plan = make_plan(sweep, image(x, False), channels_last(gy, False))
    job.W = filters(
        gW, groups, job.plan.source.channels, job.plan.target.channels, sweep.taps,
        job.plan.target.itemsize, False, True,
    )
    job.panels = ceil_div(job.W.targets, job.W.simd.panel)
    cut_regions(&job.plan, GRAD_REGION_PIXELS)
    cdef ptrdiff_t used = prepare(&job, GRAD_ROWS)
    job.gy = reserve(&used, job.plan.pixels * job.W.simd.panel * job.W.itemsize)
    job.gy_rows = reserve(&used, job.plan.pixels * sizeof(ptrdiff_t))

    cdef ptrdiff_t blocks = groups * job.panels * ceil_div(job.W.sources, job.chunk)
    cdef char *total = job.W.data
    job.parts = clamp(ceil_div(GRAD_TASKS, blocks), 1, job.plan.total_pixels // LEAST_PART_PIXELS)
    _room = split_into_parts(&job.W, job.parts)
    run(grad_weight_task, &job, blocks * job.parts, used)
    add_parts(&job.W, job.parts, total)
