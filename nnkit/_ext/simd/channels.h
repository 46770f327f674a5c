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
        ptrdiff_t stop = lesser(start + RUN, p.rows), next = stop * p.stride;
        for_vectors<T>(p.channels, [&](ptrdiff_t c, auto width) INLINED {
            Vec<T> a[2] = {}, b[2] = {};
            ptrdiff_t r = start, offset = start * p.stride + c * sizeof(T);
            for (; r + 2 <= stop; r += 2, offset += 2 * p.stride) {
                // The hardware's prefetcher does not follow columns, so fetch the next run in order.
                UNROLLED for (int i = 0; i < 2 * VECTOR_BYTES; i += 64) {
                    __builtin_prefetch(p.x + next + i, 0, 2);
                    if (p.gy) __builtin_prefetch(p.gy + next + i, 0, 2);
                }
                next += 2 * VECTOR_BYTES;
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
        reduce_rows<T>(p, [&](ptrdiff_t at, ptrdiff_t c, auto width, Vec<T> &sum, Vec<T> &dot) INLINED {
            Vec<T> centered = load(as<T>(p.x + at), width) - load(as<T>(p.center) + c, width);
            Vec<T> gy = masked(load(as<T>(p.gy + at), width), centered, c, width);
            sum += gy;
            dot = fma(gy, centered, dot);
        });
    });
}

// Stores finish((x - center) * scale + shift, x - center, row's offset, channel, width).
template <class T, class Finish> INLINE void map_rows(const Channels &p, Finish finish) {
    for (ptrdiff_t r = 0; r < p.rows; r++)
        for_vectors<T>(p.channels, [&](ptrdiff_t c, auto width) INLINED {
            auto read = [&](const char *row) INLINED { return load(as<T>(row) + c, width); };
            const ptrdiff_t row = r * p.stride;
            const Vec<T> centered = read(p.x + row) - read(p.center);
            store(as<T>(p.out + row) + c, finish(fma(centered, read(p.scale), read(p.shift)), centered, row, c, width), width);
        });
}

template <class T> void channel_affine(const Channels *block) {
    const Channels p = *block;
    const Vec<T> low = splat<T>(p.tail.low), high = splat<T>(p.tail.high);
    if (!p.is_clipped) return map_rows<T>(p, [](Vec<T> y, auto...) INLINED { return y; });
    if (!p.tail.residual) return map_rows<T>(p, [&](Vec<T> y, auto...) INLINED { return clamp<T>(y, low, high); });
    map_rows<T>(p, [&](Vec<T> y, Vec<T>, ptrdiff_t row, ptrdiff_t c, auto width) INLINED {
        return clamp<T>(y + load(as<T>(p.tail.residual + row) + c, width), low, high);
    });
}

template <class T> void channel_norm_grad(const Channels *block) {
    const Channels p = *block;
    with_mask<T>(p, [&](auto masked) INLINED {
        map_rows<T>(p, [&](Vec<T> y, Vec<T> centered, ptrdiff_t row, ptrdiff_t c, auto width) INLINED {
            Vec<T> gy = masked(load(as<T>(p.gy + row) + c, width), centered, c, width);
            return fma(gy, load(as<T>(p.gy_scale) + c, width), y);
        });
    });
}

}  // namespace
