"""Reading and adding to indexed elements, which an index may name more than once."""

import math
from typing import Any

import numpy as np

from nnkit._base.arrays import Array, array_module, widen
from nnkit._kernels.registry import kernel

_CHUNK = 2**22  # elements, which bounds the memory of the offsets in _add_rows


@kernel
def take(x: Array, index: tuple[Any, ...]) -> Array:
    """Returns ``x[index]``, where that has an array of integers. Only NumPy checks their range."""
    return x[index]


def diagonal(x: Array, offset: int) -> Array:
    """Returns a diagonal of the last two axes, as a view that is as writable as ``x``."""
    view = x.diagonal(offset, -2, -1)
    if type(x) is np.ndarray:
        view.flags.writeable = x.flags.writeable
    return view


@kernel
def scatter_add(total: Array, index: tuple[Any, ...], values: Array) -> None:
    """``total[index] += values``, in which an element that is named twice gets both values.

    ``index`` is in range, and ``values`` has the shape and dtype of ``total[index]``. An element's
    terms are added in the order of ``values``, and in float32 for float16.
    """
    sums, values = widen(total), widen(values)
    if picks_rows(index) and sums.ndim > 1 and sums.flags.c_contiguous and values.size:
        _add_rows(sums, index[0], values)
    else:
        array_module(sums).add.at(sums, index, values)
    if sums is not total:
        total[...] = sums


def picks_rows(index: tuple[Any, ...]) -> bool:
    """Tells whether ``index`` is just an array of integers."""
    return len(index) == 1 and hasattr(index[0], "dtype") and index[0].dtype.kind in "iu"


def _add_rows(total: Array, rows: Array, values: Array) -> None:
    """NumPy's ``add.at`` is quick only along a single axis, so this gives it each offset."""
    xp, width = array_module(total), math.prod(total.shape[1:])
    starts = xp.asarray(rows).reshape(-1, 1).astype(np.int64) * width
    flat, columns, values = total.reshape(-1), xp.arange(width), values.reshape(-1, width)
    step = max(_CHUNK // width, 1)
    for i in range(0, len(starts), step):
        xp.add.at(flat, (starts[i : i + step] + columns).ravel(), values[i : i + step].ravel())
