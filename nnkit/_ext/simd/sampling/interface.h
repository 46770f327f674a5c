/* Bilinear reads of one channels-last image, and their gradients. */
#pragma once

#include <stddef.h>

enum { MOST_SIDE = 1 << 30 };

typedef struct {
    char *image;
    char *outside; /* a pixel of zeros, or one that may be added to */
    ptrdiff_t height, width, channels;
    ptrdiff_t top, bottom; /* the rows that count as inside */
    ptrdiff_t count;
    const char *rows, *columns;
    char *values; /* a pixel for each point */
    char *g_rows, *g_columns;
    int row_slope, column_slope;
} Points;

typedef void (*PointFunction)(const Points *);

typedef struct {
    PointFunction read; /* writes the values */
    PointFunction add;  /* adds them to the image */
    PointFunction grad; /* takes them as the gradient, and writes that of the points */
} SamplingTable;
