"""Convolution by Winograd's algorithm, for square 2×2, 3×3 and 5×5 windows of stride 1.

Each 6×6 tile of the image becomes 36 planes, in which the convolution is 36 independent matrix
products over the channels: a quarter of the multiplications for 3×3. A task takes a block of
tiles through all three stages in its own scratch, so the planes never reach main memory.
A dilated window is an ordinary one on every dilate-th pixel, and a third axis of the window just
adds source channels.

An outlier or a NaN would spread over its tile. So each function returns a mask of the target's
pixels that it leaves to the direct path, or None: see outliers.pyx.
"""

from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memchr, memset

from nnkit._ext.arithmetic cimport (
    ceil_div, clamp, cut, even_block, power_of_two, progression, reserve, round_up,
)
from nnkit._ext.epilogue cimport Epilogue, Finish, aim_at_residual, finish_of, finish_run
from nnkit._ext.filters cimport (
    Filters, Packed, Section, add_parts, aim_at_section, filters, pack, packed_row_bytes,
    packed_section, section, split_into_parts, unpack,
)
from nnkit._ext.lookahead cimport SOURCE, TARGET, WEIGHTS, aim_at_pixels, clear
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.outliers cimport (
    Peaks, drowned_pixels, outlying_pixels, settle_blank_windows, uneven_tiles,
)
from nnkit._ext.primitives cimport (
    MOST_TILE_CHANNELS, Level, Lookahead, Product, Tile, Transform, Winograd, multiply_panels,
    new_product,
)
from nnkit._ext.runtime cimport run, thread_count
from nnkit._ext.schedule cimport Schedule, submit, tasks_of, threads_of
from nnkit._ext.sweep cimport Slice
from nnkit._ext.tensor cimport Image, elements, pixel_rows, require, three_axes
from nnkit._ext.tiling cimport OWN_PIXELS, Tiling, list_tiles

cdef enum:
    PLANES = 36
    LINE = 64  # planes are this much apart beyond their size, or they would share cache sets
    BLOCK_TILES = 18
    MANY_FILTERS = 1 << 16
    MOST_TILES = 132  # in any block
    PANEL_FILTERS = 4096  # in one block
    MOST_SHARED_BYTES = 16 << 20
    GRAD_TILES = 64
    GRAD_SOURCES = 128
    GRAD_TARGETS = 128
    LEAST_PART_TILES = 256
    GRAD_TASKS = 32


cdef struct Job:
    Tiling grid
    Filters W
    const Winograd *transforms
    const char *bias
    const Finish *finish
    ptrdiff_t block  # the most tiles in one
    ptrdiff_t chunk, width  # the source and target channels of a block of filters
    ptrdiff_t chunks, panels, blocks, parts, runs
    char *shared  # all transformed filters, or NULL
    char *sources  # all transformed tiles of the source, or NULL
    Peaks source_peaks, target_peaks  # by group, layer and chunk; by group and panel
    const char *left_out  # a flag for each tile, or NULL
    ptrdiff_t tile_list, tiles, tables, packed, U, V, M, drowned, filled  # offsets into scratch


cdef enum:
    TALL, WHOLE, WIDE, SMALL  # a tile has its last row, both, its last column, or neither


cdef struct Tiles:
    # The block that a task is at.
    ptrdiff_t first, count
    int stops[4]  # of each kind's slots
    Tile own[MOST_TILES]


