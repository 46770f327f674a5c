/* Products that do little but read b or write c. Strides count bytes. */
#pragma once

#include "simd.h"

enum { THIN_VECTORS = 8 }; /* of a tile: enough independent sums for two units */

/* c = a @ b, plus the old value if `accumulate`, else plus any bias. The rows of b and c are dense. */
typedef struct {
    const char *a, *b, *bias;
    char *c;
    ptrdiff_t rows, depth, columns, a_stride, a_step, b_stride, c_stride;
    int accumulate;
} ThinProduct;

typedef struct {
    void (*multiply)(const ThinProduct *, ptrdiff_t height); /* takes so many rows at a time through all columns */
} ThinTable;
