# The declarations of simd/simd.h, which documents them.
from libc.stdint cimport int16_t, int32_t, uint32_t, uint64_t
from libc.string cimport memset


cdef extern from "simd.h" nogil:
    enum:
        PACE_BITS

    ctypedef struct Stream:
        const char *row
        ptrdiff_t width, stride, column, lines, pace, credit

    ctypedef struct Lookahead:
        Stream streams[3]

    ctypedef struct Tail:
        const char *scale
        const char *shift
        const char *residual
        double low, high

    ctypedef struct Product:
        ptrdiff_t rows, columns, depth, run, a_step, b_step, repeats, a_jump, b_jump, c_jump
        const char *a
        const char *b
        const char *bias
        char *c
        const ptrdiff_t *a_rows
        const ptrdiff_t *a_steps
        const ptrdiff_t *b_steps
        const ptrdiff_t *c_rows
        bint accumulate
        Lookahead *ahead
        const Tail *tail

    ctypedef struct Channels:
        ptrdiff_t rows, channels, stride
        const char *x
        const char *gy
        const char *center
        const char *scale
        const char *shift
        const char *gy_scale
        char *out
        double *first
        double *second
        Tail tail
        bint is_clipped

    enum:
        CHANNEL_MOMENTS, CHANNEL_GRAD_SUMS, CHANNEL_AFFINE, CHANNEL_NORM_GRAD
        CHANNEL_COUNT

    ctypedef struct Patch:
        ptrdiff_t pixels, taps
        ptrdiff_t *sources
        ptrdiff_t *targets
        ptrdiff_t *tap_offsets
        ptrdiff_t *tap_ids

    ctypedef struct Slide:
        ptrdiff_t channels, weight_stride, chosen_size, inner_taps
        const char *source
        char *target
        char *weights
        const char *bias
        char *chosen
        const char *inner
        Channels norm
        Lookahead *ahead
        double scale

    enum:
        SLIDE_DEPTHWISE, SLIDE_DEPTHWISE_GRAD, SLIDE_SUM, SLIDE_MAX, SLIDE_GATHER, SLIDE_SCATTER
        SLIDE_SPREAD, SLIDE_COUNT

    ctypedef struct Tile:
        ptrdiff_t offset
        int top, bottom, left, right, slot

    ctypedef int16_t Level

    enum:
        LEVEL_COUNT, LEVEL_RANGE, MOST_TILE_CHANNELS

    ctypedef struct Transform:
        const Tile *tiles
        ptrdiff_t count, channels, row_stride, column_stride, plane_stride, tile_stride
        ptrdiff_t slice_stride, slice_bits
        char *image
        char *planes
        const char *bias
        Level *peaks
        int32_t *drowned

    ctypedef struct Winograd:
        void (*input)(const Transform *) noexcept nogil
        void (*filter)(const Transform *) noexcept nogil
        void (*output)(const Transform *) noexcept nogil
        void (*output_grad)(const Transform *) noexcept nogil
        void (*filter_grad)(const Transform *) noexcept nogil

    enum:
        MAX_OPERANDS

    ctypedef struct Pointwise:
        const char *name
        int arrays, scalars, written
        void (*run)(char **, const double *, ptrdiff_t) noexcept nogil

    ctypedef struct Dropout:
        ptrdiff_t rows, columns
        const char *x
        char *y
        uint32_t first, step, threshold
        uint64_t key
        double scale

    ctypedef struct Gates:
        ptrdiff_t units, block
        char *state
        char *saved
        char *projected
        char *recurrent
        char *y

    enum:
        CELL_LSTM, CELL_GRU, CELL_TANH, CELL_RELU, CELL_COUNT

    ctypedef void (*GateFunction)(const Gates *) noexcept nogil
    ctypedef void (*SlideFunction)(const Slide *, const Patch *) noexcept nogil
    ctypedef void (*ChannelFunction)(const Channels *) noexcept nogil

    ctypedef struct Primitives:
        ptrdiff_t lanes, panel
        void (*product)(const Product *) noexcept nogil
        void (*dots)(const Product *, ptrdiff_t, ptrdiff_t) noexcept nogil
        void (*transpose)(
            const char *, ptrdiff_t, ptrdiff_t, ptrdiff_t, char *, ptrdiff_t, bint
        ) noexcept nogil
        void (*pack_rows)(
            const char *, const ptrdiff_t *, ptrdiff_t, ptrdiff_t, char *
        ) noexcept nogil
        void (*pack_panels)(
            const char *, const ptrdiff_t *, ptrdiff_t, ptrdiff_t, ptrdiff_t, char *, ptrdiff_t
        ) noexcept nogil
        SlideFunction slide[SLIDE_COUNT]
        Winograd winograd[2][3]
        Level (*level)(const char *, ptrdiff_t) noexcept nogil
        uint64_t (*filled)(const Transform *) noexcept nogil
        ChannelFunction channels[CHANNEL_COUNT]
        const Pointwise *pointwise
        void (*add)(char **, const double *, ptrdiff_t) noexcept nogil
        void (*dropout)(const Dropout *) noexcept nogil
        GateFunction gates[CELL_COUNT]
        GateFunction gates_grad[CELL_COUNT]

    ctypedef struct InstructionSet:
        const char *name
        Primitives float32, float64

    const InstructionSet *nnkit_instruction_set(int index)


cdef inline Product new_product() noexcept nogil:
    cdef Product p
    memset(&p, 0, sizeof(p))
    return p


cdef inline void multiply_panels(
    const Primitives *simd, Product p, ptrdiff_t columns
) noexcept nogil:
    """Takes the first panel's product, of one run, through so many columns."""
    cdef ptrdiff_t panels
    while columns > 0:
        p.columns = min(simd.panel, columns)
        panels = max(columns // simd.panel, 1) if p.depth else 1
        p.repeats = panels - 1
        simd.product(&p)
        p.b, p.c = p.b + panels * p.b_jump, p.c + panels * p.c_jump
        p.bias = p.bias + panels * p.c_jump if p.bias != NULL else NULL
        columns -= panels * simd.panel
