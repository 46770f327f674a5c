/* The usual part of an epilogue, in one pass. Strides are in bytes. */
#pragma once

#include <stddef.h>

/* y = clip(y * scale + shift + residual, low, high). The first two are rows, and may both be NULL,
 * as may the residual. */
typedef struct {
    char *y;
    const char *scale, *shift, *residual;
    ptrdiff_t rows, columns, stride, residual_stride;
    double low, high;
} Affine;

typedef struct { void (*affine)(const Affine *); } EpilogueTable;
