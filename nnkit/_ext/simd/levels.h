// The sizes of values, as simd.h's levels.
#pragma once

#include "vector.h"

namespace {

// Values without sign and fraction. As 32-bit integers they all compare, even a NaN's, and in one
// instruction. Every other lane of doubles is 0.
constexpr int WORDS = VECTOR_BYTES / 4;
using Exponents = VectorOf<int32_t, WORDS>::type;
template <class T> constexpr int exponent_shift = sizeof(T) == 4 ? 23 : 20;
template <class T> constexpr int infinite_level = sizeof(T) == 4 ? 255 : 2047;

template <class T> INLINE Exponents exponents(Vec<T> v) {
    return (Exponents)v & (Exponents)splat<T>(__builtin_inf());
}

template <class V> INLINE V larger(V a, V b) { return a > b ? a : b; }
template <class V> INLINE V smaller(V a, V b) { return a < b ? a : b; }

// Joins the lanes, half against half.
template <int N = WORDS, class Join> INLINE int32_t fold(typename VectorOf<int32_t, N>::type v, Join join) {
    if constexpr (N == 2) {
        return join(v[0], v[1]);
    } else {
        typename VectorOf<int32_t, N / 2>::type halves[2];
        memcpy(halves, &v, sizeof v);
        return fold<N / 2>(join(halves[0], halves[1]), join);
    }
}

INLINE int32_t bits_in_any_lane(Exponents v) {
    return fold(v, [](auto a, auto b) INLINED { return a | b; });
}

// The level of all the values that it is shown.
template <class T> struct Peak {
    Exponents largest{};
    INLINE void note(Vec<T> v) {
        largest = larger(largest, exponents<T>(v));
#if defined(__AVX512F__) || (defined(__AVX2__) && VECTOR_BYTES == 32)
        __asm__ volatile("" : "+v"(largest));  // or GCC keeps every value on the stack, to do this last
#endif
    }
    INLINE Level level() const {
        return fold(largest, [](auto a, auto b) INLINED { return larger(a, b); }) >> exponent_shift<T>;
    }
};

template <class T> Level level(const char *values, ptrdiff_t count) {
    Peak<T> peak;
    for_vectors<T>(count, [&](ptrdiff_t i, auto width) INLINED { peak.note(load(as<T>(values) + i, width)); });
    return peak.level();
}

}  // namespace
