"""Optimizer steps, which write to ``param`` and to the state arrays.

All arrays have one shape. ``grad`` has the dtype of ``param`` and the state has its wide dtype.
Hyperparameters are Python floats.
"""

from nnkit._arrays import Array, array_module, widen
from nnkit._kernels.registry import kernel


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
def adam_update(
    param: Array,
    grad: Array,
    m: Array,
    v: Array,
    step: float,
    beta1: float,
    beta2: float,
    eps: float,
    decay: float,
) -> None:
    """Adam. ``step`` includes the bias correction; ``param`` also shrinks by a share ``decay``."""
    grad = widen(grad)
    m += (1 - beta1) * (grad - m)
    v += (1 - beta2) * (grad * grad - v)
    param[...] = param - (step * m / (array_module(v).sqrt(v) + eps) + decay * widen(param))
