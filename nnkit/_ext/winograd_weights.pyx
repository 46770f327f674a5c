"""The weight gradient by Winograd's algorithm: in each plane, a sum over the tiles."""

from libc.string cimport memchr

from nnkit._ext.arithmetic cimport (
    ceil_div, cut, even_block, power_of_two, progression, reserve, round_up,
)
from nnkit._ext.filters cimport Section, add_parts, section, split_into_parts, unpack
from nnkit._ext.lookahead cimport clear
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.outliers cimport Peaks, outlying_pixels
from nnkit._ext.planes cimport (
    LINE, Layout, Tiles, aim_at_tiles, describe, filter_tiles, image_tiles, is_balanced, is_blank,
    peaks_at, plane_bytes, prepare, reserve_peaks, slots_in, start_block, table, use_planes,
)
from nnkit._ext.primitives cimport Lookahead, Product, Tile, Transform, multiply_panels, new_product
from nnkit._ext.runtime cimport thread_count
from nnkit._ext.schedule cimport Schedule, submit
from nnkit._ext.sweep cimport Slice
from nnkit._ext.tensor cimport require
from nnkit._ext.tiling cimport OWN_PIXELS, Tiling, taps_of

cdef enum:
    BLOCK_TILES = 64  # twice as many if they have one axis
    BLOCK_CHANNELS = 128
    LEAST_PART_TILES = 256
    TASKS = 32


cdef struct Job:
    Layout of
    ptrdiff_t parts  # of the tiles
    Peaks x_peaks, gy_peaks  # by group, layer and chunk; by group and panel
    ptrdiff_t U, V, M  # offsets into scratch. In U, each panel has its planes together


cdef inline void use_slices(
    const Layout *of, Transform *t, char *planes, ptrdiff_t columns, ptrdiff_t width
) noexcept nogil:
    """A product that steps from tile to tile then reads adjacent lines."""
    use_planes(of, t, planes, round_up(columns, width))
    t.channels, t.tile_stride, t.slice_bits = columns, width * of.W.itemsize, 0
    t.slice_stride = t.count * t.tile_stride
    while 1 << t.slice_bits < width:
        t.slice_bits += 1


