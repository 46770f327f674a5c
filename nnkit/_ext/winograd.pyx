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
    ceil_div, cut, even_block, power_of_two, progression, reserve, round_up,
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
from nnkit._ext.primitives cimport Level, Lookahead, Product, Tile, Transform, Winograd, new_product
from nnkit._ext.runtime cimport run, thread_count
from nnkit._ext.schedule cimport Schedule, submit, tasks_of, threads_of
from nnkit._ext.tensor cimport Image, elements, pixel_rows, require, three_axes
from nnkit._ext.tiling cimport OWN_PIXELS, Tiling, tile_at

cdef enum:
    PLANES = 36
    LINE = 64  # planes are this much apart beyond their size, or they would share cache sets
    BLOCK_TILES = 18
    FEW_TILES = 128  # up to here, tasks transform the filters as they go
    FEW_BLOCK_TILES = 66
    FEW_CHUNK = 64
    SHARED_CHUNK = 128
    GRAD_TILES = 32
    GRAD_SOURCES = 256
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
    Peaks source_peaks, target_peaks  # by group, layer and chunk; by group and panel
    const char *left_out  # a flag for each tile, or NULL
    ptrdiff_t tile_list, tables, packed, U, V, M, drowned, filled  # offsets into scratch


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
        grid.tiles *= grid.across[i]
    require(grid.tiles > 0, "a target with pixels")
    return job


cdef Transform image_tiles(
    const Job *job, ptrdiff_t first, ptrdiff_t count, ptrdiff_t layer, char *scratch
) noexcept nogil:
    """Lists what one layer of the window sees of the source from a block, or its own pixels."""
    cdef const Tiling *grid = &job.grid
    cdef const Image *image = &grid.target if layer == OWN_PIXELS else &grid.source
    cdef Tile *tiles = <Tile *>(scratch + job.tile_list)
    cdef ptrdiff_t n
    cdef Transform t
    memset(&t, 0, sizeof(t))
    for n in range(count):
        tiles[n] = tile_at(grid, image, first + n, layer)
        if job.left_out != NULL and job.left_out[first + n]:
            tiles[n].bottom = 0
    t.tiles, t.count, t.image = tiles, count, image.data
    t.row_stride = image.stride[2] * grid.dilate[1]
    t.column_stride = image.stride[3] * grid.dilate[2]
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
        tiles[c] = Tile((c * job.W.taps + tap) * row, 0, side, 0, side)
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
    t.plane_stride = plane_bytes(job, t.count, columns)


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


cdef void multiply_planes(
    const Job *job, Product p, ptrdiff_t a_plane, ptrdiff_t b_plane, ptrdiff_t c_plane
) noexcept nogil:
    cdef ptrdiff_t panel = job.W.simd.panel, columns = p.columns, column
    cdef const char *b = p.b
    cdef char *c = p.c
    for _ in range(PLANES):
        column = 0
        while column < columns:
            p.b, p.c = b + column * job.W.itemsize, c + column * job.W.itemsize
            p.columns = min(panel, columns - column)
            job.W.simd.product(&p)
            column += panel
        p.a, b, c = p.a + a_plane, b + b_plane, c + c_plane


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
    Lookahead *ahead, char *scratch,
) noexcept nogil:
    """Takes the transformed tiles in V to one panel of the target."""
    cdef ptrdiff_t chunk, layer, block, column = panel * job.width
    cdef ptrdiff_t offset = (group * job.W.targets + column) * job.W.itemsize
    cdef ptrdiff_t a_plane, b_plane
    cdef char *U = scratch + job.U
    cdef Product p = new_product()
    p.rows, p.columns = count, min(job.width, job.W.targets - column)
    cdef ptrdiff_t row = packed_row_bytes(&job.W, p.columns)
    p.c, p.ahead, p.a_step, p.b_step = scratch + job.M, ahead, job.W.itemsize, row
    p.c_rows = table(job, 0, count, row, scratch)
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
        a_plane, b_plane = plane_bytes(job, count, p.depth), plane_bytes(job, p.depth, p.columns)
        for layer in range(job.grid.layers):
            p.a, p.b = source_planes(job, layer, chunk, scratch), U + layer * PLANES * b_plane
            multiply_planes(job, p, a_plane, b_plane, plane_bytes(job, count, p.columns))
            p.accumulate = True
    cdef Transform t = image_tiles(job, first, count, OWN_PIXELS, scratch)
    t.image += offset
    t.bias = job.bias + offset if job.bias != NULL else NULL
    use_planes(job, &t, scratch + job.M, p.columns)
    t.peaks = peaks_at(job, job.target_peaks, group, panel, first)
    t.drowned = <int32_t *>(scratch + job.drowned)
    job.transforms.output(&t)
    settle_blank_windows(&job.grid, &job.W, group, first, &t, <uint64_t *>(scratch + job.filled))
    if job.finish != NULL:
        finish_tiles(job, &t, group * job.W.targets + column)


