"""Runs a short elementwise program over arrays of any strides, in blocks that fit the first cache.

The axes are put in the result's memory order, and merged where every array allows it. A block is
a few rows of the innermost two. Operations read an array in place if its rows are dense, and
otherwise from a buffer that it is broadcast, transposed or gathered into.
"""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint64_t
from libc.string cimport memset

from nnkit._ext.arithmetic cimport ceil_div, cut, reserve, round_up
from nnkit._ext.family cimport table_for
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.runtime cimport primitives
from nnkit._ext.schedule cimport Schedule, submit, tasks_of
from nnkit._ext.tensor cimport C_ORDER, require

import numpy as np

from nnkit._ext.tensor import empty


cdef extern from *:
    void __builtin_prefetch(const void *address, int write, int locality) nogil


cdef enum:
    TRANSPOSED_COLUMNS = 32
    UNBUFFERED_BLOCKS = 4  # how much larger a block is if it need not fit the first-level cache
    SHORT_ROW = 4
    LONG_ROW = 48
    SHARED_BLOCKS = 8  # how many blocks of one job a task does before it turns to the next

cdef object ndarray = np.ndarray, BOOL = np.dtype(bool), HALF = np.dtype(np.float16)
cdef tuple FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


cdef struct Batch:
    const Job *jobs
    ptrdiff_t count, tasks


cdef Size locate(const Job *job, ptrdiff_t block, ptrdiff_t *index) noexcept nogil:
    """Finds the index of a block's first element, and returns its size."""
    cdef int axis
    index[0], block = block % job.across * job.columns, block // job.across
    index[1], block = block % job.down * job.rows, block // job.down
    for axis in range(2, job.ndim):
        index[axis], block = block % job.extent[axis], block // job.extent[axis]
    return Size(min(job.rows, job.extent[1] - index[1]), min(job.columns, job.extent[0] - index[0]))


cdef Strided view_at(const Job *job, const Operand *operand, const ptrdiff_t *index) noexcept nogil:
    cdef char *data = operand.data
    cdef int axis
    for axis in range(job.ndim):
        data += index[axis] * operand.stride[axis]
    return Strided(data, operand.stride[1], operand.stride[0], operand.itemsize)


cdef inline Rows read_block(
    const Job *job, const Operand *operand, Strided view, Rows buffer, Size block
) noexcept nogil:
    """Brings an input's block into its buffer."""
    cdef ptrdiff_t column, size = job.itemsize
    if job.is_flat and operand.distinct > 1 and not is_one_run(job, operand):
        job.table.flatten(&view, buffer.data, block.rows, block.columns)
    elif view.column_stride and block.rows > SHORT_ROW and is_dense_along(job, operand, 1):
        for column in range(block.columns):
            prefetch(view.data + column * view.column_stride + block.rows * size, block.rows * size)
        job.simd.transpose(
            view.data, view.column_stride, block.columns, block.rows, buffer.data,
            buffer.row_stride, False,
        )
    else:
        return job.table.read(&view, buffer.data, block.rows, block.columns)
    return buffer


