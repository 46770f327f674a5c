"""A depthwise layer with a few outputs for each input is a plain one on repeated channels."""

import math

import numpy as np

from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.algorithms import Algorithm, choose
from nnkit._kernels.cpu.layout import C_ORDER, CHANNELS_LAST, in_order
from nnkit._kernels.cpu.map import assign
from nnkit._kernels.cpu.reduction import scaled_sum
from nnkit._kernels.window import Window

_MOST_COPIES = 4  # more outputs fill a group's vector well enough
_LEAST_OUTPUTS = 16


def copies_for(window: Window, outputs: int, inputs: int, groups: int) -> int:
    """Returns how often to repeat each channel, or 1 if the layer is better run as it is."""
    copies = outputs // groups
    if inputs != groups or not 1 < copies <= _MOST_COPIES or outputs < _LEAST_OUTPUTS:
        return 1
    pays = copies * math.prod(window.stride) <= window.taps  # a stride reads less of the copy
    algorithm = choose(window, 1, (outputs, 1, *window.ksize), outputs, False)
    return copies if pays and algorithm is Algorithm.DEPTHWISE else 1


def repeated(x: np.ndarray, copies: int) -> np.ndarray:
    """(N, C, ...) -> (N, C * copies, ...)."""
    pixels = np.moveaxis(in_order(x, CHANNELS_LAST), 1, -1)
    y = empty((*pixels.shape, copies), x.dtype, C_ORDER)
    assign(y, pixels[..., None])
    return np.moveaxis(y.reshape(*pixels.shape[:-1], x.shape[1] * copies), -1, 1)


def summed(gx: np.ndarray, copies: int) -> np.ndarray:
    """The gradient of ``repeated``."""
    pixels = np.moveaxis(gx, 1, -1)
    sums = scaled_sum(pixels.reshape(-1, copies), (1,), 1.0)
    return np.moveaxis(sums.reshape(*pixels.shape[:-1], gx.shape[1] // copies), -1, 1)