cdef inline char *source_planes(
    const Job *job, ptrdiff_t layer, ptrdiff_t chunk, char *scratch
) noexcept nogil:
    cdef ptrdiff_t size = PLANES * plane_bytes(job, job.block, job.chunk)
    return scratch + job.V + (layer * job.chunks + chunk) * size


cdef void transform_source(
    const Job *job, ptrdiff_t first, ptrdiff_t count, ptrdiff_t group, char *scratch
) noexcept nogil:
    cdef ptrdiff_t layer, chunk, channel
    cdef Transform t
    for layer in range(job.grid.layers):
        t = image_tiles(job, first, count, layer, scratch)
        for chunk in range(job.chunks):
            channel = chunk * job.chunk
            t.image = job.grid.source.data + (group * job.W.sources + channel) * job.W.itemsize
            use_planes(
                job, &t, source_planes(job, layer, chunk, scratch),
                min(job.chunk, job.W.sources - channel),
            )
            job.transforms.input(&t)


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
    cdef Lookahead ahead
    for block in range(cut(job.blocks, job.runs, share), stop):
        first = block * job.block
        count = min(job.block, job.grid.tiles - first)
        transform_source(job, first, count, group, scratch)
        memset(scratch + job.filled, 0, count * sizeof(uint64_t))
        clear(&ahead)
        if block + 1 < stop:
            aim_at_tiles(job, &ahead, first + count, count, channels, work)
            aim_at_residual(&ahead, job.finish)
        for panel in range(low, high):
            convolve_panel(job, first, count, group, panel, &ahead, scratch)


cdef ptrdiff_t prepare(Job *job, ptrdiff_t chunk, ptrdiff_t width) noexcept:
    """Sizes the blocks of filters, and returns the scratch that every kind of task needs."""
    cdef ptrdiff_t used = 0, lanes = job.W.simd.lanes
    job.chunk = round_up(even_block(job.W.sources, chunk), lanes)
    job.width = min(width, round_up(job.W.targets, lanes))
    job.chunks, job.panels = ceil_div(job.W.sources, job.chunk), ceil_div(job.W.targets, job.width)
    job.blocks = ceil_div(job.grid.tiles, job.block)
    job.tile_list = reserve(&used, max(job.block, job.chunk) * sizeof(Tile))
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
    cdef bint few = job.grid.tiles <= FEW_TILES
    cdef Block shared = None
    job.finish = finish_of(epilogue, &job.grid.target)
    cdef Packed packed = W if job.W.packed != NULL else None
    job.bias = elements(bias, job.grid.target.channels, job.W.itemsize, False)
    job.block = even_block(job.grid.tiles, FEW_BLOCK_TILES) if few else BLOCK_TILES
    cdef ptrdiff_t used = prepare(&job, FEW_CHUNK if few else SHARED_CHUNK, job.W.simd.panel)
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
    job.V = reserve(
        &used, job.grid.layers * job.chunks * PLANES * plane_bytes(&job, job.block, job.chunk)
    )
    job.M = reserve(&used, PLANES * plane_bytes(&job, job.block, job.width))
    job.drowned = reserve(&used, job.block * sizeof(int32_t))
    job.filled = reserve(&used, job.block * sizeof(uint64_t))
    cdef double products = PLANES * <double>job.grid.tiles * job.W.size / job.W.taps
    cdef ptrdiff_t tasks = tasks_of(schedule, products / job.W.simd.lanes, 16)
    cdef ptrdiff_t threads = threads_of(schedule)
    job.runs = min(job.blocks, ceil_div(tasks, groups))
    # Each part repeats the source's transform, so make just enough to keep the threads even.
    job.parts = 1
    while job.parts < job.panels and not is_balanced(groups * job.blocks * job.parts, threads):
        job.parts = min(2 * job.parts, job.panels)
    peaks = reserve_peaks(&job, &job.target_peaks, groups, job.panels)
    operands = source, W, bias, target, epilogue, shared, peaks
    tasks = groups * job.runs * job.parts
    submit(schedule, convolve_task, &job, sizeof(job), tasks, used, operands)
    if epilogue is None and schedule is None:
        return drowned_pixels(&job.grid, &job.W, job.target_peaks)
    return uneven_tiles(&job.grid, groups, job.target_peaks, schedule)


