cdef extern from "reduce/interface.h":
    enum:
        REDUCE_SUM, REDUCE_PRODUCT, REDUCE_MAX, REDUCE_MIN, REDUCE_KINDS

    ctypedef struct Slab:
        const char *x
        ptrdiff_t kept, kept_stride, reduced, reduced_stride

    ctypedef struct Reducer:
        void (*start)(char *totals, ptrdiff_t count) noexcept nogil
        void (*fold)(const Slab *slab, char *totals) noexcept nogil
        void (*finish)(const char *totals, ptrdiff_t count, double scale, char *out) noexcept nogil

    ctypedef struct ReduceTable:
        Reducer kinds[4]
        void (*scan)(const Slab *slab, char *totals, char *out) noexcept nogil


cdef enum:
    MOST_AXES = 64


cdef struct Axes:
    # From the fastest in memory to the slowest, with neighbours merged. Strides count elements.
    int rank
    ptrdiff_t size
    ptrdiff_t extent[MOST_AXES]
    ptrdiff_t stride[MOST_AXES]


cdef inline void append(Axes *axes, ptrdiff_t extent, ptrdiff_t stride) noexcept:
    cdef int last = axes.rank - 1
    if last >= 0 and stride == axes.extent[last] * axes.stride[last]:
        axes.extent[last] *= extent
    else:
        axes.extent[last + 1], axes.stride[last + 1] = extent, stride
        axes.rank += 1
    axes.size *= extent


cdef inline ptrdiff_t offset_of(const Axes *axes, ptrdiff_t line) noexcept nogil:
    """Where a line along the fastest axis begins."""
    cdef ptrdiff_t offset = 0
    cdef int axis
    for axis in range(1, axes.rank):
        offset += line % axes.extent[axis] * axes.stride[axis]
        line //= axes.extent[axis]
    return offset


cdef inline ptrdiff_t offset_at(const Axes *axes, ptrdiff_t place) noexcept nogil:
    """Where an element lies, if they are numbered along the fastest axis first."""
    return offset_of(axes, place // axes.extent[0]) + place % axes.extent[0] * axes.stride[0]


cdef const Reducer *reducer(int kind, ptrdiff_t itemsize) except NULL
cdef ptrdiff_t parts_for(ptrdiff_t outputs, ptrdiff_t terms, ptrdiff_t pieces) noexcept
