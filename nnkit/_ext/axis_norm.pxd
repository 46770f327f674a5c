from nnkit._ext.primitives cimport ChannelFunction


cdef extern from "axis_norm/interface.h":
    ctypedef struct PlanarTable:
        ChannelFunction moments, affine, grad_sums, norm_grad

cdef const PlanarTable *planar_table(ptrdiff_t itemsize) except NULL
