from libc.string cimport memcpy


cdef int transpose(
    const char *source, char *target, ptrdiff_t count, ptrdiff_t rows, ptrdiff_t columns,
    ptrdiff_t itemsize,
) except -1


cdef inline void copy_runs(
    char *target, ptrdiff_t pitch, const char *source, ptrdiff_t step, ptrdiff_t count, size_t size
) noexcept nogil:
    cdef ptrdiff_t i
    for i in range(count):
        memcpy(target + i * pitch, source + i * step, size)
