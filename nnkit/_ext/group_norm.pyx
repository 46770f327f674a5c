"""Group normalization: per-channel sums, a few numbers for each group, then a per-channel map.

A *part* shares no statistics with the rest: a channels-last sample, or in C order one group of a
sample. Its pixels are cut into blocks by the shape alone, so the threads do not change the bits.
"""

from cython cimport floating
from libc.math cimport sqrt
from libc.string cimport memset

from nnkit._ext.arithmetic cimport ceil_div, clamp, cut
from nnkit._ext.axis_norm cimport channel_function
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.primitives cimport (
    CHANNEL_AFFINE, CHANNEL_GRAD_SUMS, CHANNEL_MOMENTS, CHANNEL_NORM_GRAD, ChannelFunction,
    Channels,
)
from nnkit._ext.runtime cimport run, thread_count
from nnkit._ext.schedule cimport Schedule, submit
from nnkit._ext.tensor cimport CHANNELS_LAST, Dense, dense, elements, require

cdef enum:
    TASK_BYTES = 128 << 10
    LEAST_PIXELS = 256  # so that a block's sums are small beside it
    MOST_BLOCKS = 64

cdef enum Factor:  # the per-channel arrays of a part's map
    CENTER, SCALE, SHIFT, GY_SCALE, FACTORS


cdef struct Job:
    Dense x
    const char *gy  # NULL in the forward pass
    const char *gamma
    const char *beta
    char *out
    char *mean
    char *variance
    double *sums  # two rows of channels for each block of each part
    char *factors
    ChannelFunction reduce, map
    double eps
    ptrdiff_t parts, channels, group_size, blocks, tasks  # the channels and blocks of one part
    ptrdiff_t stride, pixel_stride
    bint by_group  # whether moments are taken of whole groups, each being one run of memory


cdef inline char *factor(const Job *job, ptrdiff_t part, Factor which) noexcept nogil:
    return job.factors + (part * FACTORS + which) * job.channels * job.x.itemsize


cdef inline double *sums_of(const Job *job, ptrdiff_t part, ptrdiff_t block) noexcept nogil:
    return job.sums + 2 * (part * job.blocks + block) * job.channels


cdef inline ptrdiff_t pixels_in(const Job *job, ptrdiff_t block) noexcept nogil:
    return cut(job.x.pixels, job.blocks, block + 1) - cut(job.x.pixels, job.blocks, block)


cdef Channels block_of(const Job *job, ptrdiff_t part, ptrdiff_t block) noexcept nogil:
    cdef Channels found
    memset(&found, 0, sizeof(found))
    cdef ptrdiff_t offset = part * job.channels * job.x.pixels * job.x.itemsize
    offset += cut(job.x.pixels, job.blocks, block) * job.pixel_stride
    found.rows, found.channels, found.stride = pixels_in(job, block), job.channels, job.stride
    found.x, found.out = job.x.data + offset, job.out + offset
    found.gy = job.gy + offset if job.gy != NULL else NULL
    found.center, found.scale = factor(job, part, CENTER), factor(job, part, SCALE)
    found.shift, found.gy_scale = factor(job, part, SHIFT), factor(job, part, GY_SCALE)
    found.first = sums_of(job, part, block)
    found.second = found.first + job.channels
    return found


