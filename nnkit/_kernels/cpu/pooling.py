"""Pooling and its gradients."""

import math

import numpy as np

from nnkit._ext import pooling
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.clipped_norm import Factors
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
    return max_pool_of_norm(x, None, window)


def pools_norm(window: Window) -> bool:
    """Tells whether it pays to normalize an element each time that a window reads it."""
    has_kernel = window.rank <= 3 and tap_dtype(window) == np.uint8
    return has_kernel and window.taps <= 4 * math.prod(window.stride)


def max_pool_of_norm(
    x: np.ndarray, norm: Factors | None, window: Window
) -> tuple[np.ndarray, np.ndarray]:
    """``max_pool`` of ``clipped_norm.forward``, which is never written out, or else of ``x``."""
    forward, x, y = _operands(x, window, False)
    taps = empty(y.shape, tap_dtype(window), CHANNELS_LAST)
    pooling.maximum(forward, x, y, taps, None, norm)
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
