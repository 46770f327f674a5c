"""Batch normalization's per-channel sums and maps.

The arrays are channels-last, or *planar*: one sample in C order, whose channels go to tasks whole.
"""

from libc.string cimport memset

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut, round_up
from nnkit._ext.axis_norm cimport channel_function
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.primitives cimport (
    CHANNEL_AFFINE, CHANNEL_GRAD_SUMS, CHANNEL_MOMENTS, CHANNEL_NORM_GRAD, ChannelFunction,
    Channels,
)
from nnkit._ext.runtime cimport run
from nnkit._ext.tensor cimport CHANNELS_LAST, Dense, dense, elements, require

cdef enum:
    LEAST_TASK_BYTES = 128 << 10
    MOST_TASK_BYTES = 512 << 10  # long streams are quicker, if that leaves enough tasks
    ENOUGH_TASKS = 32
    LEAST_SUM_ROWS = 64  # so that a task's sums are small beside its rows
    MOST_SUM_TASKS = 256
    SLICE_CHANNELS = 256  # with too few rows, tasks share out the channels in multiples of these


cdef struct Job:
    Channels whole
    ChannelFunction function
    ptrdiff_t itemsize, blocks, slices  # of the rows, and of the channels
    int order
    bint planar
    double *sums  # two rows of channels for each block of rows, or NULL for a map


cdef char *like_x(const Job *job, array, bint writable) except? NULL:
    cdef Dense found = dense(array, writable)
    require(found.order & job.order and found.itemsize == job.itemsize, "one order and dtype")
    require(found.channels == job.whole.channels, "arrays of equal channels")
    require(found.batch * found.pixels == job.whole.rows, "arrays of one size")
    return found.data


cdef char *per_channel(const Job *job, array, bint writable) except? NULL:
    require(array is not None, "a value for each channel")
    return elements(array, job.whole.channels, job.itemsize, writable)


