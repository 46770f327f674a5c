"""The matrix product, on the same register tile and pool as convolution.

NumPy's BLAS has threads of its own, which would keep spinning against ours.
"""

from libc.math cimport sqrt

from nnkit._ext cimport amx, few_rows, sparse, stacks, thin
from nnkit._ext.arithmetic cimport ceil_div, clamp, cut, even_block, progression, reserve, round_up
from nnkit._ext.filters cimport Filters, add_parts, filters, split_into_parts
from nnkit._ext.lookahead cimport SOURCE, TARGET, WEIGHTS, aim, clear
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.operands cimport MOST_AXES, Axis, Operands, locate, partial_sums, turn
from nnkit._ext.primitives cimport Lookahead, Primitives, Product, multiply_panels, new_product
from nnkit._ext.runtime cimport cache_bytes, primitives, run
from nnkit._ext.schedule cimport Schedule, has_values, submit, tasks_of, threads_of
from nnkit._ext.tensor cimport C_ORDER, Matrices, describe, elements, matrices, require

from nnkit._ext.tensor import empty

cdef enum:
    LINE = 64
    MOST_DEPTH = 512  # of one packed block of b
    PACKED_DEPTH = 256
    LEAST_SLAB = 64
    MOST_SLAB = 96
    LONG_BYTES = 2 << 20  # of b
    ROOMY_CACHE = 1 << 20  # bytes of the second level
    MOST_ROWS = 384  # of one task: enough to make packing negligible
    LEAST_ROWS = 48
    PACKED_ROWS = 128  # of a packed block of a, which has to stay in cache
    LEAD_ROWS = 6  # a tile's height: the lowest strip, and how far ahead c is fetched
    SLAB_ROWS = 16  # of b, which one task packs for all
    GROUP_BYTES = 64 << 10  # of the panels that are packed together, so that reads run along rows
    SHALLOW = 128  # up to this depth the stores count, so a strip of rows goes through all panels
    STRIP_ROWS = 12  # or twice as many, if they are whole and so lie together
    MOST_SHARED_BYTES = 16 << 20


cdef struct Job:
    const Primitives *simd
    Operands of
    ptrdiff_t rows, depth, group  # of one block; the last is in panels
    ptrdiff_t granule  # blocks start at multiples of so many rows
    ptrdiff_t blocks, panels, parts, sums, units, tasks  # parts of the panels; partial sums
    bint packs_a, packs_b, fetches_a, fetches_b, fetches_c, fetches_slabs
    char *shared  # all of b in panels, or NULL if each task packs what it needs
    ptrdiff_t packed, packed_a, a_rows, a_columns, b_rows, c_rows  # offsets into scratch


cdef inline ptrdiff_t panel_row(const Job *job) noexcept nogil:
    return job.simd.panel * job.of.b.itemsize


cdef inline ptrdiff_t panel_stride(const Job *job) noexcept nogil:
    """The extra row keeps panels in different cache sets."""
    return ((job.depth if job.shared == NULL else job.of.b.rows) | 1) * panel_row(job)


cdef inline ptrdiff_t columns_in(const Job *job, ptrdiff_t panel, ptrdiff_t stop) noexcept nogil:
    return min(stop * job.simd.panel, job.of.b.columns) - panel * job.simd.panel


cdef inline ptrdiff_t first_row(const Job *job, ptrdiff_t block) noexcept nogil:
    """Blocks are nearly equal, so that threads finish together."""
    cdef ptrdiff_t rows = job.of.a.rows
    return min(cut(ceil_div(rows, job.granule), job.blocks, block) * job.granule, rows)


cdef void pack(
    const Job *job, const char *b_data, ptrdiff_t panel, ptrdiff_t stop, ptrdiff_t k,
    ptrdiff_t depth, char *packed, char *scratch,
) noexcept nogil:
    cdef const Matrices *b = &job.of.b
    cdef const char *block = b_data + k * b.row_stride + panel * job.simd.panel * b.column_stride
    if b.column_stride == b.itemsize:
        job.simd.pack_panels(
            block, <ptrdiff_t *>(scratch + job.b_rows), depth, columns_in(job, panel, stop),
            job.simd.panel, packed, panel_stride(job),
        )
        return
    for panel in range(panel, stop):
        job.simd.transpose(
            block, b.column_stride, columns_in(job, panel, panel + 1), depth, packed,
            panel_row(job), True,
        )
        block, packed = block + job.simd.panel * b.column_stride, packed + panel_stride(job)