cdef Job describe(
    window, source, W, target, ptrdiff_t groups, bint backward, bint gradient
) except *:
    cdef Job job
    cdef Tiling *grid = &job.grid
    cdef int i
    _, ksize, stride, pad, dilate, _ = zip(*three_axes(window))
    require(ksize[1] == ksize[2] in (2, 3, 5) and stride == (1, 1, 1), "a Winograd window")
    require(0 < min(ksize + dilate) and max(ksize + pad + dilate) < 2**31, "sizes within limits")
    grid.source, grid.target = pixel_rows(source, False), pixel_rows(target, not gradient)
    require(grid.source.extent[0] == grid.target.extent[0], "images of one batch size")
    require(grid.source.itemsize == grid.target.itemsize, "images of one dtype")
    grid.layers, grid.size, grid.step = ksize[0], ksize[1], 7 - ksize[1]
    job.W = filters(
        W, groups, grid.source.channels, grid.target.channels, grid.layers * grid.size * grid.size,
        grid.source.itemsize, backward, gradient,
    )
    job.transforms = &job.W.simd.winograd3 if grid.size == 3 else &job.W.simd.winograd5
    if grid.size == 2:
        job.transforms = &job.W.simd.winograd2
    job.left_out, job.finish = NULL, NULL
    grid.tiles = grid.target.extent[0]
    for i in range(3):
        grid.dilate[i] = dilate[i]
        # The input gradient is a convolution with the flipped window.
        grid.pad[i] = dilate[i] * (ksize[i] - 1) - pad[i] if backward else pad[i]
        grid.across[i] = grid.target.extent[i + 1]
        if i > 0:
            grid.across[i] = ceil_div(grid.across[i], grid.dilate[i] * grid.step) * grid.dilate[i]
        grid.whole[i] = grid.across[i]
        if i > 0 and grid.dilate[i] == 1:
            grid.whole[i] = max(grid.target.extent[i + 1] - grid.across[i] * (grid.step - 1), 0)
        grid.tiles *= grid.across[i]
    require(grid.tiles > 0, "a target with pixels")
    return job


cdef void start_block(
    const Job *job, ptrdiff_t first, ptrdiff_t count, char *scratch
) noexcept nogil:
    """Lists a block's tiles, with slots such that those which need a plane are adjacent in it."""
    cdef Tiles *block = <Tiles *>(scratch + job.tiles)
    cdef const Tiling *grid = &job.grid
    cdef int kind, n
    cdef int counts[4]
    cdef Tile *tile
    block.first, block.count, counts = first, count, [0, 0, 0, 0]
    list_tiles(grid, &grid.target, first, count, OWN_PIXELS, block.own)
    for n in range(count):
        tile = &block.own[n]
        if job.left_out != NULL and job.left_out[first + n]:
            tile.bottom = 0
        if tile.bottom == grid.step:
            tile.slot = WHOLE if tile.right == grid.step else TALL
        else:
            tile.slot = WIDE if tile.right == grid.step else SMALL
        counts[tile.slot] += 1
    block.stops[0] = 0
    for kind in range(1, 4):
        block.stops[kind] = block.stops[kind - 1] + counts[kind - 1]
    for n in range(count):
        kind = block.own[n].slot
        block.own[n].slot = block.stops[kind]
        block.stops[kind] += 1


cdef Transform image_tiles(const Job *job, ptrdiff_t layer, char *scratch) noexcept nogil:
    """Lists what one layer of the window sees of the source from the block, or its own pixels."""
    cdef const Tiling *grid = &job.grid
    cdef const Image *image = &grid.target if layer == OWN_PIXELS else &grid.source
    cdef const Tiles *block = <Tiles *>(scratch + job.tiles)
    cdef Tile *seen = <Tile *>(scratch + job.tile_list)
    cdef ptrdiff_t n
    cdef Transform t
    memset(&t, 0, sizeof(t))
    t.tiles, t.count, t.image = block.own, block.count, image.data
    t.row_stride = image.stride[2] * grid.dilate[1]
    t.column_stride = image.stride[3] * grid.dilate[2]
    if layer != OWN_PIXELS:
        t.tiles = seen
        list_tiles(grid, image, block.first, block.count, layer, seen)
        for n in range(block.count):
            seen[n].slot = block.own[n].slot
            if job.left_out != NULL and job.left_out[block.first + n]:
                seen[n].bottom = 0
    return t


