"""A linear layer on a few samples, for which packing the weights would cost too much.

This computes the transposed product, so the columns of b are read once, where they lie.
"""

from cython cimport floating

from nnkit._ext.arithmetic cimport ceil_div, cut, even_block, reserve, round_up
from nnkit._ext.primitives cimport Primitives, Product, multiply_panels, new_product
from nnkit._ext.runtime cimport primitives
from nnkit._ext.schedule cimport submit, tasks_of
from nnkit._ext.tensor cimport Matrices

cdef enum:
    MOST_DOT_ROWS = 12
    LEAST_DOT_DEPTH = 64
    MOST_TILE_ROWS = 64
    LEAST_TILE_DEPTH = 512  # enough to make turning the result back negligible
    MOST_DEPTH = 768  # longer float32 sums would lose accuracy
    MOST_COLUMNS = 2048  # of one task
    STREAMS = 6


cdef struct Job:
    const Primitives *simd
    Matrices a, b
    const char *bias
    char *c
    ptrdiff_t tasks, width, depth  # a column's sums, with padding; a block of a, or 0 for dots
    ptrdiff_t b_columns, sum_rows, sums, packed  # offsets into scratch


cdef inline bint is_linear_layer(const Operands *of) noexcept:
    return of.count == 1 and of.a.column_stride == of.b.row_stride == of.a.itemsize


cdef bint suits_dots(const Operands *of) except -1:
    """Tells whether the vectors can run along the sum, as in decoding."""
    cdef ptrdiff_t depth = of.a.columns, lanes = primitives(of.a.itemsize).lanes
    cdef bint is_long = depth >= LEAST_DOT_DEPTH and depth % lanes == 0
    return is_linear_layer(of) and is_long and of.a.rows <= MOST_DOT_ROWS


cdef bint suits_tiles(const Operands *of) except -1:
    """Tells whether the vectors can run along the samples, which have to fill them."""
    cdef ptrdiff_t rows = of.a.rows, width = round_up(rows, primitives(of.a.itemsize).lanes)
    cdef bint is_large = of.a.columns >= LEAST_TILE_DEPTH and of.b.columns >= 4 * rows
    return is_linear_layer(of) and is_large and rows <= MOST_TILE_ROWS and 8 * rows >= 7 * width


cdef void multiply_tiles(const Job *job, Product p, char *packed) noexcept nogil:
    cdef const Matrices *a = &job.a
    cdef ptrdiff_t k = 0, size = a.itemsize
    p.b, p.a_step, p.b_step = packed, size, job.width * size
    p.b_jump = p.c_jump = job.simd.panel * size
    while k < a.columns:
        p.depth = p.run = min(job.depth, a.columns - k)
        job.simd.transpose(a.data + k * size, a.row_stride, a.rows, p.depth, packed, p.b_step, True)
        multiply_panels(job.simd, p, job.width)
        k, p.a, p.accumulate = k + p.depth, p.a + p.depth * size, True


cdef void turn_back(
    const Job *job, const floating *sums, ptrdiff_t first, ptrdiff_t count
) noexcept nogil:
    cdef const floating *bias = <const floating *>job.bias
    cdef floating *row
    cdef ptrdiff_t i, j, width = job.width
    for i in range(job.a.rows):
        row = <floating *>job.c + i * job.b.columns + first
        for j in range(count):
            row[j] = sums[j * width + i] if bias == NULL else sums[j * width + i] + bias[first + j]


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """Some columns of b."""
    cdef const Job *job = <Job *>pointer
    cdef const Matrices *b = &job.b
    cdef ptrdiff_t i, size = b.itemsize, zero = 0, first = cut(b.columns, job.tasks, index)
    cdef ptrdiff_t count = cut(b.columns, job.tasks, index + 1) - first
    cdef ptrdiff_t *b_columns = <ptrdiff_t *>(scratch + job.b_columns)
    cdef ptrdiff_t *sum_rows = <ptrdiff_t *>(scratch + job.sum_rows)
    cdef Product p = new_product()
    p.rows, p.a, p.a_rows = count, b.data + first * b.column_stride, b_columns
    p.c, p.c_rows = scratch + job.sums, sum_rows
    # A tile takes columns that lie far apart, so that each is one long stream to prefetch.
    cdef ptrdiff_t column, length = count // STREAMS
    for i in range(count):
        column = i % STREAMS * length + i // STREAMS if i < length * STREAMS else i
        b_columns[i], sum_rows[i] = column * b.column_stride, column * job.width * size
    if job.depth:
        multiply_tiles(job, p, scratch + job.packed)
    else:
        p.columns, p.depth, p.b, p.a_steps, p.b_steps = job.width, 1, job.a.data, &zero, &zero
        job.simd.dots(&p, b.rows, job.a.row_stride)
    if size == 4:
        turn_back(job, <const float *>p.c, first, count)
    else:
        turn_back(job, <const double *>p.c, first, count)


cdef int multiply(const Operands *of, Schedule schedule, operands) except -1:
    cdef Job job
    cdef ptrdiff_t size = of.a.itemsize, columns = of.b.columns, used = 0
    job.simd, job.a, job.b, job.bias, job.c = primitives(size), of.a, of.b, of.bias, of.c
    job.width, job.depth = of.a.rows, 0
    if not suits_dots(of):
        job.width = round_up(of.a.rows, job.simd.lanes)
        job.depth = round_up(even_block(of.a.columns, MOST_DEPTH), 16)
    cdef double cycles = <double>of.b.rows * columns * (job.width + 4) / job.simd.lanes
    job.tasks = min(max(tasks_of(schedule, cycles, 1), ceil_div(columns, MOST_COLUMNS)), columns)
    cdef ptrdiff_t most = ceil_div(columns, job.tasks)
    job.b_columns = reserve(&used, most * sizeof(ptrdiff_t))
    job.sum_rows = reserve(&used, most * sizeof(ptrdiff_t))
    job.sums = reserve(&used, most * job.width * size)
    job.packed = reserve(&used, job.depth * job.width * size)
    return submit(schedule, task, &job, sizeof(Job), job.tasks, used, operands)
