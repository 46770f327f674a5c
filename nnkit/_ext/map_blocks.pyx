"""Cuts an elementwise job into blocks that fit the first cache.

The axes are put in the result's memory order, and merged where every array allows it. A block is
a few rows of the innermost two, unless other axes fill the vectors better.
"""

from libc.string cimport memset

from nnkit._ext.arithmetic cimport ceil_div, reserve, round_up

cdef enum:
    TRANSPOSED_COLUMNS = 32
    UNBUFFERED_BLOCKS = 4  # how much larger a block is if it need not fit the first-level cache
    LONG_ROW = 48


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
        for i in range(axis - 1, job.needs_rows - 1, -1):
            verdict = lies_inside(job, axis, order[i], first, stop)
            if verdict < 0:
                break
            if verdict > 0:
                place, is_c_order = i, False
        for i in range(axis, place, -1):
            order[i] = order[i - 1]
        order[place] = axis
    return is_c_order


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
        if count > job.needs_rows and continues(job, kept[count - 1], order[i]):
            job.extent[kept[count - 1]] *= job.extent[order[i]]
        elif job.extent[order[i]] > 1 or i < job.needs_rows:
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
    """Each step would spend more on a short row's loop than on its vectors. Tells whether a block
    can be one long row instead, once the inputs that are sliced or broadcast are copied out."""
    cdef const Operand *operand
    cdef bint pays = job.extent[0] > SHORT_ROW  # shorter ones are turned if all are broadcast
    cdef int i
    if job.extent[0] * job.itemsize >= REPEATED_BYTES or job.extent[1] < 4 * SHORT_ROW:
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
    """One step over adjacent rows never rests, and the hardware's prefetcher serves it better. So
    it does a few short steps, unless a prefetch is only one instruction for each vector."""
    cdef bint is_narrow = job.simd.lanes * job.itemsize < 64
    cdef bint is_brief = job.step_count == 1 or (is_narrow and job.cycles < 1.4 * operand.distinct)
    if is_brief and (job.rows == 1 or operand.stride[1] == job.columns * job.itemsize):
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
    job.is_flat = not job.needs_rows and can_flatten(job, size)
    if job.is_flat:
        pass
    elif job.needs_rows:
        widest = job.extent[0]
        block_bytes = max(block_bytes, widest * job.itemsize)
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
    cdef ptrdiff_t row_bytes = job.columns * job.itemsize
    if row_bytes < REPEATED_BYTES and not job.is_flat:  # repeat_block writes whole vectors
        row_bytes = round_up(row_bytes, VECTOR_BYTES)
    job.rows = min(job.extent[1], block_bytes // row_bytes)
    reserve_buffers(job, job.rows * row_bytes + (REPEATED_BYTES if job.is_flat else 0))
    job.across, job.down = ceil_div(job.extent[0], job.columns), ceil_div(job.extent[1], job.rows)
    job.next_axis = 0 if job.across > 1 else 1 if job.down > 1 or job.ndim == 2 else 2
    job.next_step = step_along(job, job.next_axis)
    choose_fetchers(job)
    job.blocks = job.across * job.down
    for axis in range(2, job.ndim):
        job.blocks *= job.extent[axis]
