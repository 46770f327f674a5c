from nnkit._ext.operands cimport Operands
from nnkit._ext.schedule cimport Schedule


cdef bint suits(const Operands *of) noexcept
cdef int multiply(const Operands *of, Schedule schedule, operands) except -1
