"""Products of a few rows or a few terms, which take as long as reading b or writing c.

Each row of c is a weighted sum of the rows of b. So the large matrix is passed once, along its
rows, while a block of the small one's columns stays in the first cache.
"""

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut, power_of_two, round_up
from nnkit._ext.family cimport table_for
from nnkit._ext.filters cimport Filters, add_parts, split_into_parts
from nnkit._ext.operands cimport locate
from nnkit._ext.primitives cimport Primitives
from nnkit._ext.reorder cimport copy_runs
from nnkit._ext.runtime cimport primitives
from nnkit._ext.schedule cimport submit, tasks_of
from nnkit._ext.tensor cimport Matrices


cdef extern from "thin/interface.h":
    enum:
        THIN_VECTORS

    ctypedef struct ThinProduct:
        const char *a
        const char *b
        const char *bias
        char *c
        ptrdiff_t rows, depth, columns, a_stride, a_step, b_stride, c_stride
        bint accumulate

    ctypedef struct ThinTable:
        void (*multiply)(const ThinProduct *, ptrdiff_t) noexcept nogil


cdef enum:
    LINE = 64
    MOST_ROWS = 6
    MOST_TERMS = 16
    BLOCK_BYTES = 16 << 10  # of the small matrix
    SHORT_ROW_BYTES = 512
    STREAMS = 6  # long rows of b that are read at once
    SHORT_ROWS = 24  # or short ones
    STRIP_BYTES = 2048  # of the rows of c that are written at once
    LEAST_PART_BYTES = 64 << 10  # of b
    LEAST_PART_ROWS = 64  # of b, for each row of a
    MOST_PART_ROWS = 2048  # a longer run of additions would lose accuracy
    EVEN_PARTS = 32
    LEAST_TASK_ROWS = 32  # of c
    BYTES_PER_CYCLE = 8


cdef struct Job:
    const Primitives *simd
    const ThinTable *table
    Operands of
    ptrdiff_t blocks, width, stride  # of columns; the bytes of a block's row in scratch
    ptrdiff_t parts, tasks  # of the large matrix's rows
    void (*run)(const Job *, ThinProduct, ptrdiff_t, char *) noexcept nogil  # one part of a block


cdef bint suits_rows(const Operands *of) except -1:
    cdef ptrdiff_t vectors = ceil_div(of.b.columns, primitives(of.b.itemsize).lanes)
    cdef bint is_plain = of.b.column_stride == of.b.itemsize and not (of.is_turned and of.bias)
    return is_plain and of.a.rows <= min(MOST_ROWS, 2 * vectors) and of.a.columns > MOST_TERMS


cdef bint suits_terms(const Operands *of) except -1:
    cdef bint is_wide = of.b.columns >= THIN_VECTORS * primitives(of.b.itemsize).lanes
    return is_wide and 0 < of.a.columns <= MOST_TERMS


cdef void add_terms(const Job *job, ThinProduct p, ptrdiff_t k, ptrdiff_t stop) noexcept nogil:
    """Short rows of b form one stream. Long ones are taken far apart, so that each continues one.

    An odd distance keeps those in different sets of the cache.
    """
    cdef ThinProduct slab = p
    cdef bint is_short = p.b_stride <= SHORT_ROW_BYTES
    cdef ptrdiff_t distance = 1 if is_short else ceil_div(stop - k, STREAMS) | 1
    cdef ptrdiff_t end = stop if is_short else k + distance
    slab.a_step, slab.b_stride = distance * p.a_step, distance * p.b_stride
    while k < end:
        slab.a, slab.b = p.a + k * p.a_step, p.b + k * p.b_stride
        slab.depth = min(ceil_div(stop - k, distance), <ptrdiff_t>SHORT_ROWS)
        job.table.multiply(&slab, slab.rows)
        slab.accumulate = True
        k += slab.depth if is_short else 1


cdef void sum_part(const Job *job, ThinProduct p, ptrdiff_t part, char *scratch) noexcept nogil:
    cdef const Operands *of = &job.of
    cdef ptrdiff_t size = of.a.itemsize, c_stride = p.c_stride
    cdef char *c = p.c + part * of.count * p.rows * c_stride
    p.c, p.c_stride = scratch, job.stride
    if part:
        p.bias = NULL
    add_terms(job, p, cut(p.depth, job.parts, part), cut(p.depth, job.parts, part + 1))
    if of.is_turned and p.rows > 1:
        job.simd.transpose(scratch, job.stride, p.rows, p.columns, c, p.rows * size, False)
    else:
        copy_runs(c, c_stride, scratch, job.stride, p.rows, p.columns * size)


