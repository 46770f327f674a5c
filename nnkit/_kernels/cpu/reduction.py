"""Reductions over axes, and the repeats that are their gradients."""

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._ext import reduce as driver
from nnkit._ext.tensor import empty, memory_order
from nnkit._kernels.cpu.layout import (
    ANY_ORDER,
    CHANNELS_LAST,
    NATIVE_FLOATS,
    in_order,
    native,
    step_along,
)
from nnkit._kernels.registry import KERNELS, override


def _aligned(x: np.ndarray) -> np.ndarray:
    return x if x.flags.aligned else x.copy("K")


@native()
def scaled_sum(x: np.ndarray, axes: tuple[int, ...], scale: float) -> np.ndarray:
    if not x.size:
        return KERNELS["scaled_sum"].reference(x, axes, scale)
    return driver.reduce(_aligned(x), axes, driver.SUM, scale)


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


@override("cpu", NATIVE_FLOATS)
def spread(y: np.ndarray, shape: Shape) -> np.ndarray:
    if len(shape) < 4 or y.shape != (*shape[:2], *[1] * (len(shape) - 2)):
        return np.broadcast_to(y, shape)
    # After global pooling, each kernel that read a view would copy it, some into C order.
    return in_order(np.broadcast_to(y, shape), CHANNELS_LAST)
