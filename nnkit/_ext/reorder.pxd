cdef int transpose(
    const char *source, char *target, ptrdiff_t count, ptrdiff_t rows, ptrdiff_t columns,
    ptrdiff_t itemsize,
) except -1
