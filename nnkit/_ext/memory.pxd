cdef class Block:
    cdef char *data
    cdef ptrdiff_t size

cdef Block allocate(ptrdiff_t size)
