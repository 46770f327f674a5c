"""Pooling and its gradients."""

import numpy as np

from nnkit._ext import pooling
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import (
    CHANNELS_LAST,
    in_order,
    native,
    new_image,
    sweep,
    up_to_rank_3,
)
from nnkit._kernels.reference.pooling import tap_dtype
from nnkit._kernels.window import Window


def _operands(source: np.ndarray, window: Window, backward: bool) -> tuple:
    """The sweep, the source and a new target."""
    target = new_image(source, source.shape[1], window.in_size if backward else window.out_size)
    return sweep(window, backward), in_order(source, CHANNELS_LAST), target


@native()
@up_to_rank_3
def max_pool(x: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
    forward, x, y = _operands(x, window, False)
    taps = empty(y.shape, tap_dtype(window), CHANNELS_LAST)
    pooling.maximum(forward, x, y, taps)
    return y, taps


@native()
@up_to_rank_3
def pool_scatter(y: np.ndarray, taps: np.ndarray, window: Window) -> np.ndarray:
    backward, y, x = _operands(y, window, True)
    pooling.move_chosen(backward, y, x, in_order(taps, CHANNELS_LAST))
    return x


@native()
@up_to_rank_3
def pool_gather(x: np.ndarray, taps: np.ndarray, window: Window) -> np.ndarray:
    forward, x, y = _operands(x, window, False)
    pooling.move_chosen(forward, x, y, in_order(taps, CHANNELS_LAST))
    return y


@native()
@up_to_rank_3
def sum_pool(x: np.ndarray, window: Window, scale: float) -> np.ndarray:
    forward, x, y = _operands(x, window, False)
    pooling.scaled_sum(forward, x, y, scale)
    return y


@native()
@up_to_rank_3
def sum_unpool(y: np.ndarray, window: Window, scale: float) -> np.ndarray:
    backward, y, x = _operands(y, window, True)
    pooling.scaled_sum(backward, y, x, scale)
    return x
