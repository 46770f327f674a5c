# A sliding window along one axis, for drivers that cut an image into bands.
from nnkit._ext.arithmetic cimport ceil_div, clamp
from nnkit._ext.tensor cimport require, three_axes


cdef struct WindowAxis:
    ptrdiff_t size, ksize, stride, pad, dilate, count


cdef inline int read_axes(window, WindowAxis *axes) except -1:
    for i, row in enumerate(three_axes(window)):
        require(0 < min(row[1], row[2], row[4]) and max(map(abs, row)) < 2**31, "usual sizes")
        axes[i] = WindowAxis(row[0], row[1], row[2], row[3], row[4], row[5])
    return 0


cdef inline ptrdiff_t reach(const WindowAxis *a, ptrdiff_t windows) noexcept nogil:
    """How many elements so many windows span."""
    return (windows - 1) * a.stride + (a.ksize - 1) * a.dilate + 1


cdef inline ptrdiff_t first_window(const WindowAxis *a, ptrdiff_t start) noexcept nogil:
    """The first that reaches an element from ``start`` on, or else their count."""
    return clamp(ceil_div(start + a.pad + 1 - reach(a, 1), a.stride), 0, a.count)


cdef inline ptrdiff_t windows_before(const WindowAxis *a, ptrdiff_t stop) noexcept nogil:
    """How many begin before the element ``stop``."""
    return min(ceil_div(stop + a.pad, a.stride), a.count)
