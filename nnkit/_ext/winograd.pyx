"""Convolution by Winograd's algorithm: the forward pass and the input gradient.

Each 6×6 tile of the image becomes 36 planes, in which the convolution is 36 independent matrix
products over the channels: a quarter of the multiplications for 3×3. Along one axis, a tile of 6
pixels has 6 planes. A task takes a block of tiles through all three stages in its own scratch, so
the planes never reach main memory. A dilated window is an ordinary one on every dilate-th pixel.

An outlier or a NaN would spread over its tile. So this returns a mask of the target's pixels that
it leaves to the direct path, or None: see outliers.pyx.
"""

from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memset

from nnkit._ext.arithmetic cimport (
    ceil_div, clamp, cut, even_block, power_of_two, progression, reserve, round_up,
)
from nnkit._ext.epilogue cimport Epilogue, Finish, aim_at_residual, finish_of, finish_run
from nnkit._ext.filters cimport (
    Packed, Section, aim_at_section, pack, packed_row_bytes, packed_section, section,
)
from nnkit._ext.lookahead cimport SOURCE, WEIGHTS, aim, clear
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.outliers cimport Peaks, drowned_pixels, settle_blank_windows, uneven_tiles
from nnkit._ext.planes cimport (
    MOST_TILES, TALL, WHOLE, Layout, Tiles, aim_at_tiles, describe, filter_tiles, image_tiles,
    is_balanced, is_blank, peaks_at, plane_bytes, prepare, reserve_peaks, slots_in, start_block,
    table, use_planes,
)
from nnkit._ext.primitives cimport (
    MOST_TILE_CHANNELS, Lookahead, Product, Tile, Transform, new_product,
)
from nnkit._ext.runtime cimport run
from nnkit._ext.schedule cimport Schedule, submit, tasks_of, threads_of
from nnkit._ext.sweep cimport Slice
from nnkit._ext.tensor cimport elements, require, three_axes
from nnkit._ext.tiling cimport OWN_PIXELS, taps_of

import numpy as np

cdef enum:
    BLOCK_TILES = 18
    LEAST_TILES = 6
    LINE_TILES = 36  # in a block, if they have one axis
    SHARE_TILES = 18  # that one task transforms for all
    SHARE_CHANNELS = 16  # likewise, of a block of filters
    FINISHED_BYTES = 96 << 10  # wait for their epilogue, which is quicker on longer rows
    LEAST_FETCHED = 2048  # elements in a plane of tiles
    MANY_FILTERS = 1 << 16
    PANEL_FILTERS = 4096  # in one block
    MOST_SHARED_BYTES = 16 << 20


cdef struct Job:
    Layout of
    const char *bias
    const Finish *finish
    ptrdiff_t parts, runs  # tasks share out the panels in parts, and the blocks in runs
    char *filters  # all of them transformed, or NULL
    char *sources  # all tiles of the source transformed, or NULL
    bint reads_once  # whether a task has one panel, and so needs one piece of the source at a time
    Peaks peaks  # by group and panel
    ptrdiff_t U, V, M, drowned, filled  # offsets into scratch


cdef inline ptrdiff_t filter_block_bytes(const Layout *of) noexcept nogil:
    return of.grid.layers * of.grid.planes * plane_bytes(of, of.chunk, of.width)


cdef inline ptrdiff_t piece_bytes(const Layout *of) noexcept nogil:
    """A block of the source's tiles has a piece for each layer and chunk of the channels."""
    return of.grid.planes * plane_bytes(of, of.block, of.chunk)


cdef void transform_filters(
    const Layout *of, ptrdiff_t index, Slice sources, char *U, char *scratch
) noexcept nogil:
    """Some source channels of one block."""
    cdef Section s = section(&of.W, index, of.chunk, of.width)
    cdef ptrdiff_t layer, plane = plane_bytes(of, s.sources, s.targets)
    cdef Transform t
    s.source, s.sources = s.source + sources.first, min(sources.count, s.sources - sources.first)
    if s.sources <= 0:
        return
    if of.W.packed == NULL:
        pack(&of.W, s, scratch + of.packed)
    for layer in range(of.grid.layers):
        t = filter_tiles(of, s.sources, s.targets, layer, scratch)
        if of.W.packed != NULL:
            t.image = <char *>packed_section(&of.W, s)
        use_planes(of, &t, U + layer * of.grid.planes * plane, s.targets)
        t.planes, t.plane_stride = t.planes + sources.first * t.tile_stride, plane
        of.transforms.filter(&t)


