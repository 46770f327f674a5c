// Sums of rows that are chosen by index.
#pragma once

#include "interface.h"
#include "vector.h"

namespace {

// Blends N vectors of a row.
template <int N, class T, class Width>
INLINE void blend_vectors(const Taps &row, const T *x, ptrdiff_t stride, T *out, Width width) {
    Vec<T> sums[N] = {};
    for (ptrdiff_t k = 0; k < row.count && row.weights[k] != 0; k++) {
        const T *input = x + row.elements[k] * stride;
        const Vec<T> weight = splat(T(row.weights[k]));
        UNROLLED for (int n = 0; n < N; n++) sums[n] = fma(load(input + n * lanes<T>, width), weight, sums[n]);
    }
    UNROLLED for (int n = 0; n < N; n++) store(out + n * lanes<T>, sums[n], width);
}

template <class T> void blend(const Taps *taps, const char *x, ptrdiff_t stride, ptrdiff_t width, char *result) {
    Taps row = *taps;
    T *out = as<T>(result);
    for (ptrdiff_t i = 0; i < row.outputs; i++, row.elements += row.count, row.weights += row.count, out += width) {
        ptrdiff_t j = 0;
        for (; j + 4 * lanes<T> <= width; j += 4 * lanes<T>) blend_vectors<4>(row, as<T>(x) + j, stride, out + j, Whole{});
        for_vectors<T>(width - j, [&](ptrdiff_t rest, auto part) INLINED {
            blend_vectors<1>(row, as<T>(x) + j + rest, stride, out + j + rest, part);
        });
    }
}

template <class T> void add(const char *x, ptrdiff_t width, char *total) {
    if (width < 4) {  // a masked store would hold up the next load of the same row
        for (ptrdiff_t j = 0; j < width; j++) as<T>(total)[j] += as<T>(x)[j];
        return;
    }
    for_vectors<T>(width, [&](ptrdiff_t j, auto part) INLINED {
        store(as<T>(total) + j, load(as<T>(total) + j, part) + load(as<T>(x) + j, part), part);
    });
}

template <class T> constexpr GatherTable table() { return {blend<T>, add<T>}; }

}  // namespace
