"""Rows chosen by index: embeddings, their gradients, and resizing."""

from typing import Any

import numpy as np

from nnkit._ext import gather
from nnkit._ext.tensor import empty, memory_order
from nnkit._kernels.cpu.layout import (
    C_ORDER,
    CHANNELS_LAST,
    NATIVE_FLOATS,
    contiguous,
    in_order,
    native,
    new_image,
)
from nnkit._kernels.reference.scatter import picks_rows
from nnkit._kernels.registry import KERNELS, override

_FEW_BYTES = 1 << 15  # NumPy copies these in the time it takes to set up a kernel


def _int64(ids: np.ndarray) -> np.ndarray:
    return contiguous(np.asarray(ids, np.int64))


@override("cpu", NATIVE_FLOATS)
def take_rows(table: np.ndarray, ids: np.ndarray) -> np.ndarray:
    if ids.size * table.nbytes <= _FEW_BYTES * len(table):
        return table[ids]
    order = memory_order(table)
    if not (order & C_ORDER or (order and ids.ndim == 1)):
        return table[ids]
    out = empty(ids.shape + table.shape[1:], table.dtype, order)
    gather.take_rows(table, _int64(ids), out)
    return out


@override("cpu", NATIVE_FLOATS)
def scatter_add(total: np.ndarray, index: tuple[Any, ...], values: np.ndarray) -> None:
    if picks_rows(index) and values.size and memory_order(total) & C_ORDER:
        gather.add_rows(total, _int64(index[0]), contiguous(values))
    else:
        KERNELS["scatter_add"].reference(total, index, values)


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
