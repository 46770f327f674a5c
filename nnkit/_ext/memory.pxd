cdef extern from *:
    """
    #ifndef NNKIT_EXACT_BLOCKS
    #define NNKIT_EXACT_BLOCKS 0
    #endif
    """
    # `make sanitize` takes each block from the C library, unrounded, so that overruns show.
    const bint EXACT_BLOCKS "NNKIT_EXACT_BLOCKS"


cdef class Block:
    cdef public object readers  # for core/exposure.py
    cdef char *data
    cdef readonly ptrdiff_t size

cdef Block allocate(ptrdiff_t size)
