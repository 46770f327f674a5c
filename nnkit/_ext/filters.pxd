from nnkit._ext.memory cimport Block
from nnkit._ext.primitives cimport Primitives, Stream
from nnkit._ext.schedule cimport Schedule


cdef struct Filters:
    # A C-contiguous weight array, (groups, outputs, inputs, taps), seen from one direction: a
    # pass reads `sources` channels of each group and writes `targets`.
    const Primitives *simd
    char *data
    ptrdiff_t itemsize, groups, sources, targets, taps, size
    bint backward
    const char *packed  # all panels, in place of `data`; or NULL


cdef struct Section:
    # Some consecutive source channels by some consecutive target channels of one group.
    ptrdiff_t group, source, sources, target, targets


cdef class Packed:
    cdef Filters W
    cdef Block panels
    cdef dict transformed  # for Winograd's algorithm to fill


cdef Filters filters(
    W, ptrdiff_t groups, ptrdiff_t sources, ptrdiff_t targets, ptrdiff_t taps, ptrdiff_t itemsize,
    bint backward, bint writable,
) except *
cdef ptrdiff_t packed_row_bytes(const Filters *W, ptrdiff_t columns) noexcept nogil
cdef void pack(const Filters *W, Section s, char *packed) noexcept nogil
cdef const char *packed_section(const Filters *W, Section s) noexcept nogil
cdef Filters reversed_filters(const Filters *W) noexcept nogil
cdef Section section(
    const Filters *W, ptrdiff_t index, ptrdiff_t chunk, ptrdiff_t panel
) noexcept nogil
cdef void aim_at_section(Stream *stream, const Filters *W, Section s, ptrdiff_t work) noexcept nogil
cdef void unpack(const Filters *W, ptrdiff_t part, Section s, const char *packed) noexcept nogil
cdef Block split_into_parts(Filters *gW, ptrdiff_t parts)
cdef char *cleared_part(const Filters *gW, ptrdiff_t part) noexcept nogil
cdef int add_parts(
    const Filters *gW, ptrdiff_t parts, char *total, Schedule schedule=*
) except -1
