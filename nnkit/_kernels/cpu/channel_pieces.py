"""Per-channel work on a dense array that is not channels-last, without a transposed copy.

In memory such an array is (outer, C, inner). Each channel is split into pieces that the native code
takes for channels: ``outer`` long runs, or else ``inner`` columns of a matrix of ``outer`` rows.
"""

import math
from typing import NamedTuple

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._ext.tensor import memory_order
from nnkit._kernels.cpu.layout import C_ORDER, CHANNELS_LAST, in_order

_LEAST_PIECE = 64  # elements, so that merging the pieces' sums costs little beside them
_LEAST_ARRAY = 1 << 15  # a smaller one is copied sooner than it is split


class Pieces(NamedTuple):
    axes: tuple[int, ...]  # the array's, from the slowest in memory to the fastest
    shape: Shape  # as the native code sees it, with the pieces on axis 1
    grid: Shape  # the pieces, with C on the middle axis

    def view(self, x: np.ndarray) -> np.ndarray:
        """Copies only an array whose memory order differs from the one that was split."""
        return in_order(x.transpose(self.axes), C_ORDER).reshape(self.shape)

    def restored(self, view: np.ndarray, shape: Shape) -> np.ndarray:
        return view.reshape([shape[axis] for axis in self.axes]).transpose(np.argsort(self.axes))

    def repeated(self, values: np.ndarray) -> np.ndarray:
        """Gives each piece its channel's value."""
        repeats = np.empty(self.grid, values.dtype)
        repeats[...] = values[:, None]
        return repeats


def pieces_of(x: np.ndarray) -> Pieces | None:
    """Returns None if ``x`` is better taken whole, in channels-last order."""
    if x.size < _LEAST_ARRAY or memory_order(x) & CHANNELS_LAST:
        return None
    axes = tuple(sorted(range(x.ndim), key=x.strides.__getitem__, reverse=True))
    moved, place = x.transpose(axes), axes.index(1)
    if not memory_order(moved) & C_ORDER:
        return None
    outer, channels = math.prod(moved.shape[:place]), x.shape[1]
    inner = math.prod(moved.shape[place + 1 :])
    if inner >= _LEAST_PIECE:
        return Pieces(axes, (1, outer * channels, inner), (outer, channels, 1))
    if outer >= _LEAST_PIECE:
        return Pieces(axes, (outer, channels * inner), (1, channels, inner))
    return None
