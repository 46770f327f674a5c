# The operands of a stack of matrix products, c = a @ b + bias.
from nnkit._ext.arithmetic cimport power_of_two
from nnkit._ext.tensor cimport Matrices

cdef enum:
    MOST_AXES = 64  # NumPy's limit
    LEAST_PART_DEPTH = 512
    PARTS_BYTES = 1 << 20


cdef struct Axis:
    ptrdiff_t extent, a_stride, b_stride


cdef struct Operands:
    Matrices a, b  # the first stacks, along the last of the batch axes
    Axis outer[MOST_AXES]  # the other batch axes, innermost first
    ptrdiff_t outer_axes, count
    char *c  # C-contiguous
    const char *bias  # or NULL
    bint is_turned  # whether c and the bias are those of the transposed product


cdef inline void locate(
    const Operands *of, ptrdiff_t n, const char **a, const char **b
) noexcept nogil:
    """Finds the n-th pair of matrices."""
    cdef ptrdiff_t axis, rest = n // of.a.count
    a[0] = of.a.data + n % of.a.count * of.a.stride
    b[0] = of.b.data + n % of.a.count * of.b.stride
    for axis in range(of.outer_axes):
        a[0] += rest % of.outer[axis].extent * of.outer[axis].a_stride
        b[0] += rest % of.outer[axis].extent * of.outer[axis].b_stride
        rest //= of.outer[axis].extent


cdef inline Matrices transposed(Matrices m) noexcept nogil:
    m.rows, m.columns, m.row_stride, m.column_stride = (
        m.columns, m.rows, m.column_stride, m.row_stride
    )
    return m


cdef inline void turn(Operands *of) noexcept:
    """Makes it ``b.T @ a.T``, whose result has to be written transposed."""
    cdef ptrdiff_t i
    of.a, of.b, of.is_turned = transposed(of.b), transposed(of.a), not of.is_turned
    for i in range(of.outer_axes):
        of.outer[i] = Axis(of.outer[i].extent, of.outer[i].b_stride, of.outer[i].a_stride)


cdef inline ptrdiff_t partial_sums(const Matrices *a, const Matrices *b) noexcept:
    """A long sum with a small result is cut up, so that tasks need not share their operands."""
    cdef ptrdiff_t size = a.rows * b.columns * a.itemsize
    if a.column_stride != a.itemsize:
        return power_of_two(min(a.columns // LEAST_PART_DEPTH, PARTS_BYTES // size, 32))
    # A layer's input gradient for a small batch: each half of the threads reads the rows of the
    # weights that it also updates, and has in its caches.
    if b.column_stride == a.itemsize and a.rows <= 128 and a.columns >= max(4 * a.rows, 256):
        return 2
    return 1
