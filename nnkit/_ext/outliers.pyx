"""Finds the pixels for which Winograd's algorithm is not accurate enough.

Its rounding error is relative to the largest value in a tile. So an outlier reaches results that
never see it, and a NaN all of them. The transforms note each tile's peak, and the functions here
turn those into a mask of the target's pixels that the direct path must take, or None.

Sizes are levels (see simd.h), and a pixel's is that of its largest channel in a group.
"""

from libc.string cimport memchr, memcpy, memset

from nnkit._ext.arithmetic cimport ceil_div
from nnkit._ext.memory cimport Block, allocate
from nnkit._ext.primitives cimport LEVEL_COUNT, LEVEL_RANGE, Tile
from nnkit._ext.runtime cimport run
from nnkit._ext.schedule cimport submit
from nnkit._ext.tensor cimport Image, image
from nnkit._ext.tiling cimport OWN_PIXELS, spacing, tile_at

import numpy as np

cdef enum:
    HEADROOM = 32  # levels, far more than transforms and sums can add to a value
    SURVEY_TILES = 64
    GAP = 4  # levels that are nearly empty set outliers apart from the rest
    FEW = 256  # nearly empty: with at most that many pixels, or one in that many
    WITNESSES = 32


cdef struct Square:
    Level at[6][6]


# Tiles and their levels.

cdef inline int peak_of(
    const Tiling *grid, Peaks peaks, ptrdiff_t row, ptrdiff_t tile
) noexcept nogil:
    """The largest of the slices that make up one group, or one layer of a group."""
    cdef ptrdiff_t i
    cdef int peak = 0
    for i in range(row * peaks.slices, (row + 1) * peaks.slices):
        peak = max(peak, peaks.levels[i * grid.tiles + tile])
    return peak


cdef inline int unit_level(const Filters *W) noexcept nogil:
    return 127 if W.itemsize == 4 else 1023


cdef inline bint may_overflow(const Filters *W, int level) noexcept nogil:
    return level > 2 * unit_level(W) - HEADROOM


cdef inline char *pixel_at(
    const Tiling *grid, const Image *array, Tile tile, int i, int j
) noexcept nogil:
    cdef ptrdiff_t row = spacing(grid, 1, array != &grid.source) * array.stride[2]
    cdef ptrdiff_t column = spacing(grid, 2, array != &grid.source) * array.stride[3]
    return array.data + (tile.offset + i * row + j * column)


cdef Square measure(
    const Tiling *grid, const Filters *W, ptrdiff_t group, ptrdiff_t index, ptrdiff_t layer
) noexcept nogil:
    """The levels of the pixels of ``tile_at``. Padding has level 0."""
    cdef bint is_own = layer == OWN_PIXELS
    cdef const Image *array = &grid.target if is_own else &grid.source
    cdef ptrdiff_t channels = W.targets if is_own else W.sources
    cdef int i, j
    cdef Tile tile = tile_at(grid, array, index, layer)
    cdef Square levels
    memset(&levels, 0, sizeof(levels))
    tile.offset += group * channels * W.itemsize
    for i in range(tile.top, tile.bottom):
        for j in range(tile.left, tile.right):
            levels.at[i][j] = W.simd.level(pixel_at(grid, array, tile, i, j), channels)
    return levels


cdef inline int window_level(const Tiling *grid, const Square *source, int i, int j) noexcept nogil:
    cdef int row, column, level = 0
    for row in range(i, i + grid.size[1]):
        for column in range(j, j + grid.size[2]):
            level = max(level, source.at[row][column])
    return level


cdef object empty_mask(const Tiling *grid):
    return np.zeros([grid.target.extent[0], 1] + [grid.target.extent[i] for i in (1, 2, 3)], bool)


# The forward pass and the input gradient.

cdef uint64_t filled_pixels(
    const Tiling *grid, const Filters *W, ptrdiff_t group, ptrdiff_t index
) noexcept nogil:
    """A bit for each of the 6×6 source pixels of a tile that is not zero in every layer."""
    cdef uint64_t bits = 0
    cdef ptrdiff_t layer
    cdef Tile tile
    cdef Transform t
    t.tiles, t.channels = &tile, W.sources
    t.image = grid.source.data + group * W.sources * W.itemsize
    t.row_stride = grid.source.stride[2] * spacing(grid, 1, False)
    t.column_stride = grid.source.stride[3] * spacing(grid, 2, False)
    for layer in range(grid.layers):
        tile = tile_at(grid, &grid.source, index, layer)
        bits |= W.simd.filled(&t)
    return bits


