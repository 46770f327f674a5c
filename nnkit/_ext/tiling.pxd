# How Winograd's algorithm cuts the two images of a convolution into tiles.
from nnkit._ext.arithmetic cimport ceil_div, clamp
from nnkit._ext.primitives cimport Tile
from nnkit._ext.tensor cimport Image


cdef struct Tiling:
    Image source, target
    ptrdiff_t size, step, layers  # the window's side, the side of a target tile, the window's depth
    ptrdiff_t pad[3]
    ptrdiff_t dilate[3]
    ptrdiff_t across[3]  # tiles along each axis
    ptrdiff_t whole[3]  # the later ones are a pixel shorter, which saves them a sixth of the planes
    ptrdiff_t tiles  # in all


cdef enum:
    OWN_PIXELS = -1  # in place of a layer


cdef inline int pixels_before(ptrdiff_t distance, ptrdiff_t dilate) noexcept nogil:
    """How many of a tile's six rows or columns come before that distance from its corner."""
    return clamp(ceil_div(distance, dilate) if dilate > 1 else distance, 0, 6)  # division is slow


cdef struct Place:
    ptrdiff_t sample
    ptrdiff_t at[3]  # in tiles


cdef inline Place place_of(const Tiling *grid, ptrdiff_t index) noexcept nogil:
    cdef Place place
    cdef int i
    for i in range(2, -1, -1):
        place.at[i] = index % grid.across[i]
        index //= grid.across[i]
    place.sample = index
    return place


cdef inline void advance(const Tiling *grid, Place *place) noexcept nogil:
    cdef int i
    for i in range(2, -1, -1):
        place.at[i] += 1
        if place.at[i] < grid.across[i]:
            return
        place.at[i] = 0
    place.sample += 1


cdef struct Span:
    # Along one axis: where a tile starts, and which of its pixels are inside the image.
    ptrdiff_t corner
    int first, stop


cdef inline Span span_at(
    const Tiling *grid, const Image *image, int axis, ptrdiff_t at, bint is_own
) noexcept nogil:
    cdef ptrdiff_t dilate = grid.dilate[axis]
    cdef ptrdiff_t corner = at * grid.step - max(at - grid.whole[axis], 0)
    if dilate > 1:
        corner -= at % dilate * (grid.step - 1)
    corner -= 0 if is_own else grid.pad[axis]
    cdef int side = grid.step - (at >= grid.whole[axis]) if is_own else 6
    cdef int stop = min(side, pixels_before(image.extent[axis + 1] - corner, dilate))
    return Span(corner, pixels_before(-corner, dilate), stop)


cdef inline void list_tiles(
    const Tiling *grid, const Image *image, ptrdiff_t first, ptrdiff_t count, ptrdiff_t layer,
    Tile *tiles,
) noexcept nogil:
    """What one layer of the window sees of the source from some tiles or, in an image of the
    target's size, their ``OWN_PIXELS``."""
    cdef Place place = place_of(grid, first)
    cdef bint is_own = layer == OWN_PIXELS
    cdef ptrdiff_t n, depth, start = 0
    cdef Span rows = Span(0, 0, 0), columns
    for n in range(count):
        if n == 0 or place.at[2] == 0:
            rows = span_at(grid, image, 1, place.at[1], is_own)
            depth = place.at[0] + (0 if is_own else layer * grid.dilate[0] - grid.pad[0])
            start = place.sample * image.stride[0] + depth * image.stride[1]
            start += rows.corner * image.stride[2]
            if not 0 <= depth < image.extent[1]:
                rows.stop = 0
        columns = span_at(grid, image, 2, place.at[2], is_own)
        tiles[n] = Tile(
            start + columns.corner * image.stride[3], rows.first, rows.stop, columns.first,
            columns.stop, 0,
        )
        advance(grid, &place)


cdef inline Tile tile_at(
    const Tiling *grid, const Image *image, ptrdiff_t index, ptrdiff_t layer
) noexcept nogil:
    cdef Tile tile
    list_tiles(grid, image, index, 1, layer, &tile)
    return tile
