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
    /* Inputs and outputs are rows of `width` numbers. Strides count numbers. */
    void (*blend)(const Taps *taps, const char *x, ptrdiff_t stride, ptrdiff_t width, char *out,
                  ptrdiff_t out_stride);
    void (*add)(const char *x, ptrdiff_t width, char *total);
    /* The same for rows of one number. Ids may be negative, and stray ones are skipped. */
    void (*take_numbers)(const char *table, ptrdiff_t rows, const int64_t *ids, ptrdiff_t count, char *out);
    void (*add_numbers)(char *table, ptrdiff_t rows, const int64_t *ids, ptrdiff_t count, const char *values);
    /* total += *weight * x, and *out = the sum of a * b. */
    void (*add_scaled)(const char *x, const char *weight, ptrdiff_t width, char *total);
    void (*dot)(const char *a, const char *b, ptrdiff_t width, char *out);
} GatherTable;
