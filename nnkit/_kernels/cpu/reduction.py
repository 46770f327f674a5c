"""Sums over axes, as pooling or as per-channel sums, and the repeats that are their gradients."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._ext.tensor import memory_order
from nnkit._kernels.cpu.layout import C_ORDER, CHANNELS_LAST, NATIVE_FLOATS, in_order
from nnkit._kernels.reference.normalization import channel_sum
from nnkit._kernels.reference.pooling import sum_pool
from nnkit._kernels.registry import KERNELS, override
from nnkit._kernels.window import Window

# Pooling keeps its totals in the array's dtype, so longer sums would drift in float32.
_LONGEST_WINDOW = 1024
_SMALL_ARRAY = 2048  # elements that NumPy sums in the time it takes to set up a kernel


class _Rows(NamedTuple):
    """A dense array seen as ``blocks`` matrices, each of whose rows are added up."""

    axes: tuple[int, ...]  # the array's, from the slowest in memory to the fastest
    shape: Shape  # (blocks, rows, columns)
    window: Window
    sum_shape: Shape  # along ``axes``
    restore: tuple[int, ...]  # the transpose that undoes ``axes``


@functools.lru_cache(maxsize=1024)
def _as_rows(shape: Shape, summed: tuple[int, ...], order: int) -> _Rows | None:
    """Returns None unless the summed axes are neighbours in memory, and not the fastest."""
    axes = tuple(range(len(shape))) if order & C_ORDER else (0, *range(2, len(shape)), 1)
    runs = itertools.groupby((axis for axis in axes if shape[axis] > 1), summed.__contains__)
    match [(is_summed, math.prod(shape[axis] for axis in run)) for is_summed, run in runs]:
        case [(True, rows), (False, columns)]:
            blocks = 1
        case [(False, blocks), (True, rows), (False, columns)]:
            pass
        case _:
            return None
    window = Window((rows,), (rows,), (1,), (0,), (1,), (1,))
    sum_shape = tuple(1 if axis in summed else shape[axis] for axis in axes)
    restore = tuple(map(axes.index, range(len(shape))))
    return _Rows(axes, (blocks, rows, columns), window, sum_shape, restore)


@override("cpu", NATIVE_FLOATS)
def scaled_sum(x: np.ndarray, axes: tuple[int, ...], scale: float) -> np.ndarray:
    order = memory_order(x) if x.size > _SMALL_ARRAY else 0
    view = _as_rows(x.shape, axes, order) if order else None
    if view is None:
        return KERNELS["scaled_sum"].reference(x, axes, scale)
    matrices = x.transpose(view.axes).reshape(view.shape)
    if len(matrices) > 1 and view.window.taps <= _LONGEST_WINDOW:
        sums = sum_pool(matrices.swapaxes(1, 2), view.window, scale)
    else:
        sums = np.array([channel_sum(matrix) for matrix in matrices])
        sums *= scale
    return sums.reshape(view.sum_shape).transpose(view.restore)


@override("cpu", NATIVE_FLOATS)
def spread(y: np.ndarray, shape: Shape) -> np.ndarray:
    if len(shape) < 4 or y.shape != (*shape[:2], *[1] * (len(shape) - 2)):
        return np.broadcast_to(y, shape)
    # After global pooling, each kernel that read a view would copy it, some into C order.
    # Copying whole rows of pixels is quicker than one pixel at a time.
    row = in_order(np.broadcast_to(y, (*y.shape[:-1], shape[-1])), CHANNELS_LAST)
    return in_order(np.broadcast_to(row, shape), CHANNELS_LAST)
