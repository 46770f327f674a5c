// Takes finished sums from registers to memory, through the usual part of an epilogue.
#pragma once

#include "vector.h"

namespace {

// `sums` has ROWS by VECTORS vectors, of which the last in each row is `last_width` wide. They are
// for the columns from `column` on, in the rows at `target + offset_of(r)`.
template <class T, int ROWS, int VECTORS, class Offset, class Width>
INLINE void store_sums(Vec<T> (&sums)[ROWS][VECTORS], const Tail *tail, char *target, ptrdiff_t column,
                       Offset offset_of, Width last_width) {
    auto at = [&](const char *row, int v) INLINED {
        const T *from = as<T>(row) + column + v * lanes<T>;
        return v == VECTORS - 1 ? load(from, last_width) : load(from);
    };
    auto each = [&](auto change) INLINED {
        UNROLLED for (int v = 0; v < VECTORS; v++)
            UNROLLED for (int r = 0; r < ROWS; r++) sums[r][v] = change(sums[r][v], r, v);
    };
    if (tail) {
        if (const char *scale = tail->scale, *shift = tail->shift; scale)
            each([&](Vec<T> y, int, int v) INLINED { return fma(y, at(scale, v), at(shift, v)); });
        if (const char *residual = tail->residual)
            each([&](Vec<T> y, int r, int v) INLINED { return y + at(residual + offset_of(r), v); });
        if (const Vec<T> low = splat<T>(tail->low); tail->low > -__builtin_inf())
            each([&](Vec<T> y, int, int) INLINED { return at_least<T>(y, low); });
        if (const Vec<T> high = splat<T>(tail->high); tail->high < __builtin_inf())
            each([&](Vec<T> y, int, int) INLINED { return at_most<T>(y, high); });
    }
    UNROLLED for (int r = 0; r < ROWS; r++) {
        T *row = as<T>(target + offset_of(r)) + column;
        UNROLLED for (int v = 0; v < VECTORS - 1; v++) store(row + v * lanes<T>, sums[r][v]);
        store(row + (VECTORS - 1) * lanes<T>, sums[r][VECTORS - 1], last_width);
    }
}

}  // namespace
