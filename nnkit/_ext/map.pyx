"""Runs a short elementwise program over arrays of any strides, in blocks that fit the first cache.

``map_blocks`` cuts the blocks. Operations read an array in place if its rows are dense, and
otherwise from a buffer that it is broadcast, transposed or gathered into.
"""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint64_t
from libc.string cimport memset

from nnkit._ext.arithmetic cimport cut
from nnkit._ext.family cimport table_for
from nnkit._ext.map_blocks cimport (
    AHEAD, MAX_AXES, MAX_RESULTS, MAX_SLOTS, SHORT_ROW, Operation, cut_into_blocks, is_dense_along,
    is_one_run, sort_axes,
)
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.runtime cimport primitives
from nnkit._ext.schedule cimport Schedule, submit, tasks_of
from nnkit._ext.tensor cimport C_ORDER, require

import numpy as np

from nnkit._ext.tensor import empty


cdef extern from *:
    void __builtin_prefetch(const void *address, int write, int locality) nogil


cdef enum:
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


def empty_like(array, tuple shape not None, dtype=None):
    """Returns an uninitialised array of the same rank and memory order, and by default dtype."""
    cdef Job job
    cdef int order[MAX_AXES]
    cdef int axis
    require(array.ndim == len(shape) <= MAX_AXES and min(shape, default=0) >= 0, "a like shape")
    dtype = array.dtype if dtype is None else dtype
    job.ndim, job.needs_rows = len(shape), False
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
            code.needs_rows |= operations[k].needs_rows
            reads_inputs = any([results <= slot < operands for slot in arguments])
            require(not (operations[k].needs_rows and reads_inputs), "rows that a step has written")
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
        job.itemsize, job.ndim, job.needs_rows = dtype.itemsize, like.ndim, code.needs_rows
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
        require(job.ndim > 0 or not job.needs_rows, "an axis")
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

    def evaluate(self, first, tuple others not None, bint gives_mask=False):
        """Returns the result, in the memory order of the largest input; of equals, the first."""
        cdef Job job
        cdef int order[MAX_AXES]
        self.start(&job, first, (first,) + others)
        cdef bint is_c_order = sort_axes(&job, order, 1, 1 + self.code.input_count)
        result = new_result(&job, 0, order, is_c_order, BOOL if gives_mask else first.dtype)
        job.needs_denormals |= gives_mask  # which differ from 0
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
