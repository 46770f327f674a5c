// Element-by-element operations. To add one, write its formula and give it a row in POINTWISE.
#pragma once

#include "lookahead.h"
#include "updates.h"

namespace {

FORMULA(add) { v[2] = v[0] + v[1]; }
FORMULA(relu) { v[1] = v[0] <= 0 ? Vec<T>{} : v[0]; }
FORMULA(relu_grad) { v[2] = v[0] > 0 ? v[1] : Vec<T>{}; }

// The other activations, as in _kernels/reference/activation.py. A value is (x, y), and a gradient
// is (x or y, gy, gx). Comparisons are written so that a NaN passes through.
FORMULA(tanh) { v[1] = hyperbolic_tangent<T>(v[0]); }
FORMULA(tanh_grad) { v[2] = fma(-v[0], v[0], splat<T>(1)) * v[1]; }

FORMULA(sigmoid) { v[1] = logistic<T>(v[0]); }
FORMULA(sigmoid_grad) { v[2] = (1 - v[0]) * v[0] * v[1]; }

FORMULA(leaky_relu) { v[1] = v[0] <= 0 ? v[0] * s[0] : v[0]; }
FORMULA(leaky_relu_grad) { v[2] = v[0] <= 0 ? v[1] * s[0] : v[1]; }

FORMULA(clipped_relu) { v[1] = clamp<T>(v[0], Vec<T>{}, s[0]); }
FORMULA(clipped_relu_grad) { v[2] = ((v[0] > 0) & (v[0] < s[0])) ? v[1] : Vec<T>{}; }

FORMULA(elu) {
    // exp(x) - 1, with the 1 taken from the power of two so that a small result keeps its digits.
    Exponential<T> e = exponential_parts<T>(v[0] < -40 ? splat<T>(-40) : v[0]);
    v[1] = v[0] <= 0 ? fma(e.series * e.r, e.power, e.power - 1) * s[0] : v[0];
}
FORMULA(elu_grad) { v[2] = v[0] <= 0 ? v[1] * exponential<T>(v[0]) * s[0] : v[1]; }

FORMULA(silu) {
    Vec<T> x = at_least<T>(v[0], splat(-EXP_OVERFLOW<T>));
    v[1] = x / inverse_logistic<T>(x);
}
FORMULA(silu_grad) {
    // Beyond these the gate is exactly 0 or 1. Stopping there avoids 0 * infinity.
    Vec<T> x = clamp<T>(v[0], splat(-EXP_OVERFLOW<T>), splat(-EXP_UNDERFLOW<T>));
    Vec<T> gate = 1 / one_plus_exp<T>(-x);
    v[2] = fma((1 - gate) * gate, x, gate) * v[1];
}

// The fits of _kernels/reference/erf.py.
template <class T> constexpr double TAIL_NUMERATOR[] = {0.0394463682, 0.260005757, 0.795046375, 1.29758566, 1};
template <class T> constexpr double TAIL_DENOMINATOR[] = {0.0699167629, 0.460854865, 1.44397765, 2.53243330, 2.42596610, 1};
template <> constexpr double TAIL_NUMERATOR<double>[] = {
    6.276550095286412e-05, 0.001193158852986937, 0.01110565851452206, 0.06547508753978493, 0.2674194603059494,
    0.7819882618677174, 1.637358282184922, 2.3768489552491614, 2.1920114471372907, 1,
};
template <> constexpr double TAIL_DENOMINATOR<double>[] = {
    0.00011124895386823424, 0.0021148190036720453, 0.019739891680940074, 0.11710898042640316, 0.483775164692268,
    1.4430064167900833, 3.129434211806083, 4.850480757355366, 5.123508550969449, 3.3203906142327937, 1,
};

// factor * p(stretch * x). Both numbers go into the coefficients when this is compiled.
template <class T, class C, int N>
INLINE Vec<T> stretched(const C (&coefficients)[N], double stretch, Vec<T> x, double factor = 1) {
    T scaled[N];
    UNROLLED for (int k = N - 1; k >= 0; k--) scaled[k] = T(coefficients[k] * factor), factor *= stretch;
    return polynomial(scaled, x);
}

// factor * exp(b * b) * erfc(b), for b = stretch * a from 0 to 28.
template <class T> INLINE Vec<T> scaled_erfc(Vec<T> a, double stretch = 1, double factor = 1) {
    return stretched<T>(TAIL_NUMERATOR<T>, stretch, a, factor) / stretched<T>(TAIL_DENOMINATOR<T>, stretch, a);
}

// a = |x|, the bell exp(-a * a / 2) as power * rest, and the area beyond a over the bell.
template <class T> struct NormalTail { Vec<T> a, power, rest, ratio; };

// The square is rounded anyway, so it is taken in base 2, which is quicker to reduce.
template <class T> INLINE NormalTail<T> normal_tail(Vec<T> x) {
    constexpr T far = sizeof(T) == 4 ? 13.27 : 37.66;  // there the power of two is exactly 0
    constexpr double ln_2 = 0.6931471805599453, root_half = 0.7071067811865476;
    const Vec<T> a = at_most<T>((Vec<T>)((IntVec<T>)x & ~(IntVec<T>)splat<T>(-0.0)), splat(far));
    const Vec<T> slope = a * T(-0.5 / ln_2), rounded = fma(slope, a, splat(EXP_ROUNDER<T>));
    const Vec<T> r = fma(slope, a, EXP_ROUNDER<T> - rounded);
    const Vec<T> rest = fma(stretched<T>(EXP_SERIES<T>, ln_2, r, ln_2), r, splat<T>(1));
    return {a, power_of_two<T>(rounded), rest, scaled_erfc<T>(a, root_half, 0.5)};
}

FORMULA(gelu) {
    NormalTail<T> tail = normal_tail<T>(v[0]);
    v[1] = fma(-(tail.a * tail.power * tail.ratio), tail.rest, at_least<T>(v[0], Vec<T>{}));
}
FORMULA(gelu_grad) {
    NormalTail<T> tail = normal_tail<T>(v[0]);
    Vec<T> left = fma(tail.a, splat<T>(-0.3989422804014327), tail.ratio) * (tail.power * tail.rest);
    v[2] = (v[0] < 0 ? left : 1 - left) * v[1];
}

// The compiler drops the loads of arrays that a formula only writes.
template <class T, void (*formula)(Vec<T> *, const Vec<T> *), int ARRAYS, int SCALARS, int WRITTEN>
void map(char *const *arrays, const double *scalars, ptrdiff_t count) {
    constexpr bool IS_UPDATE = WRITTEN & 1;  // an optimizer's arrays are far from the caches
    T *data[ARRAYS];
    Vec<T> s[SCALARS + 1];
    UNROLLED for (int a = 0; a < ARRAYS; a++) data[a] = as<T>(arrays[a]);
    UNROLLED for (int k = 0; k < SCALARS; k++) s[k] = splat<T>(scalars[k]);
    for_vectors<T>(count, [&](ptrdiff_t i, auto width) INLINED {
        Vec<T> v[ARRAYS];
        UNROLLED for (int a = 0; a < ARRAYS; a++) v[a] = IS_UPDATE ? load_streaming(data[a] + i, width) : load(data[a] + i, width);
        formula(v, s);
        UNROLLED for (int a = 0; a < ARRAYS; a++)
            if (WRITTEN >> a & 1) store(data[a] + i, v[a], width);
    });
}

#define ROW(name, arrays, scalars, written) \
    {#name, arrays, scalars, written, map<T, name<T>, arrays, scalars, written>}
#define ACTIVATION(name, scalars) ROW(name, 2, scalars, 0b10), ROW(name##_grad, 3, scalars, 0b100)

template <class T> constexpr Pointwise POINTWISE[] = {
    ROW(add, 3, 0, 0b100),
    ACTIVATION(relu, 0),
    ACTIVATION(tanh, 0),
    ACTIVATION(sigmoid, 0),
    ACTIVATION(leaky_relu, 1),
    ACTIVATION(clipped_relu, 1),
    ACTIVATION(elu, 1),
    ACTIVATION(silu, 0),
    ACTIVATION(gelu, 0),
    ROW(sgd_update, 2, 1, 0b01),
    ROW(momentum_update, 3, 2, 0b101),
    ROW(corrected_momentum_update, 3, 2, 0b101),
    ROW(nesterov_update, 3, 2, 0b101),
    ROW(adagrad_update, 3, 2, 0b101),
    ROW(adadelta_update, 4, 2, 0b1101),
    ROW(rmsprop_update, 3, 4, 0b101),
    ROW(rmsprop_graves_update, 5, 4, 0b11101),
    ROW(adam_update, 4, 5, 0b1101),
    ROW(adabound_update, 4, 7, 0b1101),
    ROW(amsbound_update, 5, 7, 0b11101),
    {},
};

}  // namespace