cdef void settle_blank_windows(
    const Tiling *grid, const Filters *W, ptrdiff_t group, ptrdiff_t first, const Transform *output,
    uint64_t *filled,
) noexcept nogil:
    """Writes just the bias to drowned pixels that see only zeros, as in a sparse gradient, and
    clears the peak of a tile that has no others. ``filled`` keeps each tile's ``filled_pixels``
    from one panel to the next, and starts as zeros."""
    cdef ptrdiff_t n, size = output.channels * W.itemsize
    cdef uint64_t window = 0
    cdef char *pixel
    cdef int i, j
    cdef bint is_settled
    for i in range(grid.size[1]):
        window |= <uint64_t>((1 << grid.size[2]) - 1) << 6 * i
    for n in range(output.count):
        if output.peaks[n] == 0 or may_overflow(W, output.peaks[n]):
            continue
        if filled[n] == 0:
            filled[n] = filled_pixels(grid, W, group, first + n)
        is_settled = True
        for i in range(grid.step[1]):
            for j in range(grid.step[2]):
                if not output.drowned[n] >> (i * grid.step[2] + j) & 1:
                    continue
                if filled[n] >> (6 * i + j) & window:
                    is_settled = False
                    continue
                pixel = output.image + (
                    output.tiles[n].offset + i * output.row_stride + j * output.column_stride
                )
                if output.bias == NULL:
                    memset(pixel, 0, size)
                else:
                    memcpy(pixel, output.bias, size)
        if is_settled:
            output.peaks[n] = 0


cdef struct Marking:
    Tiling grid
    Image mask
    Peaks peaks
    ptrdiff_t groups
    char *is_marked


cdef void mark_task(void *pointer, ptrdiff_t _index, char *scratch) noexcept nogil:
    cdef const Marking *job = <Marking *>pointer
    cdef const Tiling *grid = &job.grid
    cdef ptrdiff_t n
    cdef Tile tile
    cdef int i, j
    if job.is_marked[0]:
        memset(job.mask.data, 0, job.mask.extent[0] * job.mask.stride[0])
        job.is_marked[0] = False
    for n in range(job.groups * job.peaks.slices * grid.tiles):
        if job.peaks.levels[n]:
            job.is_marked[0], tile = True, tile_at(grid, &job.mask, n % grid.tiles, OWN_PIXELS)
            for i in range(tile.bottom):
                for j in range(tile.right):
                    pixel_at(grid, &job.mask, tile, i, j)[0] = True


cdef object uneven_tiles(const Tiling *grid, ptrdiff_t groups, Peaks peaks, Schedule schedule):
    """Takes whole tiles, for when the target cannot be surveyed: later, or after an epilogue."""
    mask, is_marked = empty_mask(grid), bytearray(1)
    cdef Marking job
    job.grid, job.mask, job.peaks = grid[0], image(mask, True), peaks
    job.groups, job.is_marked = groups, is_marked
    submit(schedule, mark_task, &job, sizeof(job), 1, 0, (mask, is_marked))
    return mask if schedule is not None or is_marked[0] else None


cdef struct Uneven:
    # A tile of one group in which a transform noticed a pixel far below the peak.
    ptrdiff_t group, index
    int peak
    Square pixels


cdef struct Survey:
    const Tiling *grid
    const Filters *W
    Uneven *tiles
    ptrdiff_t count


cdef inline bint is_drowned(const Uneven *uneven, int i, int j) noexcept nogil:
    return uneven.pixels.at[i][j] < uneven.peak - LEVEL_RANGE


cdef void survey_task(void *pointer, ptrdiff_t index, char *scratch) noexcept nogil:
    cdef const Survey *job = <Survey *>pointer
    cdef Uneven *uneven
    cdef ptrdiff_t n
    for n in range(index * SURVEY_TILES, min((index + 1) * SURVEY_TILES, job.count)):
        uneven = &job.tiles[n]
        uneven.pixels = measure(job.grid, job.W, uneven.group, uneven.index, OWN_PIXELS)


