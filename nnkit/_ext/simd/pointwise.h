// Cell-by-cell operations. To add one, write its formula and give it a row in POINTWISE.
#pragma once

#include "vector.h"

namespace {

// A formula sees one vector of each array in `v` and the scalars in `s`, in the kernel's order.
#define FORMULA(name) template <class T> INLINE void name(Vec<T> *v, [[maybe_unused]] const Vec<T> *s)

FORMULA(add) { v[2] = v[0] + v[1]; }
FORMULA(relu) { v[1] = v[0] <= 0 ? Vec<T>{} : v[0]; }
FORMULA(relu_grad) { v[2] = v[0] > 0 ? v[1] : Vec<T>{}; }

FORMULA(sgd_update) { v[0] -= s[0] * v[1]; }

FORMULA(momentum_update) {
    Vec<T> &param = v[0], &grad = v[1], &velocity = v[2], lr = s[0], momentum = s[1];
    velocity = momentum * velocity - lr * grad;
    param += velocity;
}

// Takes 1 - beta, which float32 could not recover from beta.
FORMULA(adam_update) {
    Vec<T> &param = v[0], &grad = v[1], &mean = v[2], &square = v[3];
    Vec<T> step = s[0], rate1 = s[1], rate2 = s[2], eps = s[3], decay = s[4];
    mean += rate1 * (grad - mean);
    square += rate2 * (grad * grad - square);
    param -= step * mean / (square_root<T>(square) + eps) + decay * param;
}

// The compiler drops the loads of arrays that a formula only writes.
template <class T, void (*formula)(Vec<T> *, const Vec<T> *), int ARRAYS, int SCALARS, int WRITTEN>
void map(char *const *arrays, const double *scalars, ptrdiff_t count) {
    T *data[ARRAYS];
    Vec<T> s[SCALARS + 1];
    UNROLLED for (int a = 0; a < ARRAYS; a++) data[a] = as<T>(arrays[a]);
    UNROLLED for (int k = 0; k < SCALARS; k++) s[k] = splat<T>(scalars[k]);
    for_vectors<T>(count, [&](ptrdiff_t i, auto width) INLINED {
        Vec<T> v[ARRAYS];
        UNROLLED for (int a = 0; a < ARRAYS; a++) v[a] = load(data[a] + i, width);
        formula(v, s);
        UNROLLED for (int a = 0; a < ARRAYS; a++)
            if (WRITTEN >> a & 1) store(data[a] + i, v[a], width);
    });
}

#define ROW(name, arrays, scalars, written) \
    {#name, arrays, scalars, written, map<T, name<T>, arrays, scalars, written>}

template <class T> constexpr Pointwise POINTWISE[] = {
    ROW(add, 3, 0, 0b100),
    ROW(relu, 2, 0, 0b10),
    ROW(relu_grad, 3, 0, 0b100),
    ROW(sgd_update, 2, 1, 0b01),
    ROW(momentum_update, 3, 2, 0b101),
    ROW(adam_update, 4, 5, 0b1101),
    {},
};

}  // namespace
