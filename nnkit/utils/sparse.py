"""Sparse matrices, for ``F.sparse_matmul``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module, wide_dtype, widen
from nnkit._base.checks import kind_error, plain_array
from nnkit._base.devices import HOST, device_of, on_device_of
from nnkit._base.numbers import choice, integer, integers, must_be
from nnkit.core.variable import Variable

__all__ = ["CooMatrix", "to_coo"]


class CooMatrix:
    """A sparse matrix, or a batch of them, as a list of values and their coordinates.

    Values at the same coordinates add up. An entry whose row or column is -1 is padding, which
    lets the matrices of a batch have different numbers of values.

    Args:
        data: Floats: (nnz,), or (N, nnz) for a batch. An array or a Variable.
        row: Integers, with the shape of ``data``. They are sent to its device.
        col: The same for the columns.
        shape: The rows and columns of one matrix.
        order: "C" if the entries are sorted by row, "F" if by column, or else "other". None
            finds out. Results do not depend on it.
        requires_grad: Whether an array given as ``data`` gets a gradient.

    Attributes:
        data: The values, as a Variable.

    >>> row, col = np.array([0, 1]), np.array([2, 0])
    >>> nnkit.utils.CooMatrix(np.array([5.0, 7.0]), row, col, (2, 3)).to_dense().tolist()
    [[0.0, 0.0, 5.0], [7.0, 0.0, 0.0]]
    """

    def __init__(
        self,
        data: Variable | Array,
        row: Array,
        col: Array,
        shape: Sequence[int],
        order: str | None = None,
        requires_grad: bool = False,
    ) -> None:
        values = _floats("CooMatrix", "data", getattr(data, "array", data), (1, 2))
        self.shape = _matrix_shape(shape)
        choice("CooMatrix", "order", order, ("C", "F", "other", None))
        rows = _coordinates("row", row, values, self.shape[0])
        columns = _coordinates("col", col, values, self.shape[1])
        self.order = order or ("C" if _rises(rows) else "F" if _rises(columns) else "other")
        self.row, self.col = device_of(values).send((row, col))
        is_variable = isinstance(data, Variable)
        self.data = data if is_variable else Variable(values, requires_grad=bool(requires_grad))

    def _entries(self) -> tuple[Array, Array, Array, Array]:
        """Returns all but the padding: places in the flattened data, matrices, rows, columns."""
        with on_device_of(self.row):
            row, col = self.row.ravel().astype(np.int64), self.col.ravel().astype(np.int64)
            places = array_module(row).flatnonzero((row >= 0) & (col >= 0))
            return places, places // max(self.row.shape[-1], 1), row[places], col[places]

    def to_dense(self) -> Array:
        """Returns the array that this stands for: (rows, columns) or (N, rows, columns)."""
        data, xp = self.data.array, array_module(self.data.array)
        places, matrix, row, col = self._entries()
        with on_device_of(data):
            dense = xp.zeros(data.shape[:-1] + self.shape, wide_dtype(data.dtype))
            elements = (matrix, row, col) if data.ndim == 2 else (row, col)
            _kernels.scatter_add(dense, elements, widen(data.ravel()[places]))
            return dense.astype(data.dtype, copy=False)


def _floats(op: str, name: str, value: Any, ndims: tuple[int, int]) -> Array:
    array = plain_array(op, value)
    if array.dtype.kind != "f":
        raise kind_error(op, name, array.dtype, "floats")
    if array.ndim not in ndims:
        raise ValueError(
            f"{op}: {name} must be {ndims[0]}-d, or {ndims[1]}-d for a batch, got shape "
            f"{array.shape}."
        )
    return array


def _matrix_shape(shape: Any) -> tuple[int, int]:
    sizes = integers("CooMatrix", "shape", shape, minimum=0)
    if len(sizes) != 2:
        raise ValueError(must_be("CooMatrix", "shape", "(rows, columns), even for a batch", shape))
    return sizes


def _coordinates(name: str, value: Any, data: Array, size: int) -> np.ndarray:
    """Checks the rows or the columns, and returns them on the host."""
    index = HOST.send(plain_array("CooMatrix", value))
    if index.dtype.kind not in "iu":
        raise kind_error("CooMatrix", name, index.dtype, "integers")
    if index.shape != data.shape:
        raise ValueError(
            f"CooMatrix: {name} has shape {index.shape}, but data has shape {data.shape}. Give "
            f"one for each value."
        )
    for extreme in (int(index.min()), int(index.max())) if index.size else ():
        if not -1 <= extreme < size:
            raise ValueError(
                f"CooMatrix: {name} holds {extreme}, but must be from 0 to {size - 1}, or -1 for "
                f"padding. Check shape."
            )
    return index


def _rises(index: np.ndarray) -> bool:
    return bool(((index < 0) | (index == np.maximum.accumulate(index, axis=-1))).all())


def to_coo(x: Array, ldnz: int | None = None, requires_grad: bool = False) -> CooMatrix:
    """Returns the nonzero elements of a dense array as a ``CooMatrix`` on the same device.

    Args:
        x: (rows, columns), or (N, rows, columns) for a batch.
        ldnz: Pads each matrix to at least this many entries.
        requires_grad: Whether the values get a gradient.

    >>> sparse = nnkit.utils.to_coo(np.array([[0.0, 5.0], [7.0, 0.0]]))
    >>> sparse.data.array.tolist(), sparse.row.tolist(), sparse.col.tolist()
    ([5.0, 7.0], [0, 1], [1, 0])
    """
    x = _floats("to_coo", "x", x, (2, 3))
    ldnz = 0 if ldnz is None else integer("to_coo", "ldnz", ldnz)
    matrices = HOST.send(x if x.ndim == 3 else x[None])
    elements = [matrix.nonzero() for matrix in matrices]
    length = max([ldnz, 0, *(len(rows) for rows, _ in elements)])
    data = np.zeros((len(matrices), length), x.dtype)
    row, col = np.full((2, *data.shape), -1, np.int32)
    for i, (rows, columns) in enumerate(elements):
        filled = i, slice(len(rows))
        data[filled], row[filled], col[filled] = matrices[i, rows, columns], rows, columns
    if x.ndim == 2:
        data, row, col = data[0], row[0], col[0]
    return CooMatrix(device_of(x).send(data), row, col, x.shape[-2:], "C", requires_grad)
