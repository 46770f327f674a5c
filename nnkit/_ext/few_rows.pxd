from nnkit._ext.operands cimport Operands
from nnkit._ext.schedule cimport Schedule


cdef bint suits_dots(const Operands *of) except -1
cdef bint suits_tiles(const Operands *of) except -1
cdef int multiply(const Operands *of, Schedule schedule, operands) except -1
