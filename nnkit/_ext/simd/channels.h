// Per-channel sums and maps over the rows of a channels-last array.
#pragma once

#include "lookahead.h"

namespace {

// One core gets far more from memory along several streams than along one. So this takes a row
// from each of N parts of the block: body(offset, apart, Count<n>).
template <int N, class Body> INLINE void for_rows(const Channels &p, Body body) {
    ptrdiff_t length = p.rows / N;
    if (length > 8 && length * p.stride % 4096 == 0) length--;  // or the streams share cache sets
    for (ptrdiff_t r = 0; r < length; r++) body(r * p.stride, length * p.stride, Count<N>{});
    for (ptrdiff_t r = N * length; r < p.rows; r++) body(r * p.stride, 0, Count<1>{});
}

// Adds two sums per channel to `first` and `second`. `terms(offset, channel, width, a, b)` adds one
// row's terms to a and b. Short runs are summed in T and their totals in double.
template <class T, int N, class Terms> INLINE void reduce_rows(const Channels &p, Terms terms) {
    constexpr ptrdiff_t RUN = 16, MOST = 2048 / sizeof(T);
    auto flush = [](double *totals, Vec<T> &sums, auto width) INLINED {
        Beside<T, double> wide = __builtin_convertvector(sums, Beside<T, double>), old{};
        memcpy(&old, totals, count_of<T>(width) * sizeof(double));
        wide += old, sums = Vec<T>{};
        memcpy(totals, &wide, count_of<T>(width) * sizeof(double));
    };
    Vec<T> sums[MOST / lanes<T>][2];
    for (ptrdiff_t first = 0, left = RUN; first < p.channels; first += MOST) {
        auto for_sums = [&](auto body) INLINED {
            for_vectors<T>(lesser(MOST, p.channels - first), [&](size_t c, auto width) INLINED {
                body(first + c, width, sums[c / lanes<T>]);
            });
        };
        auto flush_all = [&]() __attribute__((noinline)) {
            for_sums([&](ptrdiff_t c, auto width, Vec<T> *pair) INLINED {
                flush(p.first + c, pair[0], width), flush(p.second + c, pair[1], width);
            });
        };
        for_sums([](ptrdiff_t, auto, Vec<T> *pair) INLINED { pair[0] = pair[1] = Vec<T>{}; });
        for_rows<N>(p, [&](ptrdiff_t offset, ptrdiff_t apart, auto count) INLINED {
            for_sums([&](ptrdiff_t c, auto width, Vec<T> *pair) INLINED {
                Vec<T> a{}, b{};
                UNROLLED for (int i = 0; i < count.value; i++) terms(offset + i * apart + c * sizeof(T), c, width, a, b);
                pair[0] += a, pair[1] += b;
            });
            if (--left == 0) flush_all(), left = RUN;
        });
        flush_all();
    }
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
    reduce_rows<T, 4>(p, [&](ptrdiff_t at, ptrdiff_t c, auto width, Vec<T> &sum, Vec<T> &squares) INLINED {
        Vec<T> deviation = load_streaming(as<T>(p.x + at), width) - load(guess + c, width);
        sum += deviation;
        squares = fma(deviation, deviation, squares);
    });
    for (ptrdiff_t c = 0; c < p.channels; c++) {
        double error = p.first[c] / p.rows, squares = p.second[c] - error * p.first[c];
        p.second[c] = squares < 0 ? 0 : squares;
        p.first[c] = guess[c] + error;
    }
}

// Calls body(masked), where masked(gy, x - center, channel, width) clears what a clip has hidden.
template <class T, class Body> INLINE void with_mask(const Channels &p, Body body) {
    if (!p.is_clipped) return body([](Vec<T> gy, Vec<T>, ptrdiff_t, auto) INLINED { return gy; });
    const Vec<T> low = splat<T>(p.tail.low), high = splat<T>(p.tail.high);
    body([&](Vec<T> gy, Vec<T> centered, ptrdiff_t c, auto width) INLINED {
        Vec<T> z = fma(centered, load(as<T>(p.tail.scale) + c, width), load(as<T>(p.tail.shift) + c, width));
        return (Vec<T>)((IntVec<T>)gy & (z > low) & (z <= high));
    });
}

template <class T> void channel_grad_sums(const Channels *block) {
    const Channels p = *block;
    with_mask<T>(p, [&](auto masked) INLINED {
        reduce_rows<T, 2>(p, [&](ptrdiff_t at, ptrdiff_t c, auto width, Vec<T> &sum, Vec<T> &dot) INLINED {
            Vec<T> centered = load_streaming(as<T>(p.x + at), width) - load(as<T>(p.center) + c, width);
            Vec<T> gy = masked(load_streaming(as<T>(p.gy + at), width), centered, c, width);
            sum += gy;
            dot = fma(gy, centered, dot);
        });
    });
}

// Stores finish((x - center) * scale + shift, x - center, row's offset, channel, width).
template <class T, class Finish> INLINE void map_rows(const Channels &p, Finish finish) {
    for_rows<2>(p, [&](ptrdiff_t offset, ptrdiff_t apart, auto count) INLINED {
        for_vectors<T>(p.channels, [&](ptrdiff_t c, auto width) INLINED {
            auto read = [&](const char *row) INLINED { return load(as<T>(row) + c, width); };
            Vec<T> y[count.value];
            UNROLLED for (int i = 0; i < count.value; i++) {
                const Vec<T> centered = load_streaming(as<T>(p.x + offset + i * apart) + c, width) - read(p.center);
                y[i] = finish(fma(centered, read(p.scale), read(p.shift)), centered, offset + i * apart, c, width);
            }
            UNROLLED for (int i = 0; i < count.value; i++) store(as<T>(p.out + offset + i * apart) + c, y[i], width);
        });
    });
}

template <class T> void channel_affine(const Channels *block) {
    const Channels p = *block;
    const Vec<T> low = splat<T>(p.tail.low), high = splat<T>(p.tail.high);
    if (!p.is_clipped) return map_rows<T>(p, [](Vec<T> y, auto...) INLINED { return y; });
    if (!p.tail.residual) return map_rows<T>(p, [&](Vec<T> y, auto...) INLINED { return clamp<T>(y, low, high); });
    map_rows<T>(p, [&](Vec<T> y, Vec<T>, ptrdiff_t row, ptrdiff_t c, auto width) INLINED {
        return clamp<T>(y + load_streaming(as<T>(p.tail.residual + row) + c, width), low, high);
    });
}

template <class T> void channel_norm_grad(const Channels *block) {
    const Channels p = *block;
    with_mask<T>(p, [&](auto masked) INLINED {
        map_rows<T>(p, [&](Vec<T> y, Vec<T> centered, ptrdiff_t row, ptrdiff_t c, auto width) INLINED {
            Vec<T> gy = masked(load_streaming(as<T>(p.gy + row) + c, width), centered, c, width);
            return fma(gy, load(as<T>(p.gy_scale) + c, width), y);
        });
    });
}

}  // namespace
