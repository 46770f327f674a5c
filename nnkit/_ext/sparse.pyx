"""The matrix product, if an operand is about half zeros or more, as after a ReLU or dropout.

A sample of the elements decides. The arrays stay dense: a task marks the elements of a block that
are not zero, and takes only those through a packed block of the other operand.
"""

from libc.stdint cimport uint64_t

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut, even_block, progression, reserve, round_up
from nnkit._ext.family cimport table_for
from nnkit._ext.filters cimport Filters, add_parts, split_into_parts
from nnkit._ext.lookahead cimport SOURCE, WEIGHTS, aim, clear
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.operands cimport partial_sums, transposed
from nnkit._ext.primitives cimport Lookahead, Primitives, Stream
from nnkit._ext.reorder cimport transpose
from nnkit._ext.runtime cimport cache_bytes, first_cache_bytes, primitives, run, useful_tasks
from nnkit._ext.tensor cimport CHANNELS_LAST, Dense, Matrices, describe, matrices


cdef extern from "sparse/interface.h":
    enum:
        MOST_TERMS

    ctypedef struct Marked:
        const char *data
        ptrdiff_t rows, stride
        uint64_t *marks

    ctypedef struct SparseProduct:
        Marked a
        const char *b
        const char *bias
        char *c
        ptrdiff_t columns, c_stride
        bint accumulate
        Lookahead *ahead

    ctypedef struct SparseTable:
        ptrdiff_t width
        void (*mark)(const Marked *, ptrdiff_t) noexcept nogil
        bint (*is_finite)(const char *, ptrdiff_t) noexcept nogil
        void (*multiply)(const SparseProduct *) noexcept nogil


cdef enum:
    LEAST_WORK = 1 << 20  # multiply-adds
    SAMPLES = 64  # runs of SAMPLE_RUN elements
    SAMPLE_RUN = 8
    LEAST_ROWS = 16
    MOST_ROWS = 256  # of one task
    TASKS = 2  # for each thread
    MOST_PART_BLOCKS = 128  # a longer run of additions would lose accuracy
    CACHED_BYTES = 4 << 20


cdef struct Job:
    const Primitives *simd
    const SparseTable *table
    Matrices a, b
    const char *bias
    char *c
    ptrdiff_t rows, depth  # of one block
    ptrdiff_t blocks, panels, parts, sums  # parts of the panels; partial sums
    ptrdiff_t marks, turned, packed, b_rows  # offsets into scratch
    bint fetches
    bint is_spoilt  # by a NaN or an infinity in b, which a zero would have to pass on


cdef inline Matrices block_of(
    Matrices x, ptrdiff_t row, ptrdiff_t rows, ptrdiff_t column, ptrdiff_t columns
) noexcept nogil:
    x.data += row * x.row_stride + column * x.column_stride
    x.rows, x.columns = min(rows, x.rows - row), min(columns, x.columns - column)
    return x


cdef void aim_at(Stream *stream, Matrices x, ptrdiff_t work) noexcept nogil:
    x = x if x.column_stride == x.itemsize else transposed(x)
    if x.rows > 0 and x.columns > 0 and x.row_stride > 0:
        aim(stream, x.data, x.rows, x.columns * x.itemsize, x.row_stride, work)


cdef Marked marked(const Job *job, Matrices a, char *scratch) noexcept nogil:
    cdef Marked rows = Marked(a.data, a.rows, a.row_stride, <uint64_t *>(scratch + job.marks))
    if a.column_stride != a.itemsize:
        rows.data, rows.stride = scratch + job.turned, job.depth * a.itemsize
        job.simd.transpose(
            a.data, a.column_stride, a.columns, a.rows, scratch + job.turned, rows.stride, True
        )
    job.table.mark(&rows, a.columns)
    return rows


