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
    ptrdiff_t tiles  # in all


cdef enum:
    OWN_PIXELS = -1  # in place of a layer


cdef inline int pixels_before(ptrdiff_t distance, ptrdiff_t dilate) noexcept nogil:
    """How many of a tile's six rows or columns come before that distance from its corner."""
    return clamp(ceil_div(distance, dilate) if dilate > 1 else distance, 0, 6)  # division is slow


cdef inline Tile tile_at(
    const Tiling *grid, const Image *image, ptrdiff_t index, ptrdiff_t layer
) noexcept nogil:
    """What one layer of the window sees of the source from a tile or, in an image of the target's
    size, the tile's ``OWN_PIXELS``."""
    cdef ptrdiff_t corner[3]
    cdef ptrdiff_t i, at
    cdef Tile tile
    for i in range(2, 0, -1):
        at = index % grid.across[i]
        index //= grid.across[i]
        corner[i] = at * grid.step
        if grid.dilate[i] > 1:
            corner[i] -= at % grid.dilate[i] * (grid.step - 1)
    corner[0] = index % grid.across[0]
    if layer != OWN_PIXELS:
        corner[0] += layer * grid.dilate[0]
        for i in range(3):
            corner[i] -= grid.pad[i]
    tile.offset = index // grid.across[0] * image.stride[0]
    for i in range(3):
        tile.offset += corner[i] * image.stride[i + 1]
    tile.top = pixels_before(-corner[1], grid.dilate[1])
    tile.left = pixels_before(-corner[2], grid.dilate[2])
    tile.bottom = pixels_before(image.extent[2] - corner[1], grid.dilate[1])
    tile.right = pixels_before(image.extent[3] - corner[2], grid.dilate[2])
    if not 0 <= corner[0] < image.extent[1]:
        tile.bottom = 0
    return tile
