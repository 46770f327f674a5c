"""The matrix product, on the same register tile and pool as convolution.

NumPy's BLAS has threads of its own, which would keep spinning against ours.
"""

from nnkit._ext cimport amx
from nnkit._ext.arithmetic cimport (
    ceil_div, clamp, cut, even_block, progression, reserve, round_up,
)
from nnkit._ext.lookahead cimport TARGET, WEIGHTS, aim, clear
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.operands cimport MOST_AXES, Axis, Operands, locate
from nnkit._ext.primitives cimport Lookahead, Primitives, Product, Stream, new_product
from nnkit._ext.runtime cimport cache_bytes, primitives, run
from nnkit._ext.schedule cimport Schedule, submit, tasks_of
from nnkit._ext.tensor cimport C_ORDER, Matrices, describe, elements, matrices, require

from nnkit._ext.tensor import empty

cdef enum:
    MOST_DEPTH = 512  # of one packed block of b
    MOST_ROWS = 384  # of one task: enough to make packing negligible
    LEAST_ROWS = 48
    PACKED_ROWS = 128  # of a packed block of a, which has to stay in cache
    LEAD_ROWS = 6  # a tile's height: how far ahead of its stores c is fetched
    SLAB_ROWS = 16  # of b, which are packed into all panels at once so that reads run along them
    MOST_SHARED_BYTES = 16 << 20


cdef struct Job:
    const Primitives *simd
    Operands of
    ptrdiff_t rows, depth  # of one block
    ptrdiff_t blocks, panels, parts, units, tasks
    bint packs_a, fetches_c
    char *shared  # all of b in panels, or NULL if each task packs what it needs
    ptrdiff_t packed, packed_a, a_rows, b_rows, c_rows  # offsets into scratch


cdef inline ptrdiff_t packed_stride(const Job *job) noexcept nogil:
    return job.depth * job.of.a.itemsize + 64  # the extra line keeps rows in different cache sets


cdef inline ptrdiff_t panel_columns(const Job *job, ptrdiff_t panel) noexcept nogil:
    return min(job.simd.panel, job.of.b.columns - panel * job.simd.panel)


cdef inline ptrdiff_t panel_width(const Job *job, ptrdiff_t panel) noexcept nogil:
    return round_up(panel_columns(job, panel), job.simd.lanes) * job.of.b.itemsize


cdef inline char *shared_panel(const Job *job, ptrdiff_t panel, ptrdiff_t k) noexcept nogil:
    cdef ptrdiff_t before = panel * (job.of.b.rows + 1) * job.simd.panel * job.of.b.itemsize
    return job.shared + before + k * panel_width(job, panel)


cdef void pack(
    const Job *job, const char *b_data, ptrdiff_t panel, ptrdiff_t k, ptrdiff_t depth, char *packed,
    char *scratch,
) noexcept nogil:
    cdef const Matrices *b = &job.of.b
    cdef const char *block = b_data + k * b.row_stride + panel * job.simd.panel * b.column_stride
    cdef ptrdiff_t columns = panel_columns(job, panel)
    if b.column_stride == b.itemsize:
        job.simd.pack_rows(block, <ptrdiff_t *>(scratch + job.b_rows), depth, columns, packed)
    else:
        job.simd.transpose(
            block, b.column_stride, columns, depth, packed, panel_width(job, panel), True
        )


cdef void sharing_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """Packs a slab of rows or a panel, whichever lies together in memory."""
    cdef const Job *job = <Job *>pointer
    cdef const Matrices *b = &job.of.b
    cdef ptrdiff_t panel, k = index * SLAB_ROWS, depth = min(<ptrdiff_t>SLAB_ROWS, b.rows - k)
    if b.column_stride != b.itemsize:
        pack(job, b.data, index, 0, b.rows, shared_panel(job, index, 0), scratch)
        return
    progression(scratch + job.b_rows, depth, b.row_stride)
    for panel in range(job.panels):
        pack(job, b.data, panel, k, depth, shared_panel(job, panel, k), scratch)


