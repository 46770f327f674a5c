#pragma once

#include <stddef.h>

/* Rows of `width` elements. A row of `turns` has as many cosines, and then as many signed sines.
 * The rows of y follow each other without gaps. Strides are in bytes. */
typedef struct {
    const char *x, *turns;
    char *y;
    ptrdiff_t rows, width, x_stride, turns_stride;
    int interleaved, inverse;
} Rotation;

typedef struct {
    void (*rotate)(const Rotation *);
} RotaryTable;
