"""Direct convolution: a matrix product that reads the image in place, through offset tables.

For each patch of a sweep, the rows are its pixels and the sum runs over its taps and the source
channels. The input gradient is the same product on the backward sweep. The weight gradient swaps
the two tables: its rows are taps and channels, and its sum runs over pixels.
"""

from libc.string cimport memset

from nnkit._ext.arithmetic cimport (
    ceil_div, clamp, cut, even_block, power_of_two, progression, reserve, round_up,
)
from nnkit._ext.epilogue cimport (
    Epilogue, Finish, aim_at_residual, finish_of, finish_pixels, take_tail,
)
from nnkit._ext.filters cimport (
    Filters, Section, add_parts, aim_at_section, filters, pack, packed_row_bytes, packed_section,
    reversed_filters, section, split_into_parts, unpack,
)
from nnkit._ext.lookahead cimport WEIGHTS, clear
from nnkit._ext.primitives cimport (
    Lookahead, Patch, Product, Tail, multiply_panels, new_product,
)
from nnkit._ext.runtime cimport cache_bytes, thread_count
from nnkit._ext.schedule cimport Schedule, submit, tasks_of
from nnkit._ext.sweep cimport (
    Plan, Slice, Sweep, Walk, aim_at_region, cut_regions, is_masked_out, make_plan, next_patch,
    pixels_within, restrict_to, start_walk, walk_bytes,
)
from nnkit._ext.tensor cimport elements, image, pixel_rows

cdef enum:
    REGION_PIXELS = 768  # enough to make packing the weights negligible
    LEAST_REGION_PIXELS = 96
    MOST_DEPTH = 768  # longer float32 sums would lose accuracy
    LEAST_RUN = 16  # with fewer channels, a table of all terms beats a loop for each tap
    FINISHED_BYTES = 96 << 10  # are still in the second cache for their epilogue
    GRAD_REGION_PIXELS = 256
    GRAD_ROWS = 768
    PACKING_ROWS = 128  # more rows than this reuse the target enough to pay for packing it
    GRAD_ROW_BYTES = 256  # several narrow panels share each pass over the source
    LEAST_PART_PIXELS = 768  # enough to make a partial sum's own traffic negligible
    GRAD_TASKS = 64
    LINE = 64
    PACKED_DEPTH = 256
    PACKED_SOURCES = 64
    PACKED_TARGETS = 128
    PACKED_PIXELS = 2048
    LEAST_PACKED = 3072  # filters


cdef struct Job:
    Plan plan
    Filters W
    const char *bias
    const Finish *finish
    const Finish *rest  # the part of it that does not fit the product's registers
    ptrdiff_t chunk, chunks  # source channels in one packed block, and blocks in one panel
    ptrdiff_t width, panels  # target channels in one block, and such panels in each group
    ptrdiff_t block_bytes, phases
    ptrdiff_t parts, runs  # tasks share out the panels in parts, and the regions in runs
    bint resident  # whether a task keeps all its blocks packed from one region to the next
    bint by_dots, packs_source
    ptrdiff_t packed, in_image, in_packed, x, gy, gy_rows, starts  # in scratch, after the walk


cdef Job describe(Sweep sweep, source, W, target, mask, ptrdiff_t groups, bint gradient) except *:
    cdef Job job
    memset(&job, 0, sizeof(job))
    job.plan = make_plan(sweep, image(source, False), pixel_rows(target, not gradient))
    restrict_to(&job.plan, mask)
    job.W = filters(
        W, groups, job.plan.source.channels, job.plan.target.channels, sweep.taps,
        job.plan.target.itemsize, sweep.backward, gradient,
    )
    job.width = GRAD_ROW_BYTES // job.W.itemsize if gradient else job.W.simd.panel
    job.panels, job.phases = ceil_div(job.W.targets, job.width), sweep.phases
    return job