cdef void filter_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t shares = ceil_div(job.of.chunk, SHARE_CHANNELS), block = index // shares
    cdef char *U = job.filters + block * filter_block_bytes(&job.of)
    cdef Slice sources = Slice(index % shares * SHARE_CHANNELS, SHARE_CHANNELS)
    transform_filters(&job.of, block, sources, U, scratch)


cdef void transform_source(
    const Layout *of, ptrdiff_t group, ptrdiff_t piece, Slice tiles, char *V, char *scratch
) noexcept nogil:
    cdef Transform t = image_tiles(of, piece // of.chunks, scratch)
    cdef ptrdiff_t channel = piece % of.chunks * of.chunk
    t.image += (group * of.W.sources + channel) * of.W.itemsize
    use_planes(of, &t, V, min(of.chunk, of.W.sources - channel))
    t.tiles, t.count = t.tiles + tiles.first, min(tiles.count, t.count - tiles.first)
    of.transforms.input(&t)


cdef void source_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef const Layout *of = &job.of
    cdef ptrdiff_t pieces = of.grid.layers * of.chunks, shares = ceil_div(of.block, SHARE_TILES)
    cdef Slice tiles = Slice(index % shares * SHARE_TILES, SHARE_TILES)
    cdef ptrdiff_t piece = index // shares % pieces, block = index // shares // pieces
    cdef ptrdiff_t first = block % of.blocks * of.block
    cdef char *V = job.sources + (block * pieces + piece) * piece_bytes(of)
    start_block(of, first, min(of.block, of.grid.tiles - first), scratch)
    transform_source(of, block // of.blocks, piece, tiles, V, scratch)


cdef void multiply_planes(
    const Layout *of, Product p, const Tiles *block, ptrdiff_t layer, bint is_far
) noexcept nogil:
    """Takes the first plane's product, whose rows are all tiles, through the planes. If the tiles
    are far from this core, each plane is a call of its own, which fetches the next."""
    cdef Tile taps = Tile(0, 0, taps_of(&of.grid, layer, 1), 0, taps_of(&of.grid, layer, 2), 0)
    cdef bint is_even = block.stops[WHOLE] - block.stops[TALL] == p.rows
    is_even &= not is_blank(&of.grid, taps, of.grid.planes - 1)
    cdef Product some
    cdef Slice tiles
    cdef ptrdiff_t plane = 0, work
    while plane < of.grid.planes:
        some, tiles = p, slots_in(block, plane)
        some.repeats = of.grid.planes - 1 if is_even else 0 if plane % 6 else 4
        if is_far:
            some.repeats, work = 0, max(tiles.count - LEAST_TILES, LEAST_TILES) * p.depth
            aim(&p.ahead.streams[SOURCE], p.a + (plane + 1) * p.a_jump, 1, p.a_jump, p.a_jump, work)
        some.a, some.b = p.a + plane * p.a_jump, p.b + plane * p.b_jump
        some.c, some.rows = p.c + plane * p.c_jump, tiles.count
        some.a_rows, some.c_rows = p.a_rows + tiles.first, p.c_rows + tiles.first
        if is_blank(&of.grid, taps, plane):  # one term is enough to write the zeros
            some.depth = some.run = 1
            some.a, some.a_jump, some.rows = p.a, 0, 0 if p.accumulate else some.rows
        of.W.simd.product(&some)
        plane += 1 + some.repeats


cdef void finish_tiles(
    const Job *job, ptrdiff_t group, ptrdiff_t low, ptrdiff_t high, char *scratch
) noexcept nogil:
    """Runs the epilogue on some panels of the current block."""
    cdef const Layout *of = &job.of
    cdef Transform t = image_tiles(of, OWN_PIXELS, scratch)
    cdef ptrdiff_t n, row, first = group * of.W.targets + low * of.width
    cdef ptrdiff_t count = min(high * of.width, of.W.targets) - low * of.width
    cdef Tile tile
    for n in range(t.count):
        tile = t.tiles[n]
        if tile.right == 1 and tile.bottom:
            finish_run(job.finish, tile.offset, t.row_stride, tile.bottom, first, count)
        for row in range(tile.bottom if tile.right > 1 else 0):
            finish_run(
                job.finish, tile.offset + row * t.row_stride, t.column_stride, tile.right, first,
                count,
            )


cdef void convolve_panel(
    const Job *job, const Tiles *tiles, ptrdiff_t group, ptrdiff_t panel, char *V,
    Lookahead *ahead, char *scratch,
) noexcept nogil:
    """Takes the transformed tiles in V to one panel of the target."""
    cdef const Layout *of = &job.of
    cdef ptrdiff_t chunk, layer, piece, block, count = tiles.count, column = panel * of.width
    cdef ptrdiff_t columns = min(of.width, of.W.targets - column)
    cdef ptrdiff_t row = packed_row_bytes(&of.W, columns), channel = group * of.W.targets + column
    cdef char *U = scratch + job.U
    cdef bint is_far = job.filters == NULL and count * of.chunk >= LEAST_FETCHED
    cdef Product p = new_product()
    p.rows, p.columns = count, round_up(columns, of.W.simd.lanes)
    p.c, p.ahead, p.a_step, p.b_step = scratch + job.M, ahead, of.W.itemsize, row
    p.c_rows = progression(<char *>table(of, 0, scratch), count, row)
    p.c_jump = plane_bytes(of, count, columns)
    for chunk in range(of.chunks):
        block = (group * of.panels + panel) * of.chunks + chunk
        if job.filters != NULL:
            U = job.filters + block * filter_block_bytes(of)
        else:
            transform_filters(of, block, Slice(0, of.chunk), U, scratch)
            if block + 1 < of.W.groups * of.panels * of.chunks:
                aim_at_section(
                    &ahead.streams[WEIGHTS], &of.W, section(&of.W, block + 1, of.chunk, of.width),
                    of.grid.layers * of.grid.planes * count * of.chunk,
                )
        p.depth = p.run = min(of.chunk, of.W.sources - chunk * of.chunk)
        p.a_rows = progression(
            <char *>table(of, 1, scratch), count, packed_row_bytes(&of.W, p.depth)
        )
        p.a_jump, p.b_jump = plane_bytes(of, count, p.depth), plane_bytes(of, p.depth, columns)
        for layer in range(of.grid.layers):
            piece = layer * of.chunks + chunk
            p.a = V if job.reads_once else V + piece * piece_bytes(of)
            if job.reads_once:
                transform_source(of, group, piece, Slice(0, count), V, scratch)
            p.b = U + layer * of.grid.planes * p.b_jump
            multiply_planes(of, p, tiles, layer, is_far)
            p.accumulate = True
    cdef Transform t = image_tiles(of, OWN_PIXELS, scratch)
    t.image += channel * of.W.itemsize
    t.bias = job.bias + channel * of.W.itemsize if job.bias != NULL else NULL
    use_planes(of, &t, scratch + job.M, columns)
    t.peaks = peaks_at(of, job.peaks, group, panel, tiles.first)
    t.drowned = <int32_t *>(scratch + job.drowned)
    of.transforms.output(&t)
    settle_blank_windows(
        &of.grid, &of.W, group, tiles.first, &t, <uint64_t *>(scratch + job.filled)
    )


cdef void convolve_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One run of blocks of tiles, for one part of the panels of one group."""
    cdef const Job *job = <Job *>pointer
    cdef const Layout *of = &job.of
    cdef ptrdiff_t part = index % job.parts, group = index // job.parts % of.W.groups
    cdef ptrdiff_t block, first, count, panel, share = index // job.parts // of.W.groups
    cdef ptrdiff_t low = cut(of.panels, job.parts, part), high = cut(of.panels, job.parts, part + 1)
    cdef ptrdiff_t stop = cut(of.blocks, job.runs, share + 1), column = low * of.width
    cdef Section channels = Section(
        group, 0, of.W.sources, column, min(high * of.width, of.W.targets) - column
    )
    cdef ptrdiff_t work = of.grid.layers * of.grid.planes * of.block * of.W.sources * (high - low)
    cdef ptrdiff_t piece, pieces = of.grid.layers * of.chunks
    cdef ptrdiff_t pixels = of.block * of.grid.step[1] * of.grid.step[2], done
    cdef ptrdiff_t together = ceil_div(FINISHED_BYTES, pixels * of.width * of.W.itemsize)
    cdef char *V = scratch + job.V
    cdef const Tiles *tiles
    cdef Lookahead ahead
    for block in range(cut(of.blocks, job.runs, share), stop):
        first = block * of.block
        count = min(of.block, of.grid.tiles - first)
        tiles = start_block(of, first, count, scratch)
        if job.sources != NULL:
            V = job.sources + (group * of.blocks + block) * pieces * piece_bytes(of)
        elif not job.reads_once:
            for piece in range(pieces):
                transform_source(
                    of, group, piece, Slice(0, count), V + piece * piece_bytes(of), scratch
                )
        memset(scratch + job.filled, 0, count * sizeof(uint64_t))
        clear(&ahead)
        if block + 1 < (of.blocks if of.W.groups * job.parts == 1 else stop):  # the thread goes on
            aim_at_tiles(of, &ahead, first + count, count, channels, work)
            aim_at_residual(&ahead, job.finish)
        for panel in range(low, high):
            convolve_panel(job, tiles, group, panel, V, &ahead, scratch)
            done = (panel - low) % together
            if job.finish != NULL and (done + 1 == together or panel + 1 == high):
                finish_tiles(job, group, panel - done, panel + 1, scratch)


cdef Block share_filters(Job *job, dict kept, ptrdiff_t used):
    """Transforms all the filters, unless frozen weights have ``kept`` them from an earlier call."""
    cdef const Layout *of = &job.of
    cdef ptrdiff_t blocks = of.W.groups * of.panels * of.chunks
    key = of.grid.stride[1], of.grid.stride[2], of.grid.planes
    cdef Block room = None if kept is None else kept.get(key)
    if room is None:
        room = allocate(blocks * filter_block_bytes(of))
        job.filters = room.data
        run(filter_task, job, blocks * ceil_div(of.chunk, SHARE_CHANNELS), used)
    job.filters = room.data
    if kept is not None:
        kept[key] = room
    return room


cdef double cycles_of(const Layout *of) noexcept:
    cdef double products = <double>of.grid.layers * of.grid.planes * of.grid.tiles * of.W.size
    return products / of.W.taps / of.W.simd.lanes


cdef Block share_out(Job *job, Schedule schedule, ptrdiff_t used):
    """Cuts the work into tasks. If many need one block of the source, transforms all of that."""
    cdef const Layout *of = &job.of
    cdef ptrdiff_t groups = of.W.groups, pieces = of.grid.layers * of.chunks
    cdef ptrdiff_t tasks = tasks_of(schedule, cycles_of(of), 16), threads = threads_of(schedule)
    job.runs, job.parts = min(of.blocks, ceil_div(tasks, groups)), 1
    while job.parts < of.panels and not is_balanced(groups * of.blocks * job.parts, threads):
        job.parts = min(2 * job.parts, of.panels)
    cdef ptrdiff_t size = groups * of.blocks * pieces * piece_bytes(of)
    cdef bint repeats_little = job.parts == 1 or job.parts * of.grid.layers * of.W.sources <= 256
    if repeats_little or size > MOST_SHARED_BYTES or schedule is not None:
        return None
    cdef Block room = allocate(size)
    job.sources, job.parts = room.data, min(of.panels, ceil_div(tasks, groups * job.runs))
    run(source_task, job, groups * of.blocks * pieces * ceil_div(of.block, SHARE_TILES), used)
    return room


cdef ptrdiff_t large_block(const Layout *of, Schedule schedule) except -1:
    """Each block transforms the filters again. That is cheaper than handing the source's planes
    from core to core if the filters are few, and free if threads would else have no panel."""
    cdef ptrdiff_t tiles = of.grid.tiles, tasks = tasks_of(schedule, cycles_of(of), 1)
    cdef ptrdiff_t panels = of.W.groups * ceil_div(of.W.targets, of.W.simd.panel)
    cdef ptrdiff_t blocks = min(2 * tiles // of.W.targets, tiles // BLOCK_TILES, tasks)
    blocks = max(power_of_two(blocks), min(tasks // panels, tiles // LEAST_TILES))
    return min(ceil_div(tiles, blocks), <ptrdiff_t>MOST_TILES)


cdef ptrdiff_t small_block(const Layout *of, Schedule schedule) noexcept:
    """Up to a third smaller than usual, if threads then get equal shares without cutting panels."""
    cdef ptrdiff_t usual = BLOCK_TILES if of.grid.planes > 6 else LINE_TILES, block
    for block in range(usual, usual * 2 // 3 - 1, -1):
        if is_balanced(of.W.groups * ceil_div(of.grid.tiles, block), threads_of(schedule)):
            return block
    return usual


cdef object convolve_tiles(
    Layout layout, bias, dict kept, Epilogue epilogue, Schedule schedule, tuple operands
):
    cdef Job job
    cdef Layout *of = &job.of
    memset(&job, 0, sizeof(job))
    job.of, job.finish = layout, finish_of(epilogue, &layout.grid.target)
    job.bias = elements(bias, of.grid.target.channels, of.W.itemsize, False)
    # Tasks transform the filters as they go, unless enough tiles pay for writing them all out.
    cdef bint is_dear = of.grid.layers * of.W.sources * of.W.targets >= MANY_FILTERS
    cdef bint few = of.grid.tiles <= MOST_TILES * (2 if is_dear and kept is None else 1)
    cdef ptrdiff_t block
    if few:
        block = even_block(of.grid.tiles, large_block(of, schedule))
    else:
        block = small_block(of, schedule)
    cdef ptrdiff_t chunk = PANEL_FILTERS // of.W.simd.panel // (of.grid.layers if few else 1)
    cdef ptrdiff_t used = prepare(
        of, block, clamp(chunk, 64 if few else 128, MOST_TILE_CHANNELS), of.W.simd.panel,
    )
    operands += None if few else share_filters(&job, kept, used), share_out(&job, schedule, used)
    job.U = reserve(&used, filter_block_bytes(of) if few else 0)
    job.reads_once = job.sources == NULL and job.parts == of.panels
    cdef ptrdiff_t pieces = 1 if job.reads_once else of.grid.layers * of.chunks
    job.V = reserve(&used, 0 if job.sources else pieces * piece_bytes(of))
    job.M = reserve(&used, of.grid.planes * plane_bytes(of, of.block, of.width))
    job.drowned = reserve(&used, of.block * sizeof(int32_t))
    job.filled = reserve(&used, of.block * sizeof(uint64_t))
    operands += bias, epilogue, reserve_peaks(of, &job.peaks, of.W.groups, of.panels)
    cdef ptrdiff_t tasks = of.W.groups * job.runs * job.parts
    submit(schedule, convolve_task, &job, sizeof(job), tasks, used, operands)
    if epilogue is None and schedule is None:
        return drowned_pixels(&of.grid, &of.W, job.peaks)
    return uneven_tiles(&of.grid, of.W.groups, job.peaks, schedule)


def convolve(
    window, bint backward, source, W, bias, target, ptrdiff_t groups, Epilogue epilogue=None,
    Schedule schedule=None,
):
    """Writes the forward pass, or the input gradient if ``backward``, to ``target``. With a
    schedule there is always a mask, which each run fills."""
    cdef Layout of = describe(
        window, source, W, target, groups, False, (0, 0, 0) if backward else None
    )
    require(of.grid.tiles > 0, "a target with pixels")
    if not backward or max(window.stride) == 1:
        kept = (<Packed>W).transformed if of.W.packed != NULL else None
        return convolve_tiles(of, bias, kept, epilogue, schedule, (source, W, target))

    require(epilogue is None and schedule is None, "a plain call for a strided gradient")
    sizes, _, strides, _, _, _ = zip(*three_axes(window))
    W, mask = Packed(W, groups, True), None
    for row in range(min(strides[1], sizes[1])):
        for column in range(min(strides[2], sizes[2])):
            of = describe(window, source, W, target, groups, False, (0, row, column))
            left = convolve_tiles(of, bias, None, None, None, ()) if of.grid.tiles else None
            if left is not None:
                mask = np.zeros((len(target), 1, *sizes), bool) if mask is None else mask
                mask[..., row :: strides[1], column :: strides[2]] = left
    return mask
