from nnkit._ext.epilogue cimport Finish
from nnkit._ext.primitives cimport Slide, SlideFunction
from nnkit._ext.schedule cimport Schedule
from nnkit._ext.sweep cimport Plan, Sweep


cdef struct Sliding:
    Plan plan
    Slide slide
    SlideFunction function
    const Finish *finish
    ptrdiff_t parts
    bint joins_pixels


cdef Sliding sliding(Sweep sweep, int operation, source, target, bint writes_target) except *
cdef void slide_part(const Sliding *job, ptrdiff_t part, Slide *slide, char *scratch) noexcept nogil
cdef ptrdiff_t cached_pixels(const Plan *plan) noexcept
cdef int run_sliding(Sliding *job, Sweep sweep, Schedule schedule, operands) except -1
cdef int use_norm(Sliding *job, tuple norm) except -1