cdef void repeat_means(const Job *job, const floating *means, floating *out) noexcept nogil:
    cdef ptrdiff_t group, c, size = job.group_size
    for group in range(job.channels // size):
        for c in range(group * size, (group + 1) * size):
            out[c] = means[group]


cdef void sum_block(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t part = index // job.blocks, groups = job.channels // job.group_size
    cdef Channels block = block_of(job, part, index % job.blocks)
    if job.gy != NULL and job.x.itemsize == 4:
        repeat_means(job, <float *>job.mean + part * groups, <float *>scratch)
    elif job.gy != NULL:
        repeat_means(job, <double *>job.mean + part * groups, <double *>scratch)
    block.center = block.out = scratch  # the gradient reads the first, and the moments the second
    if job.by_group:
        block.channels, block.rows = groups, job.group_size * job.x.pixels
        block.stride = block.rows * job.x.itemsize
    else:
        memset(block.first, 0, 2 * job.channels * sizeof(double))
    job.reduce(&block)


cdef (double, double) group_moments(
    const Job *job, ptrdiff_t part, ptrdiff_t group
) noexcept nogil:
    """Returns the mean and the sum of squared deviations, merged over channels and blocks."""
    cdef ptrdiff_t block, c, size = job.group_size, first = group * size
    cdef const double *sums = sums_of(job, part, 0)
    cdef double mean, pixels, gaps = 0, squares = 0, origin = sums[first]
    if job.by_group:
        return sums[group], sums[job.channels + group]
    for block in range(job.blocks):
        sums, pixels = sums_of(job, part, block), pixels_in(job, block)
        for c in range(first, first + size):
            gaps += (sums[c] - origin) * pixels
    mean = origin + gaps / (size * job.x.pixels)
    for block in range(job.blocks):
        sums, pixels = sums_of(job, part, block), pixels_in(job, block)
        for c in range(first, first + size):
            squares += sums[job.channels + c] + (sums[c] - mean) * (sums[c] - mean) * pixels
    return mean, squares


cdef void settle_moments(const Job *job, ptrdiff_t part, const floating *gamma) noexcept nogil:
    """Writes the part's statistics, and the factors of its map."""
    cdef ptrdiff_t group, c, size = job.group_size, groups = job.channels // size
    cdef const floating *beta = <floating *>job.beta + part * job.channels % job.x.channels
    cdef floating *center = <floating *>factor(job, part, CENTER)
    cdef floating *scale = <floating *>factor(job, part, SCALE)
    cdef floating *shift = <floating *>factor(job, part, SHIFT)
    cdef double mean, squares, variance
    cdef floating rounded, error, inv_std
    for group in range(groups):
        mean, squares = group_moments(job, part, group)
        rounded, variance = mean, squares / (size * job.x.pixels)
        (<floating *>job.mean)[part * groups + group] = rounded
        (<floating *>job.variance)[part * groups + group] = variance
        # What rounding takes from a large mean goes into the shift.
        error, inv_std = mean - rounded, 1 / sqrt(variance + job.eps)
        for c in range(group * size, (group + 1) * size):
            center[c], scale[c] = rounded, gamma[c] * inv_std
            shift[c] = beta[c] - error * scale[c]


cdef void settle_gradients(const Job *job, ptrdiff_t part, const floating *gamma) noexcept nogil:
    """Also leaves the part's share of the gradients of beta and gamma in its first block's sums."""
    cdef ptrdiff_t group, block, c, size = job.group_size, groups = job.channels // size
    cdef floating *center = <floating *>factor(job, part, CENTER)
    cdef floating *scale = <floating *>factor(job, part, SCALE)
    cdef floating *shift = <floating *>factor(job, part, SHIFT)
    cdef floating *gy_scale = <floating *>factor(job, part, GY_SCALE)
    cdef double *sums = sums_of(job, part, 0)
    cdef double *dots = sums + job.channels
    cdef double inv_std, level, slope, share = 1.0 / (size * job.x.pixels)
    cdef floating mean
    for block in range(1, job.blocks):
        for c in range(2 * job.channels):
            sums[c] += sums[2 * block * job.channels + c]
    for group in range(groups):
        mean, level, slope = (<floating *>job.mean)[part * groups + group], 0, 0
        inv_std = 1 / sqrt((<floating *>job.variance)[part * groups + group] + job.eps)
        for c in range(group * size, (group + 1) * size):
            dots[c] *= inv_std
            level -= sums[c] * gamma[c]
            slope -= dots[c] * gamma[c]
        level, slope = level * share * inv_std, slope * share * inv_std * inv_std
        for c in range(group * size, (group + 1) * size):
            center[c], scale[c], shift[c], gy_scale[c] = mean, slope, level, gamma[c] * inv_std


cdef void settle_with(const Job *job, ptrdiff_t part, const floating *gamma) noexcept nogil:
    gamma += part * job.channels % job.x.channels
    if job.gy == NULL:
        settle_moments(job, part, gamma)
    else:
        settle_gradients(job, part, gamma)


cdef void settle(void *pointer, ptrdiff_t part, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    if job.x.itemsize == 4:
        settle_with(job, part, <float *>job.gamma)
    else:
        settle_with(job, part, <double *>job.gamma)


cdef void map_block(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Job *job = <Job *>pointer
    cdef Channels block = block_of(job, index // job.blocks, index % job.blocks)
    job.map(&block)


cdef void whole_parts(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    """Takes each part through all three steps, while it is in cache."""
    cdef const Job *job = <Job *>pointer
    cdef ptrdiff_t part, block
    for part in range(cut(job.parts, job.tasks, index), cut(job.parts, job.tasks, index + 1)):
        for block in range(job.blocks):
            sum_block(pointer, part * job.blocks + block, scratch)
        settle(pointer, part, scratch)
        for block in range(job.blocks - 1, -1, -1):
            map_block(pointer, part * job.blocks + block, scratch)


cdef char *like_x(const Job *job, array, bint writable) except? NULL:
    cdef Dense found = dense(array, writable)
    require(found.order == job.x.order and found.itemsize == job.x.itemsize, "one order and dtype")
    require(found.size == job.x.size, "arrays of one size")
    return found.data


cdef Job describe(x, gy, gamma, mean, variance, double eps, out) except *:
    cdef Job job
    cdef Dense found = dense(x, False)
    cdef ptrdiff_t groups = mean.shape[1], itemsize = found.itemsize
    cdef bint planar = not found.order & CHANNELS_LAST or found.channels == 1
    cdef bint is_grad = gy is not None
    require(found.size > 0 and groups > 0 and found.channels % groups == 0, "equal, filled groups")
    require(gamma is not None and variance is not None, "gamma and variances")
    memset(&job, 0, sizeof(Job))
    job.x, job.eps, job.group_size = found, eps, found.channels // groups
    job.gy = like_x(&job, gy, False) if is_grad else NULL
    job.out = job.x.data if out is None else like_x(&job, out, True)
    job.gamma = elements(gamma, found.channels, itemsize, False)
    job.mean = elements(mean, found.batch * groups, itemsize, not is_grad)
    job.variance = elements(variance, found.batch * groups, itemsize, not is_grad)
    if planar:
        job.parts, job.channels = found.batch * groups, job.group_size
        job.stride, job.pixel_stride = found.pixels * itemsize, itemsize
    else:
        job.parts, job.channels = found.batch, found.channels
        job.stride = job.pixel_stride = found.channels * itemsize
    job.map = channel_function(CHANNEL_NORM_GRAD if is_grad else CHANNEL_AFFINE, itemsize, planar)
    job.blocks = job.channels * found.pixels * itemsize // TASK_BYTES
    job.blocks = clamp(min(job.blocks, found.pixels // LEAST_PIXELS), 1, MOST_BLOCKS)
    job.by_group = not is_grad and job.blocks == 1 and (planar or found.pixels == 1)
    job.reduce = channel_function(
        CHANNEL_GRAD_SUMS if is_grad else CHANNEL_MOMENTS, itemsize, planar or job.by_group
    )
    job.tasks = min(job.parts, ceil_div(found.size * itemsize, TASK_BYTES))
    return job


cdef Block execute(Job *job):
    """Returns the memory that holds the sums."""
    cdef ptrdiff_t blocks = job.parts * job.blocks, row_bytes = job.channels * job.x.itemsize
    cdef ptrdiff_t sum_bytes = 2 * blocks * job.channels * sizeof(double)
    cdef Block memory = allocate(sum_bytes + job.parts * FACTORS * row_bytes)
    job.sums, job.factors = <double *>memory.data, memory.data + sum_bytes
    if job.blocks == 1 or job.parts % thread_count() == 0 or job.parts >= 4 * thread_count():
        run(whole_parts, job, job.tasks, row_bytes)
    else:  # too few parts to share out evenly
        run(sum_block, job, blocks, row_bytes)
        run(settle, job, job.parts, 0)
        run(map_block, job, blocks, 0)
    return memory


def forward(x, gamma, beta, double eps, y, mean, variance):
    """Writes ``y``, in the memory order of ``x``, and the (N, groups) statistics."""
    cdef Job job = describe(x, None, gamma, mean, variance, eps, y)
    require(beta is not None and y is not None, "beta and an output")
    job.beta = elements(beta, job.x.channels, job.x.itemsize, False)
    execute(&job)


def find_factors(x, gamma, beta, double eps, mean, variance, factors, Schedule schedule):
    """``forward`` without its last pass, for a channels-last ``x`` of several channels.

    In ``factors``, of shape (N, 4, C), the first rows are the center, the scale and the shift.
    """
    cdef Job job = describe(x, None, gamma, mean, variance, eps, None)
    cdef ptrdiff_t blocks = job.parts * job.blocks, size = job.x.itemsize
    require(job.x.order & CHANNELS_LAST and job.x.channels > 1, "a channels-last array")
    require(beta is not None and factors is not None, "beta and an array for the factors")
    job.beta = elements(beta, job.x.channels, size, False)
    job.factors = elements(factors, job.parts * FACTORS * job.channels, size, True)
    cdef Block sums = allocate(2 * blocks * job.channels * sizeof(double))
    job.sums = <double *>sums.data
    operands = x, gamma, beta, mean, variance, factors, sums
    submit(schedule, sum_block, &job, sizeof(job), blocks, job.channels * size, operands)
    submit(schedule, settle, &job, sizeof(job), job.parts, 0, None)


def backward(x, gy, gamma, mean, variance, double eps, gx, sums):
    """Writes ``gx``, which may be ``gy``, and the gradients of gamma and beta as float64 rows."""
    require(gy is not None and gx is not None and sums is not None, "gradients and sums")
    cdef Job job = describe(x, gy, gamma, mean, variance, eps, gx)
    cdef ptrdiff_t part, c, first, channels = job.x.channels
    cdef double *total = <double *>elements(sums, 2 * channels, sizeof(double), True)
    cdef const double *share
    _memory = execute(&job)
    memset(total, 0, 2 * channels * sizeof(double))
    for part in range(job.parts):
        first, share = part * job.channels % channels, sums_of(&job, part, 0)
        for c in range(job.channels):
            total[first + c] += share[job.channels + c]
            total[channels + first + c] += share[c]