cdef bint is_balanced(ptrdiff_t tasks, ptrdiff_t threads) noexcept:
    return round_up(tasks, threads) * 15 <= tasks * 16


cdef void grad_weight_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One packed block of the gradient, over one part of the tiles."""
    cdef const Job *job = <Job *>pointer
    cdef const Filters *W = &job.W
    cdef ptrdiff_t blocks = W.groups * job.panels * job.chunks, part = index // blocks
    cdef Section s = section(W, index % blocks, job.chunk, job.width)
    cdef Lookahead ahead
    cdef ptrdiff_t start = cut(job.grid.tiles, job.parts, part)
    cdef ptrdiff_t stop = cut(job.grid.tiles, job.parts, part + 1)
    if job.left_out != NULL and memchr(job.left_out + start, True, stop - start) == NULL:
        return  # the first run's sum stands
    cdef ptrdiff_t layer, first, block = even_block(stop - start, job.block)
    cdef Transform x, gy, gW
    cdef Product p = new_product()
    p.rows, p.columns = s.sources, s.targets
    cdef ptrdiff_t row = packed_row_bytes(W, p.columns)
    cdef ptrdiff_t c_plane = plane_bytes(job, p.rows, p.columns)
    p.a, p.b, p.c, p.ahead = scratch + job.V, scratch + job.M, scratch + job.U, &ahead
    cdef ptrdiff_t work = PLANES * p.rows * block * ceil_div(p.columns, W.simd.panel)
    p.a_rows = table(job, 0, p.rows, W.itemsize, scratch)
    p.c_rows = table(job, 1, p.rows, row, scratch)
    p.a_step, p.b_step = packed_row_bytes(W, p.rows), row
    for layer in range(job.grid.layers):
        first = start
        while first < stop:
            p.depth = p.run = min(block, stop - first)
            p.accumulate = first > start
            x = image_tiles(job, first, p.depth, layer, scratch)
            x.image += (s.group * W.sources + s.source) * W.itemsize
            use_planes(job, &x, scratch + job.V, p.rows)
            if s.target == 0:
                x.peaks = peaks_at(
                    job, job.source_peaks, s.group * job.grid.layers + layer, s.source // job.chunk,
                    first,
                )
            job.transforms.input(&x)
            gy = image_tiles(job, first, p.depth, OWN_PIXELS, scratch)
            gy.image += (s.group * W.targets + s.target) * W.itemsize
            use_planes(job, &gy, scratch + job.M, p.columns)
            if s.source == layer == 0:
                gy.peaks = peaks_at(job, job.target_peaks, s.group, s.target // job.width, first)
            job.transforms.output_grad(&gy)
            clear(&ahead)
            if first + block < stop:
                aim_at_tiles(job, &ahead, first + block, block, s, work)
            multiply_planes(job, p, x.plane_stride, gy.plane_stride, c_plane)
            first += block
        gW = filter_tiles(job, p.rows, p.columns, layer, scratch)
        use_planes(job, &gW, p.c, p.columns)
        job.transforms.filter_grad(&gW)
    unpack(W, part, s, scratch + job.packed)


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
    job.U = reserve(&used, PLANES * plane_bytes(&job, job.chunk, job.width))
    job.V = reserve(&used, PLANES * plane_bytes(&job, job.block, job.chunk))
    job.M = reserve(&used, PLANES * plane_bytes(&job, job.block, job.width))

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
