#pragma once

#include "simd.h"

enum { MOST_COLUMNS = 256 };

/* `count` lines of `size` elements, each normalized alone. Rows follow each other in memory.
 * Columns lie side by side, and the elements of one are `stride` elements apart. */
typedef struct {
    const char *x, *gy, *gamma, *beta; /* beta is NULL unless centered */
    char *out, *mean, *variance;       /* the gradients only read the statistics */
    double *totals;                    /* the gradients of gamma, then of beta, are added here */
    char *scratch;                     /* 2 * size elements, for the gradient of rows */
    ptrdiff_t count, size, stride;
    double eps;
    int centered;
    int eps_outside; /* the divisor is sqrt(variance) + eps, not sqrt(variance + eps) */
} Lines;

typedef void (*LinesFunction)(const Lines *);

typedef struct {
    LinesFunction rows, rows_grad, columns, columns_grad;
    /* The functions of channels.h, for channels that each run along memory: `rows` counts a
     * channel's elements, and `stride` is the distance between channels. */
    ChannelFunction planar[CHANNEL_COUNT];
} AxisNormTable;
