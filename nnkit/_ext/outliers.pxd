from libc.stdint cimport uint64_t

from nnkit._ext.filters cimport Filters
from nnkit._ext.primitives cimport Level, Transform
from nnkit._ext.schedule cimport Schedule
from nnkit._ext.tiling cimport Tiling


cdef struct Peaks:
    # What the transforms noted: for each of `slices` runs of channels, a level for each tile.
    Level *levels
    ptrdiff_t slices


cdef void settle_blank_windows(
    const Tiling *grid, const Filters *W, ptrdiff_t group, ptrdiff_t first, const Transform *output,
    uint64_t *filled,
) noexcept nogil
cdef object drowned_pixels(const Tiling *grid, const Filters *W, Peaks peaks)
cdef object uneven_tiles(const Tiling *grid, ptrdiff_t groups, Peaks peaks, Schedule schedule)
cdef object outlying_pixels(const Tiling *grid, const Filters *W, Peaks x, Peaks gy, char *outlying)
