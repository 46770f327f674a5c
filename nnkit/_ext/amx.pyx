"""The float32 matrix product on Intel's AMX, whose tiles multiply only bfloat16.

A float32 is exactly the sum of three bfloat16 pieces. Six of the nine products of pieces reach its
last digit, and the tiles add those up in float32 (Henry et al. 2019). That is twice as fast as
AVX-512, and has fewer roundings.

A task splits a block of b, which then stays in the second cache while strips of a pass it.
"""

from libc.string cimport strcmp

from nnkit._ext.arithmetic cimport ceil_div, cut, even_block, power_of_two, reserve, round_up
from nnkit._ext.family cimport table_for
from nnkit._ext.filters cimport Filters, add_parts, split_into_parts
from nnkit._ext.lookahead cimport SOURCE, TARGET, aim, clear
from nnkit._ext.operands cimport locate
from nnkit._ext.primitives cimport Stream
from nnkit._ext.runtime cimport instruction_set, primitives
from nnkit._ext.schedule cimport submit, threads_of
from nnkit._ext.tensor cimport Matrices, require


cdef enum:
    SIZE = 4  # of a float32
    MOST_DEPTH = 512  # of one block
    BLOCK_STEPS = 160  # in all strips of a block of b
    MOST_ROWS = 2048  # of one task
    # Splitting a column of b takes as long as multiplying it by this many rows, and the like for a.
    COLUMN_COST = 60
    ROW_COST = 30
    MOST_PARTS = 64


cdef struct Job:
    const Amx *amx
    Operands of
    ptrdiff_t parts, row_blocks, column_blocks  # the cuts of the sum, and of c
    ptrdiff_t depth  # of one block
    ptrdiff_t strip, block  # offsets into scratch


cpdef bint has_tiles() noexcept:
    return strcmp(instruction_set(), "amx") == 0 or strcmp(instruction_set(), "wide") == 0


cdef const Amx *tiles() except NULL:
    require(has_tiles(), "AMX")
    return <const Amx *>table_for(SIZE)


cpdef bint pays(ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth, ptrdiff_t itemsize) noexcept:
    """Whether there are tiles, and they would beat the vectors at a product of these sizes."""
    if min(rows, columns, depth) < STEP or itemsize != SIZE or not has_tiles():
        return False
    cdef double area = <double>round_up(rows, 16) * round_up(columns, 16)
    cdef double by_tiles = area * (round_up(depth, STEP) + STEP)
    by_tiles += <double>depth * (COLUMN_COST * columns + ROW_COST * rows)
    return by_tiles < 2.1 * (rows + 8) * round_up(columns, 16) * depth


cdef inline ptrdiff_t boundary(ptrdiff_t total, ptrdiff_t blocks, ptrdiff_t block) noexcept nogil:
    """Where a block begins. All but the last are whole strips, or whole steps."""
    return min(total, cut(ceil_div(total, STRIP), blocks, block) * STRIP)


cdef inline void aim_at_lines(Stream *stream, const Lines *next, ptrdiff_t work) noexcept nogil:
    if next.term_stride == SIZE:
        aim(stream, next.data, next.lines, next.depth * SIZE, next.line_stride, work)
    else:
        aim(stream, next.data, next.depth, next.lines * SIZE, next.term_stride, work)


cdef void split_block(const Amx *amx, Lines b, char *block) noexcept nogil:
    """Splits any number of columns into strips, in the order in which they lie in memory."""
    cdef ptrdiff_t steps = ceil_div(b.depth, STEP), run, j
    cdef ptrdiff_t length = b.depth if b.term_stride == SIZE else STEP
    cdef Lines piece = b
    for run in range(ceil_div(b.depth, length)):
        piece.depth = min(length, b.depth - run * length)
        for j in range(ceil_div(b.lines, STRIP)):
            piece.data = b.data + run * length * b.term_stride + j * STRIP * b.line_stride
            piece.lines = min(STRIP, b.lines - j * STRIP)
            amx.split_b(&piece, block + (j * steps + run) * STEP_BYTES)


