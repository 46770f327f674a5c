// Pairs of sums along memory, which the normalizations share.
#pragma once

#include "shuffles.h"

namespace {

// Clears the lanes that a partial load did not fill.
template <class T> INLINE Vec<T> only(Vec<T> v, Whole) { return v; }
template <class T> INLINE Vec<T> only(Vec<T> v, Part part) {
    return (Vec<T>)((IntVec<T>)v & mask_of<T>(part));
}

template <int N> struct Sums { double first[N], second[N]; };

// Two sums along each of 1, 2 or 4 rows. `terms(row, i, width, a, b)` adds one vector's terms to a and b.
// Short runs are summed in T and their totals in double. A row gets the same bits for any N. One that is
// always alone may be `SPLIT` into two chains of additions, which is quicker and rounds otherwise.
template <class T, int N, bool SPLIT = false, class Terms> INLINE Sums<N> sums_along(ptrdiff_t count, Terms terms) {
    static_assert(N == 1 || !SPLIT);
    constexpr int CHAINS = SPLIT ? 2 : N, STEP = CHAINS / N * lanes<T>, RUN = 32 * STEP;
    constexpr int TOGETHER = 2 * N < lanes<T> ? 2 * N : lanes<T>;
    Sums<N> totals{};
    for (ptrdiff_t i = 0, stop; i < count; i = stop) {
        stop = lesser(i + RUN, count);
        Vec<T> sums[2 * CHAINS] = {};
        for (; i + STEP <= stop; i += STEP)
            UNROLLED for (int k = 0; k < CHAINS; k++) terms(k % N, i + k / N * lanes<T>, Whole{}, sums[2 * k], sums[2 * k + 1]);
        for_vectors<T>(stop - i, [&](ptrdiff_t j, auto width) INLINED {
            UNROLLED for (int r = 0; r < N; r++) terms(r, i + j, width, sums[2 * r], sums[2 * r + 1]);
        });
        if constexpr (SPLIT) sums[0] += sums[2], sums[1] += sums[3];
        UNROLLED for (int v = 0; v < 2 * N; v += TOGETHER) {
            const Vec<T> some = sum_each<T, TOGETHER>(sums + v);
            UNROLLED for (int k = 0; k < TOGETHER; k++)
                (k % 2 ? totals.second : totals.first)[(v + k) / 2] += some[k * lanes<T> / TOGETHER];
        }
    }
    return totals;
}

// The means of N rows, but for rounding. Measuring from the first element makes them exact for a constant.
template <class T, int N, bool SPLIT = false> INLINE void rough_means(const T *x, ptrdiff_t count, double share, T *means) {
    const Sums<N> sums = sums_along<T, N, SPLIT>(count, [&](int r, ptrdiff_t i, auto width, Vec<T> &sum, Vec<T> &) INLINED {
        sum += only<T>(load(x + r * count + i, width) - x[r * count], width);
    });
    UNROLLED for (int r = 0; r < N; r++) means[r] = T(x[r * count] + sums.first[r] * share);
}

// The sums of x - center and of its squares, for N rows. `meanwhile(i)` is called at each vector of the first.
template <class T, int N, bool SPLIT = false, class Meanwhile>
INLINE Sums<N> deviations(const T *x, ptrdiff_t count, const T *centers, Meanwhile meanwhile) {
    return sums_along<T, N, SPLIT>(count, [&](int r, ptrdiff_t i, auto width, Vec<T> &sum, Vec<T> &squares) INLINED {
        if (r == 0) meanwhile(i);
        const Vec<T> deviation = only<T>(load(x + r * count + i, width) - centers[r], width);
        sum += deviation, squares = fma(deviation, deviation, squares);
    });
}

}  // namespace
