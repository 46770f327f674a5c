"""Runs an elementwise program, and sums some of its results without writing their terms.

``map`` leaves a block of terms in a buffer, and ``reduce``'s kernels add it to totals in float64.
A *piece* is the blocks that have the same totals, or a part of those. The cuts depend on the layout
alone, so the number of threads cannot change the bits.
"""

from libc.stdint cimport uint64_t
from libc.string cimport strcmp

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut, reserve, round_up
from nnkit._ext.map cimport Buffered, Size, locate, plan, run_block, view_at
from nnkit._ext.map_blocks cimport (
    MAX_AXES, MAX_RESULTS, Job, Operand, Step, Strided, choose_fetchers, step_along,
)
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.reduce cimport (
    REDUCE_SUM, Axes, Reducer, Slab, append, offset_at, parts_for, reducer,
)
from nnkit._ext.runtime cimport run, useful_tasks
from nnkit._ext.tensor cimport require


cdef struct Sums:
    const Job *map
    const Reducer *adder
    const Reducer *merger  # adds up the parts' totals
    Axes kept, summed  # of the grid of blocks
    bint keeps_rows, keeps_columns
    int count
    int slots[MAX_RESULTS]
    int terms[MAX_RESULTS]  # the slots that have their terms
    ptrdiff_t room  # the bytes of one result's totals
    ptrdiff_t parts, tasks
    ptrdiff_t totals  # an offset into scratch
    char *partial  # the totals of each piece, if there are several parts
    double scale


cdef inline Size totals_of(const Sums *job, Size block) noexcept nogil:
    return Size(block.rows if job.keeps_rows else 1, block.columns if job.keeps_columns else 1)


cdef inline Slab slab_of(const Sums *job, const char *terms, Size block) noexcept nogil:
    if job.keeps_rows and job.keeps_columns:
        return Slab(terms, block.rows * block.columns, 1, 1, 0)
    if job.keeps_rows:
        return Slab(terms, block.rows, block.columns, block.columns, 1)
    if job.keeps_columns:
        return Slab(terms, block.columns, 1, block.rows, block.columns)
    return Slab(terms, 1, 0, block.rows * block.columns, 1)


cdef void write_totals(
    const Sums *job, ptrdiff_t place, const char *totals, char *scratch
) noexcept nogil:
    cdef ptrdiff_t index[MAX_AXES]
    cdef Size size = totals_of(job, locate(job.map, offset_at(&job.kept, place), index))
    cdef Strided view
    cdef char *buffer
    cdef int i
    for i in range(job.count):
        view = view_at(job.map, &job.map.operands[job.slots[i]], index)
        if not job.keeps_columns:
            view.column_stride = view.row_stride  # which makes the totals one run
        buffer = scratch + job.map.buffer[job.slots[i]]
        job.adder.finish(totals + i * job.room, size.rows * size.columns, job.scale, buffer)
        job.map.table.write(&view, buffer, size.rows, size.columns)