cdef Block reserve_peaks(const Job *job, Peaks *peaks, ptrdiff_t rows, ptrdiff_t slices):
    cdef Block room = allocate(rows * slices * job.grid.tiles * sizeof(Level))
    peaks[0] = Peaks(<Level *>room.data, slices)
    return room


cdef inline Level *peaks_at(
    const Job *job, Peaks peaks, ptrdiff_t row, ptrdiff_t number, ptrdiff_t tile
) noexcept nogil:
    return peaks.levels + (row * peaks.slices + number) * job.grid.tiles + tile


cdef Transform filter_tiles(
    const Job *job, ptrdiff_t count, ptrdiff_t columns, ptrdiff_t layer, char *scratch
) noexcept nogil:
    """Describes one layer of a packed block of filters as ``count`` tiles."""
    cdef Tile *tiles = <Tile *>(scratch + job.tile_list)
    cdef ptrdiff_t c, row = packed_row_bytes(&job.W, columns)
    cdef ptrdiff_t side = job.grid.size, tap = layer * side * side
    cdef Transform t
    memset(&t, 0, sizeof(t))
    if job.W.backward:
        tap = job.W.taps - 1 - tap
    for c in range(count):
        tiles[c] = Tile((c * job.W.taps + tap) * row, 0, side, 0, side, c)
    t.tiles, t.count, t.image = tiles, count, scratch + job.packed
    t.column_stride = -row if job.W.backward else row
    t.row_stride = t.column_stride * side
    return t


cdef inline ptrdiff_t plane_bytes(const Job *job, ptrdiff_t rows, ptrdiff_t columns) noexcept nogil:
    return round_up(rows * packed_row_bytes(&job.W, columns), 2 * LINE) + LINE


cdef inline void use_planes(
    const Job *job, Transform *t, char *planes, ptrdiff_t columns
) noexcept nogil:
    t.planes, t.channels = planes, columns
    t.tile_stride = packed_row_bytes(&job.W, columns)
    t.plane_stride, t.slice_bits = plane_bytes(job, t.count, columns), 30


cdef inline void use_slices(
    const Job *job, Transform *t, char *planes, ptrdiff_t columns, ptrdiff_t width
) noexcept nogil:
    """A product that steps from tile to tile then reads adjacent lines."""
    use_planes(job, t, planes, round_up(columns, width))
    t.channels, t.tile_stride, t.slice_bits = columns, width * job.W.itemsize, 0
    t.slice_stride = t.count * t.tile_stride
    while 1 << t.slice_bits < width:
        t.slice_bits += 1


cdef inline ptrdiff_t filter_block_bytes(const Job *job) noexcept nogil:
    return job.grid.layers * PLANES * plane_bytes(job, job.chunk, job.width)


cdef void aim_at_tiles(
    const Job *job, Lookahead *ahead, ptrdiff_t first, ptrdiff_t count, Section s, ptrdiff_t work
) noexcept nogil:
    """Tiles lie nearly in the order of memory; a row of them needs whole rows of the images."""
    cdef const Tiling *grid = &job.grid
    cdef double start = <double>first / grid.tiles, stop = <double>(first + count) / grid.tiles
    cdef ptrdiff_t row = grid.dilate[1] * grid.target.extent[3]
    aim_at_pixels(
        &ahead.streams[SOURCE], &grid.source, s.group * job.W.sources + s.source, s.sources, start,
        stop, 5 * row, work,
    )
    aim_at_pixels(
        &ahead.streams[TARGET], &grid.target, s.group * job.W.targets + s.target, s.targets, start,
        stop, 3 * row, work,
    )


cdef void transform_filters(const Job *job, ptrdiff_t index, char *U, char *scratch) noexcept nogil:
    cdef Section s = section(&job.W, index, job.chunk, job.width)
    cdef ptrdiff_t layer, size = PLANES * plane_bytes(job, s.sources, s.targets)
    cdef Transform t
    if job.W.packed == NULL:
        pack(&job.W, s, scratch + job.packed)
    for layer in range(job.grid.layers):
        t = filter_tiles(job, s.sources, s.targets, layer, scratch)
        if job.W.packed != NULL:
            t.image = <char *>packed_section(&job.W, s)
        use_planes(job, &t, U + layer * size, s.targets)
        job.transforms.filter(&t)


