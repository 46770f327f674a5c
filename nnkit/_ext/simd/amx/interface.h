/* Float32 products on AMX, whose tiles multiply only bfloat16: see amx.pyx. */
#ifndef NNKIT_AMX_H
#define NNKIT_AMX_H

#include "simd.h"

/* A strip is 32 rows of a, or 32 columns of b. Each step of 32 terms takes STEP_BYTES in it. */
enum { STRIP = 32, STEP = 32, STEP_BYTES = 3 * STRIP * STEP * 2 };

/* Up to a strip of lines, of `depth` terms each. One of the two strides is that of a float. */
typedef struct {
    const char *data;
    ptrdiff_t lines, depth, line_stride, term_stride;
} Lines;

/* Up to a strip of pixels, as rows of a. Those without a bit in `inside` are zeros. */
typedef struct {
    const char *data;
    const ptrdiff_t *offsets;
    uint32_t inside;
    ptrdiff_t count, channels;
} Pixels;

/* One strip of a times all strips of b, plus the old c if `accumulate`, else plus any bias. */
typedef struct {
    ptrdiff_t rows, columns, steps, c_stride;
    const char *a, *b, *bias;
    char *c;
    int accumulate;
    Lookahead *ahead; /* or NULL; the work is the steps of all strips */
} StripProduct;

typedef struct {
    void (*begin)(void), (*end)(void); /* around a thread's products */
    void (*split_a)(const Lines *, char *strip), (*split_b)(const Lines *, char *strip);
    void (*split_pixels)(const Pixels *, char *strip);
    void (*multiply)(const StripProduct *);
} Amx;

#endif
