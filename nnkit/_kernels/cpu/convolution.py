"""The three passes of a convolution, each by one of four algorithms."""

import math

import numpy as np

from nnkit._base.configuration import config
from nnkit._ext import amx, conv, depthwise, gemm, planar, winograd
from nnkit._ext.tensor import empty, memory_order
from nnkit._kernels.cpu.algorithms import Algorithm, choose, lane_use
from nnkit._kernels.cpu.layout import (
    ANY_ORDER,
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

# The direct path reads an image of so few channels in any order about equally fast.
_FEW_CHANNELS = 4


def _readable(x: np.ndarray) -> np.ndarray:
    return x if x.shape[1] <= _FEW_CHANNELS and memory_order(x) else in_order(x, CHANNELS_LAST)


def _fill(target: np.ndarray, bias: np.ndarray | None) -> None:
    target[...] = 0 if bias is None else along_channels(bias, target)


def _suits_amx(image: np.ndarray, others: int, window: Window, groups: int) -> bool:
    """Tells whether a layer is a plain product of pixels and weights, and quicker as one."""
    if window.taps > 1 or groups > 1 or max(window.stride) > 1 or max(window.pad) > 0:
        return False
    return amx.pays(len(image) * math.prod(window.in_size), others, image.shape[1], image.itemsize)


def _pixels(image: np.ndarray) -> np.ndarray:
    """(N, C, ...) -> (pixels, C)."""
    image = in_order(image, CHANNELS_LAST)
    return image.transpose(0, *range(2, image.ndim), 1).reshape(-1, image.shape[1])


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
        _fill(target, bias)
        return target
    W, bias = contiguous(W), contiguous(bias)
    if _suits_amx(source, target.shape[1], window, groups):
        W = W.reshape(W.shape[:2])
        gemm.matmul(_pixels(source), W if backward else W.T, bias, _pixels(target))
        return target
    algorithm = choose(window, len(source), W.shape, groups, config.winograd)
    # The planar path multiplies padding too, which only finite weights leave at zero.
    if algorithm is Algorithm.PLANAR and np.isfinite(W).all():
        source = in_order(source, ANY_ORDER)
        if backward and max(window.stride) > 1:  # it leaves out the elements that no tap sees
            _fill(target, bias)
        x, y = (target, source) if backward else (source, target)
        planar.convolve(window, backward, x, W, bias, y, groups)
        return target
    if algorithm is Algorithm.DEPTHWISE:
        by_tap = W.reshape(groups, window.taps).T.copy()
        source = in_order(source, CHANNELS_LAST)
        depthwise.convolve(sweep(window, backward), source, by_tap, bias, target)
        return target
    if algorithm is Algorithm.WINOGRAD:
        source = in_order(source, CHANNELS_LAST)
        left = winograd.convolve(window, backward, source, W, bias, target, groups)
        if left is not None:
            conv.convolve(sweep(window, backward), source, W, bias, target, groups, left)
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
    if _suits_amx(x, len(gW), window, groups):
        gemm.matmul(_pixels(gy).T, _pixels(x), None, gW)
        return gW
    algorithm = choose(window, len(x), shape, groups, config.winograd)
    if algorithm is Algorithm.PLANAR:
        planar.grad_weight(window, in_order(x, ANY_ORDER), in_order(gy, ANY_ORDER), gW, groups)
        if np.isfinite(gW).all():
            return gW
    if algorithm is Algorithm.DEPTHWISE:
        by_tap = empty((window.taps, groups), x.dtype, C_ORDER)
        x, gy = in_order(x, CHANNELS_LAST), in_order(gy, CHANNELS_LAST)
        depthwise.grad_weight(sweep(window, False), x, gy, by_tap)
        gW.reshape(groups, window.taps)[...] = by_tap.T
        return gW
    if algorithm is Algorithm.WINOGRAD:
        x, gy = in_order(x, CHANNELS_LAST), in_order(gy, CHANNELS_LAST)
        left = winograd.grad_weight(window, x, gy, gW, groups)
        if left is not None:
            rest = empty(shape, x.dtype, C_ORDER)
            conv.grad_weight(sweep(window, False), x, gy, rest, groups, left)
            gW += rest
        return gW
    # The vectors run along the channels of either image, whichever fills them better.
    backward = lane_use(shape[1]) > 1.4 * lane_use(shape[0] // groups)
    source, target = (gy, x) if backward else (x, gy)
    target = in_order(target, CHANNELS_LAST)
    conv.grad_weight(sweep(window, backward), _readable(source), target, gW, groups)
    return gW
