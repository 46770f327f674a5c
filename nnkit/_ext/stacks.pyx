"""Many small matrix products, each of which is one block, so a task sets up once for all of its."""

from nnkit._ext.arithmetic cimport ceil_div, cut, progression, reserve, round_up
from nnkit._ext.lookahead cimport SOURCE, TARGET, WEIGHTS, aim, clear
from nnkit._ext.operands cimport locate, turn
from nnkit._ext.primitives cimport Lookahead, Primitives, Product, Stream, new_product
from nnkit._ext.runtime cimport primitives
from nnkit._ext.schedule cimport submit, tasks_of
from nnkit._ext.tensor cimport Matrices

cdef enum:
    LEAST_COUNT = 16
    MOST_SIDE = 512
    MOST_ELEMENTS = 32 << 10  # of each matrix
    LEAST_DOT_DEPTH = 16
    LEAST_FETCHED = 512  # elements; the hardware's prefetcher follows smaller matrices


cdef struct Job:
    const Primitives *simd
    Operands of
    bint by_dots, packs_b
    ptrdiff_t tasks
    ptrdiff_t packed, a_rows, b_rows, c_rows  # offsets into scratch


cdef bint suits(const Operands *of) noexcept:
    cdef ptrdiff_t rows = of.a.rows, depth = of.a.columns, columns = of.b.columns
    if of.count < LEAST_COUNT or of.bias != NULL or max(rows, columns, depth) > MOST_SIDE:
        return False
    return depth > 0 and max(rows * depth, depth * columns, rows * columns) <= MOST_ELEMENTS


cdef void aim_at_matrix(Stream *stream, Matrices m, ptrdiff_t work) noexcept nogil:
    if m.column_stride == m.itemsize:
        aim(stream, NULL, m.rows, m.columns * m.itemsize, m.row_stride, work)
    elif m.row_stride == m.itemsize:
        aim(stream, NULL, m.columns, m.rows * m.itemsize, m.column_stride, work)


cdef inline void multiply_dots(
    const Job *job, Product *p, const char *a, const char *b, char *scratch
) noexcept nogil:
    """One row by the columns of b, with the vectors along the sum."""
    cdef ptrdiff_t zero = 0
    job.simd.pack_rows(a, &zero, 1, job.of.a.columns, scratch + job.packed)
    p.a, p.b, p.a_steps, p.b_steps = b, scratch + job.packed, &zero, &zero
    job.simd.dots(p, job.of.a.columns, 0)


cdef inline void multiply_tiles(
    const Job *job, Product *p, const char *a, const char *b, char *scratch
) noexcept nogil:
    cdef const Matrices *m = &job.of.b
    cdef ptrdiff_t left = m.columns, panel = job.simd.panel, size = m.itemsize
    p.a = a
    while left > 0:
        p.columns, p.b, p.b_step = min(left, panel), b, m.row_stride
        if job.packs_b:
            p.b = scratch + job.packed
            p.b_step = round_up(p.columns, job.simd.lanes) * size
            if m.column_stride == size:
                job.simd.pack_rows(
                    b, <ptrdiff_t *>(scratch + job.b_rows), m.rows, p.columns, <char *>p.b
                )
            else:
                job.simd.transpose(
                    b, m.column_stride, p.columns, m.rows, <char *>p.b, p.b_step, True
                )
        job.simd.product(p)
        left, b, p.c = left - panel, b + panel * m.column_stride, p.c + panel * size


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef const Operands *of = &job.of
    cdef ptrdiff_t size = of.a.itemsize, c_bytes = of.a.rows * of.b.columns * size
    cdef ptrdiff_t n, first = cut(of.count, job.tasks, index), left = 0
    cdef ptrdiff_t work = of.a.rows * of.a.columns * ceil_div(of.b.columns, job.simd.panel)
    cdef const char *a = NULL
    cdef const char *b = NULL
    cdef Lookahead fresh, ahead
    cdef Product p = new_product()
    if job.by_dots:
        p.rows, p.columns, p.depth = of.b.columns, 1, 1
        p.a_rows = progression(scratch + job.a_rows, p.rows, of.b.column_stride)
        p.c_rows = progression(scratch + job.c_rows, p.rows, size)
    else:
        p.rows, p.a_step, p.depth, p.run = of.a.rows, of.a.column_stride, of.b.rows, of.b.rows
        p.a_rows = progression(scratch + job.a_rows, p.rows, of.a.row_stride)
        p.c_rows = progression(scratch + job.c_rows, p.rows, of.b.columns * size)
        progression(scratch + job.b_rows, of.b.rows, of.b.row_stride)
    if of.a.rows > 1 and of.a.columns * (of.a.rows + of.b.columns) >= LEAST_FETCHED:
        p.ahead = &ahead
        clear(&fresh)
        aim_at_matrix(&fresh.streams[SOURCE], of.a, work)
        aim_at_matrix(&fresh.streams[WEIGHTS], of.b, work)
        aim(&fresh.streams[TARGET], NULL, 1, c_bytes, c_bytes, work)
    for n in range(first, cut(of.count, job.tasks, index + 1)):
        if left == 0:
            locate(of, n, &a, &b)
            left = of.a.count - n % of.a.count
        p.c, left = of.c + n * c_bytes, left - 1
        if p.ahead != NULL:
            ahead = fresh
            ahead.streams[TARGET].row = p.c + c_bytes
            locate(of, n + 1, &ahead.streams[SOURCE].row, &ahead.streams[WEIGHTS].row)
        if job.by_dots:
            multiply_dots(job, &p, a, b, scratch)
        else:
            multiply_tiles(job, &p, a, b, scratch)
        a, b = a + of.a.stride, b + of.b.stride


cdef int multiply(const Operands *given, Schedule schedule, operands) except -1:
    cdef Job job
    cdef const Matrices *a = &job.of.a
    cdef const Matrices *b = &job.of.b
    cdef ptrdiff_t size = given.a.itemsize, used = 0
    job.simd, job.of = primitives(size), given[0]
    if b.columns == 1 and size in (a.row_stride, a.column_stride):
        turn(&job.of)  # one row lies as one column does
    job.by_dots = a.rows == 1 and a.column_stride == b.row_stride == size
    job.by_dots &= a.columns >= LEAST_DOT_DEPTH
    # Rows that lie apart would share the cache's sets, which only matters if they are read again.
    cdef bint is_whole = b.column_stride == size and b.columns % job.simd.lanes == 0
    job.packs_b = not (is_whole and (a.rows <= 8 or b.row_stride <= job.simd.panel * size))
    cdef double cycles = (a.rows + 4.0) * a.columns * ceil_div(b.columns, job.simd.lanes) / 2 + 100
    job.tasks = min(job.of.count, tasks_of(schedule, job.of.count * cycles, 8))
    job.packed = reserve(&used, round_up(b.rows, job.simd.lanes) * job.simd.panel * size)
    job.a_rows = reserve(&used, max(a.rows, b.columns) * sizeof(ptrdiff_t))
    job.c_rows = reserve(&used, max(a.rows, b.columns) * sizeof(ptrdiff_t))
    job.b_rows = reserve(&used, b.rows * sizeof(ptrdiff_t))
    return submit(schedule, task, &job, sizeof(Job), job.tasks, used, operands)
