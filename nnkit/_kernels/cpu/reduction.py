"""Reductions over axes."""

import math

import numpy as np

from nnkit._ext import reduce as driver
from nnkit._ext.tensor import empty, memory_order
from nnkit._kernels.cpu.layout import (
    ANY_ORDER,
    in_order,
    native,
    step_along,
)
from nnkit._kernels.registry import KERNELS


def _aligned(x: np.ndarray) -> np.ndarray:
    return x if x.flags.aligned else x.copy("K")


@native()
def scaled_sum(x: np.ndarray, axes: tuple[int, ...], scale: float) -> np.ndarray:
    if not x.size:
        return KERNELS["scaled_sum"].reference(x, axes, scale)
    return driver.reduce(_aligned(x), axes, driver.SUM, scale)


@native(wide_result=True)
def channel_sum(x: np.ndarray) -> np.ndarray:
    if not x.size:
        return np.zeros(x.shape[1], x.dtype)
    axes = (0,) if x.ndim == 2 else (0, *range(2, x.ndim))
    return driver.reduce(_aligned(x), axes, driver.SUM, 1.0, flat=True)


@native()
def product(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    if not x.size:
        return KERNELS["product"].reference(x, axes)
    return driver.reduce(_aligned(x), axes, driver.PRODUCT, 1.0)


@native()
def extremum(x: np.ndarray, axes: tuple[int, ...], method: str) -> np.ndarray:
    if not x.size:
        return KERNELS["extremum"].reference(x, axes, method)
    return driver.reduce(_aligned(x), axes, driver.MAX if method == "max" else driver.MIN, 1.0)


@native()
def cumsum(x: np.ndarray, axis: int, reverse: bool) -> np.ndarray:
    x = in_order(x, ANY_ORDER)
    y = empty(x.shape, x.dtype, memory_order(x))
    driver.cumsum(x, y, x.shape[axis], step_along(x, axis), reverse)
    return y


def is_finite(x: np.ndarray) -> bool:
    """Tells by the sum, so it errs only towards False."""
    return math.isfinite(scaled_sum(x, tuple(range(x.ndim)), 1.0).item())
