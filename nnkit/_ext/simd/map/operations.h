// The operations of elementwise programs, under NumPy's names. A truth value is 1 or 0.
#pragma once

#include "pointwise.h"

#define OPERATION(name) template <class T> INLINE Vec<T> op_##name(const Vec<T> *v)

namespace {

template <class T> INLINE Vec<T> truth(IntVec<T> mask) { return mask ? splat<T>(1) : Vec<T>{}; }
template <class T> INLINE IntVec<T> bits_of(T value) { return (IntVec<T>)splat<T>(value); }

OPERATION(copy) { return v[0]; }
OPERATION(negative) { return -v[0]; }
OPERATION(absolute) { return (Vec<T>)((IntVec<T>)v[0] & ~bits_of<T>(-0.0)); }
OPERATION(sign) { return v[0] == v[0] ? truth<T>(v[0] > 0) - truth<T>(v[0] < 0) : v[0]; }
OPERATION(sqrt) { return square_root<T>(v[0]); }
OPERATION(add) { return v[0] + v[1]; }
OPERATION(subtract) { return v[0] - v[1]; }
OPERATION(multiply) { return v[0] * v[1]; }
OPERATION(divide) { return v[0] / v[1]; }
OPERATION(maximum) { return ((v[0] > v[1]) | (v[0] != v[0])) ? v[0] : v[1]; }
OPERATION(minimum) { return ((v[0] < v[1]) | (v[0] != v[0])) ? v[0] : v[1]; }
OPERATION(less) { return truth<T>(v[0] < v[1]); }
OPERATION(less_equal) { return truth<T>(v[0] <= v[1]); }
OPERATION(equal) { return truth<T>(v[0] == v[1]); }
OPERATION(where) { return v[0] != 0 ? v[1] : v[2]; }

OPERATION(clip) { return clamp<T>(v[0], v[1], v[2]); }

// `exponential` is infinite a little too early, so the largest results take two factors.
OPERATION(exp) {
    IntVec<T> large = v[0] > (sizeof(T) == 4 ? 80 : 700);
    Vec<T> y = exponential<T>(large ? v[0] - 8 : v[0]);
    return large ? y * T(2980.9579870417283) : y;
}

// The 1 is taken from the power of two, so that a small result keeps its digits.
OPERATION(expm1) {
    Exponential<T> e = exponential_parts<T>(v[0] < -40 ? splat<T>(-40) : v[0]);
    return v[0] > 40 ? op_exp<T>(v) : fma(e.series * e.r, e.power, e.power - 1);
}

// x = 2^n (1 + f) with 1 + f within a factor of sqrt(2) of 1, and log(1 + f) = 2 atanh(f / (2 + f)).
OPERATION(log) {
    constexpr bool single = sizeof(T) == 4;
    constexpr int fraction_bits = single ? 23 : 52, bias = single ? 127 : 1023, terms = single ? 4 : 10;
    constexpr Int<T> fraction = (Int<T>(1) << fraction_bits) - 1;
    constexpr T whole = T(fraction + 1), infinity = __builtin_inf();
    const IntVec<T> one = bits_of<T>(1), least = bits_of<T>(0.7071067811865476);
    const IntVec<T> given = (IntVec<T>)v[0], size = (IntVec<T>)op_absolute<T>(v);
    const IntVec<T> finite = size < bits_of<T>(infinity), denormal = size <= fraction;

    // Arithmetic would take a denormal for zero, so its bits are read as the fraction of a 1.
    IntVec<T> bits = denormal ? (IntVec<T>)((Vec<T>)(size | one) - 1) : size & finite;
    bits += one - least;
    Vec<T> n = (Vec<T>)(bits >> fraction_bits | bits_of<T>(whole)) - (whole + bias);
    n = denormal ? n - (bias - 1) : n;
    Vec<T> f = (Vec<T>)((bits & fraction) + least) - 1, s = f / (2 + f), z = s * s, series{};
    UNROLLED for (int k = terms; k >= 1; k--) series = fma(series, z, splat<T>(2.0 / (2 * k + 1)));
    Vec<T> y = fma(s, fma(z, series, -f), n * T(-2.121944400546905827679e-4)) + f;
    y = fma(n, splat<T>(0.693359375), y);  // ln(2) in two parts; this one is exact

    y = given < 0 ? splat<T>(__builtin_nan("")) : finite ? y : v[0];
    return size == 0 ? splat<T>(-infinity) : y;
}

// The second term restores what the rounding of 1 + x lost.
OPERATION(log1p) {
    Vec<T> sum = 1 + v[0], lost = (v[0] - (sum - 1)) / sum;
    return op_log<T>(&sum) + (lost == lost ? lost : Vec<T>{});
}

// erfc(|x|), by the fit of _kernels/reference/erf.py. It is only ever subtracted from 1.
template <class T> INLINE Vec<T> error_tail(const Vec<T> *v) {
    Vec<T> a = clamp<T>(op_absolute<T>(v), Vec<T>{}, splat<T>(28)), shifted = a + 3, t = (a - 3) / shifted, fit{};
    UNROLLED for (T coefficient : TAIL_FIT<T>) fit = fma(fit, t, splat(coefficient));
    return fit / shifted * exponential<T>(-a * a);
}

// Up to 0.5, where 1 - erfc(x) would cancel, Taylor's series.
OPERATION(erf) {
    Vec<T> square = v[0] * v[0], series{}, large = 1 - error_tail<T>(v);
    UNROLLED for (int n = sizeof(T) == 4 ? 5 : 11; n >= 0; n--) {
        double coefficient = 1.1283791670955126 / (2 * n + 1);
        UNROLLED for (int k = 1; k <= 11; k++) coefficient /= k <= n ? -k : 1;
        series = fma(series, square, splat<T>(coefficient));
    }
    return square <= T(0.25) ? v[0] * series : v[0] < 0 ? -large : large;
}

// A formula of pointwise.h that has no scalars.
template <class T, void (*formula)(Vec<T> *, const Vec<T> *), int ARGUMENTS>
INLINE Vec<T> as_operation(const Vec<T> *arguments) {
    Vec<T> v[ARGUMENTS + 1];
    UNROLLED for (int a = 0; a < ARGUMENTS; a++) v[a] = arguments[a];
    formula(v, nullptr);
    return v[ARGUMENTS];
}

}  // namespace