cdef void add_block(
    const Job *job, Section s, const Tiles *tiles, ptrdiff_t layer, bint has_gy, Product p,
    char *scratch,
) noexcept nogil:
    """``has_gy`` says that the planes of gy are still there from the layer before."""
    cdef const Layout *of = &job.of
    cdef ptrdiff_t size = of.W.itemsize, line = LINE // size
    cdef Transform x = image_tiles(of, layer, scratch), gy = image_tiles(of, OWN_PIXELS, scratch)
    x.image += (s.group * of.W.sources + s.source) * size
    gy.image += (s.group * of.W.targets + s.target) * size
    use_slices(of, &x, scratch + job.V, s.sources, line)
    use_slices(of, &gy, scratch + job.M, s.targets, of.W.simd.panel)
    if s.target == 0:
        x.peaks = peaks_at(
            of, job.x_peaks, s.group * of.grid.layers + layer, s.source // of.chunk, tiles.first
        )
    if s.source == layer == 0:
        gy.peaks = peaks_at(of, job.gy_peaks, s.group, s.target // of.width, tiles.first)
    of.transforms.input(&x)
    if not has_gy:
        of.transforms.output_grad(&gy)

    cdef ptrdiff_t c, plane, c_plane = plane_bytes(of, s.sources, of.W.simd.panel)
    cdef ptrdiff_t *a_rows = table(of, 0, scratch)
    cdef Tile taps = Tile(0, 0, taps_of(&of.grid, layer, 1), 0, taps_of(&of.grid, layer, 2), 0)
    cdef Slice slots
    for c in range(s.sources):
        a_rows[c] = (c >> x.slice_bits) * x.slice_stride + (c & line - 1) * size
    p.a_rows, p.a_step, p.b_step = a_rows, x.tile_stride, gy.tile_stride
    p.b_jump, p.c_jump = gy.slice_stride, of.grid.planes * c_plane
    for plane in range(of.grid.planes):
        slots = slots_in(tiles, plane)
        if is_blank(&of.grid, taps, plane) or (slots.count == 0 and p.accumulate):
            continue
        p.depth = p.run = slots.count
        p.a = x.planes + plane * x.plane_stride + slots.first * p.a_step
        p.b = gy.planes + plane * gy.plane_stride + slots.first * p.b_step
        p.c = scratch + job.U + plane * c_plane
        multiply_panels(of.W.simd, p, round_up(s.targets, of.W.simd.lanes))


cdef void write_layer(
    const Job *job, Section s, ptrdiff_t part, ptrdiff_t layer, char *scratch
) noexcept nogil:
    """Transforms U back, a panel at a time. After the last layer that panel is complete."""
    cdef const Layout *of = &job.of
    cdef ptrdiff_t i, panel = of.W.simd.panel
    cdef ptrdiff_t in_U = of.grid.planes * plane_bytes(of, s.sources, panel)
    cdef ptrdiff_t in_packed = s.sources * of.W.taps * panel * of.W.itemsize * (of.grid.layers > 1)
    cdef Section piece = s
    cdef Transform gW
    for i in range(ceil_div(s.targets, panel)):
        piece.target, piece.targets = s.target + i * panel, min(panel, s.targets - i * panel)
        gW = filter_tiles(of, s.sources, piece.targets, layer, scratch)
        gW.image += i * in_packed
        use_slices(of, &gW, scratch + job.U + i * in_U, piece.targets, panel)
        of.transforms.filter_grad(&gW)
        if layer == of.grid.layers - 1:
            unpack(&of.W, part, piece, gW.image)


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One block of the gradient, over one part of the tiles."""
    cdef const Job *job = <Job *>pointer
    cdef const Layout *of = &job.of
    cdef ptrdiff_t blocks = of.W.groups * of.panels * of.chunks, part = index // blocks
    cdef Section s = section(&of.W, index % blocks, of.chunk, of.width)
    cdef ptrdiff_t start = cut(of.grid.tiles, job.parts, part)
    cdef ptrdiff_t stop = cut(of.grid.tiles, job.parts, part + 1)
    if of.left_out != NULL and memchr(of.left_out + start, True, stop - start) == NULL:
        return  # the first run's sum stands
    cdef ptrdiff_t layer, first, block = even_block(stop - start, of.block)
    cdef ptrdiff_t work = of.grid.planes * s.sources * block * ceil_div(s.targets, of.W.simd.panel)
    cdef Lookahead ahead
    cdef Product p = new_product()
    p.rows, p.ahead = s.sources, &ahead
    p.c_rows = progression(<char *>table(of, 1, scratch), p.rows, of.W.simd.panel * of.W.itemsize)
    for layer in range(of.grid.layers):
        first = start
        while first < stop:
            clear(&ahead)
            if first + block < stop and of.grid.stride[1] == 1:
                aim_at_tiles(of, &ahead, first + block, block, s, work)
            p.accumulate = first > start
            tiles = start_block(of, first, min(block, stop - first), scratch)
            add_block(job, s, tiles, layer, layer > 0 and block == stop - start, p, scratch)
            first += block
        write_layer(job, s, part, layer, scratch)


cdef Tiling cropped(Tiling grid, tuple inside) except *:
    """Takes the source for padding outside these slices of its last axes."""
    cdef ptrdiff_t axis, first, stop
    require(len(inside) <= 2, "slices of the tiled axes")
    for axis, part in enumerate(inside, 3 - len(inside)):
        first, stop, _ = part.indices(grid.source.extent[axis + 1])
        grid.source.data += first * grid.source.stride[axis + 1]
        grid.source.extent[axis + 1] = max(stop - first, 0)
        grid.pad[axis] += first
    return grid


def grad_weight(window, x, gy, gW, ptrdiff_t groups, Schedule schedule=None, tuple inside=()):
    """Writes the weight gradient to ``gW``. Returns a function to call after that, which takes out
    the terms of any outliers, and returns a mask of their pixels or None.

    If some channels at the borders of ``x`` are padding, ``inside`` slices the other pixels.
    """
    cdef Job job
    cdef Layout *of = &job.of
    job.of = describe(window, x, gW, gy, groups, True, None)
    require(of.grid.tiles > 0, "a target with pixels")
    cdef ptrdiff_t block = BLOCK_TILES * (1 if of.grid.planes > 6 else 2), threads = thread_count()
    cdef ptrdiff_t tasks, sources = BLOCK_CHANNELS, targets = BLOCK_CHANNELS
    cdef ptrdiff_t used = prepare(of, block, sources, targets), panel = of.W.simd.panel
    cdef ptrdiff_t parts = of.grid.tiles * of.grid.layers // LEAST_PART_TILES
    parts = min(parts, of.grid.tiles // BLOCK_TILES)
    job.parts = power_of_two(min(ceil_div(TASKS, groups * of.panels * of.chunks), parts))
    # Smaller blocks repeat more transforms, but leave the bits as they are.
    while sources > 16:
        tasks = groups * of.panels * of.chunks * job.parts
        if is_balanced(tasks, threads) and (tasks >= 4 * (threads - 1) or targets <= 64):
            break
        if sources > targets or targets <= panel:
            sources //= 2
        else:
            targets //= 2
        used = prepare(of, block, sources, targets)
    # Less than a panel is slow, but better than idle threads.
    while targets > 16 and 2 * groups * of.panels * of.chunks * job.parts <= threads:
        targets //= 2
        used = prepare(of, block, sources, targets)
    cdef ptrdiff_t planes = of.grid.planes, panels = ceil_div(of.width, panel)
    job.U = reserve(&used, panels * planes * plane_bytes(of, of.chunk, panel))
    job.V = reserve(&used, planes * plane_bytes(of, block, round_up(of.chunk, LINE // 4)))
    job.M = reserve(&used, planes * plane_bytes(of, block, panels * panel))

    tasks = groups * of.panels * of.chunks * job.parts
    cdef char *total = of.W.data
    operands = (
        x, gy, gW, split_into_parts(&of.W, job.parts),
        reserve_peaks(of, &job.x_peaks, groups * of.grid.layers, of.chunks),
        reserve_peaks(of, &job.gy_peaks, groups, of.panels),
    )
    submit(schedule, task, &job, sizeof(job), tasks, used, operands)
    add_parts(&of.W, job.parts, total, schedule)

    def leave_out():
        cdef Block flags = allocate(job.of.grid.tiles)
        cdef Tiling grid = cropped(job.of.grid, inside)
        mask = outlying_pixels(&grid, &job.of.W, job.x_peaks, job.gy_peaks, flags.data)
        if mask is not None:
            job.of.left_out = flags.data
            submit(None, task, &job, sizeof(job), tasks, used, operands)
            add_parts(&job.of.W, job.parts, total)
        return mask

    return leave_out
