from nnkit._ext.primitives cimport Lookahead, Patch
from nnkit._ext.tensor cimport Image


cdef struct Span:
    # `count` target positions from `first` on, whose windows have the same taps inside the source:
    # `taps` of them from `tap` on. The first position's first tap reads `source`.
    ptrdiff_t first, count, tap, taps, source


cdef struct Axis:
    Span *spans  # sorted by phase, the position modulo `target_step`
    ptrdiff_t *phase_starts  # where each phase's spans begin, and the last one's end
    ptrdiff_t span_count, source_size, target_size, ksize, pad
    ptrdiff_t target_step, source_step  # from one position of a span to the next
    ptrdiff_t tap_step, tap_reach  # from one tap of a span to the next: in the window, the source


cdef class Sweep:
    cdef Axis axes[3]
    cdef ptrdiff_t taps, most_taps, phases
    cdef bint backward


cdef struct Plan:
    # A sweep between two images, with the target cut into regions of at most `pixels`.
    const Axis *axes
    Image source, target
    ptrdiff_t taps, most_taps, regions, pixels, total_pixels
    ptrdiff_t source_pixels, lead  # lead: how many pixels a window reads beyond its center
    ptrdiff_t parts[4]
    Image mask  # the target pixels to visit; all of them if it has no data


cdef struct Slice:
    ptrdiff_t first, count  # of channels


cdef struct Walk:
    # The patches of one region. `first`, `count` and `source` are the current spans, clipped.
    const Plan *plan
    Patch patch
    ptrdiff_t low[4]
    ptrdiff_t high[4]
    ptrdiff_t position[3]  # the region's first one in the current phase
    ptrdiff_t span[3]
    ptrdiff_t first[3]
    ptrdiff_t count[3]
    ptrdiff_t source[3]


cdef Plan make_plan(Sweep sweep, Image source, Image target) except *
cdef int restrict_to(Plan *plan, mask) except -1
cdef void cut_regions(Plan *plan, ptrdiff_t pixels) noexcept
cdef ptrdiff_t pixels_within(const Plan *plan, ptrdiff_t size) noexcept
cdef void aim_at_region(
    Lookahead *ahead, const Plan *plan, ptrdiff_t region, Slice source, Slice target, ptrdiff_t work
) noexcept nogil
cdef ptrdiff_t walk_bytes(const Plan *plan) noexcept
cdef Walk start_walk(const Plan *plan, ptrdiff_t region, char *scratch) noexcept nogil
cdef bint is_masked_out(const Plan *plan, ptrdiff_t region) noexcept nogil
cdef bint next_patch(Walk *walk) noexcept nogil
