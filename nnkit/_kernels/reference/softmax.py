"""Softmax along an axis that is not empty, or with ``log`` its logarithm."""

import numpy as np

from nnkit._base.arrays import FLOAT64, Array, array_module, widen
from nnkit._kernels.registry import kernel

_SHORT_SUM = 1024  # a longer one can drift in float32


def _sum(x: Array, axis: int) -> Array:
    dtype = FLOAT64 if x.shape[axis] > _SHORT_SUM else None
    return x.sum(axis=axis, dtype=dtype, keepdims=True).astype(x.dtype, copy=False)


@kernel
def softmax(x: Array, axis: int, log: bool) -> Array:
    """A NaN or +inf makes its whole line NaN, as does a line of only -inf."""
    xp = array_module(x)
    shifted = widen(x) - x.max(axis=axis, keepdims=True)  # so that exp cannot overflow
    powers = xp.exp(shifted)
    total = _sum(powers, axis)
    return (shifted - xp.log(total) if log else powers / total).astype(x.dtype, copy=False)


@kernel
def softmax_grad(y: Array, gy: Array, axis: int, log: bool) -> Array:
    """Returns the gradient of ``x``, given the result ``y`` and its gradient."""
    dtype, y, gy = y.dtype, widen(y), widen(gy)
    gx = gy - array_module(y).exp(y) * _sum(gy, axis) if log else y * (gy - _sum(gy * y, axis))
    return gx.astype(dtype, copy=False)


@kernel
def logsumexp(x: Array, axis: int) -> Array:
    """Returns ``log(sum(exp(x)))`` in the wide dtype of ``x``. The axis keeps size 1."""
    xp, x = array_module(x), widen(x)
    peak = x.max(axis=axis, keepdims=True)
    shift = xp.where(xp.isfinite(peak), peak, x.dtype.type(0))
    with np.errstate(over="ignore", divide="ignore"):  # only where the result is not finite
        total = xp.exp(x - shift).sum(axis=axis, dtype=FLOAT64, keepdims=True)
        return (xp.log(total) + shift).astype(x.dtype)
