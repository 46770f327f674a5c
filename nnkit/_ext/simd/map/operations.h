// The operations of elementwise programs, under NumPy's names. A truth value is 1 or 0.
#pragma once

#include "lanes.h"

namespace {

OPERATION(copy) { return v[0]; }
OPERATION(negative) { return -v[0]; }
OPERATION(absolute) { return size_of<T>(v[0]); }
OPERATION(sign) { return v[0] == v[0] ? truth<T>(v[0] > 0) - truth<T>(v[0] < 0) : v[0]; }
OPERATION(sqrt) { return square_root<T>(v[0]); }
OPERATION(add) { return v[0] + v[1]; }
OPERATION(subtract) { return v[0] - v[1]; }
OPERATION(multiply) { return v[0] * v[1]; }
OPERATION(normalize) { return fma(v[0] - v[1], v[2], v[3]); }
OPERATION(divide) { return v[0] / v[1]; }
OPERATION(maximum) { return ((v[0] > v[1]) | (v[0] != v[0])) ? v[0] : v[1]; }
OPERATION(minimum) { return ((v[0] < v[1]) | (v[0] != v[0])) ? v[0] : v[1]; }
OPERATION(less) { return truth<T>(v[0] < v[1]); }
OPERATION(less_equal) { return truth<T>(v[0] <= v[1]); }
OPERATION(equal) { return truth<T>(v[0] == v[1]); }
OPERATION(where) { return v[0] != 0 ? v[1] : v[2]; }

OPERATION(clip) { return clamp<T>(v[0], v[1], v[2]); }

OPERATION(clip_grad) { return ((v[0] > v[2]) & (v[0] < v[3])) ? v[1] : Vec<T>{}; }

// The activations that take a number, which comes last.
#define WITH_NUMBER(name, arrays)                      \
    OPERATION(name) {                                  \
        Vec<T> values[3] = {v[0], v[arrays - 1]};      \
        return name<T>(values, v + arrays), values[arrays]; \
    }
WITH_NUMBER(leaky_relu, 1) WITH_NUMBER(leaky_relu_grad, 2) WITH_NUMBER(elu, 1) WITH_NUMBER(elu_grad, 2)

OPERATION(rint) {
    constexpr T whole = ROUNDER<T> / 3 * 2;  // from here on there are no fractions
    Vec<T> size = size_of<T>(v[0]);
    return size < whole ? times_sign<T>(size + whole - whole, v[0]) : v[0];
}

// With the nearest quotient, a fused multiply-add gives the remainder exactly.
OPERATION(fmod) {
    if (!FMA_ROUNDS_ONCE) return redo<T>(v[0], IntVec<T>{}, LIBRARY(fmod(a, b)), v[0], v[1]);
    Vec<T> a = size_of<T>(v[0]), b = size_of<T>(v[1]), n = a / b + ROUNDER<T> - ROUNDER<T>, r = fma(-n, b, a);
    Vec<T> y = times_sign<T>(r < 0 ? r + b : r, v[0]);
    return below<T>(fma(b, Vec<T>{}, n), splat(ROUNDER<T> / 3), y, LIBRARY(fmod(a, b)), v[0], v[1]);
}

template <class T> constexpr T LARGE_EXPONENT = sizeof(T) == 4 ? 80 : 700;

// `exponential` is infinite a little too early, so the largest results take two factors.
OPERATION(exp) {
    IntVec<T> large = v[0] > LARGE_EXPONENT<T>;
    Vec<T> y = exponential<T>(large ? v[0] - 8 : v[0]);
    return large ? y * T(2980.9579870417283) : y;
}

// The 1 is taken from the power of two, so that a small result keeps its digits.
OPERATION(expm1) {
    Exponential<T> e = exponential_parts<T>(v[0] < -40 ? splat<T>(-40) : v[0]);
    return v[0] > 40 ? op_exp<T>(v) : v[0] == 0 ? v[0] : fma(e.series * e.r, e.power, e.power - 1);
}

// x = 2^n (1 + f) with 1 + f within a factor of sqrt(2) of 1, and log(1 + f) = f + rest, by the
// series of 2 atanh(f / (2 + f)). Where the logarithm is not finite, n is its value.
template <class T> struct Logarithm { Vec<T> n, f, rest, s, cubic; };

template <class T> INLINE Logarithm<T> logarithm(Vec<T> x) {
    constexpr bool single = sizeof(T) == 4;
    constexpr int fraction_bits = single ? 23 : 52, bias = single ? 127 : 1023, terms = single ? 4 : 10;
    constexpr Int<T> fraction = (Int<T>(1) << fraction_bits) - 1;
    constexpr T whole = T(fraction + 1), tiny = single ? __FLT_MIN__ : __DBL_MIN__;
    const IntVec<T> one = bits_of<T>(1), least = bits_of<T>(0.7071067811865476);
    Vec<T> normal = x, offset = splat(whole + bias);
    if (__builtin_expect(!(all_less<T>(splat(tiny), x) && all_less<T>(x, splat(INFINITE<T>))), 0)) {
        normal = ((x > 0) & (x < INFINITE<T>)) ? (x < tiny ? x * whole : x) : splat<T>(1);
        offset = x < tiny ? offset + fraction_bits : x < INFINITE<T> ? offset : -x;
        offset = x == 0 ? splat(INFINITE<T>) : x < 0 ? splat<T>(__builtin_nan("")) : offset;
    }
    IntVec<T> bits = (IntVec<T>)normal + (one - least);
    Vec<T> n = (Vec<T>)(bits >> fraction_bits | bits_of<T>(whole)) - offset;
    Vec<T> f = (Vec<T>)((bits & fraction) + least) - 1, s = f / (2 + f), z = s * s;
    Vec<T> series = splat<T>(2.0 / (2 * terms + 1));
    UNROLLED for (int k = terms - 1; k >= 1; k--) series = fma(series, z, splat<T>(2.0 / (2 * k + 1)));
    return {n, f, s * fma(z, series, -f), s, s * z * series};
}

// The factor of n is in two parts. The first is exact, and both are positive for an infinite n.
OPERATION(log) {
    Logarithm<T> l = logarithm<T>(v[0]);
    return fma(l.n, splat<T>(0.693115234375), fma(l.n, splat<T>(3.194618494530941723e-5), l.rest) + l.f);
}

OPERATION(log2) {
    Logarithm<T> l = logarithm<T>(v[0]);
    return fma(l.f + l.rest, splat<T>(1.4426950408889634), l.n);
}

OPERATION(log10) {
    Logarithm<T> l = logarithm<T>(v[0]);
    Vec<T> small = fma(l.f + l.rest, splat<T>(0.4342944819032518), l.n * T(4.605038981195213739e-6));
    return fma(l.n, splat<T>(0.301025390625), small);
}

// exp(y log x), for which the logarithm needs more digits than x has. A NaN stands for any result
// that it cannot vouch for. Float32 takes the digits from float64.
INLINE Vec<float> positive_power(Vec<float> x, Vec<float> y) {
    using Wide = Beside<float, double>;
    Wide base = __builtin_convertvector(x, Wide), wide = __builtin_convertvector(y, Wide);
    Vec<double> bases[2], halves[2];
    memcpy(bases, &base, sizeof base), memcpy(halves, &wide, sizeof wide);
    UNROLLED for (int h = 0; h < 2; h++) halves[h] = exponential<double>(halves[h] * op_log<double>(bases + h));
    memcpy(&wide, halves, sizeof wide);
    return __builtin_convertvector(wide, Vec<float>);
}

// Float64 carries what each rounding lost in a second number.
INLINE Vec<double> positive_power(Vec<double> x, Vec<double> y) {
    using V = Vec<double>;
    const V unknown = splat(__builtin_nan(""));
    if (!FMA_ROUNDS_ONCE) return unknown;
    Logarithm<double> l = logarithm<double>(x);
    V divisor = 2 + l.f, s_lost = (fma(-l.s, divisor, l.f) - l.s * (l.f - (divisor - 2))) / divisor;
    V whole = l.n * 0.6931471803691238, head = whole + 2 * l.s;  // ln(2) in two parts; this one is exact
    V tail = (2 * l.s - (head - whole)) + 2 * s_lost * (1 + l.s * l.s) + l.n * 1.9082149292705877e-10 + l.cubic;
    V log = head + tail, exponent = y * log, lost = fma(y, log, -exponent) + y * (tail - (log - head));
    V e = exponential<double>(exponent);
    return ((size_of<double>(exponent) < 660) & (size_of<double>(y * l.s) < 16)) ? fma(e, lost, e) : unknown;
}

OPERATION(power) {
    Vec<T> y = positive_power(size_of<T>(v[0]), v[1]), rounded = v[1] + ROUNDER<T>;
    Vec<T> whole_power = ((IntVec<T>)rounded & 1) != 0 ? times_sign<T>(y, v[0]) : y;
    y = rounded - ROUNDER<T> == v[1] ? whole_power : v[0] < 0 ? splat<T>(__builtin_nan("")) : y;
    return below<T>(y == y ? size_of<T>(v[1]) : y, splat(ROUNDER<T> / 3), y, LIBRARY(pow(a, b)), v[0], v[1]);
}

// The second term restores what the rounding of 1 + x lost.
OPERATION(log1p) {
    Vec<T> sum = 1 + v[0], lost = (v[0] - (sum - 1)) / sum;
    return sum == 1 ? v[0] : op_log<T>(&sum) + (lost == lost ? lost : Vec<T>{});
}

// log(1 + e) = 2 atanh(s) for s = e / (2 + e), which is at most 1 / 3.
OPERATION(softplus) {
    constexpr int terms = sizeof(T) == 4 ? 6 : 16;
    Vec<T> e = exponential<T>(-size_of<T>(v[0])), twice = e / fma(e, splat<T>(0.5), splat<T>(1));
    Vec<T> z = twice * twice * T(0.25), series = splat<T>(1.0 / (2 * terms + 1));
    UNROLLED for (int k = terms - 1; k >= 0; k--) series = fma(series, z, splat<T>(1.0 / (2 * k + 1)));
    return fma(twice, series, v[0] < 0 ? Vec<T>{} : v[0]);
}

// GELU's tanh form, as in _kernels/reference/activation.py.
constexpr double GELU_LINEAR = 1.5957691216057308, GELU_CUBIC = GELU_LINEAR * 0.044715, GELU_FLAT = 30;

OPERATION(tanh_gelu) {
    Vec<T> x = at_least<T>(v[0], splat<T>(-GELU_FLAT)), u = x * fma(x * x, splat<T>(GELU_CUBIC), splat<T>(GELU_LINEAR));
    return x / inverse_logistic<T>(at_least<T>(u, splat(-EXP_OVERFLOW<T>)));
}

OPERATION(tanh_gelu_grad) {
    Vec<T> x = clamp<T>(v[0], splat<T>(-GELU_FLAT), splat<T>(GELU_FLAT)), square = x * x;
    Vec<T> e = exponential<T>(size_of<T>(x) * fma(square, splat<T>(-GELU_CUBIC), splat<T>(-GELU_LINEAR)));
    Vec<T> high = 1 / (1 + e), low = e * high;  // the gate at |x| and at -|x|, where 1 - high would cancel
    Vec<T> slope = x * fma(square, splat<T>(3 * GELU_CUBIC), splat<T>(GELU_LINEAR));
    return fma(slope * high, low, x < 0 ? low : high) * v[1];
}

OPERATION(hard_swish) {
    return (v[0] < -3 ? splat<T>(-3) : v[0]) * clamp<T>(v[0] * T(1.0 / 6) + T(0.5), Vec<T>{}, splat<T>(1));
}

OPERATION(hard_swish_grad) {
    return v[0] <= -3 ? Vec<T>{} : v[0] >= 3 ? v[1] : v[1] * (v[0] * T(1.0 / 3) + T(0.5));
}

// exp would magnify the rounding of a * a, so a part whose square is exact is split off.
// The C library has the narrow band of denormal results.
OPERATION(erfc) {
    constexpr T middle = sizeof(T) == 4 ? 9.6 : 26.8;
    Vec<T> a = clamp<T>(size_of<T>(v[0]), Vec<T>{}, splat<T>(28)), head = a + ROUNDER<T> / 128 - ROUNDER<T> / 128;
    Vec<T> tail = scaled_erfc<T>(a) * exponential<T>((head - a) * (head + a)) * exponential<T>(-head * head);
    return below<T>(splat<T>(0.6), size_of<T>(v[0] - middle), v[0] < 0 ? 2 - tail : tail, LIBRARY(erfc(a)), v[0]);
}

// Up to 0.5, where 1 - erfc(x) would cancel, Taylor's series.
OPERATION(erf) {
    Vec<T> a = clamp<T>(size_of<T>(v[0]), Vec<T>{}, splat<T>(28)), square = v[0] * v[0], series{};
    Vec<T> large = 1 - scaled_erfc<T>(a) * exponential<T>(-square);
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
