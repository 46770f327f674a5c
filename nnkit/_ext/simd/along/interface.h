#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    /* For each of `lines` adjacent lines, the largest of `count` numbers from `start` on, which are
     * `stride` numbers apart, and its place. The first NaN wins, or else the first of equal ones. */
    void (*peaks)(const char *x, ptrdiff_t start, ptrdiff_t count, ptrdiff_t stride, ptrdiff_t lines,
                  char *peaks, int64_t *places);
} AlongTable;
