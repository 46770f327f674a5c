// Layer, RMS and L2 normalization, of lines that run along memory (rows) or across it (columns).
//
// A mean is kept as a center and that center's error, so that a large one costs no digits.
#pragma once

#include "interface.h"
#include "planar.h"
#include "sums.h"
#include "widen.h"

namespace {

// Calls body(first, Count<n>{}) for bands of rows. Those of a band go through each pass side by side, so that
// their sums and roots overlap, and they share the loads of gamma.
template <class Body> INLINE void for_bands(ptrdiff_t first, ptrdiff_t stop, bool takes_four, Body body) {
    for (; takes_four && first + 4 <= stop; first += 4) body(first, Count<4>{});
    for (; first + 2 <= stop; first += 2) body(first, Count<2>{});
    if (first < stop) body(first, Count<1>{});
}

// Called at each vector of a pass over N rows, this prefetches as many rows from `band` on, in the order of memory.
template <int N, class T> INLINE void fetch_band(const T *band, ptrdiff_t i) {
    UNROLLED for (int line = 0; line < N * VECTOR_BYTES; line += 64) __builtin_prefetch((const char *)(band + N * i) + line);
}

template <class T> INLINE Vec<T> inverse_std(const Lines &p, Vec<T> variance) {
    const T eps = T(p.eps);
    return 1 / (p.eps_outside ? square_root<T>(variance) + eps : square_root<T>(variance + eps));
}

// With eps outside the root, the gradient that passes through the variance is `stretch` times more.
template <class T> void gradient_factors(const Lines &p, const T *variance, ptrdiff_t count, T *inv_std, T *stretch) {
    for_vectors<T>(count, [&](ptrdiff_t i, auto width) INLINED {
        const Vec<T> v = load(variance + i, width), one = splat(T(1));
        store(inv_std + i, inverse_std<T>(p, v));
        store(stretch + i, p.eps_outside ? (v > 0 ? one + T(p.eps) / square_root<T>(v) : one) : one);
    });
}

template <class T> void rows(const Lines *lines) {
    const Lines p = *lines;
    const T *gamma = as<T>(p.gamma), *beta = as<T>(p.beta);
    const ptrdiff_t size = p.size;
    const double share = 1.0 / size;
    for_bands(0, p.count, true, [&](ptrdiff_t start, auto count) INLINED {
        constexpr int N = count.value;
        const T *x = as<T>(p.x) + start * size;
        T *y = as<T>(p.out) + start * size, center[N] = {};
        if (p.centered) rough_means<T, N>(x, size, share, center);
        const Sums<N> sums = deviations<T, N>(x, size, center, [&](ptrdiff_t i) INLINED { fetch_band<N>(y, i); });
        T scale[N], shift[N];
        UNROLLED for (int r = 0; r < N; r++) {
            const double gap = p.centered ? sums.first[r] * share : 0, spread = sums.second[r] * share - gap * gap;
            const T variance = spread < 0 ? 0 : T(spread);
            as<T>(p.mean)[start + r] = T(center[r] + gap), as<T>(p.variance)[start + r] = variance;
            scale[r] = T(1 / (p.eps_outside ? __builtin_sqrt(variance) + p.eps : __builtin_sqrt(variance + p.eps)));
            shift[r] = -T(gap) * scale[r];
        }
        for_vectors<T>(size, [&](ptrdiff_t i, auto width) INLINED {
            fetch_band<N>(x + N * size, i);
            const Vec<T> g = load(gamma + i, width), b = beta ? load(beta + i, width) : Vec<T>{};
            Vec<T> unit[N];
            UNROLLED for (int r = 0; r < N; r++) unit[r] = fma(load(x + r * size + i, width) - center[r], splat(scale[r]), splat(shift[r]));
            UNROLLED for (int r = 0; r < N; r++) store(y + r * size + i, fma(unit[r], g, b), width);
        });
    });
}

// With u the normalized x and g = gy * gamma, gx = (g - mean(g) - u * mean(g * u)) * inv_std.
template <class T> void rows_grad(const Lines *lines) {
    constexpr ptrdiff_t RUN = 64;       // rows that are summed in T
    constexpr size_t MOST_BYTES = 512;  // longer rows are quicker in pairs
    const Lines p = *lines;
    const T *gamma = as<T>(p.gamma);
    const ptrdiff_t size = p.size;
    const double share = 1.0 / size;
    T *ggamma = as<T>(p.scratch), *gbeta = ggamma + size;
    for (ptrdiff_t run = 0; run < p.count; run += RUN) {
        const ptrdiff_t stop = lesser(run + RUN, p.count);
        T inv_std[RUN], stretch[RUN];
        gradient_factors(p, as<T>(p.variance) + run, stop - run, inv_std, stretch);
        memset(ggamma, 0, 2 * size * sizeof(T));
        for_bands(run, stop, size * sizeof(T) <= MOST_BYTES, [&](ptrdiff_t start, auto count) INLINED {
            constexpr int N = count.value;
            const T *x = as<T>(p.x) + start * size, *gy = as<T>(p.gy) + start * size;
            T *gx = as<T>(p.out) + start * size, mean[N], scale[N], level[N], slope[N];
            UNROLLED for (int r = 0; r < N; r++) mean[r] = as<T>(p.mean)[start + r], scale[r] = inv_std[start - run + r];
            auto unit_at = [&](int r, ptrdiff_t i, auto width) INLINED { return (load(x + r * size + i, width) - mean[r]) * scale[r]; };
            const Sums<N> sums = sums_along<T, N>(size, [&](int r, ptrdiff_t i, auto width, Vec<T> &sum, Vec<T> &dot) INLINED {
                if (r == 0 && gx != gy) fetch_band<N>(gx, i);
                const Vec<T> g = load(gy + r * size + i, width) * load(gamma + i, width);
                sum += g, dot = fma(g, only<T>(unit_at(r, i, width), width), dot);
            });
            UNROLLED for (int r = 0; r < N; r++) {
                level[r] = p.centered ? T(-sums.first[r] * share) : 0;
                slope[r] = T(-sums.second[r] * share) * stretch[start - run + r];
            }
            for_vectors<T>(size, [&](ptrdiff_t i, auto width) INLINED {
                fetch_band<N>(gy + N * size, i), fetch_band<N>(x + 2 * N * size, i);  // x has left the caches
                Vec<T> dot = load(ggamma + i, width), sum = load(gbeta + i, width), result[N];
                UNROLLED for (int r = 0; r < N; r++) {
                    const Vec<T> unit = unit_at(r, i, width), g = load(gy + r * size + i, width);
                    dot = fma(g, unit, dot), sum += g;
                    result[r] = fma(unit, splat(slope[r]), fma(g, load(gamma + i, width), splat(level[r]))) * scale[r];
                }
                UNROLLED for (int r = 0; r < N; r++) store(gx + r * size + i, result[r], width);
                store(ggamma + i, dot, width), store(gbeta + i, sum, width);
            });
        });
        add_to_totals(ggamma, 2 * size, p.totals);
    }
}

// Writes two means for each column. `terms(row, column, width, a, b)` adds one vector's terms.
// A few rows at a time are read from left to right, which the prefetcher can follow.
template <class T, class Terms> INLINE void average_down(const Lines &p, T *first, T *second, Terms terms) {
    constexpr ptrdiff_t STREAMS = 8, RUN = 32 * STREAMS;
    const T share = T(1.0 / p.size);
    T run_first[MOST_COLUMNS], run_second[MOST_COLUMNS];
    for (ptrdiff_t run = 0; run < p.size; run += RUN) {
        const ptrdiff_t end = lesser(run + RUN, p.size);
        for (ptrdiff_t start = run; start < end; start += STREAMS)
            for_vectors<T>(p.count, [&](ptrdiff_t c, auto width) INLINED {
                Vec<T> a{}, b{};
                for (ptrdiff_t r = start; r < lesser(start + STREAMS, end); r++) terms(r, c, width, a, b);
                store(run_first + c, start > run ? load(run_first + c) + a : a);
                store(run_second + c, start > run ? load(run_second + c) + b : b);
            });
        for (ptrdiff_t c = 0; c < p.count; c += lanes<T>) {
            store(first + c, fma(load(run_first + c), splat(share), run ? load(first + c) : Vec<T>{}));
            store(second + c, fma(load(run_second + c), splat(share), run ? load(second + c) : Vec<T>{}));
        }
    }
}

template <class T> void columns(const Lines *lines) {
    const Lines p = *lines;
    const T *x = as<T>(p.x);
    T center[MOST_COLUMNS] = {}, error[MOST_COLUMNS], scale[MOST_COLUMNS];
    // Centered columns are measured twice: from their first elements, and from the mean so found.
    if (p.centered) memcpy(center, x, p.count * sizeof(T));
    for (int again = p.centered;; again = 0) {
        average_down(p, error, scale, [&](ptrdiff_t r, ptrdiff_t c, auto width, Vec<T> &sum, Vec<T> &squares) INLINED {
            Vec<T> deviation = load(x + r * p.stride + c, width) - load(center + c);
            sum += deviation;
            squares = fma(deviation, deviation, squares);
        });
        if (!again) break;
        for (ptrdiff_t c = 0; c < p.count; c += lanes<T>) store(center + c, load(center + c) + load(error + c));
    }
    for_vectors<T>(p.count, [&](ptrdiff_t c, auto width) INLINED {
        Vec<T> gap = p.centered ? load(error + c) : Vec<T>{}, spread = load(scale + c) - gap * gap;
        spread = spread < 0 ? Vec<T>{} : spread;
        store(as<T>(p.mean) + c, load(center + c) + gap, width);
        store(as<T>(p.variance) + c, spread, width);
        store(error + c, gap);
        store(scale + c, inverse_std<T>(p, spread));
    });
    for (ptrdiff_t r = 0; r < p.size; r++, x += p.stride) {
        const Vec<T> gamma = splat(as<T>(p.gamma)[r]), beta = splat(p.beta ? as<T>(p.beta)[r] : T(0));
        T *y = as<T>(p.out) + r * p.stride;
        for_vectors<T>(p.count, [&](ptrdiff_t c, auto width) INLINED {
            __builtin_prefetch(y + 2 * p.stride + c, 1);
            Vec<T> unit = (load(x + c, width) - load(center + c) - load(error + c)) * load(scale + c);
            store(y + c, fma(unit, gamma, beta), width);
        });
    }
}

template <class T> void columns_grad(const Lines *lines) {
    const Lines p = *lines;
    const T *x = as<T>(p.x), *gy = as<T>(p.gy), *gamma = as<T>(p.gamma), *mean = as<T>(p.mean);
    T scale[MOST_COLUMNS], level[MOST_COLUMNS], slope[MOST_COLUMNS], stretch[MOST_COLUMNS];
    gradient_factors(p, as<T>(p.variance), p.count, scale, stretch);
    auto unit_at = [&](ptrdiff_t r, ptrdiff_t c, auto width) INLINED {
        return (load(x + r * p.stride + c, width) - load(mean + c, width)) * load(scale + c, width);
    };
    average_down(p, level, slope, [&](ptrdiff_t r, ptrdiff_t c, auto width, Vec<T> &sum, Vec<T> &dot) INLINED {
        Vec<T> g = load(gy + r * p.stride + c, width) * gamma[r];
        sum += g;
        dot = fma(g, unit_at(r, c, width), dot);
    });
    if (!p.centered) memset(level, 0, sizeof level);
    for (ptrdiff_t c = 0; c < p.count; c += lanes<T>) store(slope + c, load(slope + c) * load(stretch + c));
    for (ptrdiff_t r = 0; r < p.size; r++) {
        const T weight = gamma[r];
        T *gx = as<T>(p.out) + r * p.stride;
        const Sums<1> sums = sums_along<T, 1, true>(p.count, [&](int, ptrdiff_t c, auto width, Vec<T> &dot, Vec<T> &sum) INLINED {
            __builtin_prefetch(gx + 2 * p.stride + c, 1);
            Vec<T> unit = unit_at(r, c, width), g = load(gy + r * p.stride + c, width);
            dot = fma(g, unit, dot);
            sum += g;
            store(gx + c, (g * weight - fma(unit, load(slope + c), load(level + c))) * load(scale + c, width), width);
        });
        p.totals[r] += sums.first[0];
        p.totals[p.size + r] += sums.second[0];
    }
}

template <class T> constexpr AxisNormTable table() {
    AxisNormTable t{rows<T>, rows_grad<T>, columns<T>, columns_grad<T>, {}};
    t.planar[CHANNEL_MOMENTS] = planar_moments<T>;
    t.planar[CHANNEL_AFFINE] = planar_affine<T, false>;
    t.planar[CHANNEL_GRAD_SUMS] = planar_grad_sums<T>;
    t.planar[CHANNEL_NORM_GRAD] = planar_affine<T, true>;
    return t;
}

}  // namespace