cdef Size run_block(const Job *job, ptrdiff_t number, Buffered *held, char *scratch) noexcept nogil:
    """Tells in ``held`` where the results lie, and what the inputs' buffers hold. For a broadcast
    input, the task's next block is often the same."""
    cdef Rows values[MAX_SLOTS]
    cdef Rows ahead[MAX_STEPS][AHEAD]
    cdef int fetched[MAX_STEPS]
    cdef Rows later
    cdef ptrdiff_t index[MAX_AXES]
    cdef Strided view
    cdef const Operand *operand
    cdef Size block = locate(job, number, index)
    cdef bint is_same_size = block.rows == held.size.rows and block.columns == held.size.columns
    cdef int i
    held.size = block
    for i in range(job.slot_count):
        values[i] = Rows(scratch + job.buffer[i], block.columns * job.itemsize, -1)
    memset(fetched, 0, job.step_count * sizeof(int))
    for i in range(job.operand_count - 1, -1, -1):
        operand = &job.operands[i]
        view = view_at(job, operand, index)
        if operand.in_place:
            later = values[i] = Rows(view.data, view.row_stride, -1)
            if operand.fetcher >= 0:
                later.data += job.next_step * operand.stride[job.next_axis]
                ahead[operand.fetcher][fetched[operand.fetcher]] = later
                fetched[operand.fetcher] += 1
        elif i >= job.result_count:
            if not is_same_size or view.data != held.source[i]:
                held.source[i] = view.data
                held.values[i] = read_block(job, operand, view, values[i], block)
            values[i] = held.values[i]
    for i in range(job.step_count):
        while 0 < fetched[i] < AHEAD:  # a step takes none, or all three
            ahead[i][fetched[i]] = ahead[i][0]
            fetched[i] += 1
        job.table.operations[job.steps[i].operation].run(
            values, job.steps[i].slots, &ahead[i][0] if fetched[i] else NULL, block.rows,
            block.columns,
        )
    for i in range(job.result_count):
        held.values[i] = values[i]
        if not (job.operands[i].in_place or job.operands[i].is_sum):
            view = view_at(job, &job.operands[i], index)
            job.table.write(&view, values[i].data, block.rows, block.columns)
    return block


cdef inline void prefetch(const char *start, ptrdiff_t size) noexcept nogil:
    cdef ptrdiff_t offset
    for offset in range(0, size, 64):
        __builtin_prefetch(start + offset, 0, 2)


cdef inline bint is_dense_along(const Job *job, const Operand *operand, int axis) noexcept nogil:
    cdef bint is_plain = operand.aligned and not operand.is_sum
    return is_plain and operand.stride[axis] == operand.itemsize == job.itemsize


cdef inline bint is_one_run(const Job *job, const Operand *operand) noexcept nogil:
    """Tells whether its rows are dense and adjacent."""
    cdef ptrdiff_t size = operand.itemsize
    return operand.stride[0] == size and operand.stride[1] == job.extent[0] * size


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Batch *batch = <Batch *>pointer
    cdef const Job *job
    cdef ptrdiff_t i, block, tasks = batch.tasks
    cdef uint64_t mode = 0
    cdef Buffered held
    for i in range(batch.count):
        job, held.size = &batch.jobs[i], Size(0, 0)
        if job.needs_denormals:
            mode = job.table.keep_denormals()
        for block in range(cut(job.blocks, tasks, index), cut(job.blocks, tasks, index + 1)):
            run_block(job, block, &held, scratch)
        if job.needs_denormals:
            job.table.set_float_mode(mode)


cdef int run_jobs(const Job *jobs, ptrdiff_t count, Schedule schedule=None, kept=None) except -1:
    """A task does the same share of every job, so interleaved results meet in the cache."""
    cdef ptrdiff_t i, blocks = 0, scratch_bytes = 0
    cdef double cycles = 0
    for i in range(count):
        blocks, cycles = blocks + jobs[i].blocks, cycles + jobs[i].cycles
        scratch_bytes = max(scratch_bytes, jobs[i].scratch_bytes)
    cdef Batch batch = Batch(jobs, count, min(blocks, tasks_of(schedule, cycles, 8)))
    if count > 1:
        batch.tasks = max(batch.tasks, blocks // count // SHARED_BLOCKS)
    return submit(schedule, task, &batch, sizeof(batch), batch.tasks, scratch_bytes, kept)


cdef int set_array(Job *job, Operand *operand, array, int flags) except -1:
    """Describes an array, and broadcasts the job's shape with its own."""
    cdef Py_buffer view
    cdef int axis
    cdef ptrdiff_t extent
    cdef bint fits = True
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES | flags)
    cdef size_t offsets = <size_t>view.buf
    operand.data, operand.itemsize, operand.distinct = <char *>view.buf, view.itemsize, 1
    operand.is_sum = False
    for axis in range(job.ndim):
        extent = view.shape[view.ndim - 1 - axis] if axis < view.ndim else 1
        operand.stride[axis] = view.strides[view.ndim - 1 - axis] if extent > 1 else 0
        offsets |= operand.stride[axis]
        operand.distinct *= extent if operand.stride[axis] else 1
        if extent != 1:
            fits &= job.extent[axis] == 1 or job.extent[axis] == extent
            job.extent[axis] = extent
    operand.aligned = offsets & (view.itemsize - 1) == 0
    PyBuffer_Release(&view)
    return require(fits, "shapes that broadcast")


