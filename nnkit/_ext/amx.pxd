from libc.stdint cimport uint32_t

from nnkit._ext.operands cimport Operands
from nnkit._ext.primitives cimport Lookahead
from nnkit._ext.schedule cimport Schedule


cdef extern from "amx/interface.h" nogil:
    enum:
        STRIP, STEP, STEP_BYTES

    ctypedef struct Lines:
        const char *data
        ptrdiff_t lines, depth, line_stride, term_stride

    ctypedef struct Pixels:
        const char *data
        const ptrdiff_t *offsets
        uint32_t inside
        ptrdiff_t count, channels

    ctypedef struct StripProduct:
        ptrdiff_t rows, columns, steps, c_stride
        const char *a
        const char *b
        const char *bias
        char *c
        bint accumulate
        Lookahead *ahead

    ctypedef struct Amx:
        void (*begin)() noexcept nogil
        void (*end)() noexcept nogil
        void (*split_a)(const Lines *, char *) noexcept nogil
        void (*split_b)(const Lines *, char *) noexcept nogil
        void (*split_pixels)(const Pixels *, char *) noexcept nogil
        void (*multiply)(const StripProduct *) noexcept nogil


cdef const Amx *tiles() except NULL
cpdef bint has_tiles() noexcept
cpdef bint pays(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth, ptrdiff_t itemsize) noexcept
cdef int multiply(const Operands *of, Schedule schedule, operands) except -1
