#pragma once

#include <stddef.h>
#include <stdint.h>

/* A table that is added to is shared out in such blocks. Were it by rows, each core's prefetcher would
 * keep taking the lines next to its own from the others. */
enum { OWNED_BYTES = 16 << 10 };

/* A sparse matrix. Output i is the sum of weights[i, k] times the input elements[i, k], over the
 * `count` values of k or up to the first weight of 0. */
typedef struct {
    const int64_t *elements;
    const double *weights;
    ptrdiff_t outputs, count;
} Taps;

/* Each of the `count` rows of `picked` has the id of a row of `table`. Rows are `width` numbers, and ids
 * may be negative. */
typedef struct {
    char *table, *picked;
    const int64_t *ids;
    ptrdiff_t rows, count, width;
} Picks;

typedef void (*PickFunction)(const Picks *, ptrdiff_t, ptrdiff_t);

typedef struct {
    /* Inputs and outputs are rows of `width` numbers. Strides count numbers. */
    void (*blend)(const Taps *taps, const char *x, ptrdiff_t stride, ptrdiff_t width, char *out,
                  ptrdiff_t out_stride);
    PickFunction take; /* picked = table[ids], from a first row to a stop */
    PickFunction add;  /* table[ids] += picked, for one of so many owners of the table's rows */
} GatherTable;