cdef void set_number(const Job *job, Operand *operand, double value) noexcept:
    cdef int axis
    if job.itemsize == 4:
        operand.number.float32 = <float>value
    else:
        operand.number.float64 = value
    operand.data, operand.itemsize = <char *>&operand.number, job.itemsize
    operand.distinct, operand.aligned, operand.is_sum = 1, True, False
    for axis in range(job.ndim):
        operand.stride[axis] = 0


cdef int lies_inside(const Job *job, int a, int b, int first, int stop) noexcept:
    """1 if axis ``a`` has the shorter stride in the largest operand that has both, and -1 if the
    longer. 0 if none has both."""
    cdef const Operand *operand
    cdef ptrdiff_t largest = 0
    cdef int i, verdict = 0
    for i in range(first, stop):
        operand = &job.operands[i]
        if operand.stride[a] and operand.stride[b] and operand.distinct > largest:
            largest = operand.distinct
            verdict = 1 if abs(operand.stride[a]) < abs(operand.stride[b]) else -1
    return verdict


cdef bint sort_axes(const Job *job, int *order, int first, int stop) noexcept:
    """Lists the axes in the memory order of those operands. Tells whether that is C order."""
    cdef int axis, i, place, verdict
    cdef bint is_c_order = True
    for axis in range(job.ndim):
        place = axis
        for i in range(axis - 1, -1, -1):
            verdict = lies_inside(job, axis, order[i], first, stop)
            if verdict < 0:
                break
            if verdict > 0:
                place, is_c_order = i, False
        for i in range(axis, place, -1):
            order[i] = order[i - 1]
        order[place] = axis
    return is_c_order


cdef tuple shape_of(const Job *job):
    cdef int axis
    return tuple([job.extent[axis] for axis in range(job.ndim - 1, -1, -1)])


cdef new_result(Job *job, int slot, const int *order, bint is_c_order, dtype, tuple shape=None):
    """Its shape is the job's, or one that broadcasts to it."""
    cdef ptrdiff_t stride = dtype.itemsize
    cdef double size = stride  # cannot overflow
    cdef int axis
    if shape is None:
        shape = shape_of(job)
    else:
        require(len(shape) == job.ndim, "a sum with the operands' axes")
        for axis in range(job.ndim):
            require(shape[job.ndim - 1 - axis] in (1, job.extent[axis]), "a sum's shape")
    for axis in range(job.ndim):
        size *= job.extent[axis]
    if is_c_order or not 0 < size < 2.0**62:
        array = empty(shape, dtype, C_ORDER)
    else:
        strides = [0] * job.ndim
        for axis in range(job.ndim):
            strides[job.ndim - 1 - order[axis]] = stride
            stride *= <ptrdiff_t>shape[job.ndim - 1 - order[axis]]
        array = ndarray(shape, dtype, allocate(stride), 0, strides)
    set_array(job, &job.operands[slot], array, PyBUF_WRITABLE)
    return array


cdef void take_axes(Job *job, const int *axes, int count) noexcept:
    """Keeps those axes, in that order. -1 stands for a new one of extent 1."""
    cdef ptrdiff_t values[MAX_AXES]
    cdef ptrdiff_t *row
    cdef int i, axis
    for i in range(-1, job.operand_count):
        row = &job.extent[0] if i < 0 else &job.operands[i].stride[0]
        for axis in range(count):
            values[axis] = row[axes[axis]] if axes[axis] >= 0 else 1 if i < 0 else 0
        for axis in range(count):
            row[axis] = values[axis]
    job.ndim = count