cdef void write_part(const Job *job, ThinProduct p, ptrdiff_t part, char *scratch) noexcept nogil:
    cdef const Matrices *b = &job.of.b
    cdef ptrdiff_t row = cut(p.rows, job.parts, part)
    if b.column_stride == b.itemsize:
        copy_runs(scratch, job.stride, p.b, p.b_stride, p.depth, p.columns * b.itemsize)
    else:
        job.simd.transpose(p.b, b.column_stride, p.columns, p.depth, scratch, job.stride, True)
    p.rows, p.b, p.b_stride = cut(p.rows, job.parts, part + 1) - row, scratch, job.stride
    p.a, p.c = p.a + row * p.a_stride, p.c + row * p.c_stride
    job.table.multiply(&p, ceil_div(STRIP_BYTES, p.c_stride))


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef const Operands *of = &job.of
    cdef ptrdiff_t unit, n, column, size = of.a.itemsize, units = of.count * job.parts * job.blocks
    cdef ThinProduct p
    p.rows, p.depth, p.accumulate = of.a.rows, of.a.columns, False
    p.a_stride, p.a_step = of.a.row_stride, of.a.column_stride
    p.b_stride, p.c_stride = of.b.row_stride, of.b.columns * size
    for unit in range(cut(units, job.tasks, index), cut(units, job.tasks, index + 1)):
        n, column = unit // job.blocks // job.parts, unit % job.blocks * job.width
        locate(of, n, &p.a, &p.b)
        p.columns, p.b = min(job.width, of.b.columns - column), p.b + column * of.b.column_stride
        p.c = of.c + n * p.rows * p.c_stride + column * size * (p.rows if of.is_turned else 1)
        p.bias = of.bias + column * size if of.bias != NULL else NULL
        job.run(job, p, unit // job.blocks % job.parts, scratch)


cdef int cut_and_submit(
    Job *job, ptrdiff_t small_rows, double cycles, Schedule schedule, operands
) except -1:
    cdef const Matrices *b = &job.of.b
    cdef ptrdiff_t parts = job.of.count * job.parts
    job.simd, job.table = primitives(b.itemsize), <const ThinTable *>table_for(b.itemsize)
    job.blocks = ceil_div(small_rows * b.columns * b.itemsize, BLOCK_BYTES)
    job.blocks = round_up(job.blocks, ceil_div(tasks_of(schedule, cycles, 1), parts))
    job.width = round_up(ceil_div(b.columns, job.blocks), THIN_VECTORS * job.simd.lanes)
    job.blocks, job.stride = ceil_div(b.columns, job.width), job.width * b.itemsize + LINE
    job.tasks = min(parts * job.blocks, tasks_of(schedule, cycles, 2))
    return submit(schedule, task, job, sizeof(Job), job.tasks, small_rows * job.stride, operands)


cdef int multiply_rows(const Operands *of, Schedule schedule, operands) except -1:
    cdef Job job
    cdef Filters sums
    cdef ptrdiff_t depth = of.b.rows, size = depth * of.b.columns * of.b.itemsize
    job.parts = min(size // LEAST_PART_BYTES, depth // (LEAST_PART_ROWS * of.a.rows))
    job.parts = power_of_two(min(job.parts, EVEN_PARTS // of.count))
    job.parts = max(job.parts, ceil_div(depth, MOST_PART_ROWS))
    sums.simd, sums.itemsize, sums.data = primitives(of.a.itemsize), of.a.itemsize, of.c
    sums.size = of.count * of.a.rows * of.b.columns
    operands += (split_into_parts(&sums, job.parts),)
    job.of, job.run = of[0], sum_part
    job.of.c = sums.data
    cut_and_submit(&job, of.a.rows, <double>of.count * size / BYTES_PER_CYCLE, schedule, operands)
    return add_parts(&sums, job.parts, of.c, schedule)


cdef int multiply_terms(const Operands *of, Schedule schedule, operands) except -1:
    cdef Job job
    cdef double cycles = <double>of.count * of.a.rows * of.b.columns * of.a.itemsize
    cycles /= BYTES_PER_CYCLE
    job.of, job.run = of[0], write_part
    job.parts = ceil_div(tasks_of(schedule, cycles, 2), of.count)
    job.parts = clamp(job.parts, 1, of.a.rows // LEAST_TASK_ROWS)
    return cut_and_submit(&job, of.a.columns, cycles, schedule, operands)