cdef void multiply_block(const Job *job, ptrdiff_t unit, char *scratch) noexcept nogil:
    """One block of rows, by one part of the panels, of one pair of matrices."""
    cdef const Matrices *a = &job.of.a
    cdef const Matrices *b = &job.of.b
    cdef ptrdiff_t part = unit % job.parts, row = unit // job.parts % job.blocks * job.rows
    cdef ptrdiff_t n = unit // job.parts // job.blocks, size = a.itemsize
    cdef ptrdiff_t first = cut(job.panels, job.parts, part)
    cdef ptrdiff_t stop = cut(job.panels, job.parts, part + 1), chunk, k, panel, column
    cdef const char *a_data
    cdef const char *b_data
    locate(&job.of, n, &a_data, &b_data)
    cdef Product p = new_product()
    cdef Lookahead ahead
    p.rows, p.b, p.ahead = min(job.rows, a.rows - row), scratch + job.packed, &ahead
    cdef ptrdiff_t c_stride = b.columns * size, later_rows = p.rows - LEAD_ROWS
    p.a_rows, p.c_rows = <ptrdiff_t *>(scratch + job.a_rows), <ptrdiff_t *>(scratch + job.c_rows)
    p.a_step = size if job.packs_a else a.column_stride
    for chunk in range(max(1, ceil_div(a.columns, job.depth))):
        k = chunk * job.depth
        p.depth = p.run = min(job.depth, a.columns - k)
        p.a, p.accumulate = a_data + row * a.row_stride + k * a.column_stride, k > 0
        if job.packs_a:
            job.simd.transpose(
                p.a, a.column_stride, p.depth, p.rows, scratch + job.packed_a, packed_stride(job),
                True,
            )
            p.a = scratch + job.packed_a
        for panel in range(first, stop):
            clear(&ahead)
            column, p.columns = panel * job.simd.panel, panel_columns(job, panel)
            p.b_step = panel_width(job, panel)
            if job.shared == NULL:
                pack(job, b_data, panel, k, p.depth, scratch + job.packed, scratch)
                if panel + 1 < stop:
                    aim_at_panel(job, &ahead.streams[WEIGHTS], b_data, panel + 1, k, &p)
            else:
                p.b = shared_panel(job, panel, k)
            p.c = job.of.c + ((n * a.rows + row) * b.columns + column) * size
            p.bias = job.of.bias + column * size if job.of.bias != NULL else NULL
            if job.fetches_c and k == 0 and later_rows > 0:
                aim(
                    &ahead.streams[TARGET], p.c + LEAD_ROWS * c_stride, later_rows, p.b_step,
                    c_stride, later_rows * p.depth,
                )
            job.simd.product(&p)


cdef void aim_at_panel(
    const Job *job, Stream *stream, const char *b_data, ptrdiff_t panel, ptrdiff_t k,
    const Product *p,
) noexcept nogil:
    cdef const Matrices *b = &job.of.b
    cdef const char *block = b_data + k * b.row_stride + panel * job.simd.panel * b.column_stride
    cdef ptrdiff_t columns = panel_columns(job, panel), work = p.rows * p.depth
    if b.column_stride == b.itemsize < b.row_stride:
        aim(stream, block, p.depth, columns * b.itemsize, b.row_stride, work)
    elif b.row_stride == b.itemsize < b.column_stride:
        aim(stream, block, columns, p.depth * b.itemsize, b.column_stride, work)


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t unit, row_stride = packed_stride(job) if job.packs_a else job.of.a.row_stride
    progression(scratch + job.a_rows, job.rows, row_stride)
    progression(scratch + job.c_rows, job.rows, job.of.b.columns * job.of.b.itemsize)
    progression(scratch + job.b_rows, job.depth, job.of.b.row_stride)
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
    job.simd = primitives(size)
    of.bias = elements(bias, of.b.columns, size, False)
    of.c = elements(c, of.count * of.a.rows * of.b.columns, size, True)
    if of.count == 0 or of.a.rows == 0 or of.b.columns == 0:
        return c
    cdef bint has_lines = size in (of.a.row_stride, of.a.column_stride)
    if has_lines and amx.pays(of.a.rows, of.b.columns, of.a.columns, size):
        amx.multiply(of, schedule, (a, b, bias, c))
    else:
        multiply(&job, schedule, (a, b, bias, c))
    return c


