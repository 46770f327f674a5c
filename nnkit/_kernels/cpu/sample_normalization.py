"""Layer, RMS, group and L2 normalization, in the input's memory order or that of ``lines``."""

import numpy as np

from nnkit._ext import axis_norm as native_axis_norm
from nnkit._ext import group_norm as native_group_norm
from nnkit._ext.tensor import empty, memory_order
from nnkit._kernels.cpu.layout import (
    ANY_ORDER,
    CHANNELS_LAST,
    NATIVE_FLOATS,
    contiguous,
    in_order,
    native,
    step_along,
)
from nnkit._kernels.cpu.lines import better_axes, transposed
from nnkit._kernels.reference.sample_normalization import Three


def _dense(x: np.ndarray) -> tuple[np.ndarray, int]:
    x = in_order(x, ANY_ORDER)
    return x, memory_order(x)


@native(wide_result=True)
def axis_norm(
    x: np.ndarray,
    gamma: np.ndarray,
    beta: np.ndarray | None,
    axis: int,
    eps: float,
    eps_outside: bool = False,
) -> Three:
    if axes := better_axes(x, axis, is_norm=True):
        settings = {"eps": eps, "eps_outside": eps_outside}
        return transposed(axis_norm, axes, x, gamma, beta, axis=axis, **settings)
    x, order = _dense(x)
    reduced = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    y = empty(x.shape, x.dtype, order)
    mean, variance = empty(reduced, x.dtype, order), empty(reduced, x.dtype, order)
    native_axis_norm.forward(
        x,
        step_along(x, axis),
        contiguous(gamma),
        contiguous(beta),
        eps,
        y,
        mean,
        variance,
        eps_outside,
    )
    return y, mean, variance


@native(wide_result=True)
def axis_norm_grad(
    x: np.ndarray,
    gy: np.ndarray,
    gamma: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    axis: int,
    eps: float,
    centered: bool,
    overwrite_gy: bool = False,
    eps_outside: bool = False,
) -> Three:
    if axes := better_axes(x, axis, is_norm=True):
        flags: dict = {
            "centered": centered,
            "overwrite_gy": overwrite_gy,
            "eps_outside": eps_outside,
        }
        arrays = x, gy, gamma, mean, variance
        return transposed(axis_norm_grad, axes, *arrays, axis=axis, eps=eps, **flags)
    x, order = _dense(x)
    gy, mean, variance = in_order(gy, order), in_order(mean, order), in_order(variance, order)
    gx, sums = gy if overwrite_gy else empty(x.shape, x.dtype, order), np.empty((2, len(gamma)))
    native_axis_norm.backward(
        x,
        step_along(x, axis),
        gy,
        contiguous(gamma),
        mean,
        variance,
        eps,
        centered,
        gx,
        sums,
        eps_outside,
    )
    return gx, sums[0].astype(x.dtype), sums[1].astype(x.dtype)


@native(wide_result=True)
def group_norm(
    x: np.ndarray, gamma: np.ndarray, beta: np.ndarray, groups: int, eps: float
) -> Three:
    x, order = _dense(x)
    y = empty(x.shape, x.dtype, order)
    mean, variance = np.empty((len(x), groups), x.dtype), np.empty((len(x), groups), x.dtype)
    native_group_norm.forward(x, contiguous(gamma), contiguous(beta), eps, y, mean, variance)
    return y, mean, variance


def group_norm_factors(
    x: np.ndarray, gamma: np.ndarray, beta: np.ndarray, groups: int, eps: float
) -> tuple[np.ndarray, ...] | None:
    """``group_norm`` without its last pass, or None unless ``x`` lies channels-last.

    Returns the mean and the variance, and then the center, scale and shift, each (N, C, 1, ...).
    """
    if x.dtype not in NATIVE_FLOATS or memory_order(x) != CHANNELS_LAST:
        return None
    mean, variance = np.empty((2, len(x), groups), x.dtype)
    factors = np.empty((len(x), 4, x.shape[1], *[1] * (x.ndim - 2)), x.dtype)
    gamma, beta = contiguous(gamma), contiguous(beta)
    native_group_norm.find_factors(x, gamma, beta, eps, mean, variance, factors, None)
    return mean, variance, factors[:, 0], factors[:, 1], factors[:, 2]


@native(wide_result=True)
def group_norm_grad(
    x: np.ndarray,
    gy: np.ndarray,
    gamma: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    eps: float,
    overwrite_gy: bool = False,
) -> Three:
    x, order = _dense(x)
    gy = in_order(gy, order)
    gx, sums = gy if overwrite_gy else empty(x.shape, x.dtype, order), np.empty((2, len(gamma)))
    native_group_norm.backward(x, gy, *map(contiguous, (gamma, mean, variance)), eps, gx, sums)
    return gx, sums[0].astype(x.dtype), sums[1].astype(x.dtype)


def _as_rms(x: np.ndarray, axis: int, eps: float) -> tuple[np.ndarray, float]:
    """Returns the gamma and eps with which RMS normalization divides by the norm."""
    share = x.shape[axis] ** -0.5
    return np.full(x.shape[axis], share, x.dtype), eps * share


@native(wide_result=True)
def l2_norm(x: np.ndarray, axis: int, eps: float) -> tuple[np.ndarray, np.ndarray]:
    gamma, eps = _as_rms(x, axis, eps)
    y, _, mean_square = axis_norm(x, gamma, None, axis, eps, eps_outside=True)
    return y, mean_square


@native(wide_result=True)
def l2_norm_grad(
    x: np.ndarray,
    gy: np.ndarray,
    mean_square: np.ndarray,
    axis: int,
    eps: float,
    overwrite_gy: bool = False,
) -> np.ndarray:
    (gamma, eps), mean = _as_rms(x, axis, eps), np.zeros_like(mean_square)
    return axis_norm_grad(
        x, gy, gamma, mean, mean_square, axis, eps, False, overwrite_gy, eps_outside=True
    )[0]