cdef void filter_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    transform_filters(job, index, job.shared + index * filter_block_bytes(job), scratch)


cdef inline Slice slots_in(const Tiles *block, ptrdiff_t plane) noexcept nogil:
    """The tiles that need a plane."""
    cdef bint last_row = plane % 6 == 5, last_column = plane >= 30
    cdef int first = block.stops[TALL] if last_column else 0
    cdef int stop = block.stops[WHOLE if last_row else WIDE if last_column else SMALL]
    return Slice(first, stop - first)


cdef void multiply_planes(const Job *job, Product p, const Tiles *block) noexcept nogil:
    """Takes the first plane's product, whose rows are all tiles, through the planes."""
    cdef Product some
    cdef Slice tiles
    cdef ptrdiff_t plane = 0
    while plane < PLANES:
        some, tiles = p, slots_in(block, plane)
        if block.stops[WHOLE] - block.stops[TALL] == p.rows:
            some.repeats = PLANES - 1
        else:
            some.repeats = 0 if plane % 6 else 4
        some.a, some.b = p.a + plane * p.a_jump, p.b + plane * p.b_jump
        some.c, some.rows = p.c + plane * p.c_jump, tiles.count
        some.a_rows, some.c_rows = p.a_rows + tiles.first, p.c_rows + tiles.first
        job.W.simd.product(&some)
        plane += 1 + some.repeats


cdef inline ptrdiff_t *table(
    const Job *job, int number, ptrdiff_t count, ptrdiff_t step, char *scratch
) noexcept nogil:
    cdef ptrdiff_t size = max(job.block, job.chunk) * sizeof(ptrdiff_t)
    return progression(scratch + job.tables + number * size, count, step)


cdef void finish_tiles(const Job *job, const Transform *t, ptrdiff_t channel) noexcept nogil:
    cdef ptrdiff_t n, row, width
    for n in range(t.count):
        width = min(t.tiles[n].right, job.grid.step)
        for row in range(min(t.tiles[n].bottom, job.grid.step) if width else 0):
            finish_run(
                job.finish, t.tiles[n].offset + row * t.row_stride, t.column_stride, width, channel,
                t.channels,
            )


cdef void convolve_panel(
    const Job *job, ptrdiff_t first, ptrdiff_t count, ptrdiff_t group, ptrdiff_t panel,
    char *V, Lookahead *ahead, char *scratch,
) noexcept nogil:
    """Takes the transformed tiles in V to one panel of the target."""
    cdef ptrdiff_t chunk, layer, block, column = panel * job.width
    cdef ptrdiff_t offset = (group * job.W.targets + column) * job.W.itemsize
    cdef char *U = scratch + job.U
    cdef Product p = new_product()
    cdef ptrdiff_t columns = min(job.width, job.W.targets - column)
    cdef ptrdiff_t row = packed_row_bytes(&job.W, columns)
    p.rows, p.columns = count, round_up(columns, job.W.simd.lanes)
    p.c, p.ahead, p.a_step, p.b_step = scratch + job.M, ahead, job.W.itemsize, row
    p.c_rows, p.c_jump = table(job, 0, count, row, scratch), plane_bytes(job, count, columns)
    for chunk in range(job.chunks):
        block = (group * job.panels + panel) * job.chunks + chunk
        if job.shared != NULL:
            U = job.shared + block * filter_block_bytes(job)
        else:
            transform_filters(job, block, U, scratch)
            if block + 1 < job.W.groups * job.panels * job.chunks:
                upcoming = section(&job.W, block + 1, job.chunk, job.width)
                aim_at_section(
                    &ahead.streams[WEIGHTS], &job.W, upcoming, PLANES * count * job.chunk
                )
        p.depth = p.run = min(job.chunk, job.W.sources - chunk * job.chunk)
        p.a_rows = table(job, 1, count, packed_row_bytes(&job.W, p.depth), scratch)
        p.a_jump, p.b_jump = plane_bytes(job, count, p.depth), plane_bytes(job, p.depth, columns)
        for layer in range(job.grid.layers):
            p.a = V + (layer * job.chunks + chunk) * source_block_bytes(job)
            p.b = U + layer * PLANES * p.b_jump
            multiply_planes(job, p, <Tiles *>(scratch + job.tiles))
            p.accumulate = True
    cdef Transform t = image_tiles(job, OWN_PIXELS, scratch)
    t.image += offset
    t.bias = job.bias + offset if job.bias != NULL else NULL
    use_planes(job, &t, scratch + job.M, columns)
    t.peaks = peaks_at(job, job.target_peaks, group, panel, first)
    t.drowned = <int32_t *>(scratch + job.drowned)
    job.transforms.output(&t)
    settle_blank_windows(&job.grid, &job.W, group, first, &t, <uint64_t *>(scratch + job.filled))
    if job.finish != NULL:
        finish_tiles(job, &t, group * job.W.targets + column)