cdef void find_gaps(const Survey *job, int *below_gap) noexcept:
    """For each level, finds the highest one from which a gap parts it, or -1."""
    cdef const Tiling *grid = job.grid
    cdef ptrdiff_t counts[LEVEL_COUNT]
    cdef ptrdiff_t n, in_gap, pixels = grid.tiles * grid.step[1] * grid.step[2]
    cdef int i, j, level
    memset(counts, 0, sizeof(counts))
    for n in range(job.count):
        for i in range(grid.step[1]):
            for j in range(grid.step[2]):
                counts[job.tiles[n].pixels.at[i][j]] += 1
    for level in range(2 * unit_level(job.W) + 2):
        below_gap[level] = -1
        if level > GAP:
            in_gap = 0
            for i in range(level - GAP, level):
                in_gap += counts[i]
            below_gap[level] = below_gap[level - 1]
            if in_gap <= max(<ptrdiff_t>FEW, pixels // FEW):
                below_gap[level] = level - GAP - 1


cdef object drowned_pixels(const Tiling *grid, const Filters *W, Peaks peaks):
    """Looks at a target that is written. ``peaks`` is 0 for a tile with no pixel far below it.

    The gradient of a loss for each pixel fades over many orders of magnitude wherever the net is
    sure. That is no outlier, so on the way back a gap must also part a pixel from its tile's peak.
    """
    cdef ptrdiff_t n, group, index, noticed = 0
    for n in range(W.groups * peaks.slices * grid.tiles):
        noticed += peaks.levels[n] != 0
    if noticed == 0:
        return None
    cdef Block room = allocate(min(noticed, W.groups * grid.tiles) * sizeof(Uneven))
    cdef Survey job = Survey(grid, W, <Uneven *>room.data, 0)
    cdef Uneven *uneven
    cdef int i, j, peak
    for group in range(W.groups):
        for index in range(grid.tiles):
            peak = peak_of(grid, peaks, group, index)
            if peak:
                uneven = &job.tiles[job.count]
                uneven.group, uneven.index, uneven.peak = group, index, peak
                job.count += 1
    run(survey_task, &job, ceil_div(job.count, SURVEY_TILES), 0)

    cdef int below_gap[LEVEL_COUNT]
    if W.backward:
        find_gaps(&job, below_gap)
    mask = empty_mask(grid)
    cdef Image marks = image(mask, True)
    cdef Tile tile
    cdef bint is_lost, has_marks = False
    for n in range(job.count):
        uneven = &job.tiles[n]
        tile = tile_at(grid, &marks, uneven.index, OWN_PIXELS)
        is_lost = may_overflow(W, uneven.peak)
        for i in range(tile.bottom):
            for j in range(tile.right):
                if is_lost or is_drowned(uneven, i, j) and (
                    not W.backward or uneven.pixels.at[i][j] <= below_gap[uneven.peak]
                ):
                    pixel_at(grid, &marks, tile, i, j)[0] = has_marks = True
    return mask if has_marks else None


# The weight gradient.

cdef bint count_witnesses(
    const Tiling *grid, const Filters *W, ptrdiff_t group, ptrdiff_t index, ptrdiff_t layer,
    int least, Square *counts,
) noexcept:
    """Counts each tap's terms of at least that level, and tells whether all taps have enough.
    Terms that are large through an outlier in x do not count."""
    cdef Square x = measure(grid, W, group, index, layer)
    cdef Square gy = measure(grid, W, group, index, OWN_PIXELS)
    cdef int i, j, row, column, level, low = LEVEL_COUNT, high = 0
    cdef bint has_enough = True
    for i in range(grid.step[1]):
        for j in range(grid.step[2]):
            level = window_level(grid, &x, i, j)
            if level:
                low, high = min(low, level), max(high, level)
    if low < high - LEVEL_RANGE:
        return False
    for row in range(grid.size[1]):
        for column in range(grid.size[2]):
            for i in range(grid.step[1]):
                for j in range(grid.step[2]):
                    level = x.at[i + row][j + column]
                    if level and gy.at[i][j] and level + gy.at[i][j] >= least:
                        counts.at[row][column] += counts.at[row][column] < WITNESSES
            has_enough &= counts.at[row][column] == WITNESSES
    return has_enough


cdef void flag_largest(
    const Tiling *grid, const Filters *W, ptrdiff_t group, ptrdiff_t layer, Level *products,
    char *outlying,
) noexcept:
    """Flags tiles from the largest product down, until every tap has many terms of their size."""
    cdef ptrdiff_t index
    cdef int top, least
    cdef Square counts
    while True:
        top = 0
        for index in range(grid.tiles):
            top = max(top, products[index])
        if top == 0:
            return
        least = max(top - LEVEL_RANGE, 1)
        memset(&counts, 0, sizeof(counts))
        for index in range(grid.tiles):
            if products[index] >= least:
                if count_witnesses(grid, W, group, index, layer, least, &counts):
                    return
        for index in range(grid.tiles):
            if products[index] >= least:
                outlying[index], products[index] = True, 0


cdef object outlying_pixels(
    const Tiling *grid, const Filters *W, Peaks x, Peaks gy, char *outlying
):
    """Sets a flag for each tile to leave out of the weight gradient, and returns their pixels.

    A tile's error goes with the product of its peaks in x and gy. It does no harm in a sum that
    has many terms of that size anyway.
    """
    cdef Block room = allocate(grid.tiles * sizeof(Level))
    cdef Level *products = <Level *>room.data
    cdef ptrdiff_t group, layer, index
    cdef int i, j, in_x, in_gy
    memset(outlying, False, grid.tiles)
    for group in range(W.groups):
        for layer in range(grid.layers):
            for index in range(grid.tiles):
                in_x = peak_of(grid, x, group * grid.layers + layer, index)
                in_gy = peak_of(grid, gy, group, index)
                products[index] = in_x + in_gy if in_x and in_gy else 0
                if may_overflow(W, max(in_x, in_gy, in_x + in_gy - unit_level(W))):
                    outlying[index], products[index] = True, 0
            flag_largest(grid, W, group, layer, products, outlying)
    if memchr(outlying, True, grid.tiles) == NULL:
        return None

    mask = empty_mask(grid)
    cdef Image marks = image(mask, True)
    cdef Tile tile
    for index in range(grid.tiles):
        if outlying[index]:
            tile = tile_at(grid, &marks, index, OWN_PIXELS)
            for i in range(tile.bottom):
                for j in range(tile.right):
                    pixel_at(grid, &marks, tile, i, j)[0] = True
    return mask
