/* Depthwise convolution along rows of channels-last pixels. Strides and offsets count bytes. */
#pragma once

#include "simd.h"

/* How many pixels of the target a kernel takes together. With the widest window's weights, their sums fill
 * 16 registers. */
enum { PIXELS = 8 };

/* One row of the target, and the rows of the source that its window sees. */
typedef struct {
    ptrdiff_t channels, pixels, source_pixels, pad;
    ptrdiff_t source_stride, target_stride; /* from pixel to pixel */
    ptrdiff_t rows;
    ptrdiff_t *source_rows, *weight_rows;
    ptrdiff_t weight_stride; /* from tap to tap, each a row of channels */
    const char *source, *bias;
    char *weights, *target;
    const char *next_source, *next_target; /* where the rows to prefetch begin */
    int accumulates;  /* whether the sums start from the target, and not from the bias */
    const Tail *tail; /* or NULL; its residual is for this row */
} Row;

typedef void (*RowFunction)(const Row *);

typedef struct {
    /* Both are for strides 1 and 2, and then for windows 3, 5 and 7 wide. The second adds source times
     * target to the weights. */
    RowFunction convolve[2][3], grad_weight[2][3];
    /* Copies a row's pixels through a norm and its clip, to `out`, where they are `pitch` apart. */
    void (*normalize)(const Channels *, ptrdiff_t pitch);
} DepthwiseTable;
