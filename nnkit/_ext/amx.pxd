from nnkit._ext.operands cimport Operands


cpdef bint pays(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth, ptrdiff_t itemsize) noexcept
cdef int multiply(const Operands *of) except -1
