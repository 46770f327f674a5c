"""The memory order for kernels that work along one axis, such as softmax and layer normalization.

Their drivers take C order and channels-last. Any other order is one of those with its axes renamed.
The vectors run along a line if its elements are adjacent, and else across adjacent lines.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit._ext.tensor import memory_order
from nnkit._kernels.cpu.layout import C_ORDER, in_order

_LEAST_SIZE, _LONG_LINE = 1 << 15, 32  # elements
_VECTOR_BYTES, _ALIASING_BYTES = 32, 2048


def better_axes(x: np.ndarray, axis: int, is_norm: bool = False) -> tuple[int, ...] | None:
    """Returns a transposition of ``x`` that is quicker in C order than ``x`` as it is, or None.

    A long axis goes last if few lines lie side by side. For softmax it also does if a line's
    elements share a few sets of the cache. For a norm, an axis that fills no vector goes first.
    """
    if x.size < _LEAST_SIZE:
        return None
    length, size = x.shape[axis], x.itemsize
    is_short = is_norm and 1 < length < _VECTOR_BYTES // size

    def is_slow(stride: int) -> bool:
        if length < _LONG_LINE:
            return is_short and stride < _VECTOR_BYTES
        return size < stride < _VECTOR_BYTES or (stride % _ALIASING_BYTES == 0 and not is_norm)

    if memory_order(x) and not is_slow(x.strides[axis]):
        return None
    axes = sorted(range(x.ndim), key=lambda each: -abs(x.strides[each] or math.inf))
    place = axes.index(axis % x.ndim)
    if is_slow(size * math.prod([x.shape[each] for each in axes[place + 1 :]])):
        axes.insert(0 if is_short else x.ndim, axes.pop(place))
    elif axes in (sorted(axes), [0, *range(2, x.ndim), 1]):
        return None
    return tuple(axes)


def transposed(
    kernel: Callable, axes: tuple[int, ...], x: np.ndarray, *others: Any, axis: int, **settings: Any
) -> Any:
    """Calls a kernel with the arrays of the rank of ``x`` transposed, and undoes that in its
    results. Long lines stay adjacent there, and short ones get the memory order of ``x``."""
    back = list(map(axes.index, range(x.ndim)))
    order = memory_order(x) if x.shape[axis] < _LONG_LINE else 0

    def restored(y: np.ndarray) -> np.ndarray:
        if y.ndim != x.ndim:
            return y
        return in_order(y.transpose(back), order) if order else y.transpose(back)

    turned = [a.transpose(axes) if getattr(a, "ndim", 0) == x.ndim else a for a in others]
    result = kernel(in_order(x.transpose(axes), C_ORDER), *turned, axis=back[axis], **settings)
    return tuple(map(restored, result)) if type(result) is tuple else restored(result)
