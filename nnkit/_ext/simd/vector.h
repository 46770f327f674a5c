// The vocabulary in which all vector code is written. VECTOR_BYTES comes from the including stub.
//
// Everything is in an unnamed namespace and uses no library templates: the linker must never be
// able to hand a baseline caller a copy of a function that was compiled for a wider set.
#pragma once

#include <string.h>

#include "simd.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 64")

namespace {

template <class T, int N> struct VectorOf { typedef T type __attribute__((vector_size(N * sizeof(T)))); };
template <class T> struct SameSize { typedef int32_t Int; typedef uint32_t Bits; };
template <> struct SameSize<double> { typedef int64_t Int; typedef uint64_t Bits; };

template <class T> constexpr int lanes = VECTOR_BYTES / sizeof(T);
template <class T> using Vec = typename VectorOf<T, lanes<T>>::type;
// As many values of type U as there are lanes of T.
template <class T, class U> using Beside = typename VectorOf<U, lanes<T>>::type;
template <class T> using Int = typename SameSize<T>::Int;
template <class T> using IntVec = Beside<T, Int<T>>;

template <class T> INLINE T *as(char *p) { return reinterpret_cast<T *>(p); }
template <class T> INLINE const T *as(const char *p) { return reinterpret_cast<const T *>(p); }
INLINE ptrdiff_t lesser(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

template <class T> INLINE Vec<T> splat(T value) { return value - Vec<T>{}; }

template <class T, class U> INLINE Beside<T, U> lane_numbers() {
    Beside<T, U> numbers{};
    UNROLLED for (int i = 0; i < lanes<T>; i++) numbers[i] = U(i);
    return numbers;
}

// How many lanes a load or store touches. Loops are written once, over either kind.
struct Whole {};
struct Part { int count; };
template <class T> INLINE int count_of(Whole) { return lanes<T>; }
template <class T> INLINE int count_of(Part part) { return part.count; }

template <class T> INLINE Vec<T> load(const T *p, Whole = {}) {
    Vec<T> v;
    memcpy(&v, p, sizeof v);
    return v;
}
template <class T> INLINE void store(T *p, Vec<T> v, Whole = {}) { memcpy(p, &v, sizeof v); }

// For loaded values with several uses, each of which GCC would let load them again.
template <class V> INLINE V in_register(V values) {
#if defined(__AVX2__) && VECTOR_BYTES == 32 || defined(__AVX512F__)
    asm("" : "+v"(values));
#endif
    return values;
}

template <class T> INLINE IntVec<T> mask_of(Part part) { return lane_numbers<T, Int<T>>() < part.count; }
template <class T> INLINE IntVec<T> mask_of(Whole) { return IntVec<T>{} - 1; }

// Partial loads fill the other lanes with zeros. `fma` rounds once where the hardware can.
#if defined(__AVX512F__)
INLINE unsigned bits(Part part) { return (1u << part.count) - 1; }
INLINE Vec<float> load(const float *p, Part n) { return _mm512_maskz_loadu_ps(bits(n), p); }
INLINE Vec<double> load(const double *p, Part n) { return _mm512_maskz_loadu_pd(bits(n), p); }
INLINE void store(float *p, Vec<float> v, Part n) { _mm512_mask_storeu_ps(p, bits(n), v); }
INLINE void store(double *p, Vec<double> v, Part n) { _mm512_mask_storeu_pd(p, bits(n), v); }
INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) { return _mm512_fmadd_pd(a, b, c); }
#elif defined(__AVX2__) && VECTOR_BYTES == 32
template <class T> INLINE __m256i bits(Part part) { return (__m256i)mask_of<T>(part); }
INLINE Vec<float> load(const float *p, Part n) { return _mm256_maskload_ps(p, bits<float>(n)); }
INLINE Vec<double> load(const double *p, Part n) { return _mm256_maskload_pd(p, bits<double>(n)); }
INLINE void store(float *p, Vec<float> v, Part n) {  // a masked store takes AMD a dozen cycles
    if (n.count == 8) return store(p, v);
    __m128 rest = _mm256_castps256_ps128(v);
    if (n.count & 4) _mm_storeu_ps(p, rest), rest = _mm256_extractf128_ps(v, 1), p += 4;
    if (n.count & 2) memcpy(p, &rest, 8), rest = _mm_movehl_ps(rest, rest), p += 2;
    if (n.count & 1) *p = rest[0];
}
INLINE void store(double *p, Vec<double> v, Part n) { _mm256_maskstore_pd(p, bits<double>(n), v); }
INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) { return _mm256_fmadd_pd(a, b, c); }
#else
template <class T> __attribute__((noinline)) Vec<T> load(const T *p, Part n) {
    Vec<T> v{};
    memcpy(&v, p, n.count * sizeof(T));
    return v;
}
template <class T> __attribute__((noinline)) void store(T *p, Vec<T> v, Part n) {
    memcpy(p, &v, n.count * sizeof(T));
}
#if defined(__aarch64__)
INLINE Vec<float> fma(Vec<float> a, Vec<float> b, Vec<float> c) { return vfmaq_f32(c, a, b); }
INLINE Vec<double> fma(Vec<double> a, Vec<double> b, Vec<double> c) { return vfmaq_f64(c, a, b); }
#else
template <class V> INLINE V fma(V a, V b, V c) { return a * b + c; }
#endif
#endif

