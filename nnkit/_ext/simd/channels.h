// Per-channel sums and maps over the rows of a channels-last array.
#pragma once

#include "vector.h"

namespace {

// Adds two sums per channel to `first` and `second`. `terms(offset, channel, width, a, b)` adds one
// row's terms to a and b. Short runs are summed in T and their totals in double.
template <class T, class Terms> INLINE void reduce_rows(const Channels &p, Terms terms) {
    constexpr ptrdiff_t RUN = 32;
    auto flush = [](double *totals, Vec<T> sums, auto width) INLINED {
        Beside<T, double> wide = __builtin_convertvector(sums, Beside<T, double>), old{};
        memcpy(&old, totals, count_of<T>(width) * sizeof(double));
        wide += old;
        memcpy(totals, &wide, count_of<T>(width) * sizeof(double));
    };
    for (ptrdiff_t start = 0; start < p.rows; start += RUN) {
        ptrdiff_t stop = lesser(start + RUN, p.rows);
        for_vectors<T>(p.channels, [&](ptrdiff_t c, auto width) INLINED {
            Vec<T> a[2] = {}, b[2] = {};
            ptrdiff_t r = start, offset = start * p.stride + c * sizeof(T);
            for (; r + 2 <= stop; r += 2, offset += 2 * p.stride) {
                terms(offset, c, width, a[0], b[0]);
                terms(offset + p.stride, c, width, a[1], b[1]);
            }
            if (r < stop) terms(offset, c, width, a[0], b[0]);
            flush(p.first + c, a[0] + a[1], width);
            flush(p.second + c, b[0] + b[1], width);
        });
    }
}

template <class T> void channel_sum(const Channels *block) {
    const Channels p = *block;
    reduce_rows<T>(p, [&](ptrdiff_t at, ptrdiff_t, auto width, Vec<T> &sum, Vec<T> &) INLINED {
        sum += load(as<T>(p.x + at), width);
    });
}

// Writes the mean and the sum of squared deviations from it. `out` is a row of scratch.
template <class T> void channel_moments(const Channels *block) {
    const Channels p = *block;
    // One pass is accurate if it measures from somewhere near the mean.
    T *guess = as<T>(p.out);
    ptrdiff_t samples = lesser(p.rows, 16), spacing = p.rows / samples;
    for_vectors<T>(p.channels, [&](ptrdiff_t c, auto width) INLINED {
        Vec<T> first = load(as<T>(p.x) + c, width), sum{};
        for (ptrdiff_t r = 1; r < samples; r++) sum += load(as<T>(p.x + r * spacing * p.stride) + c, width) - first;
        store(guess + c, first + sum / T(samples), width);
    });
    reduce_rows<T>(p, [&](ptrdiff_t at, ptrdiff_t c, auto width, Vec<T> &sum, Vec<T> &squares) INLINED {
        Vec<T> deviation = load(as<T>(p.x + at), width) - load(guess + c, width);
        sum += deviation;
        squares = fma(deviation, deviation, squares);
    });
    for (ptrdiff_t c = 0; c < p.channels; c++) {
        double error = p.first[c] / p.rows, squares = p.second[c] - error * p.first[c];
        p.second[c] = squares < 0 ? 0 : squares;
        p.first[c] = guess[c] + error;
    }
}

template <class T> void channel_grad_sums(const Channels *block) {
    const Channels p = *block;
    reduce_rows<T>(p, [&](ptrdiff_t at, ptrdiff_t c, auto width, Vec<T> &sum, Vec<T> &dot) INLINED {
        Vec<T> gy = load(as<T>(p.gy + at), width);
        sum += gy;
        dot = fma(gy, load(as<T>(p.x + at), width) - load(as<T>(p.center) + c, width), dot);
    });
}

template <class T, bool WITH_GY> void channel_affine(const Channels *block) {
    const Channels p = *block;
    for (ptrdiff_t r = 0; r < p.rows; r++)
        for_vectors<T>(p.channels, [&](ptrdiff_t c, auto width) INLINED {
            auto read = [&](const char *row) INLINED { return load(as<T>(row) + c, width); };
            ptrdiff_t row = r * p.stride;
            Vec<T> y = fma(read(p.x + row) - read(p.center), read(p.scale), read(p.shift));
            if constexpr (WITH_GY) y = fma(read(p.gy + row), read(p.gy_scale), y);
            store(as<T>(p.out + row) + c, y, width);
        });
}

}  // namespace
