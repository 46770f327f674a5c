// The product for very few columns, which would leave most lanes of the register tile idle.
// Its vectors run along the sum, and their lanes are added up at the end.
#pragma once

#include "product.h"

namespace {

template <class T, int ROWS, int COLUMNS>
__attribute__((noinline)) void dot_tile(const Product &p, ptrdiff_t first_row, ptrdiff_t first_column,
                                        ptrdiff_t run, ptrdiff_t column_stride) {
    constexpr int COUNT = (ROWS * COLUMNS + lanes<T> - 1) / lanes<T> * lanes<T>;
    Vec<T> sums[COUNT];
    UNROLLED for (int i = 0; i < COUNT; i++) sums[i] = Vec<T>{};
    const char *a[ROWS], *b = p.b + first_column * column_stride;
    UNROLLED for (int r = 0; r < ROWS; r++) a[r] = p.a + p.a_rows[first_row + r];
    for (ptrdiff_t k = 0; k < p.depth; k++)
        for_vectors<T>(run, [&](ptrdiff_t i, auto width) INLINED {
            Vec<T> weights[COLUMNS];
            UNROLLED for (int j = 0; j < COLUMNS; j++) weights[j] = load(as<T>(b + j * column_stride + p.b_steps[k]) + i);
            UNROLLED for (int r = 0; r < ROWS; r++) {
                Vec<T> values = load(as<T>(a[r] + p.a_steps[k]) + i, width);
                UNROLLED for (int j = 0; j < COLUMNS; j++)
                    sums[r * COLUMNS + j] = fma(values, weights[j], sums[r * COLUMNS + j]);
            }
        });
    T totals[COUNT];
    UNROLLED for (int i = 0; i < COUNT; i += lanes<T>) store(totals + i, sum_each<T>(sums + i));
    UNROLLED for (int r = 0; r < ROWS; r++) {
        T *row = as<T>(p.c + p.c_rows[first_row + r]) + first_column;
        const T *addend = p.accumulate ? row : p.bias ? as<T>(p.bias) + first_column : nullptr;
        UNROLLED for (int j = 0; j < COLUMNS; j++) row[j] = totals[r * COLUMNS + j] + (addend ? addend[j] : 0);
    }
}

template <class T> void dots(const Product *p, ptrdiff_t run, ptrdiff_t column_stride) {
    constexpr int SIDE = TILE_VECTORS == 4 ? 4 : 3;
    for (ptrdiff_t row = 0; row < p->rows;) {
        ptrdiff_t rows = p->rows - row >= SIDE ? SIDE : 1;
        look_ahead(p->ahead, rows * p->depth * run);
        for (ptrdiff_t column = 0; column < p->columns; column += SIDE)
            with_count<SIDE>(p->columns - column, [&](auto columns) {
                (rows == 1 ? dot_tile<T, 1, columns.value> : dot_tile<T, SIDE, columns.value>)(
                    *p, row, column, run, column_stride);
            });
        row += rows;
    }
}

}  // namespace
