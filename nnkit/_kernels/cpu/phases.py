"""A strided convolution as one of stride 1, which Winograd's algorithm can take.

Each square of stride × stride pixels becomes one pixel, with the channels of all its *phases*. A
4×4 window of stride 2 is then a 2×2 window on four times the channels.
"""

import functools
import math

import numpy as np

from nnkit._ext import gather
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import C_ORDER, contiguous, new_image
from nnkit._kernels.cpu.map import assign, copy
from nnkit._kernels.window import Window


def window_of(window: Window) -> Window | None:
    """Returns the window over the squares, if this one is made of whole squares and misses none."""
    if window.rank != 2 or len({*window.stride}) != 1 or window.dilate != (1, 1):
        return None
    if (stride := window.stride[0]) == 1 or any(k % stride for k in window.ksize):
        return None
    ksize = tuple(k // stride for k in window.ksize)
    size = tuple(n + k - 1 for n, k in zip(window.out_size, ksize))
    if any(n * stride < pad + pixels for n, pad, pixels in zip(size, window.pad, window.in_size)):
        return None
    return Window(size, ksize, (1, 1), (0, 0), (1, 1), window.out_size)


def _inside(window: Window) -> tuple:
    return ..., *[slice(pad, pad + n) for pad, n in zip(window.pad, window.in_size)]


def _squares(image: np.ndarray, stride: int) -> np.ndarray:
    """A view (N, C, H * stride, W * stride) -> (N, stride, stride, C, H, W)."""
    batch, channels, height, width = image.shape
    split = image.reshape(batch, channels, height // stride, stride, width // stride, stride)
    return split.transpose(0, 3, 5, 1, 2, 4)


def gathered(x: np.ndarray, window: Window, over_squares: Window) -> np.ndarray:
    """(N, C, H, W) -> (N, stride² * C, *over_squares.in_size), padding included."""
    stride = window.stride[0]
    if (size := tuple(n * stride for n in over_squares.in_size)) != window.in_size:
        padded, (top, left) = new_image(x, x.shape[1], size), window.pad
        bottom, right = top + x.shape[2], left + x.shape[3]
        padded[:, :, :top] = padded[:, :, bottom:] = padded[..., :left] = padded[..., right:] = 0
        assign(padded[_inside(window)], x)
        x = padded
    squares = _squares(x, stride)
    y = new_image(x, stride**2 * x.shape[1], over_squares.in_size)
    assign(y.reshape(squares.shape), squares)
    return y


def spread(y: np.ndarray, window: Window) -> np.ndarray:
    """The inverse of ``gathered``."""
    stride = window.stride[0]
    x = new_image(y, y.shape[1] // stride**2, (y.shape[2] * stride, y.shape[3] * stride))
    squares = _squares(x, stride)
    assign(squares, y.reshape(squares.shape))
    return x if x.shape[2:] == window.in_size else copy(x[_inside(window)])


@functools.lru_cache(maxsize=64)
def _places(shape: tuple[int, ...], stride: int, inverse: bool) -> np.ndarray:
    """Where each weight of one output comes from. A copy by strides would have too short runs."""
    places = _squares(np.arange(math.prod(shape)).reshape(1, *shape), stride).ravel()
    return np.argsort(places) if inverse else places


def gathered_weights(W: np.ndarray, stride: int) -> np.ndarray:
    """(O, C, K, K) -> (O, stride² * C, K / stride, K / stride)."""
    new = empty(
        (len(W), stride**2 * W.shape[1], *[k // stride for k in W.shape[2:]]), W.dtype, C_ORDER
    )
    _shuffle(W, _places(W.shape[1:], stride, False), new)
    return new


def spread_weights(source: np.ndarray, W: np.ndarray, stride: int) -> None:
    """The inverse of ``gathered_weights``, into ``W``."""
    _shuffle(source, _places(W.shape[1:], stride, True), W)


def _shuffle(source: np.ndarray, places: np.ndarray, target: np.ndarray) -> None:
    shape = len(source), len(places), 1
    gather.take_rows(contiguous(source).reshape(shape), places, target.reshape(shape))
