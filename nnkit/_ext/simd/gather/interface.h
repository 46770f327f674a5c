#pragma once

#include <stddef.h>
#include <stdint.h>

/* A sparse matrix. Output i is the sum of weights[i, k] times the input elements[i, k], over the
 * `count` values of k or up to the first weight of 0. */
typedef struct {
    const int64_t *elements;
    const double *weights;
    ptrdiff_t outputs, count;
} Taps;

typedef struct {
    /* Inputs and outputs are rows of `width` numbers. Only the inputs' may be apart, by `stride`. */
    void (*blend)(const Taps *taps, const char *x, ptrdiff_t stride, ptrdiff_t width, char *out);
    void (*add)(const char *x, ptrdiff_t width, char *total);
} GatherTable;
