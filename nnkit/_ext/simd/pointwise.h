// Cell-by-cell operations. To add one, write its formula and give it a row in POINTWISE.
#pragma once

#include "updates.h"

namespace {

FORMULA(add) { v[2] = v[0] + v[1]; }
FORMULA(relu) { v[1] = v[0] <= 0 ? Vec<T>{} : v[0]; }
FORMULA(relu_grad) { v[2] = v[0] > 0 ? v[1] : Vec<T>{}; }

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