cdef void cut_chunks(Job *job, ptrdiff_t most_rows) noexcept:
    cdef ptrdiff_t lanes = job.W.simd.lanes, columns = min(job.W.targets, job.width)
    job.chunk = even_block(job.W.sources, most_rows // job.W.taps)
    if job.chunk > lanes or job.by_dots:
        job.chunk = round_up(job.chunk, lanes)
    job.chunks = ceil_div(job.W.sources, job.chunk)
    if not job.by_dots:
        columns = round_up(columns, lanes)
    job.block_bytes = round_up(job.chunk * job.W.taps * columns * job.W.itemsize, 64)


cdef ptrdiff_t reserve_scratch(Job *job, ptrdiff_t blocks) noexcept:
    cdef ptrdiff_t used = 0, table = job.chunk * job.plan.most_taps * sizeof(ptrdiff_t)
    reserve(&used, walk_bytes(&job.plan))
    job.in_image, job.in_packed = reserve(&used, table), reserve(&used, table)
    job.packed = reserve(&used, blocks * job.block_bytes)
    return used


cdef ptrdiff_t list_terms(
    const Job *job, const Patch *patch, ptrdiff_t channels, ptrdiff_t row_bytes, bint by_channel,
    char *scratch,
) noexcept nogil:
    """Lists where each pair of a tap and a channel is, in the image and in the packed block.

    A sum goes ``by_channel``: it is up to twice as slow if each term is in another plane. As the
    rows of a weight gradient, they are quicker by tap."""
    cdef ptrdiff_t *in_image = <ptrdiff_t *>(scratch + job.in_image)
    cdef ptrdiff_t *in_packed = <ptrdiff_t *>(scratch + job.in_packed)
    cdef ptrdiff_t t, c, i, offset, row
    cdef ptrdiff_t image_step = job.plan.source.channel_stride, packed_step = job.W.taps * row_bytes
    for t in range(patch.taps):
        offset, row = patch.tap_offsets[t], patch.tap_ids[t] * row_bytes
        for c in range(channels):
            i = c * patch.taps + t if by_channel else t * channels + c
            in_image[i], in_packed[i] = offset + c * image_step, row + c * packed_step
    return patch.taps * channels


cdef inline const char *source_channel(
    const Job *job, ptrdiff_t group, ptrdiff_t channel
) noexcept nogil:
    return job.plan.source.data + (group * job.W.sources + channel) * job.plan.source.channel_stride


cdef void multiply_in_slices(const Filters *W, Product p) noexcept nogil:
    """One channel of a long window can exceed a chunk's depth by any amount."""
    cdef ptrdiff_t left = p.depth
    cdef const Tail *tail = p.tail
    while left > 2 * MOST_DEPTH and p.run == 0:
        p.depth, p.tail = MOST_DEPTH, NULL
        W.simd.product(&p)
        p.a_steps, p.b_steps, p.accumulate = p.a_steps + p.depth, p.b_steps + p.depth, True
        left -= p.depth
    p.depth, p.tail = left, tail
    W.simd.product(&p)


cdef inline Section block_at(const Job *job, ptrdiff_t index) noexcept nogil:
    return section(&job.W, index, job.chunk, job.width)


cdef void pack_block(const Job *job, Section b, char *packed) noexcept nogil:
    cdef Filters other
    if job.W.packed != NULL:
        return
    if job.by_dots:
        other = reversed_filters(&job.W)
        pack(&other, Section(b.group, b.target, b.targets, b.source, b.sources), packed)
    else:
        pack(&job.W, b, packed)


cdef void multiply_block(const Job *job, Section b, Product p) noexcept nogil:
    cdef const Filters *W = &job.W
    cdef Tail tail
    if job.by_dots:
        W.simd.dots(&p, b.sources, W.taps * packed_row_bytes(W, b.sources))
        return
    if b.source + b.sources == W.sources:
        take_tail(job.finish, b.group * W.targets + b.target, &tail, &p.tail)
    multiply_in_slices(W, p)


cdef void finish_region(
    const Job *job, ptrdiff_t region, ptrdiff_t first, ptrdiff_t last, char *scratch
) noexcept nogil:
    """Does the rest of the epilogue for the channels of some blocks. Longer rows are quicker."""
    if job.rest == NULL:
        return
    cdef Slice channels = targets_of(job, first, last)
    cdef Walk walk = start_walk(&job.plan, region, scratch)
    while next_patch(&walk):
        finish_pixels(
            job.rest, walk.patch.targets, walk.patch.pixels, channels.first, channels.count
        )


cdef Slice targets_of(const Job *job, ptrdiff_t first, ptrdiff_t last) noexcept nogil:
    cdef Section low = block_at(job, first), high = block_at(job, last)
    cdef ptrdiff_t start = low.group * job.W.targets + low.target
    return Slice(start, high.group * job.W.targets + high.target + high.targets - start)


cdef void convolve_blocks(
    const Job *job, ptrdiff_t region, ptrdiff_t first, ptrdiff_t stop, Lookahead *ahead,
    char *scratch,
) noexcept nogil:
    """Takes a region through some blocks of weights, which lie packed in scratch."""
    cdef const Filters *W = &job.W
    cdef ptrdiff_t i, offset, row_bytes, channels
    cdef Walk walk = start_walk(&job.plan, region, scratch)
    cdef Section b, listed
    cdef Product p = new_product()
    p.a_rows, p.c_rows, p.ahead = walk.patch.sources, walk.patch.targets, ahead
    p.a_steps = <ptrdiff_t *>(scratch + job.in_image)
    p.b_steps = <ptrdiff_t *>(scratch + job.in_packed)
    while next_patch(&walk):
        p.rows, listed = walk.patch.pixels, Section(0, 0, 0, 0, 0)
        for i in range(first, stop if p.rows else first):
            b = block_at(job, i)
            offset = (b.group * W.targets + b.target) * W.itemsize
            row_bytes = packed_row_bytes(W, b.sources if job.by_dots else b.targets)
            if b.sources != listed.sources or b.targets != listed.targets:
                listed = b
                p.run = b.sources if b.sources >= LEAST_RUN and not job.by_dots else 0
                p.a_step, p.b_step = job.plan.source.channel_stride, W.taps * row_bytes
                channels = 1 if job.by_dots or p.run else b.sources
                p.depth = list_terms(job, &walk.patch, channels, row_bytes, True, scratch)
                p.depth *= max(p.run, 1)
            p.a, p.c = source_channel(job, b.group, b.source), job.plan.target.data + offset
            p.b = scratch + job.packed + (i - first) * job.block_bytes
            if W.packed != NULL:
                p.b = packed_section(W, b)
            p.columns, p.accumulate = b.targets, b.source > 0
            p.bias = job.bias + offset if job.bias != NULL else NULL
            multiply_block(job, b, p)


cdef void convolve_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One run of regions, for one part of the panels of all groups."""
    cdef const Job *job = <Job *>pointer
    cdef const Filters *W = &job.W
    cdef ptrdiff_t part = index % job.parts, panels = W.groups * job.panels, region, i
    cdef ptrdiff_t first = cut(panels, job.parts, part) * job.chunks
    cdef ptrdiff_t last = cut(panels, job.parts, part + 1) * job.chunks - 1
    cdef ptrdiff_t start = cut(job.plan.regions, job.runs, index // job.parts)
    cdef ptrdiff_t stop = cut(job.plan.regions, job.runs, index // job.parts + 1)
    cdef ptrdiff_t work = job.plan.pixels * min(job.chunk, W.sources) * W.taps // job.phases
    cdef Section low = block_at(job, first), high = block_at(job, last)
    cdef Slice sources = Slice(low.group * W.sources, (high.group + 1 - low.group) * W.sources)
    cdef Slice targets = targets_of(job, first, last)
    cdef ptrdiff_t panel_bytes = job.plan.pixels * job.width * W.itemsize
    cdef ptrdiff_t together = job.chunks * ceil_div(FINISHED_BYTES, panel_bytes)
    cdef Lookahead ahead
    while start < stop:  # a mask is mostly empty
        if not is_masked_out(&job.plan, start):
            break
        start += 1
    if job.resident and start < stop:
        work *= last + 1 - first
        for i in range(first, last + 1):
            pack_block(job, block_at(job, i), scratch + job.packed + (i - first) * job.block_bytes)
    for region in range(start, stop):
        if is_masked_out(&job.plan, region):
            continue
        clear(&ahead)
        if job.resident:
            if region + 1 < stop:
                aim_at_region(&ahead, &job.plan, region + 1, sources, targets, work)
                aim_at_residual(&ahead, job.finish)
            convolve_blocks(job, region, first, last + 1, &ahead, scratch)
            finish_region(job, region, first, last, scratch)
            continue
        for i in range(first, last + 1):
            pack_block(job, block_at(job, i), scratch + job.packed)
            if i < last or (job.runs == 1 and i + 1 < panels * job.chunks):  # the next task's
                aim_at_section(&ahead.streams[WEIGHTS], W, block_at(job, i + 1), work)
            convolve_blocks(job, region, i, i + 1, &ahead, scratch)
            if i == last or (i + 1 - first) % together == 0:
                finish_region(job, region, i - (i - first) % together, i, scratch)


cdef bint dots_are_cheaper(const Job *job) noexcept:
    """Compares vector operations per pixel. A tile one vector wide waits for its loads, and adding
    up a dot product's lanes costs about eight."""
    cdef const Filters *W = &job.W
    cdef double taps = <double>W.taps / job.phases
    cdef double by_tile = taps * W.sources * max(1.7, ceil_div(W.targets, W.simd.lanes))
    cdef double by_dots = W.targets * (taps * (1.3 * ceil_div(W.sources, W.simd.lanes) + 1) + 8)
    cdef bint is_possible = job.plan.source.channel_stride == W.itemsize and W.taps <= MOST_DEPTH
    return is_possible and W.packed == NULL and by_dots < by_tile


def convolve(
    Sweep sweep not None, source, W, bias, target, ptrdiff_t groups, mask=None,
    Epilogue epilogue=None, Schedule schedule=None,
):
    """Writes the forward pass or, on a backward sweep, the input gradient to ``target``, or to its
    pixels that are in ``mask``."""
    cdef Job job = describe(sweep, source, W, target, mask, groups, False)
    job.bias = elements(bias, job.plan.target.channels, job.W.itemsize, False)
    job.finish, job.by_dots = finish_of(epilogue, &job.plan.target), dots_are_cheaper(&job)
    job.rest = job.finish
    if job.finish != NULL and job.finish.fits_tail and not job.by_dots:
        job.rest = job.finish.after_tail
    cut_chunks(&job, MOST_DEPTH * (job.W.simd.lanes if job.by_dots else 1))

    cdef ptrdiff_t panels = groups * job.panels, pixels = job.plan.total_pixels // job.phases
    cdef double cycles = <double>pixels * job.W.size / min(job.W.targets, job.W.simd.lanes) / 2
    cdef ptrdiff_t region, tasks = tasks_of(schedule, cycles, 8)
    # Few weights stay packed while small regions stream past them. Many are packed a block at a
    # time for large regions, and more tasks then come first from the panels, which is free.
    cdef ptrdiff_t fitting = cache_bytes() // 2 // (job.chunks * job.block_bytes)
    cdef bint streams = panels <= fitting and pixels >= 2 * tasks * LEAST_REGION_PIXELS
    if streams:
        region = min(pixels_within(&job.plan, cache_bytes() // 8) // job.phases, pixels // tasks)
    else:
        # Groups in one task share the walk, and the cache lines of the target.
        region = ceil_div(pixels, ceil_div(tasks, job.panels))
    cut_regions(&job.plan, clamp(region, LEAST_REGION_PIXELS, REGION_PIXELS) * job.phases)
    job.runs = min(job.plan.regions, 2 * tasks - 1 if job.plan.regions < 2 * tasks else tasks)
    job.parts = 1 if streams else clamp(ceil_div(tasks, max(1, job.runs)), 1, panels)
    panels = ceil_div(panels, job.parts)
    job.resident = panels <= fitting and (streams or groups > 1)
    cdef ptrdiff_t blocks = panels * job.chunks if job.resident else 1
    cdef ptrdiff_t used = reserve_scratch(&job, blocks if job.W.packed == NULL else 0)
    operands = sweep, source, W, bias, target, mask, epilogue
    submit(schedule, convolve_task, &job, sizeof(job), job.runs * job.parts, used, operands)


cdef void multiply_by_runs(const Filters *W, Product p, ptrdiff_t size, char *room) noexcept nogil:
    """Runs a product whose terms are listed one by one, and evenly spaced in runs of a size."""
    cdef ptrdiff_t *starts = <ptrdiff_t *>room
    cdef ptrdiff_t i, runs
    if size >= LEAST_RUN:
        runs, p.run = p.depth // size, size
        p.a_step, p.b_step = p.a_steps[1] - p.a_steps[0], p.b_steps[1] - p.b_steps[0]
        for i in range(runs):
            starts[i], starts[runs + i] = p.a_steps[i * size], p.b_steps[i * size]
        p.a_steps, p.b_steps = starts, starts + runs
    W.simd.product(&p)


cdef void add_packed_patch(
    const Job *job, Section b, const Patch *patch, Product p, char *scratch
) noexcept nogil:
    """Wide pixels would share a few sets of the cache, so this packs both images, tap by tap."""
    cdef const Filters *W = &job.W
    cdef ptrdiff_t panel = W.simd.panel, row_bytes = packed_row_bytes(W, b.targets)
    cdef ptrdiff_t first = 0, t, c, depth = even_block(patch.pixels, PACKED_DEPTH)
    cdef ptrdiff_t *a_rows = <ptrdiff_t *>(scratch + job.in_image)
    cdef const char *x = source_channel(job, b.group, b.source)
    cdef const char *gy = job.plan.target.data + (b.group * W.targets + b.target) * W.itemsize
    for c in range(b.sources):
        a_rows[c] = c * W.itemsize // LINE * (depth | 1) * LINE + c * W.itemsize % LINE
    p.c_rows = progression(scratch + job.in_packed, b.sources, W.taps * row_bytes)
    p.rows, p.a, p.a_steps, p.b_steps = b.sources, scratch + job.x, NULL, NULL
    p.a_step, p.b_step = LINE, panel * W.itemsize
    p.b_jump, p.c_jump = (depth | 1) * p.b_step, p.b_step
    while first < patch.pixels:
        p.depth = p.run = min(depth, patch.pixels - first)
        W.simd.pack_panels(
            gy, patch.targets + first, p.depth, b.targets, panel, scratch + job.gy, p.b_jump
        )
        for t in range(patch.taps):
            W.simd.pack_panels(
                x + patch.tap_offsets[t], patch.sources + first, p.depth, b.sources,
                LINE // W.itemsize, scratch + job.x, (depth | 1) * LINE,
            )
            p.b, p.c = scratch + job.gy, scratch + job.packed + patch.tap_ids[t] * row_bytes
            multiply_panels(W.simd, p, row_bytes // W.itemsize)
        first += depth


cdef void grad_weight_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One packed block of the gradient, over one run of regions."""
    cdef const Job *job = <Job *>pointer
    cdef const Filters *W = &job.W
    cdef ptrdiff_t region, blocks = W.groups * job.panels * job.chunks, part = index // blocks
    cdef ptrdiff_t stop = cut(job.plan.regions, job.runs, part + 1)
    cdef Section b = block_at(job, index % blocks)
    cdef Slice sources = Slice(b.group * W.sources + b.source, b.sources)
    cdef Slice targets = Slice(b.group * W.targets + b.target, b.targets)
    cdef const char *gy = job.plan.target.data + targets.first * W.itemsize
    cdef ptrdiff_t row_bytes = packed_row_bytes(W, b.targets)
    cdef ptrdiff_t work = job.plan.pixels * b.sources * W.taps // job.phases
    cdef Lookahead ahead
    cdef Walk walk
    cdef Product p = new_product()
    p.a, p.c = source_channel(job, b.group, b.source), scratch + job.packed
    p.a_rows = <ptrdiff_t *>(scratch + job.in_image)
    p.c_rows = <ptrdiff_t *>(scratch + job.in_packed)
    p.accumulate, p.ahead = True, &ahead
    # The tile can read the target in place if its pixels are close and start on whole vectors.
    cdef ptrdiff_t pixel_bytes = job.plan.target.stride[3]
    cdef bint is_scattered = pixel_bytes > 2 * GRAD_ROW_BYTES or (<ptrdiff_t>gy | pixel_bytes) % 64
    # Only the last panel can be narrower.
    cdef ptrdiff_t panel, row_pixels, panels = ceil_div(b.targets, W.simd.panel)
    cdef ptrdiff_t wide = W.simd.panel * W.itemsize
    cdef ptrdiff_t *steps = progression(scratch + job.gy_rows, job.plan.pixels, wide)
    cdef ptrdiff_t *last_steps = progression(
        <char *>(steps + job.plan.pixels), job.plan.pixels, row_bytes - (panels - 1) * wide
    )
    memset(p.c, 0, b.sources * W.taps * row_bytes)
    for region in range(cut(job.plan.regions, job.runs, part), stop):
        if is_masked_out(&job.plan, region):
            continue
        walk = start_walk(&job.plan, region, scratch)
        clear(&ahead)
        if region + 1 < stop and not job.packs_source:
            aim_at_region(&ahead, &job.plan, region + 1, sources, targets, work * panels)
        p.a_steps = walk.patch.sources
        while next_patch(&walk):
            if walk.patch.pixels == 0:
                continue
            if job.packs_source:
                add_packed_patch(job, b, &walk.patch, p, scratch)
                continue
            p.rows = list_terms(job, &walk.patch, b.sources, row_bytes, False, scratch)
            p.depth = walk.patch.pixels
            row_pixels = walk.count[2] if job.plan.mask.data == NULL else 0
            for panel in range(panels if p.rows else 0):
                p.columns = min(W.simd.panel, b.targets - panel * W.simd.panel)
                p.b, p.b_steps = gy + panel * wide, walk.patch.targets
                p.c = scratch + job.packed + panel * wide
                if p.columns % W.simd.lanes or is_scattered or p.rows > PACKING_ROWS:
                    W.simd.pack_rows(p.b, p.b_steps, p.depth, p.columns, scratch + job.gy)
                    p.b, p.b_steps = scratch + job.gy, last_steps if panel == panels - 1 else steps
                multiply_by_runs(W, p, row_pixels, scratch + job.starts)
    unpack(W, part, b, scratch + job.packed)


def grad_weight(
    Sweep sweep not None, source, target, gW, ptrdiff_t groups, mask=None, Schedule schedule=None
):
    """Writes the weight gradient to ``gW``. The source is x and the target gy or, on a backward
    sweep, the other way round; vectors run along the target's channels. A ``mask`` limits the
    sum to some of the target's pixels."""
    cdef Job job = describe(sweep, source, gW, target, mask, groups, True)
    cdef ptrdiff_t size = job.W.itemsize, panel = job.W.simd.panel, used, blocks, parts
    cdef ptrdiff_t pixels = job.plan.total_pixels // job.phases, region = GRAD_REGION_PIXELS
    job.packs_source = min(job.W.sources, job.W.targets) >= 32
    job.packs_source &= job.W.sources * job.W.targets >= LEAST_PACKED
    job.packs_source &= job.plan.source.channel_stride == size and job.W.taps <= 64
    if job.packs_source:
        job.width = round_up(even_block(job.W.targets, PACKED_TARGETS), panel)
        job.panels = ceil_div(job.W.targets, job.width)
    cut_chunks(&job, PACKED_SOURCES * job.W.taps if job.packs_source else GRAD_ROWS)
    blocks = groups * job.panels * job.chunks
    job.runs = power_of_two(min(ceil_div(GRAD_TASKS, blocks), pixels // LEAST_PART_PIXELS))
    if job.packs_source:  # the patches at the borders need larger regions to have any depth
        parts = job.runs * ceil_div(pixels, job.runs * PACKED_PIXELS)
        region = ceil_div(pixels, max(parts, 1))
        # Smaller blocks repeat more packing, but leave the bits as they are.
        while blocks * job.runs < 2 * (thread_count() - 1) and job.chunk > 16:
            cut_chunks(&job, job.chunk // 2 * job.W.taps)
            blocks = groups * job.panels * job.chunks
    cut_regions(&job.plan, region * job.phases)
    used = reserve_scratch(&job, 1)
    if job.packs_source:
        job.x = reserve(&used, (PACKED_DEPTH | 1) * round_up(job.chunk * size, LINE))
        job.gy = reserve(&used, (PACKED_DEPTH | 1) * job.width * size)
    else:
        job.gy = reserve(&used, job.plan.pixels * panel * size)
    job.gy_rows = reserve(&used, 2 * job.plan.pixels * sizeof(ptrdiff_t))
    job.starts = reserve(&used, job.plan.pixels * sizeof(ptrdiff_t))
    cdef char *total = job.W.data
    operands = sweep, source, target, gW, mask, split_into_parts(&job.W, job.runs)
    submit(schedule, grad_weight_task, &job, sizeof(job), blocks * job.runs, used, operands)
    add_parts(&job.W, job.runs, total, schedule)
