#pragma once

#include <stddef.h>

enum { REDUCE_SUM, REDUCE_PRODUCT, REDUCE_MAX, REDUCE_MIN, REDUCE_KINDS };

/* A matrix of `kept` by `reduced` elements. The strides count elements. */
typedef struct {
    const char *x;
    ptrdiff_t kept, kept_stride, reduced, reduced_stride;
} Slab;

/* Totals are doubles for a sum or a product, and otherwise have the type of the elements. There is room for
 * them up to a multiple of 64 bytes. */
typedef struct {
    void (*start)(char *totals, ptrdiff_t count);
    void (*fold)(const Slab *slab, char *totals);
    void (*finish)(const char *totals, ptrdiff_t count, double scale, char *out);
} Reducer;

typedef struct {
    Reducer kinds[REDUCE_KINDS];
    /* Running sums down adjacent columns. `out` has the slab's strides; `totals` is scratch. */
    void (*scan)(const Slab *slab, char *totals, char *out);
} ReduceTable;