cdef int multiply(Job *job, Schedule schedule, operands) except -1:
    cdef ptrdiff_t count = job.of.count, size = job.of.a.itemsize, used = 0
    cdef const Matrices *a = &job.of.a
    cdef const Matrices *b = &job.of.b
    job.depth = round_up(even_block(a.columns, MOST_DEPTH), 16)
    job.panels = ceil_div(b.columns, job.simd.panel)
    cdef double cycles = <double>count * (a.rows + 8) * a.columns
    cycles *= ceil_div(b.columns, job.simd.lanes) / 2.0
    cdef ptrdiff_t tasks = tasks_of(schedule, cycles, 8), wanted = ceil_div(tasks, count)
    # More tasks come first from the panels, which is free, then from fewer rows.
    job.rows = ceil_div(a.rows, ceil_div(wanted, job.panels))
    job.rows = even_block(a.rows, clamp(job.rows, LEAST_ROWS, MOST_ROWS))
    # A transposed a costs a cache line for each step of each tile. Transposing it back pays if a
    # task then uses the copy for many panels, or if those lines would come from beyond the cache,
    # as they do in the weight gradient of a layer over many tokens.
    cdef bint is_reused = job.panels >= 8 and a.rows >= 2 * PACKED_ROWS
    cdef bint is_large = 2.0 * a.rows * a.columns * size > cache_bytes()
    job.packs_a = a.row_stride == size != a.column_stride and (is_reused or is_large)
    job.packs_a &= a.rows >= PACKED_ROWS and a.columns >= PACKED_ROWS // 2
    if job.packs_a:
        job.rows = round_up(even_block(a.rows, PACKED_ROWS), 16)
        wanted = ceil_div(wanted, 2 if is_reused else 4)  # each part transposes a again
    job.fetches_c = 2.0 * count * a.rows * b.columns * size > cache_bytes()
    cdef ptrdiff_t shared_bytes = job.panels * job.simd.panel * (b.rows + 1) * size
    cdef bint shares = count == 1 and a.rows > 2 * job.rows and shared_bytes <= MOST_SHARED_BYTES
    shares &= b.rows > 0 and schedule is None
    if shares and not job.packs_a:  # so more rows save nothing, and these stay in cache
        job.rows = even_block(a.rows, min(cache_bytes() // 3 // (job.depth * size), job.rows))
        job.rows = round_up(job.rows, LEAD_ROWS)
    job.blocks = ceil_div(a.rows, job.rows)
    job.parts = clamp(ceil_div(wanted, job.blocks), ceil_div(job.panels, 32), job.panels)
    job.units = count * job.blocks * job.parts
    job.tasks = <ptrdiff_t>min(<double>job.units, max(2.0 * tasks - 1, cycles / 1e6))

    job.packed = reserve(&used, job.depth * job.simd.panel * size)
    job.packed_a = reserve(&used, job.rows * packed_stride(job) if job.packs_a else 0)
    job.a_rows = reserve(&used, job.rows * sizeof(ptrdiff_t))
    job.c_rows = reserve(&used, job.rows * sizeof(ptrdiff_t))
    job.b_rows = reserve(&used, job.depth * sizeof(ptrdiff_t))
    cdef Block shared = allocate(shared_bytes) if shares else None
    job.shared = shared.data if shares else NULL
    if shares:
        tasks = ceil_div(b.rows, SLAB_ROWS) if b.column_stride == size else job.panels
        run(sharing_task, job, tasks, used)
    return submit(schedule, task, job, sizeof(Job), job.tasks, used, operands)
