// Softmax and its relatives along an axis of dense arrays.
#pragma once

#include "shuffles.h"
#include "softmax_formulas.h"

namespace {

// Transposes a small matrix. Strides count elements.
template <class T> INLINE void turn(const T *x, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t stride, T *out, ptrdiff_t out_stride) {
    if (lesser(rows, columns) >= lanes<T> / 2)
        return transpose<T>((const char *)x, stride * sizeof(T), rows, columns, (char *)out, out_stride * sizeof(T), false);
    if (rows < columns)
        for (ptrdiff_t i = 0; i < rows; i++)
            for (ptrdiff_t j = 0; j < columns; j++) out[j * out_stride + i] = x[i * stride + j];
    else
        for (ptrdiff_t j = 0; j < columns; j++)
            for (ptrdiff_t i = 0; i < rows; i++) out[j * out_stride + i] = x[i * stride + j];
}

template <int FORMULA, class T> void run_lines(const Scores *scores, ptrdiff_t line, ptrdiff_t end) {
    constexpr bool has_gy = FORMULA == SOFTMAX_GRAD || FORMULA == LOG_SOFTMAX_GRAD;
    constexpr bool has_out = has_lines_out<FORMULA>;
    constexpr int L = lanes<T>, LEAD = 1024;  // short lines are fetched so many elements ahead
    // So few adjacent classes are not worth running vectors along. A loss has more to do for each line.
    constexpr int SHORT = FORMULA == CROSS_ENTROPY || FORMULA == CROSS_ENTROPY_GRAD ? 40 : 12;
    const Scores s = *scores;
    for (int count; line < end; line += count) {
        ptrdiff_t place = s.inner == 1 ? 0 : line % s.inner, offset = (line - place) * s.classes + place;
        const T *x = as<T>(s.x) + offset, *gy = has_gy ? as<T>(s.gy) + offset : nullptr;
        T *out = has_out ? as<T>(s.out) + offset : nullptr;
        if (s.inner > 1) {
            count = int(lesser(L, lesser(end - line, s.inner - place)));
            compute<FORMULA>(Columns<T>{s.classes, s.inner, count}, s, line, x, gy, out);
        } else if (s.classes > SHORT) {
            count = 1;
            compute<FORMULA>(Row<T>{s.classes}, s, line, x, gy, out);
        } else {  // turned into columns, and back
            T tile[SHORT * L], gy_tile[has_gy ? SHORT * L : 1];
            count = int(lesser(L, end - line));
            for (ptrdiff_t j = 0; j < s.classes * L; j += 64 / sizeof(T)) fetch_lines<FORMULA>(x, out, j + LEAD);
            turn(x, count, s.classes, s.classes, tile, L);
            if constexpr (has_gy) turn(gy, count, s.classes, s.classes, gy_tile, L);
            compute<FORMULA, T>(Columns<T>{s.classes, L, count}, s, line, tile, has_gy ? gy_tile : gy, tile);
            if constexpr (has_out) turn<T>(tile, s.classes, count, L, out, s.classes);
        }
    }
}

template <class T> constexpr SoftmaxTable table() {
    return {{run_lines<SOFTMAX, T>, run_lines<LOG_SOFTMAX, T>, run_lines<SOFTMAX_GRAD, T>,
             run_lines<LOG_SOFTMAX_GRAD, T>, run_lines<CROSS_ENTROPY, T>, run_lines<CROSS_ENTROPY_GRAD, T>,
             run_lines<LOGSUMEXP, T>}};
}

}  // namespace
