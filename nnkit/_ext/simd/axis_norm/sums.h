// Pairs of sums along memory, which the normalizations share.
#pragma once

#include "vector.h"

namespace {

// Clears the lanes that a partial load did not fill.
template <class T> INLINE Vec<T> only(Vec<T> v, Whole) { return v; }
template <class T> INLINE Vec<T> only(Vec<T> v, Part part) {
    return (Vec<T>)((IntVec<T>)v & mask_of<T>(part));
}

// Adds the lanes as a tree, since a short row cannot hide a chain of additions.
template <class T, int N = lanes<T>> INLINE T folded(typename VectorOf<T, N>::type v) {
    if constexpr (N == 2) {
        return v[0] + v[1];
    } else {
        typename VectorOf<T, N / 2>::type halves[2];
        memcpy(halves, &v, sizeof v);
        return folded<T, N / 2>(halves[0] + halves[1]);
    }
}

struct Sums { double first, second; };

// `terms(i, width, a, b)` adds one vector's terms to a and b. Short runs are summed in T and their
// totals in double.
template <class T, class Terms> INLINE Sums sum_along(ptrdiff_t count, Terms terms) {
    constexpr ptrdiff_t STEP = lanes<T>, RUN = 64 * STEP;
    Sums sums{};
    for (ptrdiff_t i = 0; i < count;) {
        ptrdiff_t stop = lesser(i + RUN, count);
        Vec<T> a0{}, a1{}, b0{}, b1{};
        for (; i + 2 * STEP <= stop; i += 2 * STEP) {
            terms(i, Whole{}, a0, b0);
            terms(i + STEP, Whole{}, a1, b1);
        }
        if (i + STEP <= stop) terms(i, Whole{}, a0, b0), i += STEP;
        if (i < stop) terms(i, Part{int(stop - i)}, a1, b1), i = stop;
        sums.first += folded<T>(a0 + a1);
        sums.second += folded<T>(b0 + b1);
    }
    return sums;
}

// The mean, but for rounding. Measuring from the first element makes it exact for a constant.
template <class T> INLINE T rough_mean(const T *x, ptrdiff_t count, double share) {
    const T first = x[0];
    Sums sums = sum_along<T>(count, [&](ptrdiff_t i, auto width, Vec<T> &sum, Vec<T> &) INLINED {
        sum += only<T>(load(x + i, width) - first, width);
    });
    return T(first + sums.first * share);
}

// The sums of x - center and of its squares.
template <class T> INLINE Sums deviations(const T *x, ptrdiff_t count, T center) {
    return sum_along<T>(count, [&](ptrdiff_t i, auto width, Vec<T> &sum, Vec<T> &squares) INLINED {
        Vec<T> deviation = only<T>(load(x + i, width) - center, width);
        sum += deviation;
        squares = fma(deviation, deviation, squares);
    });
}

}  // namespace
