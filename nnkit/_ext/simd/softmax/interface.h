#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    SOFTMAX, LOG_SOFTMAX, SOFTMAX_GRAD, LOG_SOFTMAX_GRAD, CROSS_ENTROPY, CROSS_ENTROPY_GRAD, LOGSUMEXP,
    FORMULAS
};

/* Arrays of (outer, classes, inner) elements. A line is all the classes of one place. */
typedef struct {
    const char *x, *gy;    /* the softmaxes' gradients take the result as x */
    char *out;             /* like x, or for CROSS_ENTROPY and LOGSUMEXP one number per line */
    const int64_t *labels; /* one per line, as is the scale */
    const char *scale;
    int64_t ignore;
    ptrdiff_t classes, inner;
} Scores;

typedef struct { void (*formulas[FORMULAS])(const Scores *, ptrdiff_t first, ptrdiff_t end); } SoftmaxTable;
