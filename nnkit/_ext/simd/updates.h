// The optimizers' formulas, as in _kernels/reference/update.py. v[0] is the parameter, v[1] its
// gradient and the rest its state.
#pragma once

#include "vector.h"

// A formula sees one vector of each array in `v` and the scalars in `s`, in the kernel's order.
#define FORMULA(name) template <class T> INLINE void name(Vec<T> *v, [[maybe_unused]] const Vec<T> *s)

namespace {

template <class V> INLINE void average(V &mean, V value, V rate) { mean += rate * (value - mean); }

FORMULA(sgd_update) { v[0] -= s[0] * v[1]; }

FORMULA(momentum_update) {
    Vec<T> &param = v[0], grad = v[1], &velocity = v[2], lr = s[0], momentum = s[1];
    velocity = momentum * velocity - lr * grad;
    param += velocity;
}

FORMULA(corrected_momentum_update) {
    Vec<T> &param = v[0], grad = v[1], &velocity = v[2], lr = s[0], momentum = s[1];
    velocity = momentum * velocity - grad;
    param += lr * velocity;
}

FORMULA(nesterov_update) {
    Vec<T> &param = v[0], descent = s[0] * v[1], &velocity = v[2], momentum = s[1];
    velocity = momentum * velocity - descent;
    param += momentum * momentum * velocity - (1 + momentum) * descent;
}

FORMULA(adagrad_update) {
    Vec<T> &param = v[0], grad = v[1], &squares = v[2], lr = s[0], eps = s[1];
    squares += grad * grad;
    param -= lr * grad / (square_root<T>(squares) + eps);
}

FORMULA(adadelta_update) {
    Vec<T> &param = v[0], grad = v[1], &grad_square = v[2], &step_square = v[3], rate = s[0], eps = s[1];
    average(grad_square, grad * grad, rate);
    Vec<T> step = square_root<T>((step_square + eps) / (grad_square + eps)) * grad;
    average(step_square, step * step, rate);
    param -= step;
}

FORMULA(rmsprop_update) {
    Vec<T> &param = v[0], grad = v[1], &square = v[2], lr = s[0], rate = s[1], inner = s[2], outer = s[3];
    average(square, grad * grad, rate);
    param -= lr * grad / (square_root<T>(square + inner) + outer);
}

FORMULA(rmsprop_graves_update) {
    Vec<T> &param = v[0], grad = v[1], &square = v[2], &mean = v[3], &delta = v[4];
    Vec<T> lr = s[0], rate = s[1], momentum = s[2], eps = s[3];
    average(square, grad * grad, rate);
    average(mean, grad, rate);
    Vec<T> variance = square - mean * mean;
    delta = momentum * delta - lr * grad / square_root<T>((variance < 0 ? Vec<T>{} : variance) + eps);
    param += delta;
}

// Adam's scalars are step, m_rate, v_rate, eps and decay; its bounded forms add lower and upper.
FORMULA(adam_moments) {
    average(v[2], v[1], s[1]);
    average(v[3], v[1] * v[1], s[2]);
}

FORMULA(adam_update) {
    adam_moments<T>(v, s);
    Vec<T> &param = v[0], mean = v[2], square = v[3], step = s[0], eps = s[3], decay = s[4];
    param -= step * mean / (square_root<T>(square) + eps) + decay * param;
}

template <class T> INLINE void bounded_step(Vec<T> *v, const Vec<T> *s, Vec<T> square) {
    Vec<T> &param = v[0], mean = v[2], step = s[0], eps = s[3], decay = s[4], lower = s[5], upper = s[6];
    Vec<T> factor = step / (square_root<T>(square) + eps);
    param -= (factor < lower ? lower : factor > upper ? upper : factor) * mean + decay * param;
}

FORMULA(adabound_update) {
    adam_moments<T>(v, s);
    bounded_step<T>(v, s, v[3]);
}

FORMULA(amsbound_update) {
    adam_moments<T>(v, s);
    v[4] = v[3] <= v[4] ? v[4] : v[3];
    bounded_step<T>(v, s, v[4]);
}

}  // namespace
