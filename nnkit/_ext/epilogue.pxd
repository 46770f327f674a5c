from nnkit._ext.map cimport Code
from nnkit._ext.map_blocks cimport MAX_OPERANDS, REPEATED_BYTES, MapTable, Rows
from nnkit._ext.primitives cimport Lookahead, Tail
from nnkit._ext.tensor cimport Image


cdef extern from "epilogue/interface.h":
    ctypedef struct Affine:
        char *y
        const char *scale
        const char *shift
        const char *residual
        ptrdiff_t rows, columns, stride, residual_stride
        double low, high

    ctypedef struct EpilogueTable:
        void (*affine)(const Affine *) noexcept nogil


cdef struct Finish:
    # `affine` and `operands` describe the target's first pixel, with strides from pixel to pixel.
    const EpilogueTable *simd
    const MapTable *table
    const Code *code  # or NULL
    Affine affine
    bint has_affine
    bint fits_tail  # whether a kernel can do the affine part in registers,
    const Finish *after_tail  # and what is then left, or NULL
    ptrdiff_t itemsize
    Rows operands[MAX_OPERANDS]
    char numbers[MAX_OPERANDS][REPEATED_BYTES]


cdef class Epilogue:
    cdef Finish finish, after_tail
    cdef Image target
    cdef tuple kept


cdef const Finish *finish_of(Epilogue epilogue, const Image *target) except? NULL
cdef const Finish *take_tail(
    const Finish *finish, ptrdiff_t channel, Tail *room, const Tail **tail
) noexcept nogil
cdef void aim_at_residual(Lookahead *ahead, const Finish *finish) noexcept nogil
cdef void finish_run(
    const Finish *finish, ptrdiff_t offset, ptrdiff_t step, ptrdiff_t count, ptrdiff_t channel,
    ptrdiff_t channels,
) noexcept nogil
cdef void finish_pixels(
    const Finish *finish, const ptrdiff_t *offsets, ptrdiff_t count, ptrdiff_t channel,
    ptrdiff_t channels,
) noexcept nogil
