"""Optimizer steps, which write to ``param`` and to the state arrays.

All arrays have one shape. ``grad`` has the dtype of ``param`` and the state has its wide dtype.
Hyperparameters are Python floats. A moving average takes its ``rate``, such as ``1 - beta2``,
because float32 would keep only four digits of ``1 - 0.999``.
"""

from nnkit._base.arrays import FLOAT64, Array, array_module, widen
from nnkit._kernels.registry import kernel


def _root(x: Array) -> Array:
    return array_module(x).sqrt(x)


def _average(mean: Array, value: Array, rate: float) -> None:
    mean += rate * (value - mean)


@kernel
def sgd_update(param: Array, grad: Array, lr: float) -> None:
    """Plain gradient descent."""
    param[...] = param - lr * widen(grad)


@kernel
def momentum_update(param: Array, grad: Array, v: Array, lr: float, momentum: float) -> None:
    """Descent along the velocity ``v``, which includes the learning rate."""
    v[...] = momentum * v - lr * widen(grad)
    param[...] = param + v


@kernel
def corrected_momentum_update(
    param: Array, grad: Array, v: Array, lr: float, momentum: float
) -> None:
    """Descent along the velocity ``v``, which leaves the learning rate out."""
    v[...] = momentum * v - grad
    param[...] = param + lr * v


@kernel
def nesterov_update(param: Array, grad: Array, v: Array, lr: float, momentum: float) -> None:
    """Nesterov's momentum, with the new velocity in the look-ahead."""
    descent = lr * widen(grad)
    v[...] = momentum * v - descent
    param[...] = param + (momentum * momentum * v - (1 + momentum) * descent)


@kernel
def adagrad_update(param: Array, grad: Array, h: Array, lr: float, eps: float) -> None:
    """AdaGrad. ``h`` is the sum of squared gradients."""
    grad = widen(grad)
    h += grad * grad
    param[...] = param - lr * grad / (_root(h) + eps)


@kernel
def adadelta_update(
    param: Array, grad: Array, msg: Array, msdx: Array, rate: float, eps: float
) -> None:
    """AdaDelta. ``msg`` and ``msdx`` are the mean squares of gradients and of steps."""
    param[...] = param - _adadelta_step(grad, msg, msdx, rate, eps)


@kernel
def scaled_adadelta(
    param: Array, grad: Array, msg: Array, msdx: Array, rate: float, eps: float, lr: float
) -> None:
    """``adadelta_update``, with a factor on the step that ``msdx`` does not see."""
    param[...] = param - lr * _adadelta_step(grad, msg, msdx, rate, eps)


def _adadelta_step(grad: Array, msg: Array, msdx: Array, rate: float, eps: float) -> Array:
    grad = widen(grad)
    _average(msg, grad * grad, rate)
    dx = _root((msdx + eps) / (msg + eps)) * grad
    _average(msdx, dx * dx, rate)
    return dx


@kernel
def rmsprop_update(
    param: Array, grad: Array, ms: Array, lr: float, rate: float, inner_eps: float, outer_eps: float
) -> None:
    """RMSprop, with an eps inside the root and one outside. ``ms`` is the mean square."""
    grad = widen(grad)
    _average(ms, grad * grad, rate)
    param[...] = param - lr * grad / (_root(ms + inner_eps) + outer_eps)


@kernel
def rmsprop_graves_update(
    param: Array,
    grad: Array,
    n: Array,
    g: Array,
    delta: Array,
    lr: float,
    rate: float,
    momentum: float,
    eps: float,
) -> None:
    """RMSprop with momentum, over the variance: the mean square ``n`` less the mean ``g``'s."""
    grad = widen(grad)
    _average(n, grad * grad, rate)
    _average(g, grad, rate)
    variance = array_module(n).maximum(n - g * g, 0)  # rounding could make it negative
    delta[...] = momentum * delta - lr * grad / _root(variance + eps)
    param[...] = param + delta


@kernel
def adam_update(
    param: Array,
    grad: Array,
    m: Array,
    v: Array,
    step: float,
    m_rate: float,
    v_rate: float,
    eps: float,
    decay: float,
) -> None:
    """Adam. ``step`` includes the bias correction; ``param`` also shrinks by a share ``decay``."""
    grad = widen(grad)
    _average(m, grad, m_rate)
    _average(v, grad * grad, v_rate)
    param[...] = param - (step * m / (_root(v) + eps) + decay * widen(param))


@kernel
def adabound_update(
    param: Array,
    grad: Array,
    m: Array,
    v: Array,
    step: float,
    m_rate: float,
    v_rate: float,
    eps: float,
    decay: float,
    lower: float,
    upper: float,
) -> None:
    """Adam with the factor of ``m`` held between two bounds, which may be infinite."""
    grad = widen(grad)
    _average(m, grad, m_rate)
    _average(v, grad * grad, v_rate)
    factor = array_module(v).clip(step / (_root(v) + eps), lower, upper)
    param[...] = param - (factor * m + decay * widen(param))


@kernel
def amsbound_update(
    param: Array,
    grad: Array,
    m: Array,
    v: Array,
    vhat: Array,
    step: float,
    m_rate: float,
    v_rate: float,
    eps: float,
    decay: float,
    lower: float,
    upper: float,
) -> None:
    """``adabound_update`` over ``vhat``, the largest ``v`` so far: AMSGrad, without bounds."""
    xp, grad = array_module(v), widen(grad)
    _average(m, grad, m_rate)
    _average(v, grad * grad, v_rate)
    vhat[...] = xp.maximum(vhat, v)
    factor = xp.clip(step / (_root(vhat) + eps), lower, upper)
    param[...] = param - (factor * m + decay * widen(param))


@kernel
def squared_norm(first: Array, *others: Array) -> Array:
    """Returns the sum of the squares of arrays of one dtype and any shapes, as a 0-d float64.

    The exploding gradients that need clipping would overflow float32 if squared.
    """
    sums = []
    for x in (first, *others):
        squares = x.astype(FLOAT64)
        squares *= squares
        sums.append(squares.sum())
    return array_module(first).asarray(sum(sums))


@kernel
def unscale(grad: Array, scale: float) -> Array:
    """Returns ``grad / scale`` in the wide dtype."""
    return array_module(grad).asarray(widen(grad) / scale)


@kernel
def refresh_master(param: Array, master: Array) -> Array:
    """Returns a copy of wide master weights, but ``param`` where they no longer round to that."""
    values, bits = master.copy(), f"u{param.itemsize}"  # bits are quicker
    was_written = values.astype(param.dtype).view(bits) != param.view(bits)
    array_module(param).copyto(values, param, where=was_written)
    return values