cdef bint continues(const Job *job, int inner, int outer) noexcept:
    cdef int i
    for i in range(job.operand_count):
        if job.operands[i].stride[outer] != job.operands[i].stride[inner] * job.extent[inner]:
            return False
    return True


cdef void merge_axes(Job *job, const int *order) noexcept:
    """Leaves as few axes as describe the operands, but at least two."""
    cdef int kept[MAX_AXES]
    cdef int i, count = 0
    kept[0] = kept[1] = -1
    for i in range(job.ndim):
        if count and continues(job, kept[count - 1], order[i]):
            job.extent[kept[count - 1]] *= job.extent[order[i]]
        elif job.extent[order[i]] > 1:
            kept[count] = order[i]
            count += 1
    take_axes(job, kept, max(count, 2))


cdef bint face_transposed_operand(Job *job) noexcept:
    """If an operand is dense along an outer axis, makes that the rows' axis and returns True."""
    cdef int axes[MAX_AXES]
    cdef int i, axis, other, place
    for i in range(job.result_count, job.operand_count):
        for axis in range(1, job.ndim):
            if job.operands[i].stride[0] and is_dense_along(job, &job.operands[i], axis):
                # An axis that would leave the blocks tiny comes next after them, for the cache.
                is_tiny = job.extent[axis] <= SHORT_ROW and job.extent[0] < LONG_ROW
                place = 2 if is_tiny and axis > 1 else 1
                for other in range(job.ndim):
                    axes[other] = other - (place < other <= axis)
                axes[place] = axis
                take_axes(job, axes, job.ndim)
                return place == 1
    return False


cdef bint can_flatten(const Job *job, double size) noexcept:
    """Rows of a few elements would leave the vectors empty. Tells whether a block can be one long
    row instead, once the inputs that are sliced or broadcast have been copied out."""
    cdef const Operand *operand
    cdef bint pays = job.extent[0] > SHORT_ROW  # shorter ones are turned if all are broadcast
    cdef int i
    if job.extent[0] * job.itemsize >= VECTOR_BYTES or job.extent[1] < 4 * SHORT_ROW:
        return False
    for i in range(job.operand_count):
        operand = &job.operands[i]
        pays |= operand.distinct == size
        if operand.is_sum or operand.distinct == 1 or is_one_run(job, operand):
            continue
        if i < job.result_count or not operand.aligned or operand.itemsize != job.itemsize:
            return False
        if operand.stride[0] not in (0, job.itemsize):
            return False
    return pays


cdef bint turn_short_rows(Job *job) noexcept:
    """Makes the shortest rows the columns."""
    cdef int axes[MAX_AXES]
    cdef int i
    if job.extent[0] > SHORT_ROW or job.extent[1] < 4 * SHORT_ROW:
        return False
    for i in range(job.ndim):
        axes[i] = i if i > 1 else 1 - i
    # A block of a few short lines is too small, so it takes a longer axis for its rows.
    for i in range(2, job.ndim if job.extent[1] < LONG_ROW else 0):
        if job.extent[i] > SHORT_ROW:
            axes[1], axes[i] = i, 0
            break
    take_axes(job, axes, job.ndim)
    return True


cdef bint needs_no_buffers(const Job *job) noexcept:
    """Tells whether a job is one step on operands that it reads where they lie, or repeats."""
    cdef int i
    for i in range(job.operand_count):
        if not is_dense_along(job, &job.operands[i], 0):
            if i < job.result_count or job.operands[i].stride[0]:
                return False
    return job.step_count == 1


cdef void take_longer_rows_axis(Job *job, ptrdiff_t tiny_bytes) noexcept:
    """A few heads would make tiny blocks, so they change places with the steps."""
    cdef int axes[MAX_AXES]
    cdef int i
    if job.ndim < 3 or job.extent[2] <= job.extent[1]:
        return
    if job.extent[0] * job.extent[1] * job.itemsize <= tiny_bytes:
        for i in range(job.ndim):
            axes[i] = 3 - i if i in (1, 2) else i
        take_axes(job, axes, job.ndim)


