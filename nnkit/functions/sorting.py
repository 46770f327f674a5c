"""Sorting, and picking elements by their places along an axis."""

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module
from nnkit._base.checks import check_device
from nnkit._base.faults import Complaint
from nnkit._base.numbers import flag, integer
from nnkit._kernels.sorting import first_in_order
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._arguments import integral, variable
from nnkit.functions._op import (
    AlongAxis,
    Arrays,
    Gradients,
    Indexes,
    Operand,
    Variables,
    gradient_by,
)
from nnkit.functions._shapes import one_axis
from nnkit.functions.array import sum_to, with_shape

__all__ = ["argsort", "sort", "take_along_axis", "topk"]


def _with_axis(op: str, x: Operand, axis: int | None) -> tuple[Variable, int]:
    """Returns ``x`` and one of its axes. With None, that is the only one of ``x`` flattened."""
    x = variable(op, "x", x)
    return (with_shape(x, x.size), 0) if axis is None else (x, one_axis(op, axis, x.shape))


class Picking(AlongAxis):
    """An op whose result is its input's elements at ``places`` along the axis."""

    places: Array

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        shape = self.inputs[0].shape
        gx = gradient_by(AddAlongAxis(self.axis, self.places, shape[self.axis]), grads[0])
        return (gx if gx.shape == shape else sum_to(gx, shape),)


class TakeAlongAxis(Picking):
    def forward(self, inputs: Arrays) -> Arrays:
        (x, indices), axis = inputs, self.axis
        size, broadcast_to = x.shape[axis], array_module(x).broadcast_to
        end = f" is out of bounds for axis {axis} with size {size}"
        complaint = Complaint(IndexError, "take_along_axis: index ", end)
        places, _ = _kernels.scan_ids(indices, -size, size, None, complaint)
        shape = [m if n == 1 else n for m, n in zip(x.shape, places.shape)]
        x = broadcast_to(x, (*shape[:axis], size, *shape[axis + 1 :]))
        self.places = broadcast_to(places, (*shape[:axis], places.shape[axis], *shape[axis + 1 :]))
        return (_kernels.take_along(x, self.places, axis),)


class AddAlongAxis(FunctionNode):
    """The adjoint of ``TakeAlongAxis``."""

    def __init__(self, axis: int, places: Array, length: int) -> None:
        self.axis, self.places, self.length = axis, places, length

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.add_along(inputs[0], self.places, self.axis, self.length),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return TakeAlongAxis(self.axis).apply((grads[0], self.places))


def take_along_axis(x: Operand, indices: Operand, axis: int | None = -1) -> Variable:
    """Picks elements along ``axis``. For axis 1, ``y[i, j, k] = x[i, indices[i, j, k], k]``.

    This is PyTorch's ``gather``. An element picked twice gets both gradients.

    Args:
        x: Any shape.
        indices: Integers with as many axes as ``x``. On the others than ``axis``, they broadcast.
        axis: None stands for ``x`` flattened.

    >>> F.take_along_axis(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[1], [0]])).tolist()
    [[2.0], [3.0]]
    """
    op = "take_along_axis"
    (x, axis), indices = _with_axis(op, x, axis), integral(op, "indices", indices)
    others = [pair for i, pair in enumerate(zip(x.shape, indices.shape)) if i != axis]
    if indices.ndim != x.ndim or any(m != n and 1 not in (m, n) for m, n in others):
        raise ValueError(
            f"{op}: indices has shape {indices.shape}, but needs the axes of x, of shape "
            f"{x.shape}, with the same sizes or 1 except on axis {axis}. Add an axis with "
            f"F.expand_dims(indices, {axis})."
        )
    if indices.size and not x.shape[axis]:
        raise IndexError(f"{op}: x of shape {x.shape} has nothing to pick along axis {axis}.")
    check_device(op, "indices", indices._array, "x", x.device)
    return TakeAlongAxis(axis).apply((x, indices))[0]


class ArgSort(FunctionNode):
    """The places of the first ``count`` elements in order, or with None of all."""

    def __init__(self, axis: int, descending: bool, count: int | None = None) -> None:
        self.axis, self.descending, self.count = axis, descending, count

    def forward(self, inputs: Arrays) -> Arrays:
        rows = inputs[0].swapaxes(self.axis, -1)
        places = first_in_order(rows, self.count, self.descending)
        dtype = np.int32 if rows.shape[-1] <= 2**31 else np.int64
        return (places.swapaxes(self.axis, -1).astype(dtype),)


def argsort(x: Operand, axis: int | None = -1, *, descending: bool = False) -> Variable:
    """Returns the int32 indices that sort ``x`` along ``axis``, in the shape of ``x``.

    Equal elements keep their order, and NaN counts as the largest. With ``axis=None``, ``x`` is
    flattened first.

    >>> F.argsort(np.array([3.0, 1.0, 3.0]), descending=True).tolist()
    [0, 2, 1]
    """
    x, axis = _with_axis("argsort", x, axis)
    return ArgSort(axis, flag("argsort", "descending", descending)).apply((x,))[0]


def sort(x: Operand, axis: int | None = -1, *, descending: bool = False) -> Variable:
    """Returns the elements of ``x`` in the order of ``argsort``, without their indices.

    >>> F.sort(np.array([3.0, 1.0, 2.0])).tolist()
    [1.0, 2.0, 3.0]
    """
    x, axis = _with_axis("sort", x, axis)
    (indices,) = ArgSort(axis, flag("sort", "descending", descending)).apply((x,))
    return TakeAlongAxis(axis).apply((x, indices))[0]


def topk(x: Operand, k: int, axis: int = -1, largest: bool = True) -> tuple[Variable, Variable]:
    """Returns the ``k`` largest elements along ``axis``, largest first, and their int32 indices.

    Both have the shape of ``x`` with ``k`` on that axis. Among equal elements the first comes
    first, and NaN counts as the largest. With ``largest=False`` it returns the smallest.

    >>> values, indices = F.topk(np.array([1.0, 5.0, 3.0]), 2)
    >>> values.tolist(), indices.tolist()
    ([5.0, 3.0], [1, 2])
    """
    x = variable("topk", "x", x)
    axis = one_axis("topk", axis, x.shape)
    k = integer("topk", "k", k, 0, x.shape[axis], f"It counts along axis {axis} of {x.shape}.")
    (indices,) = ArgSort(axis, flag("topk", "largest", largest), k).apply((x,))
    return TakeAlongAxis(axis).apply((x, indices))[0], indices