cdef void sharing_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """Packs a slab of rows or a panel, whichever lies together in memory."""
    cdef const Job *job = <Job *>pointer
    cdef const Matrices *b = &job.of.b
    cdef ptrdiff_t k = index * SLAB_ROWS, depth = min(<ptrdiff_t>SLAB_ROWS, b.rows - k)
    if b.column_stride == b.itemsize:
        progression(scratch + job.b_rows, depth, b.row_stride)
        pack(job, b.data, 0, job.panels, k, depth, job.shared + k * panel_row(job), scratch)
    else:
        pack(job, b.data, index, index + 1, 0, b.rows, job.shared + index * panel_stride(job), NULL)


cdef void multiply_strips(const Job *job, Product p, ptrdiff_t columns) noexcept nogil:
    cdef bint is_shallow = p.depth <= SHALLOW and columns > 2 * job.simd.panel
    cdef ptrdiff_t rows = p.rows, strip = STRIP_ROWS * (2 if columns == job.of.b.columns else 1)
    while rows > 0:
        p.rows = strip if is_shallow and rows >= 2 * strip else rows
        multiply_panels(job.simd, p, columns)
        p.a_rows, p.c_rows, rows = p.a_rows + p.rows, p.c_rows + p.rows, rows - p.rows


cdef void aim_at_slabs(
    const Job *job, Lookahead *ahead, const char *a, const char *b, ptrdiff_t k, ptrdiff_t stop,
    ptrdiff_t rows, ptrdiff_t columns,
) noexcept nogil:
    """Aims at the next terms, from ``k`` on, of some rows of a transposed a and columns of b."""
    cdef ptrdiff_t depth = min(job.depth, stop - k), size = job.of.a.itemsize
    cdef ptrdiff_t work = rows * job.depth * ceil_div(columns, job.simd.panel)
    cdef ptrdiff_t stride = job.of.a.column_stride
    aim(&ahead.streams[SOURCE], a + k * stride, depth, rows * size, stride, work)
    if job.shared == NULL and job.of.b.column_stride == size:
        stride = job.of.b.row_stride
        aim(&ahead.streams[WEIGHTS], b + k * stride, depth, columns * size, stride, work)


