cdef enum:
    # Dense memory orders, as flags: an array with few axes or elements can have both.
    C_ORDER = 1
    CHANNELS_LAST = 2


cdef struct Image:
    # An array of 1 to 3 spatial axes, as one of 3. Extents and strides are for N, D, H and W.
    char *data
    ptrdiff_t itemsize, channels, channel_stride
    ptrdiff_t extent[4]
    ptrdiff_t stride[4]


cdef struct Dense:
    # A gapless array, as `batch` samples of `channels` by `pixels` elements in some `order`.
    char *data
    ptrdiff_t itemsize, size, batch, channels, pixels
    int order


cdef struct Matrices:
    # A stack of `count` matrices, with any strides.
    char *data
    ptrdiff_t itemsize, count, rows, columns, stride, row_stride, column_stride
    bint aligned


cdef int require(bint condition, const char *what) except -1
cdef Image image(array, bint writable) except *
cdef Image channels_last(array, bint writable) except *
cdef Image pixel_rows(array, bint writable) except *
cdef Dense describe(array, bint writable) except *
cdef Dense dense(array, bint writable) except *
cdef char *elements(array, ptrdiff_t size, ptrdiff_t itemsize, bint writable) except? NULL
cdef Matrices matrices(array) except *
cdef list three_axes(window)
