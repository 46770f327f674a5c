"""Rows chosen by index: indexing and embeddings, their gradients, and resizing."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._ext import gather
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import (
    C_ORDER,
    CHANNELS_LAST,
    NATIVE_FLOATS,
    contiguous,
    in_order,
    native,
    new_image,
)
from nnkit._kernels.cpu.pointwise import has_view
from nnkit._kernels.registry import KERNELS, override

_FEW_BYTES = 1 << 15  # NumPy copies these in the time it takes to set up a kernel
_LONG_MASK, _LONG_RUN = 4096, 16  # elements


def _int64(ids: np.ndarray) -> np.ndarray:
    return contiguous(np.asarray(ids, np.int64))


class _Rows(NamedTuple):
    """An array and the elements picked from it, each as (layers, rows, width) in memory order."""

    order: tuple[int, ...]  # the array's axes, from the slowest in memory
    shape: Shape
    picked_order: tuple[int, ...]
    picked_shape: Shape
    stored_shape: Shape  # of the picked elements, with the axes in that order
    restoring: tuple[int, ...]  # undoes that order


@functools.lru_cache(maxsize=1024)
def _as_rows(shape: Shape, strides: Shape, first: int, stop: int, ids_shape: Shape) -> _Rows | None:
    """Returns None unless the axes from ``first`` to ``stop`` follow each other in memory."""
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    place = order.index(first)
    before, after = order[:place], order[place + stop - first :]
    if order != [*before, *range(first, stop), *after]:
        return None
    layers, width = (math.prod(shape[axis] for axis in axes) for axes in (before, after))
    shift, picked = len(ids_shape) - (stop - first), shape[:first] + ids_shape + shape[stop:]
    before, after = ([a + shift * (a >= stop) for a in axes] for axes in (before, after))
    picked_order = (*before, *range(first, stop + shift), *after)
    return _Rows(
        tuple(order),
        (layers, math.prod(shape[first:stop]), width),
        picked_order,
        (layers, math.prod(ids_shape), width),
        tuple(picked[axis] for axis in picked_order),
        tuple(map(picked_order.index, range(len(picked)))),
    )


def _neighboring_ids(index: tuple[Any, ...], ndim: int) -> tuple[int, list[np.ndarray]] | None:
    """If ``index`` is arrays of integers side by side, returns their first axis and them."""
    arrays: list[np.ndarray] = []
    axis = start = ellipses = 0
    for place, part in enumerate(index):
        if type(part) is np.ndarray and part.dtype.kind in "iu" and part.ndim:
            if not arrays:
                start, axis = place, place + ellipses * (ndim - len(index))
            elif place != start + len(arrays):
                return None
            arrays.append(part)
        elif part is ... and not ellipses:
            ellipses = 1
        elif type(part) is not slice or not part.start is part.stop is part.step is None:
            return None
    return (axis, arrays) if arrays and len(index) - ellipses <= ndim else None


def _table(
    x: np.ndarray, index: tuple[Any, ...], few_bytes: int
) -> tuple[np.ndarray, np.ndarray, _Rows] | None:
    """Returns a view of ``x`` and ids for the native code, or None to leave ``index`` to NumPy."""
    if not x.size or (found := _neighboring_ids(index, x.ndim)) is None:
        return None
    axis, (ids, *others) = found
    sizes = x.shape[axis : axis + 1 + len(others)]
    try:
        shape = np.broadcast(ids, *others).shape if others else ids.shape
    except ValueError:
        return None
    if math.prod(shape) * x.nbytes <= few_bytes * math.prod(sizes):
        return None
    rows = _as_rows(x.shape, x.strides, axis, axis + len(sizes), shape)
    if rows is None or not ((x := x.transpose(rows.order)).flags.c_contiguous and x.flags.aligned):
        return None
    if others:
        ids, *others = arrays = list(map(_int64, (ids, *others)))
        # Unsigned, a negative id is huge.
        if any(each.view(np.uint64).max() >= size for each, size in zip(arrays, sizes)):
            return None
        for each, size in zip(others, sizes[1:]):
            ids = ids * size + each
    return x.reshape(rows.shape), _int64(ids), rows


def ids_of_mask(x: Any, mask: Any) -> np.ndarray | None:
    """If ``mask`` is many bools for the first axes of ``x``, and it is quicker to merge those and
    pick by flat ids, returns them."""
    is_mask = type(mask) is np.ndarray and mask.size >= _LONG_MASK and mask.dtype.kind == "b"
    if not is_mask or type(x) is not np.ndarray or x.shape[: mask.ndim] != mask.shape:
        return None
    if not (x.flags.c_contiguous or has_view(x, (mask.size, *x.shape[mask.ndim :]))):
        return None
    flat = mask.ravel()
    # NumPy copies long runs of elements quickly, but mispredicts a branch at each end.
    has_long_runs = _LONG_RUN * np.count_nonzero(flat[1:] != flat[:-1]) < flat.size
    return None if has_long_runs and x.size == flat.size else np.flatnonzero(flat)


@override("cpu", NATIVE_FLOATS)
def take(x: np.ndarray, index: tuple[Any, ...]) -> np.ndarray:
    if (found := _table(x, index, _FEW_BYTES)) is None:
        return x[index]
    table, ids, rows = found
    out = empty(rows.picked_shape, x.dtype, C_ORDER)
    gather.take_rows(table, ids, out)
    return out.reshape(rows.stored_shape).transpose(rows.restoring)


@override("cpu", NATIVE_FLOATS)
def scatter_add(total: np.ndarray, index: tuple[Any, ...], values: np.ndarray) -> None:
    if (found := _table(total, index, 0)) is None:
        return KERNELS["scatter_add"].reference(total, index, values)
    table, ids, rows = found
    values = contiguous(values.transpose(rows.picked_order))
    gather.add_rows(table, ids, values.reshape(rows.picked_shape))


@native()
def resize(
    x: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    columns: np.ndarray,
    column_weights: np.ndarray,
) -> np.ndarray:
    y = new_image(x, x.shape[1], (len(rows), len(columns)))
    taps = map(contiguous, (rows, row_weights, columns, column_weights))
    gather.resize(in_order(x, CHANNELS_LAST), *taps, y)
    return y