cdef bint needs_fetching(const Job *job, const Operand *operand) noexcept:
    """One step over adjacent rows never rests, and the hardware's prefetcher serves it better."""
    if job.step_count == 1 and (job.rows == 1 or operand.stride[1] == job.columns * job.itemsize):
        return False
    is_stream = operand.distinct > job.rows * job.columns and (operand.stride[1] or job.across > 1)
    return is_stream and operand.in_place


cdef void choose_fetchers(Job *job) noexcept:
    """Memory must never rest, so each operand goes to the step with the most time to spare."""
    cdef int counts[MAX_STEPS]
    cdef int i, step
    cdef double spare, most
    cdef Operand *operand
    memset(counts, 0, job.step_count * sizeof(int))
    for i in range(job.operand_count):
        operand = &job.operands[i]
        operand.fetcher, most = -1, 0
        if not needs_fetching(job, operand):
            continue
        for step in range(job.step_count):
            spare = job.table.operations[job.steps[step].operation].cycles / (counts[step] + 1.0)
            if counts[step] < AHEAD and spare >= most:
                operand.fetcher, most = step, spare
        if operand.fetcher >= 0:
            counts[operand.fetcher] += 1


cdef void reserve_buffers(Job *job, ptrdiff_t size) noexcept:
    cdef Operand *operand
    cdef bint is_number
    cdef int i
    for i in range(job.operand_count):
        operand = &job.operands[i]
        operand.in_place = is_dense_along(job, operand, 0)
        operand.in_place &= not job.is_flat or is_one_run(job, operand)
        is_number = i >= job.result_count and operand.distinct == 1
        is_number &= operand.itemsize == job.itemsize
        job.buffer[i] = reserve(
            &job.scratch_bytes, 0 if operand.in_place else REPEATED_BYTES if is_number else size
        )
    for i in range(job.operand_count, job.slot_count):
        job.buffer[i] = reserve(&job.scratch_bytes, size)


