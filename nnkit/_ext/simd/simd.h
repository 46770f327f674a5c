/* The vector primitives, as the Cython drivers see them: one table per instruction set and dtype.
 *
 * Pointers are `char *`, and strides and offsets count bytes, so one driver serves float32 and
 * float64. A primitive runs on the calling thread and checks nothing. */
#ifndef NNKIT_SIMD_H
#define NNKIT_SIMD_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Rows of memory to prefetch: `lines` cache lines, at `pace` (in fixed point) per unit of work. */
enum { PACE_BITS = 24 };
typedef struct {
    const char *row;
    ptrdiff_t width, stride, column, lines, pace, credit;
} Stream;
typedef struct { Stream streams[3]; } Lookahead;

/* y = clip(y * scale + shift + residual, low, high), done to sums while they are in registers. The
 * first two are rows, and may both be NULL. The residual lies as y does, or is NULL. */
typedef struct {
    const char *scale, *shift, *residual;
    double low, high;
} Tail;

/* c[c_rows[r]][j] = sum over k of a[a_rows[r] + A(k)] * b[B(k)][j], plus the old value if
 * `accumulate`, else plus bias[j]. `columns` is at most a panel, and rows of `b` are padded to
 * whole vectors.
 *
 * The offsets hide strides, dilation, padding and transposes. Terms come in runs of `run`, inside
 * which they are `a_step` and `b_step` apart. The tables say where each run starts, or are NULL for
 * a single one. With a `run` of 0 they have an entry for each term, which is a little slower. */
typedef struct {
    ptrdiff_t rows, columns, depth;
    const char *a, *b, *bias;
    char *c;
    const ptrdiff_t *a_rows, *a_steps, *b_steps, *c_rows;
    ptrdiff_t run, a_step, b_step;
    int accumulate;
    Lookahead *ahead; /* or NULL; the work is rows times depth */
    const Tail *tail; /* or NULL */
    /* So many more products follow, each this much further on, and the bias with `c`. They need a
     * single run, whole vectors and no tail. */
    ptrdiff_t repeats, a_jump, b_jump, c_jump;
} Product;

/* A block of a channels-last array. Rows are `stride` apart; the other arrays are one row. */
typedef struct {
    ptrdiff_t rows, channels, stride;
    const char *x, *gy, *center, *scale, *shift, *gy_scale;
    char *out;
    double *first, *second; /* each channel's two results of a reduction */
    /* All zeros, or else `is_clipped`. Without gy, the residual and limits of the result. With it,
     * gy counts only where low < (x - center) * tail.scale + tail.shift <= high. */
    Tail tail;
    int is_clipped;
} Channels;

enum { CHANNEL_MOMENTS, CHANNEL_GRAD_SUMS, CHANNEL_AFFINE, CHANNEL_NORM_GRAD, CHANNEL_COUNT };

/* Output pixels whose windows have the same taps inside the input. Pixel p is at targets[p], and
 * its t-th tap, number tap_ids[t] of the window, reads sources[p] + tap_offsets[t]. */
typedef struct {
    ptrdiff_t pixels, taps;
    ptrdiff_t *sources, *targets, *tap_offsets, *tap_ids;
} Patch;

/* The channels-last operands of a window operation that treats each channel alone. */
typedef struct {
    ptrdiff_t channels;
    const char *source;
    char *target;
    char *weights;          /* depthwise: a row of channels for each tap */
    ptrdiff_t weight_stride;
    const char *bias;
    char *chosen;           /* max pooling: a tap id for each element of the pooled image */
    ptrdiff_t chosen_size;  /* 1 or 4 bytes */
    const char *inner;      /* or NULL: such ids for the source, if that is the maxima of `inner_taps` each */
    ptrdiff_t inner_taps;
    Channels norm;          /* max pooling, depthwise rows: if clipped, the source is read through it */
    double scale;           /* sum pooling and its reverse */
    Lookahead *ahead;       /* the work is pixels times channels */
} Slide;

enum { SLIDE_DEPTHWISE, SLIDE_DEPTHWISE_GRAD, SLIDE_SUM, SLIDE_MAX, SLIDE_GATHER, SLIDE_SCATTER,
       SLIDE_SPREAD, SLIDE_COUNT };

/* A square of pixels, of which rows top..bottom and columns left..right lie inside the image. In
 * each plane it is row number `slot`. */
typedef struct {
    ptrdiff_t offset;
    int top, bottom, left, right, slot;
} Tile;

/* The size of some values: the largest of their biased exponents. It is 0 if all are zero or
 * denormal, and the highest of its dtype if one is infinite or NaN. A value more than LEVEL_RANGE
 * below its tile's peak loses too many digits in Winograd's transforms. */
