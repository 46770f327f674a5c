"""Softmax and cross-entropy. Results have the memory order of the scores, or that of ``lines``."""

import numpy as np

from nnkit._ext import softmax as driver
from nnkit._ext.tensor import empty, memory_order
from nnkit._kernels.cpu.layout import ANY_ORDER, contiguous, in_order, native, step_along
from nnkit._kernels.cpu.lines import better_axes, transposed


def _along(x: np.ndarray, gy: np.ndarray | None, axis: int, log: bool) -> np.ndarray:
    if axes := better_axes(x, axis):
        return transposed(_along, axes, x, gy, axis=axis, log=log)
    x = in_order(x, ANY_ORDER)
    order = memory_order(x)
    out = empty(x.shape, x.dtype, order)
    inner = step_along(x, axis)
    driver.softmax(x, gy if gy is None else in_order(gy, order), out, x.shape[axis], inner, log)
    return out


@native()
def softmax(x: np.ndarray, axis: int, log: bool) -> np.ndarray:
    return _along(x, None, axis, log)


@native()
def softmax_grad(y: np.ndarray, gy: np.ndarray, axis: int, log: bool) -> np.ndarray:
    return _along(y, gy, axis, log)


@native(wide_result=True)
def logsumexp(x: np.ndarray, axis: int) -> np.ndarray:
    # It only reads, so a copy of a dense array would cost more than it saves.
    if not memory_order(x) and (axes := better_axes(x, axis)):
        return transposed(logsumexp, axes, x, axis=axis)
    x, shape = in_order(x, ANY_ORDER), list(x.shape)
    shape[axis] = 1
    y = empty(tuple(shape), x.dtype, memory_order(x))
    driver.logsumexp(x, y, x.shape[axis], step_along(x, axis))
    return y


@native(wide_result=True)
def cross_entropy(x: np.ndarray, t: np.ndarray, ignore: int) -> np.ndarray:
    losses = np.empty(t.shape, x.dtype)
    driver.cross_entropy(in_order(x, ANY_ORDER), contiguous(t), ignore, None, losses)
    return losses


@native()
def cross_entropy_grad(x: np.ndarray, t: np.ndarray, ignore: int, scale: np.ndarray) -> np.ndarray:
    x = in_order(x, ANY_ORDER)
    gx = empty(x.shape, x.dtype, memory_order(x))
    driver.cross_entropy(x, contiguous(t), ignore, contiguous(scale), gx)
    return gx
