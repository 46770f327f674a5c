from nnkit._ext.operands cimport Operands
from nnkit._ext.schedule cimport Schedule


cdef bint suits_rows(const Operands *of) except -1
cdef bint suits_terms(const Operands *of) except -1
cdef int multiply_rows(const Operands *of, Schedule schedule, operands) except -1
cdef int multiply_terms(const Operands *of, Schedule schedule, operands) except -1
