// What the operations are written with: signs, polynomials, and the way out for rare arguments.
#pragma once

#include "levels.h"
#include "pointwise.h"

#define OPERATION(name) template <class T> INLINE Vec<T> op_##name(const Vec<T> *v)
#define LIBRARY(call) [](double a, [[maybe_unused]] double b) { return __builtin_##call; }

namespace {

#if defined(__FMA__) && VECTOR_BYTES == 32 || defined(__AVX512F__) || defined(__aarch64__)
constexpr bool FMA_ROUNDS_ONCE = true;
#else
constexpr bool FMA_ROUNDS_ONCE = false;
#endif

constexpr double PI = 3.141592653589793;
template <class T> constexpr T INFINITE = __builtin_inf();
// Adding this rounds a number under a third of it to a whole one, which is left in the lowest bits.
template <class T> constexpr T ROUNDER = T(3ll << (sizeof(T) == 4 ? 22 : 51));

template <class T> INLINE Vec<T> truth(IntVec<T> mask) { return mask ? splat<T>(1) : Vec<T>{}; }
template <class T> INLINE IntVec<T> bits_of(T value) { return (IntVec<T>)splat<T>(value); }
template <class T> INLINE Vec<T> size_of(Vec<T> x) { return (Vec<T>)((IntVec<T>)x & ~bits_of<T>(-0.0)); }

// Negates y where x has its sign bit set.
template <class T> INLINE Vec<T> times_sign(Vec<T> y, Vec<T> x) {
    return (Vec<T>)((IntVec<T>)y ^ ((IntVec<T>)x & bits_of<T>(-0.0)));
}

// Tells whether a < b in every lane, which a NaN is not.
template <class T> INLINE bool all_less(Vec<T> a, Vec<T> b) {
#if defined(__AVX512F__)
    if constexpr (sizeof(T) == 4) return !_mm512_cmp_ps_mask(a, b, _CMP_NLT_UQ);
    else return !_mm512_cmp_pd_mask(a, b, _CMP_NLT_UQ);
#elif defined(__AVX2__) && VECTOR_BYTES == 32
    return _mm256_movemask_epi8((__m256i)(a < b)) == -1;
#else
    return !bits_in_any_lane((Exponents)~(a < b));
#endif
}

using Scalar = double (*)(double, double);

template <class T> __attribute__((noinline, cold)) Vec<T> redo(Vec<T> y, IntVec<T> kept, Scalar f, Vec<T> a, Vec<T> b) {
    for (int i = 0; i < lanes<T>; i++)
        if (!kept[i]) y[i] = T(f(a[i], b[i]));
    return y;
}

// y where size < limit, and in the other lanes the C library's f(a, b).
template <class T> INLINE Vec<T> below(Vec<T> size, Vec<T> limit, Vec<T> y, Scalar f, Vec<T> a, Vec<T> b = Vec<T>{}) {
    return __builtin_expect(all_less<T>(size, limit), 1) ? y : redo<T>(y, size < limit, f, a, b);
}

// The processor's floating-point mode, in which the pool has set these bits.
#if defined(__x86_64__)
constexpr uint64_t FLUSH_DENORMALS = 0x8040;
INLINE uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(unsigned(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t FLUSH_DENORMALS = 1 << 24;
INLINE uint64_t float_mode() {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr uint64_t FLUSH_DENORMALS = 0;
INLINE uint64_t float_mode() { return 0; }
void set_float_mode(uint64_t) {}
#endif

uint64_t keep_denormals() {
    const uint64_t mode = float_mode();
    set_float_mode(mode & ~FLUSH_DENORMALS);
    return mode;
}

}  // namespace
