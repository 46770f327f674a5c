from nnkit._ext.operands cimport Operands


cdef int multiply(const Operands *of) except -1