typedef int16_t Level;
enum { LEVEL_COUNT = 2048, LEVEL_RANGE = 7 };

/* Tiles of a channels-last image and their 6 or 36 planes, each a matrix of tiles by channels. A plane
 * lies in slices of 2^slice_bits channels. */
enum { MOST_TILE_CHANNELS = 256 };
typedef struct {
    const Tile *tiles;
    ptrdiff_t count, channels;
    char *image, *planes;
    ptrdiff_t row_stride, column_stride, plane_stride, tile_stride, slice_stride, slice_bits;
    const char *bias;
    Level *peaks;     /* or NULL; receives one for each tile */
    int32_t *drowned; /* for each tile, a bit for each pixel that is out of range, row by row */
} Transform;

/* Winograd's transforms for one filter size. A filter is an image whose channels are the filters.
 * `input` and `output_grad` note the peaks of what they read. `output` notes those of what it
 * writes, but 0 if a tile is finite and has no drowned pixel. Only a tile's last row needs the
 * planes 6 j + 5, and its last column those from 30 on: without that, `output` does not read them. */
typedef struct {
    void (*input)(const Transform *), (*filter)(const Transform *), (*output)(const Transform *);
    void (*output_grad)(const Transform *), (*filter_grad)(const Transform *);
} Winograd;

/* An elementwise operation on dense arrays. Bit i of `written` is set if it writes array i. */
enum { MAX_OPERANDS = 8 };
typedef struct {
    const char *name;
    int arrays, scalars, written;
    void (*run)(char *const *arrays, const double *scalars, ptrdiff_t count);
} Pointwise;

/* Element (r, j) of the block has the counter first + r + j * step. */
typedef struct {
    ptrdiff_t rows, columns;
    const char *x;
    char *y;
    uint32_t first, step, threshold;
    uint64_t key;
    double scale;
} Dropout;

/* One step of one sequence through a recurrent cell. Each row is some blocks of `block` values,
 * in the order that reference/recurrent.py gives. The step takes the first `units` of each. */
typedef struct {
    ptrdiff_t units, block;
    char *state, *saved; /* on the way back, `state` is the state's gradient */
    char *projected, *recurrent, *y; /* and these are gradients too, of which `y` may be null */
} Gates;

enum { CELL_LSTM, CELL_GRU, CELL_TANH, CELL_RELU, CELL_COUNT };

typedef void (*GateFunction)(const Gates *);
typedef void (*SlideFunction)(const Slide *, const Patch *);
typedef void (*ChannelFunction)(const Channels *);

typedef struct {
    ptrdiff_t lanes, panel; /* the columns in one vector and in the widest tile */
    void (*product)(const Product *);
    /* The product in which each step reads `run` consecutive values of a and of each column of b.
     * Columns of b are `column_stride` apart, and padded to whole vectors. */
    void (*dots)(const Product *, ptrdiff_t run, ptrdiff_t column_stride);
    /* target[j][i] = source[i][j]; with `pad`, rows of `target` are zero-filled to whole vectors */
    void (*transpose)(const char *source, ptrdiff_t source_stride, ptrdiff_t rows,
                      ptrdiff_t columns, char *target, ptrdiff_t target_stride, int pad);
    /* Copies rows to consecutive ones that are zero-filled to whole vectors. */
    void (*pack_rows)(const char *source, const ptrdiff_t *offsets, ptrdiff_t rows,
                      ptrdiff_t columns, char *target);
    /* Copies rows to panels of `width` columns, a multiple of the lanes. */
    void (*pack_panels)(const char *source, const ptrdiff_t *offsets, ptrdiff_t rows,
                        ptrdiff_t columns, ptrdiff_t width, char *target, ptrdiff_t panel_stride);
    SlideFunction slide[SLIDE_COUNT];
    Winograd winograd[2][3]; /* along one axis or two, for 2, 3 or 5 taps */
    Level (*level)(const char *values, ptrdiff_t count);
    /* A bit for each pixel of the first 6×6 tile that is above level 0, row by row. */
    uint64_t (*filled)(const Transform *);
    ChannelFunction channels[CHANNEL_COUNT];
    const Pointwise *pointwise; /* ends with a null name */
    void (*add)(char *const *arrays, const double *scalars, ptrdiff_t count);
    void (*dropout)(const Dropout *);
    GateFunction gates[CELL_COUNT], gates_grad[CELL_COUNT];
} Primitives;

typedef struct {
    const char *name;
    Primitives float32, float64;
} InstructionSet;

/* Returns the index-th set that this CPU can run, from the plainest up, or NULL past the last. */
const InstructionSet *nnkit_instruction_set(int index);

#ifdef __cplusplus
}
#endif
#endif