// With -fno-math-errno this loop is one instruction.
template <class T> INLINE Vec<T> square_root(Vec<T> v) {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return _mm512_maskz_sqrt_ps(0xFFFF, v);
    else return _mm512_maskz_sqrt_pd(0xFF, v);
#else
    UNROLLED for (int i = 0; i < lanes<T>; i++)
        v[i] = sizeof(T) == 4 ? __builtin_sqrtf(v[i]) : __builtin_sqrt(v[i]);
    return v;
#endif
}

template <class T> INLINE T sum_of_lanes(Vec<T> v) {
    T sum = 0;
    UNROLLED for (int i = 0; i < lanes<T>; i++) sum += v[i];
    return sum;
}

// A bit for each lane that is not zero.
template <class T> INLINE uint64_t nonzero_lanes(Vec<T> v) {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return _mm512_cmpneq_ps_mask(v, Vec<T>{});
    else return _mm512_cmpneq_pd_mask(v, Vec<T>{});
#elif defined(__AVX2__) && VECTOR_BYTES == 32
    if constexpr (sizeof(T) == 4) return _mm256_movemask_ps((__m256)(v != 0));
    else return _mm256_movemask_pd((__m256d)(v != 0));
#else
    uint64_t bits = 0;
    UNROLLED for (int i = 0; i < lanes<T>; i++) bits |= uint64_t(v[i] != 0) << i;
    return bits;
#endif
}

// Calls body(i, width) for each vector of a row of `count` values.
template <class T, class Body> INLINE void for_vectors(ptrdiff_t count, Body body) {
    ptrdiff_t i = 0;
    for (; i + lanes<T> <= count; i += lanes<T>) body(i, Whole{});
    if (i < count) body(i, Part{int(count - i)});
}

template <int N> struct Count { static constexpr int value = N; };

// Calls body(i, Count<n>{}, width) for n vectors at once: N of them while they last, and then one.
template <class T, int N, class Body> INLINE void for_groups(ptrdiff_t count, Body body) {
    ptrdiff_t i = 0;
    for (; i + N * lanes<T> <= count; i += N * lanes<T>) body(i, Count<N>{}, Whole{});
    for_vectors<T>(count - i, [&](ptrdiff_t rest, auto width) INLINED { body(i + rest, Count<1>{}, width); });
}

// Calls body(Count<n>{}) for a run-time n from 1 to MOST, so that loops over n can be unrolled.
template <int MOST, class Body> INLINE void with_count(ptrdiff_t n, Body body) {
    if constexpr (MOST > 1) {
        if (n < MOST) return with_count<MOST - 1>(n, body);
    }
    body(Count<MOST>{});
}

// These keep a NaN in x. GCC would make a comparison and a blend of each.
template <class T> INLINE Vec<T> at_most(Vec<T> x, Vec<T> limit) {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return _mm512_maskz_min_ps(0xFFFF, limit, x);
#elif defined(__AVX2__) && VECTOR_BYTES == 32
    if constexpr (sizeof(T) == 4) return _mm256_min_ps(limit, x);
#endif
    return limit < x ? limit : x;
}
template <class T> INLINE Vec<T> at_least(Vec<T> x, Vec<T> limit) {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return _mm512_maskz_max_ps(0xFFFF, limit, x);
#elif defined(__AVX2__) && VECTOR_BYTES == 32
    if constexpr (sizeof(T) == 4) return _mm256_max_ps(limit, x);
#endif
    return limit > x ? limit : x;
}
template <class T> INLINE Vec<T> clamp(Vec<T> x, Vec<T> low, Vec<T> high) {
    return at_most<T>(at_least<T>(x, low), high);
}

// exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, and exp(r) = 1 + r * series. The power is exactly 0 at
// EXP_UNDERFLOW and infinite at EXP_OVERFLOW, and means nothing beyond them.
template <class T> struct Exponential { Vec<T> power, r, series; };
template <class T> constexpr T EXP_UNDERFLOW = sizeof(T) == 4 ? -88 : -709;
template <class T> constexpr T EXP_OVERFLOW = sizeof(T) == 4 ? 88.7 : 709.7;

// A minimax fit for floats, and Taylor's series for doubles.
template <class T> constexpr T EXP_SERIES[] = {0.00138825157, 0.00836655239, 0.0416672009, 0.166665434, 0.499999981, 1};
template <> constexpr double EXP_SERIES<double>[] = {
    1. / 6227020800, 1. / 479001600, 1. / 39916800, 1. / 3628800, 1. / 362880, 1. / 40320, 1. / 5040,
    1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1,
};

template <class T, int N> INLINE Vec<T> polynomial(const T (&coefficients)[N], Vec<T> x) {
    Vec<T> y = splat(coefficients[0]);
    UNROLLED for (int k = 1; k < N; k++) y = fma(y, x, splat(coefficients[k]));
    return y;
}

// Adding this leaves the nearest integer, plus the exponent's bias, in the lowest bits.
template <class T> constexpr T EXP_ROUNDER = sizeof(T) == 4 ? (3 << 22) + 127 : (3ll << 51) + 1023;
template <class T> INLINE Vec<T> power_of_two(Vec<T> rounded) {
    return (Vec<T>)((Beside<T, typename SameSize<T>::Bits>)rounded << (sizeof(T) == 4 ? 23 : 52));
}

template <class T> INLINE Exponential<T> exponential_parts(Vec<T> x) {
    Vec<T> rounded = fma(x, splat<T>(1.4426950408889634), splat(EXP_ROUNDER<T>)), n = rounded - EXP_ROUNDER<T>;
    Vec<T> r = fma(n, splat<T>(-0.693359375), x);  // ln(2) in two parts; the first is exact
    r = fma(n, splat<T>(2.121944400546905827679e-4), r);
    return {power_of_two<T>(rounded), r, polynomial(EXP_SERIES<T>, r)};
}

// Results a little short of the normal range are already 0 and infinity.
template <class T> INLINE Vec<T> exponential(Vec<T> x) {
    Exponential<T> e = exponential_parts<T>(clamp<T>(x, splat(EXP_UNDERFLOW<T>), splat(EXP_OVERFLOW<T>)));
    return fma(e.series, e.r, splat<T>(1)) * e.power;
}

// For an x from EXP_UNDERFLOW to EXP_OVERFLOW.
template <class T> INLINE Vec<T> one_plus_exp(Vec<T> x) {
    Exponential<T> e = exponential_parts<T>(x);
    return fma(fma(e.series, e.r, splat<T>(1)), e.power, splat<T>(1));
}

// 1 + exp(-x), for an x that is no lower than -EXP_OVERFLOW.
template <class T> INLINE Vec<T> inverse_logistic(Vec<T> x) {
    return one_plus_exp<T>(-at_most<T>(x, splat(-EXP_UNDERFLOW<T>)));
}

// The sigmoid.
template <class T> INLINE Vec<T> logistic(Vec<T> x) {
    return 1 / inverse_logistic<T>(at_least<T>(x, splat(-EXP_OVERFLOW<T>)));
}

// tanh |x| = -m / (2 + m) for m = exp(-2 |x|) - 1. The 1 is taken from the power of two, before
// anything is rounded, so that a small result keeps all its digits.
template <class T> INLINE Vec<T> hyperbolic_tangent(Vec<T> x) {
    const IntVec<T> sign = (IntVec<T>)splat<T>(-0.0);
    Vec<T> size = (Vec<T>)((IntVec<T>)x & ~sign);
    Exponential<T> e = exponential_parts<T>(-2 * at_most<T>(size, splat<T>(20)));
    Vec<T> m = fma(e.series * e.r, e.power, e.power - 1);
    return (Vec<T>)(((IntVec<T>)(m / (2 + m)) & ~sign) | ((IntVec<T>)x & sign));
}

}  // namespace
