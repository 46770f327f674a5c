/* A convolution's gradients from the elements of gy that are not zero. Offsets count bytes. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Some adjacent pixels of gy, and a box of the padded image that holds all their windows.
 * A window is `runs` runs of `vectors` vectors each, and the weights are (runs, pitch, vectors). */
typedef struct {
    const char *gy;
    char *box, *weights;
    const ptrdiff_t *corners, *run_offsets; /* of each pixel's window in the box, and in a window */
    ptrdiff_t pixels, outputs, pitch;       /* the outputs are some of the `pitch` that the layer has */
    ptrdiff_t runs, vectors;
    char *terms;     /* room for two numbers for each element of gy, and two lines more for each output */
    int32_t *counts; /* room for each pixel and each output, and one more */
} Band;

/* The first two tell whether all of gy was finite. */
typedef struct {
    int (*add_to_box)(const Band *);
    int (*add_to_weights)(const Band *);
    int (*is_finite)(const char *vectors, ptrdiff_t count); /* of so many elements */
} SparseConvTable;
