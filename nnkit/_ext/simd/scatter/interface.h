/* Adding overlapping windows to an image. Strides and offsets count bytes. */
#pragma once

#include "simd.h"

/* A window is `runs` runs of `length` elements. They lie end to end in `terms`. */
typedef struct {
    ptrdiff_t windows, runs, length, stride; /* the last is from window to window in `terms` */
    const char *terms;
    char *image; /* with room for a vector after its end */
    const ptrdiff_t *corners, *run_offsets;
} Windows;

typedef struct { void (*add)(const Windows *); } ScatterTable;
