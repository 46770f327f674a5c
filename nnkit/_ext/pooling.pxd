from nnkit._ext.primitives cimport Slide, SlideFunction
from nnkit._ext.sweep cimport Plan, Sweep


cdef struct Sliding:
    Plan plan
    Slide slide
    SlideFunction function


cdef Sliding sliding(Sweep sweep, int operation, source, target, bint writes_target) except *
cdef int run_sliding(Sliding *job, Sweep sweep) except -1
