"""A product of a few rows, as of a linear layer on a few samples. Packing b would cost too much.

This computes the transposed product, so the columns of b are read once, where they lie.
"""

from cython cimport floating

from nnkit._ext.arithmetic cimport ceil_div, cut, even_block, progression, reserve, round_up
from nnkit._ext.operands cimport locate
from nnkit._ext.primitives cimport Primitives, Product, multiply_panels, new_product
from nnkit._ext.runtime cimport primitives
from nnkit._ext.schedule cimport submit, tasks_of
from nnkit._ext.tensor cimport Matrices

cdef enum:
    MOST_DOT_ROWS = 12
    LEAST_DOT_DEPTH = 64  # for every three rows
    MOST_TILE_ROWS = 64
    LEAST_TILE_DEPTH = 512  # enough to make turning the result back negligible
    MOST_DEPTH = 768  # longer float32 sums would lose accuracy
    MOST_COLUMNS = 2048  # of one task
    STREAMS = 6


cdef struct Job:
    const Primitives *simd
    Operands of
    bint by_dots
    ptrdiff_t parts, width, depth  # a column's sums, with padding; the terms of a block
    ptrdiff_t b_columns, sum_rows, sums, packed  # offsets into scratch


cdef bint suits_dots(const Operands *of) except -1:
    """Tells whether the vectors can run along the sum, as in decoding."""
    cdef ptrdiff_t rows = of.a.rows, size = of.a.itemsize
    cdef bint has_lines = of.b.row_stride == size and size in (of.a.row_stride, of.a.column_stride)
    cdef bint is_long = of.a.columns >= LEAST_DOT_DEPTH * ceil_div(rows, 3)
    return has_lines and is_long and rows <= MOST_DOT_ROWS


cdef bint suits_tiles(const Operands *of) except -1:
    """Tells whether the vectors can run along the samples, which have to fill them."""
    cdef ptrdiff_t rows = of.a.rows, width = round_up(rows, primitives(of.a.itemsize).lanes)
    cdef bint is_layer = of.count == 1 and of.a.column_stride == of.b.row_stride == of.a.itemsize
    cdef bint is_large = of.a.columns >= LEAST_TILE_DEPTH and of.b.columns >= 4 * rows
    return is_layer and is_large and rows <= MOST_TILE_ROWS and 8 * rows >= 7 * width


cdef void multiply_dots(const Job *job, Product p, const char *a, char *packed) noexcept nogil:
    cdef const Matrices *m = &job.of.a
    cdef ptrdiff_t k = 0, zero = 0, run, stride, size = m.itemsize
    cdef ptrdiff_t rows[MOST_DOT_ROWS]
    progression(<char *>rows, m.rows, m.row_stride)
    p.columns, p.depth, p.a_steps, p.b_steps = job.width, 1, &zero, &zero
    while k < m.columns:
        run = min(job.depth, m.columns - k)
        p.b, stride = packed, round_up(run, job.simd.lanes) * size
        if m.column_stride != size:
            job.simd.transpose(a, m.column_stride, run, m.rows, packed, stride, True)
        elif run % job.simd.lanes:
            job.simd.pack_rows(a, rows, m.rows, run, packed)
        else:
            p.b, stride = a, m.row_stride
        job.simd.dots(&p, run, stride)
        k, a, p.a, p.accumulate = k + run, a + run * m.column_stride, p.a + run * size, True


cdef void multiply_tiles(const Job *job, Product p, char *packed) noexcept nogil:
    cdef const Matrices *a = &job.of.a
    cdef ptrdiff_t k = 0, size = a.itemsize
    p.b, p.a_step, p.b_step = packed, size, job.width * size
    p.b_jump = p.c_jump = job.simd.panel * size
    while k < a.columns:
        p.depth = p.run = min(job.depth, a.columns - k)
        job.simd.transpose(a.data + k * size, a.row_stride, a.rows, p.depth, packed, p.b_step, True)
        multiply_panels(job.simd, p, job.width)
        k, p.a, p.accumulate = k + p.depth, p.a + p.depth * size, True


cdef void turn_back(
    const Job *job, const floating *sums, char *c, ptrdiff_t first, ptrdiff_t count
) noexcept nogil:
    cdef const floating *bias = <const floating *>job.of.bias
    cdef floating *row
    cdef ptrdiff_t i, j, width = job.width
    for i in range(job.of.a.rows):
        row = <floating *>c + i * job.of.b.columns + first
        for j in range(count):
            row[j] = sums[j * width + i] if bias == NULL else sums[j * width + i] + bias[first + j]


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """Some columns of one b."""
    cdef const Job *job = <Job *>pointer
    cdef const Matrices *b = &job.of.b
    cdef ptrdiff_t i, size = b.itemsize, first = cut(b.columns, job.parts, index % job.parts)
    cdef ptrdiff_t count = cut(b.columns, job.parts, index % job.parts + 1) - first
    cdef ptrdiff_t *b_columns = <ptrdiff_t *>(scratch + job.b_columns)
    cdef ptrdiff_t *sum_rows = <ptrdiff_t *>(scratch + job.sum_rows)
    cdef char *c = job.of.c + index // job.parts * job.of.a.rows * b.columns * size
    cdef const char *a
    cdef Product p = new_product()
    locate(&job.of, index // job.parts, &a, &p.a)
    p.rows, p.a, p.a_rows = count, p.a + first * b.column_stride, b_columns
    p.c, p.c_rows = scratch + job.sums, sum_rows
    if job.of.is_turned:  # so the sums lie as the result does
        p.c, p.bias = c + first * job.width * size, job.of.bias
    # A tile takes columns that lie far apart, so that each is one long stream to prefetch.
    cdef ptrdiff_t column, length = count // STREAMS
    for i in range(count):
        column = i % STREAMS * length + i // STREAMS if i < length * STREAMS else i
        b_columns[i], sum_rows[i] = column * b.column_stride, column * job.width * size
    if job.by_dots:
        multiply_dots(job, p, a, scratch + job.packed)
    else:
        multiply_tiles(job, p, scratch + job.packed)
    if job.of.is_turned:
        return
    if size == 4:
        turn_back(job, <const float *>p.c, c, first, count)
    else:
        turn_back(job, <const double *>p.c, c, first, count)


cdef int multiply(const Operands *of, Schedule schedule, operands) except -1:
    cdef Job job
    cdef ptrdiff_t size = of.a.itemsize, columns = of.b.columns, used = 0, terms = of.a.columns
    job.simd, job.of, job.by_dots = primitives(size), of[0], suits_dots(of)
    job.width = of.a.rows if job.by_dots else round_up(of.a.rows, job.simd.lanes)
    job.depth = round_up(even_block(terms, MOST_DEPTH * (job.simd.lanes if job.by_dots else 1)), 16)
    cdef double cycles = <double>of.count * terms * columns * (job.width + 4) / job.simd.lanes
    job.parts = ceil_div(tasks_of(schedule, cycles, 1), of.count)
    job.parts = min(max(job.parts, ceil_div(columns, MOST_COLUMNS)), columns)
    cdef ptrdiff_t most = ceil_div(columns, job.parts)
    job.b_columns = reserve(&used, most * sizeof(ptrdiff_t))
    job.sum_rows = reserve(&used, most * sizeof(ptrdiff_t))
    job.sums = reserve(&used, most * job.width * size)
    job.packed = reserve(&used, job.depth * job.width * size)
    return submit(schedule, task, &job, sizeof(Job), of.count * job.parts, used, operands)
