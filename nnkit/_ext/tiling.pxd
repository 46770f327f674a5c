# How Winograd's algorithm cuts the two images of a convolution into tiles.
#
# Tiles span the last two axes. The window is cut into *layers* of stride 1, whose results add up:
# one for each tap along the first axis, for each phase of a stride, and for each piece of a phase
# that has more taps than a transform takes.
from nnkit._ext.arithmetic cimport ceil_div
from nnkit._ext.primitives cimport Tile
from nnkit._ext.tensor cimport Image


cdef struct Tiling:
    Image source, target
    ptrdiff_t taps[3]
    ptrdiff_t stride[3]
    ptrdiff_t pad[3]
    ptrdiff_t dilate[3]
    ptrdiff_t size[3]  # the most taps of a layer
    ptrdiff_t cuts[3]  # layers along each axis
    ptrdiff_t step[3]  # the side of a target tile
    ptrdiff_t across[3]  # tiles along each axis
    ptrdiff_t whole[3]  # the later ones are a pixel shorter, which saves them a sixth of the planes
    ptrdiff_t layers, planes, tiles


cdef enum:
    OWN_PIXELS = -1  # in place of a layer


cdef inline ptrdiff_t first_tap(const Tiling *grid, ptrdiff_t layer, int axis) noexcept nogil:
    cdef ptrdiff_t stride = grid.stride[axis]
    if layer == 0:  # division is slow
        return 0
    for later in range(axis + 1, 3):
        layer //= grid.cuts[later]
    layer %= grid.cuts[axis]
    return layer // stride * stride * grid.size[axis] + layer % stride


cdef inline int taps_of(const Tiling *grid, ptrdiff_t layer, int axis) noexcept nogil:
    cdef ptrdiff_t left = grid.taps[axis] - first_tap(grid, layer, axis)
    return min(ceil_div(left, grid.stride[axis]), grid.size[axis])


cdef inline ptrdiff_t spacing(const Tiling *grid, int axis, bint is_own) noexcept nogil:
    """How many pixels apart a tile's neighbours are."""
    return grid.dilate[axis] * (1 if is_own else grid.stride[axis])


cdef inline int pixels_before(ptrdiff_t distance, ptrdiff_t apart, int side) noexcept nogil:
    """How many of a tile's rows or columns come before that distance from its corner."""
    if distance <= 0 or distance >= side * apart:  # division is slow
        return side if distance > 0 else 0
    return ceil_div(distance, apart) if apart > 1 else distance


cdef struct Span:
    # Along one axis: where a tile starts, and which of its pixels are inside the image.
    ptrdiff_t corner
    int first, stop


cdef inline Span span_at(
    const Tiling *grid, const Image *image, int axis, ptrdiff_t at, bint is_own, ptrdiff_t shift
) noexcept nogil:
    cdef ptrdiff_t step = grid.step[axis], apart = spacing(grid, axis, is_own)
    cdef ptrdiff_t corner = at * step - max(at - grid.whole[axis], 0)
    cdef int side = step - (at >= grid.whole[axis]) if is_own else step + grid.size[axis] - 1
    if grid.dilate[axis] > 1:
        corner -= at % grid.dilate[axis] * (step - 1)
    if not is_own:
        corner = corner * grid.stride[axis] + shift
    return Span(
        corner, pixels_before(-corner, apart, side),
        pixels_before(image.extent[axis + 1] - corner, apart, side),
    )


cdef inline void list_tiles(
    const Tiling *grid, const Image *image, ptrdiff_t first, ptrdiff_t count, ptrdiff_t layer,
    Tile *tiles,
) noexcept nogil:
    """What one layer sees of the source from some tiles or, in an image of the target's size,
    their ``OWN_PIXELS``."""
    cdef bint is_own = layer == OWN_PIXELS
    cdef ptrdiff_t at[3]
    cdef ptrdiff_t shift[3]
    cdef ptrdiff_t n, depth, start = 0, sample = first
    cdef Span rows = Span(0, 0, 0), columns = rows
    cdef int i
    for i in range(2, -1, -1):
        at[i], sample = sample % grid.across[i], sample // grid.across[i]
        shift[i] = 0 if is_own else first_tap(grid, layer, i) * grid.dilate[i] - grid.pad[i]
    for n in range(count):
        if n == 0 or at[2] == 0:
            rows, depth = span_at(grid, image, 1, at[1], is_own, shift[1]), at[0] + shift[0]
            start = sample * image.stride[0] + depth * image.stride[1]
            start += rows.corner * image.stride[2]
            if not 0 <= depth < image.extent[1]:
                rows.stop = 0
        if n == 0 or grid.across[2] > 1:
            columns = span_at(grid, image, 2, at[2], is_own, shift[2])
        tiles[n] = Tile(
            start + columns.corner * image.stride[3], rows.first, rows.stop, columns.first,
            columns.stop, 0,
        )
        for i in range(2, -1, -1):  # like an odometer
            at[i] += 1
            if at[i] < grid.across[i]:
                break
            at[i] = 0
        else:
            sample += 1


cdef inline Tile tile_at(
    const Tiling *grid, const Image *image, ptrdiff_t index, ptrdiff_t layer
) noexcept nogil:
    cdef Tile tile
    list_tiles(grid, image, index, 1, layer, &tile)
    return tile
