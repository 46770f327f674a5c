#pragma once

#include <stddef.h>
#include <stdint.h>

enum { MOST_LEADERS = 64 };

typedef struct {
    /* For each of `lines` adjacent lines, the largest of `count` numbers from `start` on, which are
     * `stride` numbers apart, and its place. The first NaN wins, or else the first of equal ones. */
    void (*peaks)(const char *x, ptrdiff_t start, ptrdiff_t count, ptrdiff_t stride, ptrdiff_t lines,
                  char *peaks, int64_t *places);
    /* The places of the first `count` of `length` adjacent numbers, in a stable sort in which NaN is the
     * largest. `count` is at most MOST_LEADERS. */
    void (*leaders)(const char *x, ptrdiff_t length, ptrdiff_t count, int descending, int64_t *places);
} AlongTable;