cdef inline ptrdiff_t source_block_bytes(const Job *job) noexcept nogil:
    return PLANES * plane_bytes(job, job.block, job.chunk)


cdef void transform_source(
    const Job *job, ptrdiff_t group, ptrdiff_t piece, char *V, char *scratch
) noexcept nogil:
    """A block of tiles has a piece for each layer of the window and chunk of the channels."""
    cdef Transform t = image_tiles(job, piece // job.chunks, scratch)
    cdef ptrdiff_t channel = piece % job.chunks * job.chunk
    t.image += (group * job.W.sources + channel) * job.W.itemsize
    use_planes(
        job, &t, V + piece * source_block_bytes(job), min(job.chunk, job.W.sources - channel)
    )
    job.transforms.input(&t)


cdef void source_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t pieces = job.grid.layers * job.chunks, block = index // pieces
    cdef ptrdiff_t first = block % job.blocks * job.block
    cdef ptrdiff_t count = min(job.block, job.grid.tiles - first)
    cdef char *V = job.sources + block * pieces * source_block_bytes(job)
    start_block(job, first, count, scratch)
    transform_source(job, block // job.blocks, index % pieces, V, scratch)


cdef void convolve_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One run of blocks of tiles, for one part of the panels of one group."""
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t part = index % job.parts, group = index // job.parts % job.W.groups
    cdef ptrdiff_t block, first, count, panel, share = index // job.parts // job.W.groups
    cdef ptrdiff_t low = cut(job.panels, job.parts, part)
    cdef ptrdiff_t high = cut(job.panels, job.parts, part + 1)
    cdef ptrdiff_t stop = cut(job.blocks, job.runs, share + 1), column = low * job.width
    cdef Section channels = Section(
        group, 0, job.W.sources, column, min(high * job.width, job.W.targets) - column
    )
    cdef ptrdiff_t work = PLANES * job.block * job.grid.layers * job.W.sources * (high - low)
    cdef ptrdiff_t piece, pieces = job.grid.layers * job.chunks
    cdef char *V = scratch + job.V
    cdef Lookahead ahead
    for block in range(cut(job.blocks, job.runs, share), stop):
        first = block * job.block
        count = min(job.block, job.grid.tiles - first)
        start_block(job, first, count, scratch)
        if job.sources == NULL:
            for piece in range(pieces):
                transform_source(job, group, piece, V, scratch)
        else:
            V = job.sources + (group * job.blocks + block) * pieces * source_block_bytes(job)
        memset(scratch + job.filled, 0, count * sizeof(uint64_t))
        clear(&ahead)
        if block + 1 < stop:
            aim_at_tiles(job, &ahead, first + count, count, channels, work)
            aim_at_residual(&ahead, job.finish)
        for panel in range(low, high):
            convolve_panel(job, first, count, group, panel, V, &ahead, scratch)


cdef ptrdiff_t prepare(Job *job, ptrdiff_t chunk, ptrdiff_t width) noexcept:
    """Sizes the blocks of filters, and returns the scratch that every kind of task needs."""
    cdef ptrdiff_t used = 0, lanes = job.W.simd.lanes
    job.chunk = round_up(even_block(job.W.sources, chunk), lanes)
    job.width = min(width, round_up(job.W.targets, lanes))
    job.chunks, job.panels = ceil_div(job.W.sources, job.chunk), ceil_div(job.W.targets, job.width)
    job.blocks = ceil_div(job.grid.tiles, job.block)
    job.tile_list = reserve(&used, max(job.block, job.chunk) * sizeof(Tile))
    job.tiles = reserve(&used, sizeof(Tiles))
    job.tables = reserve(&used, 2 * max(job.block, job.chunk) * sizeof(ptrdiff_t))
    job.packed = reserve(&used, job.chunk * job.W.taps * job.width * job.W.itemsize)
    return used


def convolve(
    window, bint backward, source, W, bias, target, ptrdiff_t groups, Epilogue epilogue=None,
    Schedule schedule=None,
):
    """Writes the forward pass, or the input gradient if ``backward``, to ``target``. With a
    schedule there is always a mask, which each run fills."""
    cdef Job job = describe(window, source, W, target, groups, backward, False)
    cdef Block shared = None, sources = None
    job.finish = finish_of(epilogue, &job.grid.target)
    cdef Packed packed = W if job.W.packed != NULL else None
    job.bias = elements(bias, job.grid.target.channels, job.W.itemsize, False)
    # Tasks transform the filters as they go, unless enough tiles pay for writing them all out.
    cdef bint is_dear = packed is None and job.W.sources * job.W.targets >= MANY_FILTERS
    cdef bint few = job.grid.tiles <= MOST_TILES * (2 if is_dear else 1)
    cdef ptrdiff_t chunk = PANEL_FILTERS // job.W.simd.panel
    chunk = clamp(chunk, 64 if few else 128, MOST_TILE_CHANNELS)
    job.block = even_block(job.grid.tiles, MOST_TILES) if few else BLOCK_TILES
    cdef ptrdiff_t used = prepare(&job, chunk, job.W.simd.panel)
    cdef ptrdiff_t filter_blocks = groups * job.panels * job.chunks
    job.shared = NULL
    if few:
        job.U = reserve(&used, filter_block_bytes(&job))
    elif packed is not None and packed.transformed is not None:
        shared = packed.transformed
        job.shared = shared.data
    else:
        shared = allocate(filter_blocks * filter_block_bytes(&job))
        job.shared = shared.data
        run(filter_task, &job, filter_blocks, used)
        if packed is not None:
            packed.transformed = shared
    job.M = reserve(&used, PLANES * plane_bytes(&job, job.block, job.width))
    job.drowned = reserve(&used, job.block * sizeof(int32_t))
    job.filled = reserve(&used, job.block * sizeof(uint64_t))
    cdef double products = PLANES * <double>job.grid.tiles * job.W.size / job.W.taps
    cdef ptrdiff_t tasks = tasks_of(schedule, products / job.W.simd.lanes, 16)
    cdef ptrdiff_t threads = threads_of(schedule)
    job.runs = min(job.blocks, ceil_div(tasks, groups))
    # Each part needs the source's transform, so make just enough to keep the threads even.
    job.parts, job.sources = 1, NULL
    while job.parts < job.panels and not is_balanced(groups * job.blocks * job.parts, threads):
        job.parts = min(2 * job.parts, job.panels)
    cdef ptrdiff_t pieces = job.grid.layers * job.chunks
    cdef ptrdiff_t size = groups * job.blocks * pieces * source_block_bytes(&job)
    cdef bint repeats_much = job.parts > 1 and job.parts * job.W.sources > 256
    if repeats_much and size <= MOST_SHARED_BYTES and schedule is None:
        sources = allocate(size)
        job.sources, job.parts = sources.data, min(job.panels, ceil_div(tasks, groups * job.runs))
        run(source_task, &job, groups * job.blocks * pieces, used)
    job.V = reserve(&used, 0 if job.sources else pieces * source_block_bytes(&job))
    peaks = reserve_peaks(&job, &job.target_peaks, groups, job.panels)
    operands = source, W, bias, target, epilogue, shared, peaks
    tasks = groups * job.runs * job.parts
    submit(schedule, convolve_task, &job, sizeof(job), tasks, used, operands)
    if epilogue is None and schedule is None:
        return drowned_pixels(&job.grid, &job.W, job.target_peaks)
    return uneven_tiles(&job.grid, groups, job.target_peaks, schedule)


cdef bint is_balanced(ptrdiff_t tasks, ptrdiff_t threads) noexcept:
    return round_up(tasks, threads) * 15 <= tasks * 16


cdef void add_outer_products(
    const Job *job, const Transform *x, const Transform *gy, Product p, char *scratch
) noexcept nogil:
    """Sums over a block's tiles. In U, each panel has its 36 planes together."""
    cdef ptrdiff_t plane, c_plane = plane_bytes(job, x.channels, job.W.simd.panel)
    cdef Slice tiles
    p.a_step, p.b_step = x.tile_stride, gy.tile_stride
    p.b_jump, p.c_jump = gy.slice_stride, PLANES * c_plane
    for plane in range(PLANES):
        tiles = slots_in(<Tiles *>(scratch + job.tiles), plane)
        p.depth = p.run = tiles.count
        if p.depth == 0 and p.accumulate:
            continue
        if p.depth == 0:  # of a last row or column, in which any tile has zeros
            p.depth = p.run = 1
            tiles.first = 0
        p.a = x.planes + plane * x.plane_stride + tiles.first * p.a_step
        p.b = gy.planes + plane * gy.plane_stride + tiles.first * p.b_step
        p.c = scratch + job.U + plane * c_plane
        multiply_panels(job.W.simd, p, round_up(gy.channels, job.W.simd.lanes))


cdef void grad_weight_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One packed block of the gradient, over one part of the tiles."""
    cdef const Job *job = <Job *>pointer
    cdef const Filters *W = &job.W
    cdef ptrdiff_t blocks = W.groups * job.panels * job.chunks, part = index // blocks
    cdef Section s = section(W, index % blocks, job.chunk, job.width), piece = s
    cdef Lookahead ahead
    cdef ptrdiff_t start = cut(job.grid.tiles, job.parts, part)
    cdef ptrdiff_t stop = cut(job.grid.tiles, job.parts, part + 1)
    if job.left_out != NULL and memchr(job.left_out + start, True, stop - start) == NULL:
        return  # the first run's sum stands
    cdef ptrdiff_t c, layer, first, count, block = even_block(stop - start, job.block)
    cdef ptrdiff_t panel = W.simd.panel, line = LINE // W.itemsize
    cdef ptrdiff_t panels = ceil_div(s.targets, panel), work = PLANES * s.sources * block * panels
    cdef ptrdiff_t c_plane = plane_bytes(job, s.sources, panel)
    cdef ptrdiff_t packed_panel = s.sources * W.taps * panel * W.itemsize * (job.grid.layers > 1)
    cdef ptrdiff_t *a_rows = <ptrdiff_t *>(scratch + job.tables)
    cdef Transform x, gy, gW
    cdef Product p = new_product()
    p.rows, p.a_rows, p.ahead = s.sources, a_rows, &ahead
    p.c_rows = table(job, 1, p.rows, panel * W.itemsize, scratch)
    for layer in range(job.grid.layers):
        first = start
        while first < stop:
            count, p.accumulate = min(block, stop - first), first > start
            start_block(job, first, count, scratch)
            x = image_tiles(job, layer, scratch)
            x.image += (s.group * W.sources + s.source) * W.itemsize
            use_slices(job, &x, scratch + job.V, s.sources, line)
            if s.target == 0:
                x.peaks = peaks_at(
                    job, job.source_peaks, s.group * job.grid.layers + layer, s.source // job.chunk,
                    first,
                )
            job.transforms.input(&x)
            gy = image_tiles(job, OWN_PIXELS, scratch)
            gy.image += (s.group * W.targets + s.target) * W.itemsize
            use_slices(job, &gy, scratch + job.M, s.targets, panel)
            if s.source == layer == 0:
                gy.peaks = peaks_at(job, job.target_peaks, s.group, s.target // job.width, first)
            job.transforms.output_grad(&gy)
            clear(&ahead)
            if first + block < stop:
                aim_at_tiles(job, &ahead, first + block, block, s, work)
            for c in range(s.sources):
                a_rows[c] = (c >> x.slice_bits) * x.slice_stride + (c & line - 1) * W.itemsize
            add_outer_products(job, &x, &gy, p, scratch)
            first += block
        for c in range(panels):
            piece.target, piece.targets = s.target + c * panel, min(panel, s.targets - c * panel)
            gW = filter_tiles(job, s.sources, piece.targets, layer, scratch)
            gW.image += c * packed_panel
            use_slices(job, &gW, scratch + job.U + c * PLANES * c_plane, piece.targets, panel)
            job.transforms.filter_grad(&gW)
            if layer == job.grid.layers - 1:
                unpack(W, part, piece, gW.image)


def grad_weight(window, x, gy, gW, ptrdiff_t groups):
    """Writes the weight gradient to ``gW``, less the terms of the pixels that it returns."""
    cdef Job job = describe(window, x, gW, gy, groups, False, True)
    job.block = GRAD_TILES
    cdef ptrdiff_t tasks, sources = GRAD_SOURCES, targets = GRAD_TARGETS, threads = thread_count()
    cdef ptrdiff_t used = prepare(&job, sources, targets)
    job.parts = ceil_div(GRAD_TASKS, groups * job.panels * job.chunks)
    job.parts = power_of_two(min(job.parts, job.grid.tiles // LEAST_PART_TILES))
    # Smaller blocks repeat more transforms, but leave the bits as they are.
    while sources > 16:
        tasks = groups * job.panels * job.chunks * job.parts
        if is_balanced(tasks, threads) and (tasks >= 8 * (threads - 1) or targets <= 64):
            break
        if sources > targets or targets <= job.W.simd.panel:
            sources //= 2
        else:
            targets //= 2
        used = prepare(&job, sources, targets)
    cdef ptrdiff_t panel = job.W.simd.panel, width = round_up(job.width, panel)
    job.U = reserve(&used, width // panel * PLANES * plane_bytes(&job, job.chunk, panel))
    job.V = reserve(&used, PLANES * plane_bytes(&job, job.block, round_up(job.chunk, LINE // 4)))
    job.M = reserve(&used, PLANES * plane_bytes(&job, job.block, width))

    cdef ptrdiff_t blocks = groups * job.panels * job.chunks
    cdef char *total = job.W.data
    _room = split_into_parts(&job.W, job.parts)
    _x_peaks = reserve_peaks(&job, &job.source_peaks, groups * job.grid.layers, job.chunks)
    _gy_peaks = reserve_peaks(&job, &job.target_peaks, groups, job.panels)
    run(grad_weight_task, &job, blocks * job.parts, used)
    cdef Block flags = allocate(job.grid.tiles)
    mask = outlying_pixels(&job.grid, &job.W, job.source_peaks, job.target_peaks, flags.data)
    if mask is not None:
        job.left_out = flags.data
        run(grad_weight_task, &job, blocks * job.parts, used)
    add_parts(&job.W, job.parts, total)
    return mask
