"""Arrays as the drivers see them: checked views of their buffers, and new arrays on the heap.

A view holds no reference. The caller's own keeps the array alive while a kernel runs.
"""

from cpython.buffer cimport PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer

from nnkit._ext.memory cimport allocate

import numpy as np

cdef object ndarray = np.ndarray, numpy_empty = np.empty

cdef enum:
    SMALL_BYTES = 16384  # NumPy's own allocator is quicker for these


cdef int require(bint condition, const char *what) except -1:
    if not condition:
        raise ValueError(f"A native kernel needs {what.decode()}.")
    return 0


cdef inline int open_buffer(array, Py_buffer *view, bint writable) except -1:
    return PyObject_GetBuffer(array, view, PyBUF_STRIDES | (PyBUF_WRITABLE if writable else 0))


cdef inline bint is_gapless(const Py_buffer *view, bint channels_last) noexcept:
    cdef ptrdiff_t expected = view.itemsize
    cdef int axis
    if channels_last:
        if view.shape[1] > 1 and view.strides[1] != expected:
            return False
        expected *= view.shape[1]
    for axis in range(view.ndim - 1, -1, -1):
        if view.shape[axis] > 1 and not (channels_last and axis == 1):
            if view.strides[axis] != expected:
                return False
            expected *= view.shape[axis]
    return True


cdef bint is_aligned(const Py_buffer *view) noexcept:
    cdef size_t offsets = <size_t>view.buf
    cdef int axis
    for axis in range(view.ndim):
        offsets |= view.strides[axis] if view.shape[axis] > 1 else 0
    return view.len == 0 or offsets % view.itemsize == 0


cdef int order_of(const Py_buffer *view) noexcept:
    if view.len == 0:
        return C_ORDER | CHANNELS_LAST
    if not is_aligned(view):
        return 0
    return (C_ORDER * is_gapless(view, False)) | (CHANNELS_LAST * is_gapless(view, view.ndim > 2))


cdef Dense describe(array, bint writable) except *:
    cdef Py_buffer view
    cdef Dense found
    cdef int axis
    open_buffer(array, &view, writable)
    found.data, found.itemsize, found.order = <char *>view.buf, view.itemsize, order_of(&view)
    found.batch = view.shape[0] if view.ndim > 0 else 1
    found.channels = view.shape[1] if view.ndim > 1 else 1
    found.pixels = 1
    for axis in range(2, view.ndim):
        found.pixels *= view.shape[axis]
    found.size = found.batch * found.channels * found.pixels
    PyBuffer_Release(&view)
    return found


cdef Dense dense(array, bint writable) except *:
    cdef Dense found = describe(array, writable)
    require(found.order != 0, "an aligned array without gaps")
    return found


cdef char *elements(array, ptrdiff_t size, ptrdiff_t itemsize, bint writable) except? NULL:
    """The data of a C-contiguous array with that many elements of that size; NULL for None."""
    if array is None:
        return NULL
    cdef Dense found = describe(array, writable)
    require(found.order & C_ORDER, "an aligned, C-contiguous array")
    require(found.size == size and found.itemsize == itemsize, "arrays of matching size and dtype")
    return found.data


cdef Image image(array, bint writable) except *:
    cdef Py_buffer view
    cdef Image found
    cdef int axis, missing
    open_buffer(array, &view, writable)
    try:
        require(3 <= view.ndim <= 5, "an array with 1 to 3 spatial axes")
        found.data, found.itemsize = <char *>view.buf, view.itemsize
        found.extent[0], found.stride[0] = view.shape[0], view.strides[0]
        found.channels, found.channel_stride = view.shape[1], view.strides[1]
        missing = 5 - view.ndim
        for axis in range(1, 4):
            found.extent[axis] = view.shape[axis + 1 - missing] if axis > missing else 1
            found.stride[axis] = view.strides[axis + 1 - missing] if axis > missing else 0
        require(is_aligned(&view), "an aligned array")
    finally:
        PyBuffer_Release(&view)
    return found


cdef list three_axes(window):
    """A window's fields for each spatial axis of an ``Image``, with unit axes in front."""
    rows = list(zip(*window))
    require(1 <= len(rows) <= 3, "a window of rank 1 to 3")
    return [(1, 1, 1, 0, 1, 1)] * (3 - len(rows)) + rows


cdef Image channels_last(array, bint writable) except *:
    cdef Image found = image(array, writable)
    require(describe(array, False).order & CHANNELS_LAST, "a channels-last array")
    found.channel_stride = found.itemsize
    return found


cdef Image pixel_rows(array, bint writable) except *:
    """A channels-last image, or some channels of one. Pixels are all ``stride[3]`` apart."""
    cdef Image found = image(array, writable)
    cdef ptrdiff_t axis, pitch = found.channels * found.itemsize
    cdef bint is_even = found.channel_stride == found.itemsize or found.channels == 1
    cdef bint is_empty = found.channels == 0  # and so may have any strides
    for axis in range(4):
        is_empty |= found.extent[axis] == 0
    for axis in range(0 if is_empty else 4):
        pitch = found.stride[axis] if found.extent[axis] > 1 else pitch
    is_even &= pitch >= found.channels * found.itemsize
    for axis in range(3, -1, -1):
        is_even &= found.stride[axis] == pitch or found.extent[axis] == 1
        found.stride[axis], pitch = pitch, pitch * found.extent[axis]
    require(is_even or is_empty, "a channels-last array")
    found.channel_stride = found.itemsize
    return found


cdef Matrices matrices(array) except *:
    cdef Py_buffer view
    cdef Matrices found
    open_buffer(array, &view, False)
    cdef int last = view.ndim - 1
    try:
        require(1 <= last <= 2, "a matrix or a stack of them")
        found.data, found.itemsize = <char *>view.buf, view.itemsize
        found.count, found.stride = view.shape[0] if last == 2 else 1, view.strides[0]
        found.rows, found.columns = view.shape[last - 1], view.shape[last]
        found.row_stride = view.strides[last - 1] if found.rows > 1 else view.itemsize
        found.column_stride = view.strides[last] if found.columns > 1 else view.itemsize
        found.aligned = is_aligned(&view)
    finally:
        PyBuffer_Release(&view)
    return found


def memory_order(array):
    """Returns the flags of the dense orders that an array has: 0 if none, or if unaligned."""
    return describe(array, False).order


def empty(tuple shape, dtype, int order):
    """Returns an uninitialised array: in C order if ``order`` has that flag, else channels-last."""
    cdef ptrdiff_t axis, ndim = len(shape)
    cdef ptrdiff_t stride = dtype.itemsize
    cdef bint is_c_order = order & C_ORDER or ndim <= 2
    cdef double size = stride  # cannot overflow, and is exact for all that memory can hold
    for extent in shape:
        size *= <double>extent
    if size <= 0 or (size < SMALL_BYTES and is_c_order):
        return numpy_empty(shape, dtype)
    block = allocate(<ptrdiff_t>min(size, 2.0**62))
    if is_c_order:
        return ndarray(shape, dtype, block)
    strides = [stride] * ndim
    stride *= <ptrdiff_t>shape[1]
    for axis in range(ndim - 1, -1, -1):
        if axis != 1:
            strides[axis] = stride
            stride *= <ptrdiff_t>shape[axis]
    return ndarray(shape, dtype, block, 0, strides)