cdef void cut_into_blocks(Job *job, const int *order) noexcept:
    cdef ptrdiff_t most = BLOCK_BYTES // job.itemsize, widest = most, block_bytes = BLOCK_BYTES
    cdef double size = 1
    cdef int i, axis
    for axis in range(job.ndim):
        size *= job.extent[axis]
    job.blocks, job.scratch_bytes, job.cycles = 0, 0, size / 3
    for i in range(job.step_count):
        job.cycles += size * job.table.operations[job.steps[i].operation].cycles / 8
    if size == 0:
        return
    merge_axes(job, order)
    job.is_flat = can_flatten(job, size)
    if job.is_flat:
        pass
    elif turn_short_rows(job):
        widest = most // min(job.extent[1], <ptrdiff_t>SHORT_ROW) // 16 * 16
    elif face_transposed_operand(job):
        widest = max(<ptrdiff_t>TRANSPOSED_COLUMNS, most // round_up(job.extent[1], 16) // 16 * 16)
    elif needs_no_buffers(job):
        block_bytes, widest = UNBUFFERED_BLOCKS * BLOCK_BYTES, UNBUFFERED_BLOCKS * most
        take_longer_rows_axis(job, BLOCK_BYTES // 2)
    else:
        take_longer_rows_axis(job, BLOCK_BYTES // 8)
    job.columns = min(job.extent[0], widest)
    # An operand that is broadcast along the rows takes a few vectors for each.
    cdef ptrdiff_t row_bytes = max(job.columns * job.itemsize, 0 if job.is_flat else REPEATED_BYTES)
    job.rows = min(job.extent[1], block_bytes // row_bytes)
    reserve_buffers(job, job.rows * row_bytes + (REPEATED_BYTES if job.is_flat else 0))
    job.across, job.down = ceil_div(job.extent[0], job.columns), ceil_div(job.extent[1], job.rows)
    job.next_axis = 0 if job.across > 1 else 1 if job.down > 1 or job.ndim == 2 else 2
    job.next_step = step_along(job, job.next_axis)
    choose_fetchers(job)
    job.blocks = job.across * job.down
    for axis in range(2, job.ndim):
        job.blocks *= job.extent[axis]


def empty_like(array, tuple shape not None, dtype=None):
    """Returns an uninitialised array of the same rank and memory order, and by default dtype."""
    cdef Job job
    cdef int order[MAX_AXES]
    cdef int axis
    require(array.ndim == len(shape) <= MAX_AXES and min(shape, default=0) >= 0, "a like shape")
    dtype = array.dtype if dtype is None else dtype
    job.ndim = len(shape)
    for axis in range(job.ndim):
        job.extent[axis] = 1
    set_array(&job, &job.operands[1], array, 0)
    cdef bint is_c_order = sort_axes(&job, order, 1, 2)
    for axis in range(job.ndim):
        job.extent[axis] = shape[job.ndim - 1 - axis]
    return new_result(&job, 0, order, is_c_order, dtype)


@cython.final
cdef class Program:
    """A list of steps (operation's name, result's slot, arguments' slots).

    The first slots are the results, and only the last step writes slot 0. The inputs follow, then
    the constants, then the temporaries. float16 is computed in float32.
    """

    cdef Code code

    def __cinit__(self, int inputs, constants, steps, int results=1):
        cdef const Operation *operations = (<const MapTable *>table_for(4)).operations
        cdef Code *code = &self.code
        cdef int i, k, operands = results + inputs + len(constants)
        require(0 < results <= MAX_RESULTS, "a program of fewer results")
        require(inputs > 0 and operands <= MAX_OPERANDS, "a program of fewer operands")
        require(0 < len(steps) <= MAX_STEPS, "a program of fewer steps")
        code.step_count, code.result_count, code.input_count = len(steps), results, inputs
        code.operand_count = code.slot_count = operands
        for i, constant in enumerate(constants):
            code.constants[i] = constant
        known = set(range(results, operands))
        for i, (name, result, arguments) in enumerate(steps):
            k = 0
            while operations[k].name != NULL and operations[k].name.decode() != name:
                k += 1
            require(operations[k].name != NULL, "operations that it knows")
            require(len(arguments) == operations[k].arguments, "each operation's arguments")
            require(known.issuperset(arguments), "arguments that have been computed")
            is_last = i == code.step_count - 1
            is_free = 0 < result < results or operands <= result < MAX_SLOTS
            require(result == 0 if is_last else is_free, "a free slot")
            code.needs_denormals |= operations[k].needs_denormals
            known.add(result)
            code.steps[i].operation, code.slot_count = k, max(code.slot_count, result + 1)
            for k, slot in enumerate((result, *arguments)):
                code.steps[i].slots[k] = slot
        require(known.issuperset(range(results)), "a step for each result")

    cdef int start(self, Job *job, like, tuple inputs, int results=1) except -1:
        """Describes all but the results, which have the dtype of ``like`` and at least its rank."""
        cdef Code *code = &self.code
        cdef int i
        dtype = like.dtype
        require(len(inputs) == code.input_count, "the program's number of inputs")
        require(results == code.result_count, "the program's number of results")
        job.result_count, job.needs_denormals = results, code.needs_denormals
        job.itemsize, job.ndim = dtype.itemsize, like.ndim
        if job.itemsize == 2 and dtype == HALF:
            job.itemsize = 4
        job.table, job.simd = <const MapTable *>table_for(job.itemsize), primitives(job.itemsize)
        job.steps, job.step_count = &code.steps[0], code.step_count
        job.operand_count, job.slot_count = code.operand_count, code.slot_count
        for x in inputs:
            if x is not like and not isinstance(x, (float, int)):
                if x.dtype is not dtype and x.dtype not in (BOOL, dtype):
                    is_half = x.dtype == HALF and job.itemsize == 4
                    require(is_half or x.dtype in FLOATS, "floats or bools")
                    job.needs_denormals = True  # those of float32 are normal in float64
                job.ndim = max(job.ndim, <int>x.ndim)
        require(job.ndim <= MAX_AXES, "fewer axes")
        for i in range(job.ndim):
            job.extent[i] = 1
        for i, x in enumerate(inputs):
            if isinstance(x, (float, int)):
                set_number(job, &job.operands[results + i], x)
            else:
                set_array(job, &job.operands[results + i], x, 0)
        for i in range(code.operand_count - results - code.input_count):
            set_number(job, &job.operands[results + code.input_count + i], code.constants[i])
        return 0

    def evaluate(self, first, tuple others not None):
        """Returns the result, in the memory order of the largest input; of equals, the first."""
        cdef Job job
        cdef int order[MAX_AXES]
        self.start(&job, first, (first,) + others)
        cdef bint is_c_order = sort_axes(&job, order, 1, 1 + self.code.input_count)
        result = new_result(&job, 0, order, is_c_order, first.dtype)
        cut_into_blocks(&job, order)
        run_jobs(&job, 1)
        return result

    cdef int aim(self, Job *job, target, tuple inputs) except -1:
        cdef int order[MAX_AXES]
        self.start(job, target, inputs)
        set_array(job, &job.operands[0], target, PyBUF_WRITABLE)
        require(shape_of(job) == target.shape, "inputs that broadcast to the target")
        sort_axes(job, order, 0, 1)
        cut_into_blocks(job, order)
        return 0

    def evaluate_into(self, target, tuple inputs not None):
        """Writes the result to ``target``, which may be an input but overlaps none otherwise."""
        cdef Job job
        self.aim(&job, target, inputs)
        run_jobs(&job, 1)

    def evaluate_several(self, inputs, targets):
        """Returns several results. Each has a target as for ``evaluate_into``, or None."""
        cdef Job job
        require(tuple not in map(type, targets), "no sums")
        results = plan(self, &job, tuple(inputs), tuple(targets))
        run_jobs(&job, 1)
        return results


cdef tuple plan(program, Job *job, tuple inputs, tuple targets):
    """Returns the results that the job is to fill. A target is an array, None for a new one, or the
    shape of a new one that is a sum."""
    cdef int order[MAX_AXES]
    cdef int i, count = len(targets)
    cdef Program own = <Program?>program
    require(len(inputs) > 0, "an input")
    own.start(job, inputs[0], inputs, count)
    cdef bint is_c_order = sort_axes(job, order, count, count + own.code.input_count)
    results, dtype = list(targets), inputs[0].dtype
    for i, target in enumerate(targets):
        if isinstance(target, ndarray):
            require(target.shape == shape_of(job) and target.dtype == dtype, "a target that fits")
            set_array(job, &job.operands[i], target, PyBUF_WRITABLE)
        else:
            results[i] = new_result(job, i, order, is_c_order, dtype, target)
            job.operands[i].is_sum = target is not None
    cut_into_blocks(job, order)
    return tuple(results)


def evaluate_each(tuple calls not None, Schedule schedule=None):
    """``evaluate_into`` for each (program, target, inputs), where the targets part one array."""
    cdef Block jobs = allocate(max(len(calls), 1) * sizeof(Job))
    cdef ptrdiff_t i
    for i, (program, target, inputs) in enumerate(calls):
        require(program is not None and inputs is not None, "programs and their inputs")
        (<Program?>program).aim(<Job *>jobs.data + i, target, <tuple?>inputs)
    run_jobs(<Job *>jobs.data, len(calls), schedule, (calls, jobs))


cdef const Code *code_of(program) except NULL:
    return &(<Program?>program).code


cdef const MapTable *map_table(ptrdiff_t itemsize) except NULL:
    return <const MapTable *>table_for(itemsize)