cdef Job describe(int operation, x) except *:
    cdef Job job
    cdef Dense found = dense(x, False)
    memset(&job, 0, sizeof(Job))
    job.itemsize, job.order = found.itemsize, found.order
    job.whole.rows, job.whole.channels = found.batch * found.pixels, found.channels
    job.whole.x, job.planar = found.data, not found.order & CHANNELS_LAST
    cdef ptrdiff_t size = found.size * found.itemsize
    cdef ptrdiff_t tasks = min(ceil_div(size, LEAST_TASK_BYTES), <ptrdiff_t>ENOUGH_TASKS)
    tasks = max(tasks, round_up(size // MOST_TASK_BYTES, ENOUGH_TASKS))
    job.function = channel_function(operation, found.itemsize, job.planar)
    if job.planar:
        require(found.batch == 1, "channels-last arrays, or one sample")
        job.whole.stride = found.pixels * found.itemsize
        job.blocks, job.slices = 1, min(found.channels, tasks)
    else:
        job.whole.stride = found.channels * found.itemsize
        job.blocks, job.slices = min(job.whole.rows, tasks), 1
    return job


cdef int set_tail(Job *job, tuple tail) except -1:
    """``tail`` is None or (scale, shift, residual, low, high), for channels-last arrays."""
    if tail is None:
        return 0
    scale, shift, residual, job.whole.tail.low, job.whole.tail.high = tail
    require(not job.planar, "a channels-last array")
    job.whole.is_clipped = True
    if job.whole.gy != NULL:
        job.whole.tail.scale = per_channel(job, scale, False)
        job.whole.tail.shift = per_channel(job, shift, False)
    elif residual is not None:
        job.whole.tail.residual = like_x(job, residual, False)
    return 0


cdef inline char *past(const char *data, ptrdiff_t offset) noexcept nogil:
    return NULL if data == NULL else <char *>data + offset


cdef void task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """One block of the rows, in one slice of the channels."""
    cdef const Job *job = <Job *>pointer
    cdef Channels part = job.whole
    cdef ptrdiff_t block = index // job.slices, row = cut(part.rows, job.blocks, block)
    cdef ptrdiff_t first = first_channel(job, index % job.slices), skipped = first * job.itemsize
    cdef ptrdiff_t offset = first * part.stride if job.planar else row * part.stride + skipped
    part.rows = cut(part.rows, job.blocks, block + 1) - row
    part.channels = first_channel(job, index % job.slices + 1) - first
    part.x, part.gy, part.out = part.x + offset, past(part.gy, offset), past(part.out, offset)
    part.center, part.gy_scale = past(part.center, skipped), past(part.gy_scale, skipped)
    part.scale, part.shift = past(part.scale, skipped), past(part.shift, skipped)
    part.tail.scale = past(part.tail.scale, skipped)
    part.tail.shift = past(part.tail.shift, skipped)
    part.tail.residual = past(part.tail.residual, offset)
    if job.sums != NULL:
        part.out, part.first = scratch, job.sums + 2 * block * job.whole.channels + first
        part.second = part.first + job.whole.channels
        memset(part.first, 0, part.channels * sizeof(double))
        memset(part.second, 0, part.channels * sizeof(double))
    job.function(&part)


cdef inline ptrdiff_t first_channel(const Job *job, ptrdiff_t slice) noexcept nogil:
    cdef ptrdiff_t channels = job.whole.channels, granule = 1 if job.planar else SLICE_CHANNELS
    return min(cut(ceil_div(channels, granule), job.slices, slice) * granule, channels)


cdef Block sum_blocks(Job *job):
    """Sums blocks of rows. Their number follows from the shape alone, and so do the bits."""
    cdef ptrdiff_t tasks = job.blocks
    if not job.planar:
        job.blocks = clamp(min(tasks, job.whole.rows // LEAST_SUM_ROWS), 1, MOST_SUM_TASKS)
        job.slices = clamp(job.whole.channels // SLICE_CHANNELS, 1, tasks // job.blocks)
    cdef Block sums = allocate(2 * job.blocks * job.whole.channels * sizeof(double))
    job.sums = <double *>sums.data
    run(task, job, job.blocks * job.slices, 0 if job.planar else job.whole.stride)
    return sums


cdef void add_blocks(const Job *job) noexcept:
    cdef ptrdiff_t block, i, size = 2 * job.whole.channels
    for block in range(1, job.blocks):
        for i in range(size):
            job.sums[i] += job.sums[block * size + i]


cdef void merge_moments(const Job *job) noexcept:
    """Chan's formula, which merges means and sums of squared deviations without cancellation."""
    cdef ptrdiff_t block, c, before, rows, channels = job.whole.channels
    cdef double gap, share
    cdef double *other
    for block in range(1, job.blocks):
        before = cut(job.whole.rows, job.blocks, block)
        rows = cut(job.whole.rows, job.blocks, block + 1) - before
        other, share = job.sums + 2 * block * channels, <double>rows / (before + rows)
        for c in range(channels):
            gap = other[c] - job.sums[c]
            job.sums[c] += gap * share
            job.sums[channels + c] += other[channels + c] + gap * gap * share * before


cdef int write(const Job *job, int which, double scale, array) except -1:
    """The array may be float64 whatever ``x`` is."""
    cdef ptrdiff_t itemsize = array.itemsize
    require(itemsize in (job.itemsize, 8), "results in the input's dtype or in float64")
    cdef char *out = elements(array, job.whole.channels, itemsize, True)
    cdef const double *values = job.sums + which * job.whole.channels
    cdef ptrdiff_t c
    for c in range(job.whole.channels):
        if itemsize == 4:
            (<float *>out)[c] = values[c] * scale
        else:
            (<double *>out)[c] = values[c] * scale
    return 0


def moments(x, mean, variance):
    """Writes each channel's mean and biased variance."""
    cdef Job job = describe(CHANNEL_MOMENTS, x)
    require(job.whole.rows > 0, "values to average")
    _sums = sum_blocks(&job)
    merge_moments(&job)
    write(&job, 0, 1, mean)
    write(&job, 1, 1.0 / job.whole.rows, variance)


def grad_sums(x, gy, center, plain, weighted, tuple tail=None):
    """Writes each channel's sums of ``gy`` and of ``gy * (x - center)``."""
    cdef Job job = describe(CHANNEL_GRAD_SUMS, x)
    job.whole.gy, job.whole.center = like_x(&job, gy, False), per_channel(&job, center, False)
    set_tail(&job, tail)
    _sums = sum_blocks(&job)
    add_blocks(&job)
    write(&job, 0, 1, plain)
    write(&job, 1, 1, weighted)


def affine(x, center, scale, shift, gy, gy_scale, out, tuple tail=None):
    """Writes ``(x - center) * scale + shift``, plus ``gy * gy_scale`` unless ``gy`` is None."""
    cdef Job job = describe(CHANNEL_AFFINE if gy is None else CHANNEL_NORM_GRAD, x)
    job.whole.center = per_channel(&job, center, False)
    job.whole.scale = per_channel(&job, scale, False)
    job.whole.shift = per_channel(&job, shift, False)
    if gy is not None:
        job.whole.gy = like_x(&job, gy, False)
        job.whole.gy_scale = per_channel(&job, gy_scale, False)
    job.whole.out = like_x(&job, out, True)
    set_tail(&job, tail)
    run(task, &job, job.blocks * job.slices, 0)