cdef void multiply_block(const Job *job, ptrdiff_t unit, char *scratch) noexcept nogil:
    """One block of rows, by one part of the panels, of one pair of matrices or one partial sum."""
    cdef const Matrices *a = &job.of.a
    cdef const Matrices *b = &job.of.b
    cdef ptrdiff_t part = unit % job.parts, row = first_row(job, unit // job.parts % job.blocks)
    cdef ptrdiff_t n = unit // job.parts // job.blocks, size = a.itemsize
    cdef ptrdiff_t stop = cut(job.panels, job.parts, part + 1), panel, end, column
    cdef ptrdiff_t start = cut(a.columns, job.sums, n % job.sums), k = start
    cdef ptrdiff_t k_stop = cut(a.columns, job.sums, n % job.sums + 1)
    cdef const char *a_data
    cdef const char *b_data
    locate(&job.of, n // job.sums, &a_data, &b_data)
    cdef Product p = new_product()
    cdef Lookahead ahead
    p.rows = first_row(job, unit // job.parts % job.blocks + 1) - row
    p.b, p.ahead = scratch + job.packed, &ahead
    cdef ptrdiff_t c_stride = b.columns * size
    cdef ptrdiff_t lead = LEAD_ROWS if job.group == 1 else 2 * STRIP_ROWS
    p.a_rows, p.c_rows = <ptrdiff_t *>(scratch + job.a_rows), <ptrdiff_t *>(scratch + job.c_rows)
    p.a_step = LINE if job.packs_a else a.column_stride
    p.b_step, p.b_jump, p.c_jump = panel_row(job), panel_stride(job), panel_row(job)
    for _ in range(max(1, ceil_div(k_stop - start, job.depth))):
        p.depth = p.run = min(job.depth, k_stop - k)
        p.a, p.accumulate = a_data + row * a.row_stride + k * a.column_stride, k > start
        if job.packs_a:
            job.simd.pack_panels(
                p.a, <ptrdiff_t *>(scratch + job.a_columns), p.depth, p.rows, LINE // size,
                scratch + job.packed_a, (job.depth | 1) * LINE,
            )
            p.a = scratch + job.packed_a
        panel = cut(job.panels, job.parts, part)
        clear(&ahead)
        if job.fetches_a and k + p.depth == k_stop and row + p.rows < a.rows:
            aim(
                &ahead.streams[SOURCE], a_data + (row + p.rows) * a.row_stride, p.rows,
                job.depth * size, a.row_stride, p.rows * p.depth * (stop - panel),
            )
        if job.fetches_slabs:
            aim_at_slabs(
                job, &ahead, a_data + row * size, b_data + panel * panel_row(job), k + p.depth,
                k_stop, p.rows, columns_in(job, panel, stop),
            )
        while panel < stop:
            column, end = panel * job.simd.panel, min(panel + job.group, stop)
            if not job.packs_b:
                p.b = b_data + k * b.row_stride + column * size
                p.b_step, p.b_jump = b.row_stride, panel_row(job)
            elif job.shared == NULL:
                pack(job, b_data, panel, end, k, p.depth, scratch + job.packed, scratch)
            else:
                p.b = job.shared + panel * p.b_jump + k * p.b_step
            if job.fetches_b and end < stop:
                aim(
                    &ahead.streams[WEIGHTS], b_data + k * b.row_stride + end * p.b_step, p.depth,
                    job.group * p.b_step, b.row_stride, p.rows * p.depth * job.group,
                )
            p.c = job.of.c + ((n * a.rows + row) * b.columns + column) * size
            p.bias = job.of.bias + column * size if job.of.bias != NULL and not start else NULL
            if job.fetches_c and k == start and job.group in (1, job.panels):
                aim(
                    &ahead.streams[TARGET], p.c + lead * c_stride, p.rows - lead,
                    columns_in(job, panel, end) * size, c_stride,
                    (p.rows - lead) * p.depth * (end - panel),
                )
            multiply_strips(job, p, columns_in(job, panel, end))
            panel = end
        k += p.depth


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t unit, row, size = job.of.a.itemsize
    cdef ptrdiff_t *a_rows = progression(scratch + job.a_rows, job.rows, job.of.a.row_stride)
    for row in range(job.rows if job.packs_a else 0):
        a_rows[row] = row * size // LINE * (job.depth | 1) * LINE + row * size % LINE
    progression(scratch + job.a_columns, job.depth if job.packs_a else 0, job.of.a.column_stride)
    progression(scratch + job.b_rows, job.depth, job.of.b.row_stride)
    progression(scratch + job.c_rows, job.rows, job.of.b.columns * size)
    for unit in range(cut(job.units, job.tasks, index), cut(job.units, job.tasks, index + 1)):
        multiply_block(job, unit, scratch)


cdef ptrdiff_t open_stacks(Operands *found, a, b, tuple batch) except -1:
    """Describes operands with several batch axes, and returns the number of products."""
    cdef ptrdiff_t axis, i
    require(batch == b.shape[:len(batch)] and a.ndim == b.ndim <= MOST_AXES, "stacks that match")
    found.outer_axes = len(batch) - 1
    if 0 in batch:  # there is no first stack
        a, b = a.reshape(0, *a.shape[len(batch):]), b.reshape(0, *b.shape[len(batch):])
        found.a, found.b = matrices(a), matrices(b)
        return 0
    found.a, found.b = matrices(a[(0,) * found.outer_axes]), matrices(b[(0,) * found.outer_axes])
    found.a.aligned, found.b.aligned = a.flags.aligned, b.flags.aligned
    cdef ptrdiff_t count = found.a.count
    for i in range(found.outer_axes):
        axis = found.outer_axes - 1 - i
        found.outer[i] = Axis(batch[axis], a.strides[axis], b.strides[axis])
        count *= found.outer[i].extent
    return count


def matmul(a, b, bias, c=None, Schedule schedule=None):
    """Returns ``a @ b + bias``, or None unless all are aligned, ``bias`` is contiguous, and so are
    the rows or the columns of ``b``. The result is new, or the C-contiguous ``c``."""
    cdef Job job
    cdef Operands *of = &job.of
    cdef ptrdiff_t axes = a.ndim - 2
    cdef tuple batch = a.shape[:axes] if axes > 0 else ()
    if axes > 1:
        of.count = open_stacks(of, a, b, batch)
    else:
        of.a, of.b = matrices(a), matrices(b)
        of.count, of.outer_axes = of.a.count, 0
    cdef ptrdiff_t size = of.a.itemsize
    require(of.b.itemsize == size, "matrices of one dtype")
    require(of.a.count == of.b.count and of.a.columns == of.b.rows, "matrices that match")
    if not (of.a.aligned and of.b.aligned and size in (of.b.row_stride, of.b.column_stride)):
        return None
    if bias is not None and not describe(bias, False).order & C_ORDER:
        return None
    if c is None:
        c = empty(batch + (of.a.rows, of.b.columns), a.dtype, C_ORDER)
    job.simd, of.is_turned = primitives(size), False
    of.bias = elements(bias, of.b.columns, size, False)
    of.c = elements(c, of.count * of.a.rows * of.b.columns, size, True)
    if of.count == 0 or of.a.rows == 0 or of.b.columns == 0:
        return c
    cdef bint has_lines = size in (of.a.row_stride, of.a.column_stride)
    operands = a, b, bias, c
    if has_lines and amx.pays(of.a.rows, of.b.columns, of.a.columns, size):
        amx.multiply(of, schedule, operands)
    elif of.count == 1 and has_values(schedule) and sparse.multiply(of):
        pass
    elif stacks.suits(of):
        stacks.multiply(of, schedule, operands)
    elif not multiply_if_thin(of, schedule, operands):
        multiply(&job, c, schedule, operands)
    return c


cdef int multiply_if_thin(const Operands *of, Schedule schedule, operands) except -1:
    """Tells whether a side is so short that a driver which packs no large operand has taken it."""
    cdef Operands low = of[0]  # a few columns are the few rows of the transposed product
    if of.b.columns < of.a.rows:
        turn(&low)
    if few_rows.suits_dots(&low):
        few_rows.multiply(&low, schedule, operands)
    elif thin.suits_rows(&low):
        thin.multiply_rows(&low, schedule, operands)
    elif thin.suits_terms(of):
        thin.multiply_terms(of, schedule, operands)
    elif few_rows.suits_tiles(of):
        few_rows.multiply(of, schedule, operands)
    else:
        return False
    return True


cdef bint lies_as_packed(const Job *job) noexcept:
    """Tells whether the rows of b are whole, aligned vectors that spread over the cache's sets."""
    cdef const Matrices *b = &job.of.b
    cdef bint is_whole = b.column_stride == b.itemsize and b.columns % job.simd.lanes == 0
    cdef bint is_aligned = (<ptrdiff_t>b.data | b.row_stride) % (job.simd.lanes * b.itemsize) == 0
    return job.of.count == 1 and is_whole and is_aligned and b.row_stride % (8 * LINE) != 0


cdef int multiply(Job *job, c, Schedule schedule, operands) except -1:
    cdef ptrdiff_t size = job.of.a.itemsize, used = 0, most_rows, most_panels, per_thread
    cdef const Matrices *a = &job.of.a
    cdef const Matrices *b = &job.of.b
    job.sums = partial_sums(a, b) if job.of.count == 1 else 1
    job.panels = ceil_div(b.columns, job.simd.panel)
    cdef ptrdiff_t count = job.of.count * job.sums, depth = ceil_div(a.columns, job.sums)
    # A transposed a costs a cache line for each step of each tile, and these may share few sets.
    job.packs_a = a.row_stride == size != a.column_stride and job.panels > 2 and depth > 8
    # A thin or long weight gradient waits for both operands, unless the next slab comes during
    # this one. Its block of the result stays in the cache meanwhile. In a small cache, a long one
    # would lose more by packing its operands for so many blocks.
    cdef ptrdiff_t side = min(a.rows, b.columns)
    cdef bint is_long = b.rows * b.columns * size >= LONG_BYTES and cache_bytes() >= ROOMY_CACHE
    cdef bint waits = side < PACKED_DEPTH or is_long
    job.fetches_slabs = a.row_stride == size != a.column_stride and depth > PACKED_DEPTH and waits
    cdef bint keeps_c = job.fetches_slabs and job.packs_a
    job.depth = PACKED_DEPTH if job.packs_a else MOST_DEPTH
    if job.fetches_slabs:
        job.depth = clamp(side, LEAST_SLAB, MOST_SLAB)
    job.depth = round_up(even_block(depth, job.depth), 16)
    cdef double cycles = <double>count * (a.rows + 8) * depth
    cycles *= ceil_div(b.columns, job.simd.lanes) / 2.0
    cdef ptrdiff_t tasks = tasks_of(schedule, cycles, 8), wanted = ceil_div(tasks, count)
    if job.packs_a:  # square blocks need the least packing
        # In the background, a long task would keep its thread from other loops.
        per_thread = 4 if schedule is not None and schedule.runs_once else 2
        wanted = ceil_div(tasks_of(schedule, cycles, per_thread), count)
        job.rows = <ptrdiff_t>sqrt(<double>a.rows * b.columns / wanted) * 3 // 2
        most_rows = PACKED_ROWS * (2 if keeps_c or a.rows <= 2 * PACKED_ROWS else 1)
        job.rows = clamp(job.rows, LEAST_ROWS, most_rows)
        job.rows = round_up(even_block(a.rows, job.rows), 16)
    else:  # more tasks come first from the panels, which is free
        job.rows = ceil_div(a.rows, ceil_div(wanted, job.panels))
        job.rows = even_block(a.rows, clamp(job.rows, LEAST_ROWS, MOST_ROWS))
    job.fetches_c = 2.0 * count * a.rows * b.columns * size > cache_bytes()
    cdef ptrdiff_t shared_bytes = job.panels * panel_row(job) * (b.rows + 1)
    cdef bint shares = count == 1 and a.rows > 2 * job.rows and shared_bytes <= MOST_SHARED_BYTES
    shares &= b.rows > 0 and has_values(schedule) and not keeps_c
    job.fetches_b = b.column_stride == size < b.row_stride and shared_bytes > MOST_SHARED_BYTES
    job.fetches_b &= not job.fetches_slabs
    if shares and not job.packs_a:  # so more rows save nothing, and these stay in cache
        job.rows = even_block(a.rows, min(cache_bytes() // 3 // (job.depth * size), job.rows))
    job.granule = 16 if job.packs_a else LEAD_ROWS if shares else 1
    job.rows = round_up(job.rows, job.granule)
    job.blocks = ceil_div(a.rows, job.rows)
    if job.blocks > 2 * threads_of(schedule) and count == 1:
        job.blocks = min(round_up(job.blocks, threads_of(schedule)), ceil_div(a.rows, job.granule))
    most_panels = 8 if shares and not job.packs_a else 32
    if keeps_c:
        most_panels = clamp(cache_bytes() * 3 // 8 // (job.rows * panel_row(job)), 1, most_panels)
    job.parts = ceil_div(job.panels, most_panels)
    job.parts = min(round_up(job.parts, ceil_div(wanted, job.blocks)), job.panels)
    job.units = count * job.blocks * job.parts
    job.tasks = <ptrdiff_t>min(<double>job.units, max(2.0 * tasks - 1, cycles / 2.5e5))
    # With few panels, the first one's wait for the next block of a would show.
    job.fetches_a = a.column_stride == size < a.row_stride and job.parts == 1 and job.panels <= 16
    job.packs_b = shares or not (job.fetches_slabs and lies_as_packed(job))
    job.group = 1
    if job.depth <= SHALLOW or (b.column_stride == size and not shares):
        job.group = clamp(GROUP_BYTES // (job.depth * panel_row(job)), 1, job.panels)

    job.packed = reserve(&used, 0 if shares else job.group * (job.depth | 1) * panel_row(job))
    job.packed_a = reserve(&used, job.rows * (job.depth | 1) * size if job.packs_a else 0)
    job.a_rows = reserve(&used, job.rows * sizeof(ptrdiff_t))
    job.a_columns = reserve(&used, job.depth * sizeof(ptrdiff_t) if job.packs_a else 0)
    job.b_rows = reserve(&used, job.depth * sizeof(ptrdiff_t))
    job.c_rows = reserve(&used, job.rows * sizeof(ptrdiff_t))
    cdef Block shared = allocate(shared_bytes) if shares else None
    job.shared = shared.data if shares else NULL
    if shares:
        tasks = ceil_div(b.rows, SLAB_ROWS) if b.column_stride == size else job.panels
        run(sharing_task, job, tasks, used)
        operands += (shared,)
    if job.sums == 1:
        return submit(schedule, task, job, sizeof(Job), job.tasks, used, operands)
    cdef Filters sums = filters(c, 1, a.rows, b.columns, 1, size, False, True)
    cdef char *total = job.of.c
    operands += (split_into_parts(&sums, job.sums),)
    job.of.c = sums.data
    submit(schedule, task, job, sizeof(Job), job.tasks, used, operands)
    return add_parts(&sums, job.sums, total, schedule)
