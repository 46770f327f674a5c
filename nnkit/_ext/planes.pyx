"""What Winograd's passes share: blocks of tiles and of filters, as the transforms take them."""

from libc.string cimport memset

from nnkit._ext.arithmetic cimport ceil_div, even_block, reserve
from nnkit._ext.filters cimport filters
from nnkit._ext.lookahead cimport SOURCE, TARGET, aim_at_pixels
from nnkit._ext.memory cimport allocate
from nnkit._ext.tensor cimport Image, pixel_rows, require, three_axes
from nnkit._ext.tiling cimport OWN_PIXELS, first_tap, list_tiles, spacing, taps_of


cpdef ptrdiff_t layer_size(ptrdiff_t ksize, ptrdiff_t stride) noexcept:
    """Returns the most taps that a layer of the window has along one axis."""
    cdef ptrdiff_t taps = ceil_div(ksize, stride)
    return 3 if taps > 5 else 2 if taps == 4 else taps


cdef Layout describe(
    window, source, W, target, ptrdiff_t groups, bint gradient, tuple phase
) except *:
    """With a ``phase``, it is the input gradient, at the pixels that are that far past a stride."""
    cdef Layout of
    cdef Tiling *grid = &of.grid
    cdef ptrdiff_t taps = 1
    cdef int i
    memset(&of, 0, sizeof(of))
    _, ksize, stride, pad, dilate, _ = zip(*three_axes(window))
    require(min(ksize + stride + dilate) > 0 and max(ksize + pad + dilate) < 2**31, "usual sizes")
    grid.source, grid.target = pixel_rows(source, False), pixel_rows(target, not gradient)
    require(grid.source.extent[0] == grid.target.extent[0], "images of one batch size")
    require(grid.source.itemsize == grid.target.itemsize, "images of one dtype")
    grid.tiles, grid.layers = grid.target.extent[0], 1
    for i in range(2, -1, -1):
        grid.taps[i], grid.stride[i] = ksize[i], stride[i]
        grid.pad[i], grid.dilate[i] = pad[i], dilate[i]
        grid.size[i] = layer_size(ksize[i], stride[i]) if i else 1
        require(grid.stride[i] == 1 or grid.size[i] > 1 == grid.dilate[i], "a stride of few taps")
        of.tap_steps[i], taps = taps, taps * <object>ksize[i]
        if phase is not None:
            reverse(&of, i, phase[i])
        cut_axis(grid, i)
    require(grid.size[1] in (2, 3, 5) and grid.size[2] in (1, grid.size[1]), "a Winograd window")
    grid.planes = 36 if grid.size[2] > 1 else 6
    of.W = filters(
        W, groups, grid.source.channels, grid.target.channels, taps, grid.source.itemsize,
        phase is not None, gradient,
    )
    of.transforms = &of.W.simd.winograd[grid.size[2] > 1][(grid.size[1] - 1) // 2]
    return of


cdef void reverse(Layout *of, int axis, ptrdiff_t phase) noexcept:
    """One phase of the input gradient is a convolution with some of the taps, backwards."""
    cdef Tiling *grid = &of.grid
    cdef ptrdiff_t stride = grid.stride[axis], start = phase + grid.pad[axis]
    cdef ptrdiff_t taps = ceil_div(grid.taps[axis] - start % stride, stride)
    of.first_tap += (start % stride + (taps - 1) * stride) * of.tap_steps[axis]
    of.tap_steps[axis] *= -stride
    grid.taps[axis], grid.stride[axis] = taps, 1
    grid.pad[axis] = (taps - 1) * grid.dilate[axis] - start // stride
    grid.target.data += phase * grid.target.stride[axis + 1]
    grid.target.extent[axis + 1] = ceil_div(grid.target.extent[axis + 1] - phase, stride)
    grid.target.stride[axis + 1] *= stride


cdef void cut_axis(Tiling *grid, int axis) noexcept:
    cdef ptrdiff_t extent = max(grid.target.extent[axis + 1], 0)
    cdef ptrdiff_t step = 7 - grid.size[axis] if 1 < grid.size[axis] < 6 else 1
    cdef ptrdiff_t dilate = grid.dilate[axis] if step > 1 else 1
    grid.step[axis], grid.across[axis] = step, ceil_div(extent, dilate * step) * dilate
    grid.whole[axis] = grid.across[axis]
    if dilate == 1:
        grid.whole[axis] = max(extent - grid.across[axis] * (step - 1), 0)
    grid.tiles *= grid.across[axis]
    cdef ptrdiff_t stride = grid.stride[axis]
    grid.cuts[axis] = ceil_div(grid.taps[axis], stride * grid.size[axis]) * stride
    grid.layers *= grid.cuts[axis]


cdef ptrdiff_t prepare(Layout *of, ptrdiff_t block, ptrdiff_t chunk, ptrdiff_t width) noexcept:
    """Sizes the blocks, and returns the scratch that every kind of task needs."""
    cdef ptrdiff_t used = 0, lanes = of.W.simd.lanes
    of.block, of.blocks = block, ceil_div(of.grid.tiles, block)
    of.chunk = round_up(even_block(of.W.sources, chunk), lanes)
    of.width = min(width, round_up(of.W.targets, lanes))
    of.chunks, of.panels = ceil_div(of.W.sources, of.chunk), ceil_div(of.W.targets, of.width)
    of.tiles = reserve(&used, sizeof(Tiles))
    of.seen = reserve(&used, max(block, of.chunk) * sizeof(Tile))
    of.tables = reserve(&used, 2 * max(block, of.chunk) * sizeof(ptrdiff_t))
    of.packed = reserve(&used, of.chunk * of.W.taps * of.width * of.W.itemsize)
    return used


cdef const Tiles *start_block(
    const Layout *of, ptrdiff_t first, ptrdiff_t count, char *scratch
) noexcept nogil:
    """Lists a block's tiles, with slots such that those which need a plane are adjacent in it."""
    cdef Tiles *block = <Tiles *>(scratch + of.tiles)
    cdef const Tiling *grid = &of.grid
    cdef int kind, n
    cdef int counts[4]
    cdef Tile *tile
    block.first, block.count, counts = first, count, [0, 0, 0, 0]
    list_tiles(grid, &grid.target, first, count, OWN_PIXELS, block.own)
    for n in range(count):
        tile = &block.own[n]
        if of.left_out != NULL and of.left_out[first + n]:
            tile.bottom = 0
        if tile.bottom == grid.step[1]:
            tile.slot = WHOLE if tile.right == grid.step[2] else TALL
        else:
            tile.slot = WIDE if tile.right == grid.step[2] else SMALL
        counts[tile.slot] += 1
    block.stops[0] = 0
    for kind in range(1, 4):
        block.stops[kind] = block.stops[kind - 1] + counts[kind - 1]
    for n in range(count):
        kind = block.own[n].slot
        block.own[n].slot = block.stops[kind]
        block.stops[kind] += 1
    return block


cdef Transform image_tiles(const Layout *of, ptrdiff_t layer, char *scratch) noexcept nogil:
    """Lists what one layer sees of the source from the block, or the block's own pixels."""
    cdef const Tiling *grid = &of.grid
    cdef const Image *image = &grid.target if layer == OWN_PIXELS else &grid.source
    cdef Tiles *block = <Tiles *>(scratch + of.tiles)
    cdef Tile *seen = <Tile *>(scratch + of.seen)
    cdef ptrdiff_t n
    cdef Transform t
    memset(&t, 0, sizeof(t))
    t.tiles, t.count, t.image = block.own, block.count, image.data
    t.row_stride = image.stride[2] * spacing(grid, 1, layer == OWN_PIXELS)
    t.column_stride = image.stride[3] * spacing(grid, 2, layer == OWN_PIXELS)
    if layer != OWN_PIXELS:
        t.tiles = seen
        list_tiles(grid, image, block.first, block.count, layer, seen)
        for n in range(block.count):
            seen[n].slot = block.own[n].slot
            if of.left_out != NULL and of.left_out[block.first + n]:
                seen[n].bottom = 0
    return t


cdef Transform filter_tiles(
    const Layout *of, ptrdiff_t count, ptrdiff_t columns, ptrdiff_t layer, char *scratch
) noexcept nogil:
    """Describes one layer of a packed block of filters as ``count`` tiles."""
    cdef Tile *tiles = <Tile *>(scratch + of.seen)
    cdef ptrdiff_t c, row = packed_row_bytes(&of.W, columns), tap = of.first_tap
    cdef int i, bottom = taps_of(&of.grid, layer, 1), right = taps_of(&of.grid, layer, 2)
    cdef Transform t
    memset(&t, 0, sizeof(t))
    for i in range(3):
        tap += first_tap(&of.grid, layer, i) * of.tap_steps[i]
    for c in range(count):
        tiles[c] = Tile((c * of.W.taps + tap) * row, 0, bottom, 0, right, c)
    t.tiles, t.count, t.image = tiles, count, scratch + of.packed
    t.row_stride = row * of.tap_steps[1] * of.grid.stride[1]
    t.column_stride = row * of.tap_steps[2] * of.grid.stride[2]
    return t


cdef void aim_at_tiles(
    const Layout *of, Lookahead *ahead, ptrdiff_t first, ptrdiff_t count, Section s, ptrdiff_t work
) noexcept nogil:
    """Tiles lie nearly in the order of memory; a row of them needs whole rows of the images."""
    cdef const Tiling *grid = &of.grid
    cdef double start = <double>first / grid.tiles, stop = <double>(first + count) / grid.tiles
    aim_at_pixels(
        &ahead.streams[SOURCE], &grid.source, s.group * of.W.sources + s.source, s.sources, start,
        stop, 5 * spacing(grid, 1, False) * grid.source.extent[3], work,
    )
    if grid.target.stride[2] == grid.target.stride[3] * grid.target.extent[3]:  # all its rows
        aim_at_pixels(
            &ahead.streams[TARGET], &grid.target, s.group * of.W.targets + s.target, s.targets,
            start, stop, 3 * grid.dilate[1] * grid.target.extent[3], work,
        )


cdef Block reserve_peaks(const Layout *of, Peaks *peaks, ptrdiff_t rows, ptrdiff_t slices):
    cdef Block room = allocate(rows * slices * of.grid.tiles * sizeof(Level))
    peaks[0] = Peaks(<Level *>room.data, slices)
    return room
