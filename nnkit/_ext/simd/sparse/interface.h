/* Products that skip the zeros of their left operand. Strides count bytes. */
#pragma once

#include "simd.h"

enum { MOST_TERMS = 64 };

/* Some rows of a, at most MOST_TERMS long, and a bit for each of their elements that is not zero. */
typedef struct {
    const char *data;
    ptrdiff_t rows, stride;
    uint64_t *marks;
} Marked;

/* c = a @ b, plus the old value if `accumulate`, else plus any bias. The rows of b are `columns`
 * long, which is at most `width`, and are padded to whole vectors. */
typedef struct {
    Marked a;
    const char *b, *bias;
    char *c;
    ptrdiff_t columns, c_stride;
    int accumulate;
    Lookahead *ahead; /* the work is rows */
} SparseProduct;

typedef struct {
    ptrdiff_t width; /* of a block of b */
    void (*mark)(const Marked *, ptrdiff_t depth);
    int (*is_finite)(const char *vectors, ptrdiff_t count); /* of so many elements */
    void (*multiply)(const SparseProduct *);
} SparseTable;
