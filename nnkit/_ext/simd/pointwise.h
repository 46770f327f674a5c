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

// Beyond this a sigmoid is exactly 0 or 1. Stopping there avoids 0 * infinity.
template <class T> constexpr T SATURATED = 800;

FORMULA(silu) {
    Vec<T> x = at_least<T>(v[0], splat(-EXP_OVERFLOW<T>));
    v[1] = x / inverse_logistic<T>(x);
}
FORMULA(silu_grad) {
    Vec<T> x = clamp<T>(v[0], splat(-SATURATED<T>), splat(SATURATED<T>)), gate = logistic<T>(x);
    v[2] = fma((1 - gate) * gate, x, gate) * v[1];
}

// The fits of _kernels/reference/erf.py.
template <class T> constexpr T TAIL_FIT[] = {
    -0.000283944381, -0.000403221017, 0.00308577887, -0.0012885973, -0.0268596005, 0.119544636,
    -0.310460661, 0.590227017, -0.883394802, 1.07400692,
};
template <> constexpr double TAIL_FIT<double>[] = {
    -2.9899720844114534e-09, -1.3625838478763073e-09, 3.711758008722039e-08,
    4.2575172945714996e-08, -2.1584134251948163e-07, -4.011149500675881e-07,
    9.850187404535528e-07, 2.7593436512725854e-06, -4.742312628919742e-06,
    -1.746752460495402e-05, 3.0395933600042993e-05, 0.00010756056294457399,
    -0.000276777385409292, -0.000548309523208722, 0.0030340619426476403,
    -0.0012124166447237397, -0.0268272346202972, 0.11952776128820793, -0.3104672619007076,
    0.5902283571040834, -0.8833944531698822, 1.0740069070883398,
};

// a = |x|, bell = exp(-a * a / 2), and the area beyond a over that.
template <class T> struct NormalTail { Vec<T> a, bell, ratio; };

template <class T> INLINE NormalTail<T> normal_tail(Vec<T> x) {
    constexpr T far = sizeof(T) == 4 ? 13.27 : 37.66;  // there the power of two is exactly 0
    constexpr T middle = 4.242640687119285;            // the fit's 3, times sqrt(2)
    constexpr double root_half = 0.7071067811865476;
    Vec<T> a = (Vec<T>)((IntVec<T>)x & ~(IntVec<T>)splat<T>(-0.0));
    a = at_most<T>(a, splat(far));
    Exponential<T> e = exponential_parts<T>(a * a * T(-0.5));
    Vec<T> inverse = 1 / (a + middle), t = (a - middle) * inverse;
    Vec<T> fit = splat<T>(TAIL_FIT<T>[0] * root_half);
    UNROLLED for (size_t k = 1; k < sizeof TAIL_FIT<T> / sizeof(T); k++)
        fit = fma(fit, t, splat<T>(TAIL_FIT<T>[k] * root_half));
    return {a, fma(e.series, e.r, splat<T>(1)) * e.power, fit * inverse};
}

FORMULA(gelu) {
    NormalTail<T> tail = normal_tail<T>(v[0]);
    v[1] = fma(-tail.a * tail.ratio, tail.bell, at_least<T>(v[0], Vec<T>{}));
}
FORMULA(gelu_grad) {
    NormalTail<T> tail = normal_tail<T>(v[0]);
    Vec<T> left = fma(tail.a, splat<T>(-0.3989422804014327), tail.ratio) * tail.bell;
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
