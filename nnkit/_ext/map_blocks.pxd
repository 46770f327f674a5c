from libc.stdint cimport uint64_t

from nnkit._ext.primitives cimport Primitives


cdef extern from "map/interface.h":
    enum: AHEAD, REPEATED_BYTES

    ctypedef struct Rows:
        char *data
        ptrdiff_t row_stride, step

    ctypedef struct Strided:
        char *data
        ptrdiff_t row_stride, column_stride, itemsize

    ctypedef struct Operation:
        const char *name
        int arguments, cycles
        bint needs_denormals, needs_rows
        void (*run)(const Rows *, const int *, const Rows *, ptrdiff_t, ptrdiff_t) noexcept nogil

    ctypedef struct MapTable:
        const Operation *operations
        Rows (*read)(const Strided *, char *, ptrdiff_t, ptrdiff_t) noexcept nogil
        void (*write)(const Strided *, const char *, ptrdiff_t, ptrdiff_t) noexcept nogil
        void (*flatten)(const Strided *, char *, ptrdiff_t, ptrdiff_t) noexcept nogil
        uint64_t (*keep_denormals)() noexcept nogil
        void (*set_float_mode)(uint64_t) noexcept nogil


cdef enum:
    MAX_AXES = 64  # NumPy's own limit
    MAX_RESULTS = 4
    MAX_OPERANDS = 24  # with the results and the constants
    MAX_SLOTS = 48
    MAX_STEPS = 64
    BLOCK_BYTES = 8192
    VECTOR_BYTES = 64  # the widest
    SHORT_ROW = 4


cdef struct Step:
    int operation
    int slots[5]


cdef union Number:
    float float32
    double float64


cdef struct Operand:
    char *data
    ptrdiff_t itemsize, distinct  # how many elements it has, not counting broadcast ones
    bint aligned, is_sum
    bint in_place  # whether the steps use it where it lies, and not in a buffer
    int fetcher  # the step that prefetches its next block, or -1
    Number number  # what `data` points to, unless it is an array
    ptrdiff_t stride[MAX_AXES]


cdef struct Job:
    # Axes count from the innermost: a block's columns are on axis 0, and its rows on axis 1.
    const MapTable *table
    const Primitives *simd
    const Step *steps
    int step_count, result_count, operand_count, slot_count, ndim
    bint needs_denormals, is_flat
    bint needs_rows  # whether a block's rows must be whole lines of the last axis
    ptrdiff_t itemsize, rows, columns, across, down, blocks, scratch_bytes
    ptrdiff_t next_axis, next_step  # to the block to prefetch
    double cycles
    ptrdiff_t buffer[MAX_SLOTS]  # each slot's offset in the scratch memory
    ptrdiff_t extent[MAX_AXES]
    Operand operands[MAX_OPERANDS]  # the results come first


cdef inline ptrdiff_t step_along(const Job *job, int axis) noexcept:
    """How many elements apart two blocks begin."""
    return job.columns if axis == 0 else job.rows if axis == 1 else 1


cdef inline bint is_dense_along(const Job *job, const Operand *operand, int axis) noexcept nogil:
    cdef bint is_plain = operand.aligned and not operand.is_sum
    return is_plain and operand.stride[axis] == operand.itemsize == job.itemsize


cdef inline bint is_one_run(const Job *job, const Operand *operand) noexcept nogil:
    """Tells whether its rows are dense and adjacent."""
    cdef ptrdiff_t size = operand.itemsize
    return operand.stride[0] == size and operand.stride[1] == job.extent[0] * size


cdef bint sort_axes(const Job *job, int *order, int first, int stop) noexcept
cdef void cut_into_blocks(Job *job, const int *order) noexcept
cdef void choose_fetchers(Job *job) noexcept
