"""A strided layer on few channels is one of stride 1 on an image whose phases are channels.

That has channels enough for Winograd's algorithm: 8×8 of stride 4 on 4 channels is 2×2 on 64.
"""

import math

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._ext.schedule import Schedule
from nnkit._ext.space_to_depth import space_to_depth
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.algorithms import deepened
from nnkit._kernels.cpu.layout import CHANNELS_LAST, contiguous
from nnkit._kernels.window import Window


def image_shape(x: np.ndarray, window: Window) -> Shape:
    return len(x), x.shape[1] * math.prod(window.stride), *deepened(window).in_size


def image(
    x: np.ndarray, window: Window, room: np.ndarray | None = None, schedule: Schedule | None = None
) -> np.ndarray:
    """(N, C, H, W) -> (N, C * phases, h, w), the channels-last input of ``deepened(window)``."""
    deep = empty(image_shape(x, window), x.dtype, CHANNELS_LAST) if room is None else room
    space_to_depth(x, window.stride, window.pad, deep, schedule)
    return deep


def inside(window: Window) -> tuple[slice, ...]:
    """Returns the rows and columns of that image which have no padding among their channels."""
    axes = zip(window.in_size, window.stride, window.pad)
    return tuple([slice(math.ceil(p / s), (n + p) // s) for n, s, p in axes])


def weights(W: np.ndarray, stride: Shape) -> np.ndarray:
    """(O, C, kh, kw) -> (O, C * phases, th, tw), with zeros for the taps that a phase lacks."""
    (outputs, inputs, kh, kw), (sh, sw) = W.shape, stride
    th, tw = math.ceil(kh / sh), math.ceil(kw / sw)
    padded = np.zeros((outputs, inputs, th * sh, tw * sw), W.dtype)
    padded[..., :kh, :kw] = W
    by_phase = padded.reshape(outputs, inputs, th, sh, tw, sw).transpose(0, 1, 3, 5, 2, 4)
    return contiguous(by_phase).reshape(outputs, -1, th, tw)


def restore(deep: np.ndarray, stride: Shape, W: np.ndarray) -> np.ndarray:
    """Undoes ``weights`` into ``W``, and returns that."""
    (outputs, inputs, kh, kw), (sh, sw), (th, tw) = W.shape, stride, deep.shape[2:]
    by_tap = deep.reshape(outputs, inputs, sh, sw, th, tw).transpose(0, 1, 4, 2, 5, 3)
    W[...] = by_tap.reshape(outputs, inputs, th * sh, tw * sw)[..., :kh, :kw]
    return W