cdef void multiply_rows(
    const Job *job, Lines a, ptrdiff_t rows, StripProduct p, char *scratch
) noexcept nogil:
    """Takes some rows of a, from the strip ``a`` on, past the block of b in scratch."""
    cdef ptrdiff_t work = p.steps * ceil_div(p.columns, STRIP)
    cdef Lookahead ahead
    p.a, p.b, p.ahead = scratch + job.strip, scratch + job.block, &ahead
    a.lines = min(STRIP, rows)
    while rows > 0:
        job.amx.split_a(&a, scratch + job.strip)
        p.rows, rows = a.lines, rows - a.lines
        a.data, a.lines = a.data + STRIP * a.line_stride, min(STRIP, rows)
        clear(&ahead)
        if rows > 0:
            aim_at_lines(&ahead.streams[SOURCE], &a, work)
            aim(
                &ahead.streams[TARGET], p.c + STRIP * p.c_stride, a.lines, p.columns * SIZE,
                p.c_stride, work,
            )
        job.amx.multiply(&p)
        p.c += STRIP * p.c_stride


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One block of one matrix of c, over one part of the sum."""
    cdef const Job *job = <Job *>pointer
    cdef const Matrices *A = &job.of.a
    cdef const Matrices *B = &job.of.b
    cdef ptrdiff_t across = index % job.column_blocks, rest = index // job.column_blocks
    cdef ptrdiff_t down = rest % job.row_blocks, matrix = rest // job.row_blocks
    cdef ptrdiff_t part = matrix // job.of.count
    cdef ptrdiff_t row = boundary(A.rows, job.row_blocks, down)
    cdef ptrdiff_t column = boundary(B.columns, job.column_blocks, across)
    cdef ptrdiff_t k = boundary(A.columns, job.parts, part)
    cdef ptrdiff_t stop = boundary(A.columns, job.parts, part + 1)
    cdef const char *a_data
    cdef const char *b_data
    locate(&job.of, matrix % job.of.count, &a_data, &b_data)
    cdef Lines a = Lines(NULL, 0, 0, A.row_stride, A.column_stride)
    cdef StripProduct p
    p.columns = boundary(B.columns, job.column_blocks, across + 1) - column
    cdef Lines b = Lines(NULL, p.columns, 0, B.column_stride, B.row_stride)
    p.c_stride = B.columns * SIZE
    p.c = job.of.c + (matrix * A.rows + row) * p.c_stride + column * SIZE
    p.bias = job.of.bias + column * SIZE if job.of.bias != NULL and part == 0 else NULL
    p.accumulate = False
    job.amx.begin()
    while k < stop:
        a.depth = b.depth = min(job.depth, stop - k)
        p.steps = ceil_div(a.depth, STEP)
        b.data = b_data + k * B.row_stride + column * B.column_stride
        split_block(job.amx, b, scratch + job.block)
        a.data = a_data + row * A.row_stride + k * A.column_stride
        multiply_rows(job, a, boundary(A.rows, job.row_blocks, down + 1) - row, p, scratch)
        k, p.accumulate = k + a.depth, True
    job.amx.end()


cdef void cut_blocks(Job *job, ptrdiff_t threads) noexcept:
    """Picks the cut of c that the threads finish soonest. Small blocks repeat more splitting."""
    cdef ptrdiff_t tall = ceil_div(job.of.a.rows, STRIP), wide = ceil_div(job.of.b.columns, STRIP)
    cdef ptrdiff_t least_down = ceil_div(job.of.a.rows, MOST_ROWS)
    cdef ptrdiff_t least_across = ceil_div(wide, BLOCK_STEPS * STEP // job.depth)
    cdef ptrdiff_t down, across, rows, columns, rounds
    cdef double cost, least = 0
    for down in range(least_down, min(tall, least_down + 2 * threads) + 1):
        for across in range(least_across, min(wide, least_across + 2 * threads // down + 1) + 1):
            rows, columns = ceil_div(tall, down) * STRIP, ceil_div(wide, across) * STRIP
            rounds = ceil_div(job.of.count * job.parts * down * across, threads)
            cost = rows * columns + COLUMN_COST * columns + ROW_COST * rows
            cost *= rounds + (0.15 if threads > 1 else 0)  # threads never finish together
            if cost < least or least == 0:
                least, job.row_blocks, job.column_blocks = cost, down, across


cdef int multiply(const Operands *of, Schedule schedule, operands) except -1:
    cdef Job job
    cdef ptrdiff_t used = 0, rows = of.a.rows, columns = of.b.columns, depth = of.a.columns
    job.amx, job.of = tiles(), of[0]
    # A weight gradient is a long sum with few results, so its tasks come from cutting the sum.
    job.parts = depth // max(MOST_DEPTH, min(rows, columns), rows * columns * of.count // 256)
    job.parts = power_of_two(min(job.parts, MOST_PARTS))
    job.depth = even_block(ceil_div(ceil_div(depth, STEP), job.parts), MOST_DEPTH // STEP) * STEP
    cut_blocks(&job, threads_of(schedule))
    cdef ptrdiff_t strip_bytes = job.depth // STEP * STEP_BYTES
    job.strip = reserve(&used, strip_bytes)
    job.block = reserve(&used, ceil_div(ceil_div(columns, STRIP), job.column_blocks) * strip_bytes)
    cdef Filters sums
    sums.simd, sums.itemsize = primitives(SIZE), SIZE
    sums.data, sums.size = of.c, of.count * rows * columns
    room = split_into_parts(&sums, job.parts)
    job.of.c = sums.data
    cdef ptrdiff_t tasks = job.parts * of.count * job.row_blocks * job.column_blocks
    submit(schedule, task, &job, sizeof(job), tasks, used, (operands, room))
    return add_parts(&sums, job.parts, of.c, schedule)
