// The operations of a program that read whole rows: softmax, its logarithm and their gradients.
#pragma once

#include "interface.h"
#include "lanes.h"
#include "softmax_formulas.h"

namespace {

// A row in the cache, during which the same row of the next block's operands is fetched.
template <class T> struct BlockRow : Row<T> {
    const char *next[AHEAD];

    template <int FORMULA> INLINE void fetch(const T *, const T *, ptrdiff_t j) const {
        UNROLLED for (int k = 0; k < AHEAD; k++) __builtin_prefetch(next[k] + j * sizeof(T), 0, 2);
    }
};

template <class T, int FORMULA, int ARGUMENTS>
void along_rows(const Rows *values, const int *slots, const Rows *ahead, ptrdiff_t rows, ptrdiff_t columns) {
    const uint64_t mode = float_mode();  // tiny probabilities are flushed, whatever other steps need
    set_float_mode(mode | FLUSH_DENORMALS);
    for (ptrdiff_t r = 0; r < rows; r++) {
        auto row_of = [&](Rows block) INLINED { return block.data + r * block.row_stride; };
        BlockRow<T> row{{columns}, {}};
        UNROLLED for (int k = 0; k < AHEAD; k++) row.next[k] = row_of(ahead ? ahead[k] : values[slots[0]]);
        compute<FORMULA>(row, Scores{}, 0, as<T>(row_of(values[slots[1]])), as<T>(row_of(values[slots[ARGUMENTS]])),
                         as<T>(row_of(values[slots[0]])));
    }
    set_float_mode(mode);
}

}  // namespace
