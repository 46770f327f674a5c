"""A convolution's gradients from the few elements of ``gy`` that are not zero.

A zero must still pass on a NaN or an infinity. So each gives None if it meets one, and a dense
algorithm starts again.
"""

import math
from collections.abc import Callable

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._base.configuration import config
from nnkit._ext import sparse, sparse_conv
from nnkit._ext.schedule import Schedule
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.algorithms import most_density
from nnkit._kernels.cpu.layout import C_ORDER, CHANNELS_LAST, in_order, new_image, pixels_of
from nnkit._kernels.cpu.map import clear
from nnkit._kernels.cpu.reduction import is_finite
from nnkit._kernels.window import Window


def pays(gy: np.ndarray, window: Window, shape: Shape, backward: bool | None) -> bool:
    """Tells whether a sample of ``gy`` has enough zeros, for weights of that shape. ``backward``
    is None for their own gradient."""
    density = sparse.density(gy)
    return density < 1 and density < most_density(window, len(gy), shape, config.winograd, backward)


def _room(window: Window, W_shape: Shape, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Returns weights as the kernels take them, and their view as (outputs, runs, run)."""
    padded = empty(sparse_conv.weight_shape(window, W_shape, dtype.itemsize), dtype, C_ORDER)
    return padded, padded[:, :, : math.prod(W_shape[1:]) // len(padded)].swapaxes(0, 1)


def grad_input(gy: np.ndarray, W: np.ndarray, window: Window) -> np.ndarray | None:
    padded, runs = _room(window, W.shape, W.dtype)
    if runs.size < padded.size:
        clear(padded)
    runs[...] = pixels_of(W).reshape(runs.shape)
    gx = new_image(gy, W.shape[1], window.in_size)
    return gx if is_finite(padded) and sparse_conv.grad_input(window, gy, padded, gx) else None


def plan_grad_weight(
    x: np.ndarray, gy: np.ndarray, window: Window, schedule: Schedule | None
) -> Callable[[], np.ndarray | None]:
    outputs, inputs, is_spoilt = gy.shape[1], x.shape[1], np.zeros(1, bool)
    padded, runs = _room(window, (outputs, inputs, *window.ksize), x.dtype)
    sparse_conv.grad_weight(window, in_order(x, CHANNELS_LAST), gy, padded, is_spoilt, schedule)

    def result() -> np.ndarray | None:
        by_taps = runs.reshape(outputs, *window.ksize, inputs)
        return None if is_spoilt[0] else in_order(np.moveaxis(by_taps, -1, 1), C_ORDER)

    return result
