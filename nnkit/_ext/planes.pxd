from nnkit._ext.arithmetic cimport round_up
from nnkit._ext.filters cimport Filters, Section, packed_row_bytes
from nnkit._ext.memory cimport Block
from nnkit._ext.outliers cimport Peaks
from nnkit._ext.primitives cimport Level, Lookahead, Tile, Transform, Winograd
from nnkit._ext.sweep cimport Slice
from nnkit._ext.tiling cimport Tiling

cdef enum:
    LINE = 64  # planes are this much apart beyond their size, or they would share cache sets
    MOST_TILES = 132  # in any block

cdef enum:
    TALL, WHOLE, WIDE, SMALL  # a tile has its last row, both, its last column, or neither


cdef struct Layout:
    # A convolution, and how it is cut into blocks of tiles and of filters.
    Tiling grid
    Filters W
    const Winograd *transforms
    ptrdiff_t first_tap
    ptrdiff_t tap_steps[3]  # from one of the grid's taps to the next, among those of W
    ptrdiff_t block  # the most tiles in one
    ptrdiff_t chunk, width  # the source and target channels of a block of filters
    ptrdiff_t chunks, panels, blocks
    const char *left_out  # a flag for each tile, or NULL
    ptrdiff_t tiles, seen, tables, packed  # offsets into scratch


cdef struct Tiles:
    # The block that a task is at.
    ptrdiff_t first, count
    int stops[4]  # of each kind's slots
    Tile own[MOST_TILES]


cdef Layout describe(
    window, source, W, target, ptrdiff_t groups, bint gradient, tuple phase
) except *
cdef ptrdiff_t prepare(Layout *of, ptrdiff_t block, ptrdiff_t chunk, ptrdiff_t width) noexcept
cdef const Tiles *start_block(
    const Layout *of, ptrdiff_t first, ptrdiff_t count, char *scratch
) noexcept nogil
cdef Transform image_tiles(const Layout *of, ptrdiff_t layer, char *scratch) noexcept nogil
cdef Transform filter_tiles(
    const Layout *of, ptrdiff_t count, ptrdiff_t columns, ptrdiff_t layer, char *scratch
) noexcept nogil
cdef void aim_at_tiles(
    const Layout *of, Lookahead *ahead, ptrdiff_t first, ptrdiff_t count, Section s, ptrdiff_t work
) noexcept nogil
cdef Block reserve_peaks(const Layout *of, Peaks *peaks, ptrdiff_t rows, ptrdiff_t slices)


cdef inline Level *peaks_at(
    const Layout *of, Peaks peaks, ptrdiff_t row, ptrdiff_t number, ptrdiff_t tile
) noexcept nogil:
    return peaks.levels + (row * peaks.slices + number) * of.grid.tiles + tile


cdef inline ptrdiff_t plane_bytes(
    const Layout *of, ptrdiff_t rows, ptrdiff_t columns
) noexcept nogil:
    return round_up(rows * packed_row_bytes(&of.W, columns), 2 * LINE) + LINE


cdef inline void use_planes(
    const Layout *of, Transform *t, char *planes, ptrdiff_t columns
) noexcept nogil:
    t.planes, t.channels = planes, columns
    t.tile_stride = packed_row_bytes(&of.W, columns)
    t.plane_stride, t.slice_bits = plane_bytes(of, t.count, columns), 30


cdef inline ptrdiff_t *table(const Layout *of, int number, char *scratch) noexcept nogil:
    """Room for a product's offsets: number 0 or 1."""
    return <ptrdiff_t *>(scratch + of.tables) + number * max(of.block, of.chunk)


cdef inline Slice slots_in(const Tiles *block, ptrdiff_t plane) noexcept nogil:
    """The tiles that need a plane."""
    cdef bint last_row = plane % 6 == 5, last_column = plane >= 30
    cdef int first = block.stops[TALL] if last_column else 0
    cdef int stop = block.stops[WHOLE if last_row else WIDE if last_column else SMALL]
    return Slice(first, stop - first)


cdef inline bint is_blank(const Tiling *grid, Tile taps, ptrdiff_t plane) noexcept nogil:
    """Tells whether a plane of a layer's filters is only for a tap that they lack."""
    cdef bint lacks_row = taps.bottom < grid.size[1], lacks_column = taps.right < grid.size[2]
    return (lacks_row and plane % 6 == 5) or (lacks_column and plane >= 30)


cdef inline bint is_balanced(ptrdiff_t tasks, ptrdiff_t threads) noexcept:
    return round_up(tasks, threads) * 15 <= tasks * 16
