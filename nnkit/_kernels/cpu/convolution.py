"""The three passes of a convolution, each by one of three algorithms."""

import functools
import math

import numpy as np

from nnkit._ext import conv, depthwise, winograd
from nnkit._ext.tensor import empty, memory_order
from nnkit._kernels.cpu.layout import (
    C_ORDER,
    CHANNELS_LAST,
    contiguous,
    in_order,
    native,
    new_image,
    sweep,
    up_to_rank_3,
)
from nnkit._kernels.reference.normalization import along_channels
from nnkit._kernels.window import Window
from nnkit.configuration import config

# The direct path reads an image of so few channels in any order about equally fast.
_FEW_CHANNELS = 4


@functools.lru_cache(maxsize=1024)
def _winograd_pays(window: Window, batch: int, inputs: int, outputs: int) -> bool:
    """Compares estimated multiply-adds, given the channels of one group."""
    if window.ksize[-2:] not in ((3, 3), (5, 5)) or set(window.stride) != {1}:
        return False
    step = 7 - window.ksize[-1]
    tiles = batch * math.prod(window.out_size[:-2])
    for size, dilate in zip(window.out_size[-2:], window.dilate[-2:]):
        tiles *= math.ceil(size / (step * dilate)) * dilate
    layers = math.prod(window.ksize[:-2])
    # Transforming a channel of a tile, or a filter, costs about as much as this many products.
    per_tile = inputs * outputs + 16 * (max(inputs, 16) + max(outputs, 16))
    transformed = 36 * layers * (tiles * per_tile + 6 * inputs * outputs)
    return transformed < batch * math.prod(window.out_size) * window.taps * inputs * outputs


def _uses_winograd(window: Window, batch: int, W_shape: tuple[int, ...], groups: int) -> bool:
    return config.winograd and _winograd_pays(window, batch, W_shape[1], W_shape[0] // groups)


def _is_depthwise(W_shape: tuple[int, ...], groups: int) -> bool:
    return groups > 1 and W_shape[:2] == (groups, 1)


def _lane_use(channels: int) -> float:
    return channels / (16 * math.ceil(channels / 16))


def _readable(x: np.ndarray) -> np.ndarray:
    return x if x.shape[1] <= _FEW_CHANNELS and memory_order(x) else in_order(x, CHANNELS_LAST)


def _convolve(
    source: np.ndarray,
    W: np.ndarray,
    bias: np.ndarray | None,
    window: Window,
    groups: int,
    backward: bool,
) -> np.ndarray:
    if backward:
        target = new_image(source, W.shape[1] * groups, window.in_size)
    else:
        target = new_image(source, len(W), window.out_size)
    if not W.size:
        target[...] = 0 if bias is None else along_channels(bias, target)
        return target
    W, bias = contiguous(W), contiguous(bias)
    if _is_depthwise(W.shape, groups):
        by_tap = W.reshape(groups, window.taps).T.copy()
        source = in_order(source, CHANNELS_LAST)
        depthwise.convolve(sweep(window, backward), source, by_tap, bias, target)
        return target
    if _uses_winograd(window, len(source), W.shape, groups):
        source = in_order(source, CHANNELS_LAST)
        if winograd.convolve(window, backward, source, W, bias, target, groups):
            return target
    conv.convolve(sweep(window, backward), _readable(source), W, bias, target, groups)
    return target


@native()
@up_to_rank_3
def conv_forward(
    x: np.ndarray, W: np.ndarray, bias: np.ndarray | None, window: Window, groups: int
) -> np.ndarray:
    return _convolve(x, W, bias, window, groups, False)


@native()
@up_to_rank_3
def conv_grad_input(
    gy: np.ndarray, W: np.ndarray, bias: np.ndarray | None, window: Window, groups: int
) -> np.ndarray:
    return _convolve(gy, W, bias, window, groups, True)


@native()
@up_to_rank_3
def conv_grad_weight(x: np.ndarray, gy: np.ndarray, window: Window, groups: int) -> np.ndarray:
    shape = (gy.shape[1], x.shape[1] // groups, *window.ksize)
    gW = empty(shape, x.dtype, C_ORDER)
    if not gW.size:
        return gW
    if _is_depthwise(shape, groups):
        by_tap = empty((window.taps, groups), x.dtype, C_ORDER)
        x, gy = in_order(x, CHANNELS_LAST), in_order(gy, CHANNELS_LAST)
        depthwise.grad_weight(sweep(window, False), x, gy, by_tap)
        gW.reshape(groups, window.taps)[...] = by_tap.T
        return gW
    if _uses_winograd(window, len(x), shape, groups):
        x, gy = in_order(x, CHANNELS_LAST), in_order(gy, CHANNELS_LAST)
        if winograd.grad_weight(window, x, gy, gW, groups):
            return gW
    # The vectors run along the channels of either image, whichever fills them better.
    backward = _lane_use(shape[1]) > 1.4 * _lane_use(shape[0] // groups)
    source, target = (gy, x) if backward else (x, gy)
    target = in_order(target, CHANNELS_LAST)
    conv.grad_weight(sweep(window, backward), _readable(source), target, gW, groups)
    return gW
