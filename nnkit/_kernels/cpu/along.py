"""Picking, adding back, multiplying and finding peaks along one axis."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from nnkit._ext import along
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import (
    C_ORDER,
    CHANNELS_LAST,
    NATIVE_FLOATS,
    contiguous,
    native,
    nearest_order,
)
from nnkit._kernels.reference.scatter import bins


def _like(x: np.ndarray, axis: int, length: int, dtype: np.dtype) -> np.ndarray:
    return empty((*x.shape[:axis], length, *x.shape[axis + 1 :]), dtype, nearest_order(x))


def _run(work: Callable[..., None], axis: int, x: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Has ``work`` fill the last array, and returns that. Outputs come from ``_like``."""
    if not (x.size and others[-1].size):
        return np.zeros(others[-1].shape, x.dtype)
    order = [0, *range(2, x.ndim), 1] if nearest_order(x) == CHANNELS_LAST else [*range(x.ndim)]
    outer = math.prod(x.shape[a] for a in order[: order.index(axis)])
    work(*(contiguous(a.transpose(order)).reshape(outer, a.shape[axis], -1) for a in (x, *others)))
    return others[-1]


@native()
def take_along(x: np.ndarray, places: np.ndarray, axis: int) -> np.ndarray:
    return _run(along.take, axis, x, places, _like(x, axis, places.shape[axis], x.dtype))


@native()
def add_along(values: np.ndarray, places: np.ndarray, axis: int, length: int) -> np.ndarray:
    return _run(along.add, axis, values, places, _like(values, axis, length, values.dtype))


@native()
def cumprod(x: np.ndarray, axis: int) -> np.ndarray:
    return _run(along.cumprod, axis, x, _like(x, axis, x.shape[axis], x.dtype))


@native()
def bin_max(x: np.ndarray, axis: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    places = _like(x, axis, count, np.dtype(np.int64))
    work = partial(along.bin_max, np.stack(bins(x.shape[axis], count), 1, dtype=np.int64))
    return _run(work, axis, x, places, _like(x, axis, count, x.dtype)), places


def leaders(x: np.ndarray, count: int, descending: bool) -> np.ndarray | None:
    """``sorting.first_in_order`` for a few places among floats, and else None."""
    if not (x.size and x.dtype in NATIVE_FLOATS and 0 < count <= along.MOST_TO_LEAD):
        return None
    places = empty((*x.shape[:-1], count), np.dtype(np.int64), C_ORDER)
    rows = contiguous(x).reshape(-1, x.shape[-1])
    along.leaders(rows, descending, places.reshape(-1, count))
    return places
