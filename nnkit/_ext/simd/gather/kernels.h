// Sums of rows that are chosen by index.
#pragma once

#include "interface.h"
#include "lookahead.h"

namespace {

// Blends N vectors of a row.
template <int N, class T, class Width>
INLINE void blend_vectors(const Taps &row, const T *x, ptrdiff_t stride, T *out, Width width) {
    Vec<T> sums[N] = {};
    for (ptrdiff_t k = 0; k < row.count && row.weights[k] != 0; k++) {
        const T *input = x + row.elements[k] * stride;
        const Vec<T> weight = splat(T(row.weights[k]));
        UNROLLED for (int n = 0; n < N; n++) sums[n] = fma(load_streaming(input + n * lanes<T>, width), weight, sums[n]);
    }
    UNROLLED for (int n = 0; n < N; n++) store(out + n * lanes<T>, sums[n], width);
}

template <class T> void blend(const Taps *taps, const char *x, ptrdiff_t stride, ptrdiff_t width, char *result,
                              ptrdiff_t out_stride) {
    Taps row = *taps;
    T *out = as<T>(result);
    for (ptrdiff_t i = 0; i < row.outputs; i++, row.elements += row.count, row.weights += row.count, out += out_stride) {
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

template <class Body> INLINE void for_ids(ptrdiff_t rows, const int64_t *ids, ptrdiff_t count, Body body) {
    for (ptrdiff_t i = 0; i < count; i++) {
        const int64_t id = ids[i], row = id < 0 ? id + rows : id;
        if (uint64_t(row) < uint64_t(rows)) body(i, row);
    }
}

template <class T> void take_numbers(const char *table, ptrdiff_t rows, const int64_t *ids, ptrdiff_t count, char *out) {
    for_ids(rows, ids, count, [&](ptrdiff_t i, ptrdiff_t row) INLINED { as<T>(out)[i] = as<T>(table)[row]; });
}

template <class T> void add_numbers(char *table, ptrdiff_t rows, const int64_t *ids, ptrdiff_t count, const char *values) {
    for_ids(rows, ids, count, [&](ptrdiff_t i, ptrdiff_t row) INLINED { as<T>(table)[row] += as<T>(values)[i]; });
}

template <class T> void add_scaled(const char *x, const char *weight, ptrdiff_t width, char *total) {
    const T w = *as<T>(weight);
    if (width < 4) {
        for (ptrdiff_t j = 0; j < width; j++) as<T>(total)[j] += w * as<T>(x)[j];
        return;
    }
    for_vectors<T>(width, [&](ptrdiff_t j, auto part) INLINED {
        store(as<T>(total) + j, fma(load(as<T>(x) + j, part), splat(w), load(as<T>(total) + j, part)), part);
    });
}

template <class T> void dot(const char *a, const char *b, ptrdiff_t width, char *out) {
    Vec<T> sums{};
    for_vectors<T>(width, [&](ptrdiff_t j, auto part) INLINED {
        sums = fma(load(as<T>(a) + j, part), load(as<T>(b) + j, part), sums);
    });
    *as<T>(out) = sum_of_lanes<T>(sums);
}

template <class T> constexpr GatherTable table() {
    return {blend<T>, add<T>, take_numbers<T>, add_numbers<T>, add_scaled<T>, dot<T>};
}

}  // namespace