cdef bint pack(const Job *job, Matrices b, char *scratch) noexcept nogil:
    """Tells whether the block is finite."""
    cdef ptrdiff_t width = round_up(b.columns, job.simd.lanes)
    cdef char *packed = scratch + job.packed
    if b.column_stride == b.itemsize:
        job.simd.pack_rows(b.data, <ptrdiff_t *>(scratch + job.b_rows), b.rows, b.columns, packed)
    else:
        job.simd.transpose(
            b.data, b.column_stride, b.columns, b.rows, packed, width * b.itemsize, True
        )
    return job.table.is_finite(packed, b.rows * width)


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One block of rows, by one part of the panels, of one partial sum."""
    cdef Job *job = <Job *>pointer
    cdef ptrdiff_t depth = job.depth, width = job.table.width, size = job.a.itemsize
    cdef ptrdiff_t part = index % job.parts, row = index // job.parts % job.blocks * job.rows
    cdef ptrdiff_t n = index // job.parts // job.blocks, steps = ceil_div(job.a.columns, depth)
    cdef ptrdiff_t first = cut(steps, job.sums, n), last = cut(steps, job.sums, n + 1) - 1
    cdef ptrdiff_t low = cut(job.panels, job.parts, part)
    cdef ptrdiff_t high = cut(job.panels, job.parts, part + 1) - 1, step, panel
    cdef Matrices a, b, later
    cdef Lookahead ahead
    cdef SparseProduct p
    p.b, p.c_stride, p.ahead = scratch + job.packed, job.b.columns * size, &ahead
    if not job.fetches:
        p.ahead = NULL
    progression(scratch + job.b_rows, depth, job.b.row_stride)
    for step in range(first, last + 1):
        a = block_of(job.a, row, job.rows, step * depth, depth)
        p.a, p.accumulate = marked(job, a, scratch), step > first
        clear(&ahead)
        later = block_of(job.a, row, job.rows, (step + 1) * depth, depth)
        if step == last:  # the next task's, mostly
            later = block_of(job.a, row + job.rows, job.rows, first * depth, depth)
        aim_at(&ahead.streams[SOURCE], later, a.rows * (high + 1 - low))
        for panel in range(low, high + 1):
            b = block_of(job.b, step * depth, depth, panel * width, width)
            if not pack(job, b, scratch):
                job.is_spoilt = True
                return
            p.c = job.c + (n * job.a.rows + row) * p.c_stride + panel * width * size
            p.columns = b.columns
            p.bias = job.bias + panel * width * size if job.bias != NULL and n == 0 else NULL
            later = block_of(job.b, step * depth, depth, (panel + 1) * width, width)
            if panel == high:
                later = block_of(job.b, (step + 1) * depth, depth, low * width, width)
            aim_at(&ahead.streams[WEIGHTS], later, a.rows)
            job.table.multiply(&p)


cdef inline uint64_t scrambled(uint64_t i) noexcept:
    i = (i + 1) * 0x9E3779B97F4A7C15ULL
    return (i ^ i >> 32) * 0x9E3779B97F4A7C15ULL >> 32


cdef double density_of(Matrices x, ptrdiff_t samples) noexcept:
    """The share of some scattered elements that are not zero.

    Evenly spaced rows would all meet the same border of each image, or the padding of each text.
    """
    x = x if x.column_stride == x.itemsize else transposed(x)
    cdef ptrdiff_t i, j, place, column, count = 0
    cdef const char *row
    for i in range(samples):
        if count == i * SAMPLE_RUN == SAMPLES:  # a dense matrix soon shows it
            return 1
        place = i * 25 % samples * x.rows + <ptrdiff_t>scrambled(i) % x.rows
        row = x.data + place // samples * x.row_stride
        column = i * 19 % samples * (x.columns - SAMPLE_RUN + 1) // samples
        for j in range(column, column + SAMPLE_RUN):
            count += (<float *>row)[j] != 0 if x.itemsize == 4 else (<double *>row)[j] != 0
    return <double>count / (samples * SAMPLE_RUN)


cdef ptrdiff_t block_depth(const SparseTable *table, ptrdiff_t itemsize) noexcept:
    """A block of b has to stay in the first cache, while the rows of a and c pass through."""
    cdef bint fits = MOST_TERMS * table.width * itemsize < first_cache_bytes()
    return MOST_TERMS if fits else MOST_TERMS // 2


cdef double relative_time(Matrices a, Matrices b) except -1:
    """Estimates the time that it takes if the zeros of ``a`` are skipped, over the dense time."""
    cdef const SparseTable *table = <const SparseTable *>table_for(a.itemsize)
    if min(a.rows, a.columns) < LEAST_ROWS or a.itemsize not in (a.row_stride, a.column_stride):
        return 1
    if <double>a.rows * a.columns * b.columns < LEAST_WORK or 2 * b.columns < table.width:
        return 1
    # In cycles for one row of a and one panel: a term takes 5.5, and little less in a narrow one.
    cdef double blocks = max(<double>a.columns / block_depth(table, a.itemsize), 0.5)
    cdef double cycles = 5.5 * density_of(a, SAMPLES) * a.columns + 55 * blocks
    if b.column_stride != a.itemsize:  # short pieces of columns are slow to pack
        cycles += 30.0 * a.columns / a.rows
    cycles *= max(<double>b.columns / table.width, ceil_div(b.columns, table.width) - 0.25)
    cycles += 0.4 * a.columns if a.column_stride != a.itemsize else 0
    return cycles / (4.7 * a.columns * b.columns / table.width)


cdef double WORTHWHILE = 0.92


def density(image):
    """Estimates the share of an image's elements that are not zero. It is 1 unless the image is
    channels-last, with enough channels."""
    cdef Dense x = describe(image, False)
    cdef ptrdiff_t size = x.itemsize
    primitives(size)  # checks the dtype
    if not (x.order & CHANNELS_LAST and x.size and x.channels >= SAMPLE_RUN):
        return 1
    cdef ptrdiff_t rows = x.size // x.channels, pitch = x.channels * size
    cdef Matrices pixels = Matrices(x.data, size, 1, rows, x.channels, 0, pitch, size, True)
    cdef double share = density_of(pixels, SAMPLES)
    return share if share > 0.5 else density_of(pixels, 4 * SAMPLES)  # too low a guess is dear


def pays(a, b):
    """Tells whether ``a`` has enough zeros for ``a @ b`` to skip them."""
    cdef Matrices left = matrices(a)
    return left.aligned and relative_time(left, matrices(b)) < WORTHWHILE


cdef int multiply(const Operands *of) except -1:
    """Tells whether it has computed the product, which is one of two matrices."""
    cdef double by_a = relative_time(of.a, of.b), by_b = 1
    if of.bias == NULL and of.a.itemsize in (of.a.row_stride, of.a.column_stride):
        # Transposing the result takes about as long as 32 terms of its sums.
        by_b = relative_time(transposed(of.b), transposed(of.a)) + 32.0 / max(of.a.columns, 1)
    if min(by_a, by_b) >= WORTHWHILE:
        return False
    if by_a <= by_b:
        return skip_zeros(of.a, of.b, of.bias, of.c)
    cdef Block turned = allocate(of.a.rows * of.b.columns * of.a.itemsize)
    if not skip_zeros(transposed(of.b), transposed(of.a), NULL, turned.data):
        return False
    transpose(turned.data, of.c, 1, of.b.columns, of.a.rows, of.a.itemsize)
    return True


cdef int skip_zeros(Matrices a, Matrices b, const char *bias, char *c) except -1:
    cdef Job job
    cdef Filters sums
    cdef ptrdiff_t size = a.itemsize, used = 0
    job.simd, job.table = primitives(size), <const SparseTable *>table_for(size)
    job.a, job.b, job.bias, job.is_spoilt = a, b, bias, False
    job.depth = block_depth(job.table, size)
    cdef ptrdiff_t depth = job.depth, panel_row = job.table.width * size
    sums.simd, sums.itemsize, sums.data, sums.size = job.simd, size, c, a.rows * b.columns
    job.sums = max(partial_sums(&a, &b), ceil_div(a.columns, MOST_PART_BLOCKS * depth))
    _room = split_into_parts(&sums, job.sums)
    job.c, job.panels = sums.data, ceil_div(b.columns, job.table.width)

    # A task's part of c stays in the second cache. More tasks come first from the panels.
    cdef double cycles = <double>sums.size * a.columns / job.simd.lanes / 3
    cdef ptrdiff_t wanted = ceil_div(useful_tasks(cycles, TASKS), job.sums)
    job.rows = ceil_div(a.rows, ceil_div(wanted, job.panels))
    job.rows = even_block(a.rows, clamp(job.rows, 2 * LEAST_ROWS, MOST_ROWS))
    job.blocks = ceil_div(a.rows, job.rows)
    job.parts = ceil_div(job.panels * panel_row * job.rows, cache_bytes() // 2)
    job.parts = min(round_up(job.parts, ceil_div(wanted, job.blocks)), job.panels)

    # Prefetching costs more than it saves, unless the operands stream from main memory.
    job.fetches = job.sums > 2 or b.rows * b.columns * size > CACHED_BYTES
    job.packed = reserve(&used, depth * panel_row)
    job.marks = reserve(&used, job.rows * sizeof(uint64_t))
    job.b_rows = reserve(&used, depth * sizeof(ptrdiff_t))
    job.turned = reserve(&used, job.rows * depth * size)
    run(task, &job, job.sums * job.blocks * job.parts, used)
    add_parts(&sums, job.sums, c)
    return not job.is_spoilt
