"""Layer, RMS, group and L2 normalization, and their gradients.

``gamma`` and ``beta`` are (C,). They, the statistics and all results have the wide dtype of ``x``,
which is not empty. Squares that are out of range show in the variance, for the caller to see.
"""

import numpy as np

from nnkit._base.arrays import FLOAT64, Array, array_module, widen
from nnkit._kernels.registry import kernel

Three = tuple[Array, Array, Array]


def _along(values: Array, axis: int, x: Array) -> Array:
    return values.reshape(len(values), *[1] * (x.ndim - 1 - axis))


def _mean(x: Array, axis: int) -> Array:
    return x.mean(axis=axis, keepdims=True, dtype=FLOAT64).astype(x.dtype)


def _standardize(x: Array, axis: int, eps: float, centered: bool) -> Three:
    with np.errstate(all="ignore"):
        if centered:
            center = _mean(x, axis)
            x = x - center
            error = _mean(x, axis)  # what rounding did to a large mean
            x -= error
        variance = _mean(x * x, axis)
        mean = center + error if centered else array_module(x).zeros_like(variance)
        return x * (variance + eps) ** -0.5, mean, variance


def _input_grad(unit: Array, g: Array, inv_std: Array, axis: int, centered: bool) -> Array:
    gx = g - unit * _mean(g * unit, axis)
    return (gx - _mean(g, axis) if centered else gx) * inv_std


def _parameter_grads(unit: Array, gy: Array, axis: int) -> tuple[Array, Array]:
    others = tuple(a for a in range(gy.ndim) if a != axis)
    ggamma, gbeta = (terms.sum(axis=others, dtype=FLOAT64) for terms in (gy * unit, gy))
    return ggamma.astype(unit.dtype), gbeta.astype(unit.dtype)


@kernel
def axis_norm(x: Array, gamma: Array, beta: Array | None, axis: int, eps: float) -> Three:
    """Returns ``gamma * (x - mean) / sqrt(variance + eps) + beta``, the mean and the variance.

    The statistics are taken along ``axis``, which they keep with a size of 1. Without ``beta`` this
    is RMS normalization: the mean is taken to be zero.
    """
    y, mean, variance = _standardize(widen(x), axis, eps, beta is not None)
    y *= _along(gamma, axis, x)
    if beta is not None:
        y += _along(beta, axis, x)
    return y, mean, variance


@kernel
def axis_norm_grad(
    x: Array,
    gy: Array,
    gamma: Array,
    mean: Array,
    variance: Array,
    axis: int,
    eps: float,
    centered: bool,
    overwrite_gy: bool = False,
) -> Three:
    """Returns the gradients of ``x`` (perhaps in ``gy``), ``gamma`` and ``beta``."""
    inv_std = (variance + eps) ** -0.5
    unit = (x - mean) * inv_std
    gx = _input_grad(unit, gy * _along(gamma, axis, x), inv_std, axis, centered)
    return gx, *_parameter_grads(unit, gy, axis)


@kernel
def group_norm(x: Array, gamma: Array, beta: Array, groups: int, eps: float) -> Three:
    """``axis_norm`` over each group of channels of (N, C, ...), with (N, groups) statistics."""
    unit, mean, variance = _standardize(widen(x).reshape(len(x), groups, -1), 2, eps, True)
    y = unit.reshape(x.shape) * _along(gamma, 1, x) + _along(beta, 1, x)
    return y, mean[..., 0], variance[..., 0]


@kernel
def group_norm_grad(
    x: Array,
    gy: Array,
    gamma: Array,
    mean: Array,
    variance: Array,
    eps: float,
    overwrite_gy: bool = False,
) -> Three:
    """Returns the gradients of ``x`` (perhaps in ``gy``), ``gamma`` and ``beta``."""
    inv_std = (variance[..., None] + eps) ** -0.5
    unit = (x.reshape(*mean.shape, -1) - mean[..., None]) * inv_std
    gx = _input_grad(unit, (gy * _along(gamma, 1, x)).reshape(unit.shape), inv_std, 2, True)
    return gx.reshape(x.shape), *_parameter_grads(unit.reshape(x.shape), gy, 1)


@kernel
def l2_norm(x: Array, axis: int, eps: float) -> tuple[Array, Array]:
    """Returns ``x / (norm + eps)``, and the mean square along ``axis``, with a size of 1 there."""
    x = widen(x)
    with np.errstate(all="ignore"):
        mean_square = _mean(x * x, axis)
        return x / ((mean_square * x.shape[axis]) ** 0.5 + eps), mean_square


@kernel
def l2_norm_grad(
    x: Array, gy: Array, mean_square: Array, axis: int, eps: float, overwrite_gy: bool = False
) -> Array:
    """Returns the gradient of ``x``, perhaps in ``gy``. The norm of a zero vector has none."""
    norm = (mean_square * x.shape[axis]) ** 0.5
    along = _mean(gy * (x / (norm + eps)), axis) * x.shape[axis]
    return (gy - x * (along / (norm + (norm == 0)))) / (norm + eps)
