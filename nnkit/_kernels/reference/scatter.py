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


def _index_along(places: Array, axis: int) -> tuple[Array, ...]:
    arange, last = array_module(places).arange, places.ndim - 1
    return tuple(
        places if a == axis else arange(n).reshape(n, *[1] * (last - a))
        for a, n in enumerate(places.shape)
    )


@kernel
def take_along(x: Array, places: Array, axis: int) -> Array:
    """Picks along ``axis`` >= 0, by int64 places in range that have the other sizes of ``x``."""
    return take(x, _index_along(places, axis))


@kernel
def add_along(values: Array, places: Array, axis: int, length: int) -> Array:
    """The adjoint of ``take_along``, from an axis of ``length``. Terms are added in order."""
    shape = (*values.shape[:axis], length, *values.shape[axis + 1 :])
    total = array_module(values).zeros(shape, values.dtype)
    scatter_add(total, _index_along(places, axis), values)
    return total


def bins(size: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Cuts an axis into ``count`` runs, which may overlap. Returns their starts and lengths."""
    starts = np.arange(count) * size // count
    return starts, -(np.arange(1, count + 1) * -size // count) - starts


@kernel
def bin_max(x: Array, axis: int, count: int) -> tuple[Array, Array]:
    """Returns the largest in each of the ``bins`` of an axis, and its int64 place.

    The axis is not empty. The first NaN wins, or else the first of equal elements.
    """
    xp, (starts, lengths) = array_module(x), bins(x.shape[axis], count)
    taps = np.minimum(
        np.arange(lengths.max()), lengths[:, None] - 1
    )  # a short bin repeats its last
    binned = x.take(xp.asarray(starts[:, None] + taps), axis)
    # CuPy's argmax takes any of several NaNs.
    wins = (binned == binned.max(axis + 1, keepdims=True)) | (binned != binned)
    places = wins.argmax(axis + 1) + xp.asarray(starts).reshape(-1, *[1] * (x.ndim - 1 - axis))
    return take_along(x, places, axis), places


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
