// Softmax and its relatives along an axis of dense arrays.
#pragma once

#include "softmax_formulas.h"

namespace {

template <int FORMULA, class T> void run_lines(const Scores *scores, ptrdiff_t line, ptrdiff_t end) {
    constexpr bool has_gy = FORMULA == SOFTMAX_GRAD || FORMULA == LOG_SOFTMAX_GRAD;
    constexpr bool has_out = has_lines_out<FORMULA>;
    constexpr int L = lanes<T>;
    const Scores s = *scores;
    for (int count; line < end; line += count) {
        ptrdiff_t place = s.inner == 1 ? 0 : line % s.inner, offset = (line - place) * s.classes + place;
        const T *x = as<T>(s.x) + offset, *gy = has_gy ? as<T>(s.gy) + offset : nullptr;
        T *out = has_out ? as<T>(s.out) + offset : nullptr;
        if (s.inner > 1) {
            count = int(lesser(L, lesser(end - line, s.inner - place)));
            compute<FORMULA>(Columns<T>{s.classes, s.inner, count}, s, line, x, gy, out);
        } else if (s.classes > SHORT_LINE) {
            count = 1;
            compute<FORMULA>(Row<T>{s.classes}, s, line, x, gy, out);
        } else {  // turned into columns, and back
            T tile[SHORT_LINE * L], gy_tile[has_gy ? SHORT_LINE * L : 1];
            count = int(lesser(L, end - line));
            for (ptrdiff_t c = 0; c < s.classes; c++)
                for (int i = 0; i < count; i++) {
                    tile[c * L + i] = x[i * s.classes + c];
                    if constexpr (has_gy) gy_tile[c * L + i] = gy[i * s.classes + c];
                }
            compute<FORMULA, T>(Columns<T>{s.classes, L, count}, s, line, tile, has_gy ? gy_tile : gy, tile);
            if constexpr (has_out)
                for (ptrdiff_t c = 0; c < s.classes; c++)
                    for (int i = 0; i < count; i++) out[i * s.classes + c] = tile[c * L + i];
        }
    }
}

template <class T> constexpr SoftmaxTable table() {
    return {{run_lines<SOFTMAX, T>, run_lines<LOG_SOFTMAX, T>, run_lines<SOFTMAX_GRAD, T>,
             run_lines<LOG_SOFTMAX_GRAD, T>, run_lines<CROSS_ENTROPY, T>, run_lines<CROSS_ENTROPY_GRAD, T>,
             run_lines<LOGSUMEXP, T>}};
}

}  // namespace
