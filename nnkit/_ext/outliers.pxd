from nnkit._ext.filters cimport Filters
from nnkit._ext.primitives cimport Level
from nnkit._ext.tiling cimport Tiling


cdef struct Peaks:
    # What the transforms noted: for each of `slices` runs of channels, a level for each tile.
    Level *levels
    ptrdiff_t slices


cdef object drowned_pixels(const Tiling *grid, const Filters *W, const char *bias, Peaks peaks)
cdef object outlying_pixels(const Tiling *grid, const Filters *W, Peaks x, Peaks gy, char *outlying)