cdef void sum_piece(const Sums *job, ptrdiff_t piece, Buffered *held, char *scratch) noexcept nogil:
    cdef ptrdiff_t term, part = piece % job.parts, terms = job.summed.size
    cdef ptrdiff_t origin = offset_at(&job.kept, piece // job.parts), room = job.count * job.room
    cdef char *totals = scratch + job.totals if job.parts == 1 else job.partial + piece * room
    cdef Size block
    cdef Slab slab
    cdef int i
    job.adder.start(totals, room // sizeof(double))
    for term in range(cut(terms, job.parts, part), cut(terms, job.parts, part + 1)):
        block = run_block(job.map, origin + offset_at(&job.summed, term), held, scratch)
        for i in range(job.count):
            slab = slab_of(job, held.values[job.terms[i]].data, block)
            job.adder.fold(&slab, totals + i * job.room)
    if job.parts == 1:
        write_totals(job, piece, totals, scratch)


cdef void sum_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Sums *job = <Sums *>pointer
    cdef ptrdiff_t piece, pieces = job.kept.size * job.parts
    cdef uint64_t mode = job.map.table.keep_denormals() if job.map.needs_denormals else 0
    cdef Buffered held
    held.size = Size(0, 0)
    for piece in range(cut(pieces, job.tasks, index), cut(pieces, job.tasks, index + 1)):
        sum_piece(job, piece, &held, scratch)
    if job.map.needs_denormals:
        job.map.table.set_float_mode(mode)


cdef void merge_task(void *pointer, ptrdiff_t _index, char *scratch) noexcept nogil:
    cdef const Sums *job = <Sums *>pointer
    cdef ptrdiff_t place, room = job.count * job.room
    cdef Slab slab = Slab(NULL, room // sizeof(double), 1, job.parts, room // sizeof(double))
    for place in range(job.kept.size):
        slab.x = job.partial + place * job.parts * room
        job.merger.start(scratch + job.totals, slab.kept)
        job.merger.fold(&slab, scratch + job.totals)
        write_totals(job, place, scratch + job.totals, scratch)


cdef ptrdiff_t sort_blocks(Sums *job, Job *blocks, const Operand *total) noexcept:
    """Lists the grid's axes as kept or summed, and returns the number of terms in each sum."""
    cdef ptrdiff_t count, stride = 1, terms = 1
    cdef int axis
    job.kept.rank = job.summed.rank = 0
    job.kept.size = job.summed.size = 1
    for axis in range(blocks.ndim):
        count = ceil_div(blocks.extent[axis], step_along(blocks, axis))
        terms *= 1 if total.stride[axis] else blocks.extent[axis]
        if count > 1 and not (total.stride[axis] or job.summed.rank):
            blocks.next_axis, blocks.next_step = axis, step_along(blocks, axis)
        if count > 1:
            append(&job.kept if total.stride[axis] else &job.summed, count, stride)
        stride *= count
    if job.kept.rank == 0:
        append(&job.kept, 1, 0)
    if job.summed.rank == 0:
        append(&job.summed, 1, 0)
    job.keeps_columns, job.keeps_rows = total.stride[0] != 0, total.stride[1] != 0
    return terms


cdef int skip_last_copy(Job *blocks) noexcept:
    """Returns the slot of the first result's terms. If they are written too, it is that one."""
    cdef ptrdiff_t size = blocks.itemsize
    cdef const Step *last = &blocks.steps[blocks.step_count - 1]
    if strcmp(blocks.table.operations[last.operation].name, "copy"):
        return 0
    if last.slots[1] >= blocks.result_count or not blocks.operands[last.slots[1]].in_place:
        return 0
    cdef const Operand *copied = &blocks.operands[last.slots[1]]
    if blocks.rows > 1 and (blocks.across > 1 or copied.stride[1] != blocks.columns * size):
        return 0
    blocks.step_count -= 1
    choose_fetchers(blocks)
    return last.slots[1]


def evaluate_and_sum(program, inputs, targets, double scale):
    """``Program.evaluate_several``, where some targets are shapes.

    The shapes are all the same, and have the operands' axes. Such a result is summed along those of
    size 1, and multiplied by ``scale``.
    """
    cdef Job blocks
    cdef Sums job
    cdef Block partial = None
    cdef int i
    require(len({each for each in targets if type(each) is tuple}) == 1, "sums of one shape")
    results = plan(program, &blocks, tuple(inputs), tuple(targets))
    require(blocks.blocks > 0, "operands with elements")
    job.map, job.scale, job.count = &blocks, scale, 0
    job.adder, job.merger = reducer(REDUCE_SUM, blocks.itemsize), reducer(REDUCE_SUM, 8)
    for i in range(blocks.result_count):
        if blocks.operands[i].is_sum:
            job.slots[job.count] = job.terms[job.count] = i
            job.count += 1
    if job.slots[0] == 0:
        job.terms[0] = skip_last_copy(&blocks)
    cdef const Operand *total = &blocks.operands[job.slots[0]]
    cdef ptrdiff_t terms = sort_blocks(&job, &blocks, total), used = blocks.scratch_bytes
    cdef Size size = totals_of(&job, Size(blocks.rows, blocks.columns))
    job.room = round_up(size.rows * size.columns * sizeof(double), 64)
    job.totals = reserve(&used, job.count * job.room)
    # A dear term counts as up to four of a plain sum's, which take half a cycle.
    terms = clamp(<ptrdiff_t>(2 * blocks.cycles / total.distinct), terms, 4 * terms)
    job.parts = min(parts_for(total.distinct, terms, job.kept.size), job.summed.size)
    job.tasks = min(job.kept.size * job.parts, useful_tasks(blocks.cycles, 8))
    if job.parts > 1:
        partial = allocate(job.kept.size * job.parts * job.count * job.room)
        job.partial = partial.data
    run(sum_task, &job, job.tasks, used)
    if job.parts > 1:
        run(merge_task, &job, 1, used)
    return results
