"""Ops that move, repeat, pick or convert cells."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._arrays import Shape, array_module, wide_dtype, widen
from nnkit._checks import check_indices
from nnkit._devices import get_device
from nnkit.core.function_node import FunctionNode
from nnkit.core.transfer import Copy
from nnkit.core.variable import Variable
from nnkit.functions._op import (
    Arrays,
    Gradients,
    Indexes,
    Operand,
    Variables,
    axes_of,
    floating,
    integers,
    variable,
)

__all__ = ["broadcast_to", "cast", "copy", "get_item", "reshape", "sum_to", "transpose"]


class Reshape(FunctionNode):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.reshape(inputs[0], self.shape),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Reshape(self.inputs[0].shape).apply(grads)


def reshape(x: Operand, shape: int | Sequence[int]) -> Variable:
    """Returns the cells of ``x``, in C order, in another shape. One size may be -1.

    >>> F.reshape(np.zeros((2, 3, 4)), (2, -1)).shape
    (2, 12)
    """
    x = variable("reshape", "x", x)
    sizes = integers("reshape", "shape", shape)
    size, known = x.array.size, -math.prod(sizes)
    if known > 0 and sizes.count(-1) == 1:
        sizes = tuple(size // known if n == -1 else n for n in sizes)
    if math.prod(sizes) != size or min(sizes, default=0) < 0:
        raise ValueError(
            f"reshape: x of shape {x.shape} has {size} cells, which do not make shape {shape}. "
            f"Give sizes with that product; one may be -1, unless another is 0."
        )
    return x if sizes == x.array.shape else Reshape(sizes).apply((x,))[0]


class Transpose(FunctionNode):
    def __init__(self, axes: tuple[int, ...]) -> None:
        self.axes = axes

    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0].transpose(self.axes),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Transpose(inverse_order(self.axes)).apply(grads)


def inverse_order(axes: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the transposition that undoes ``axes``."""
    return tuple(map(axes.index, range(len(axes))))


def transpose(x: Operand, axes: Sequence[int] | None = None) -> Variable:
    """Returns ``x`` with its axes in the order ``axes``, by default reversed.

    >>> F.transpose(np.zeros((2, 3, 4)), (0, 2, 1)).shape
    (2, 4, 3)
    """
    x = variable("transpose", "x", x)
    order = axes_of("transpose", axes, x.shape)
    if len(order) != x.ndim:
        raise ValueError(f"transpose: axes {axes} must name every axis of x, of shape {x.shape}.")
    return Transpose(order[::-1] if axes is None else order).apply((x,))[0]


class BroadcastTo(FunctionNode):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (array_module(x).broadcast_to(x, self.shape),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return SumTo(self.inputs[0].shape).apply(grads)


class SumTo(FunctionNode):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        padded = (1,) * (x.ndim - len(self.shape)) + self.shape
        axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
        return (_kernels.scaled_sum(x, axes, 1.0).reshape(self.shape),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return BroadcastTo(self.inputs[0].shape).apply(grads)


def _check_stretches(op: str, small: Shape, large: Shape) -> None:
    aligned = zip(reversed(small), reversed(large))
    fits = len(small) <= len(large) and all(a in (1, b) for a, b in aligned)
    if not fits or min(large, default=0) < 0:
        raise ValueError(
            f"{op}: shape {small} does not broadcast to shape {large}. Aligned at their last "
            f"axes, each size of the first must be 1 or that of the second."
        )


def broadcast_to(x: Operand, shape: int | Sequence[int]) -> Variable:
    """Repeats ``x`` to fill ``shape``, by NumPy's rules. The result is a read-only view.

    >>> F.broadcast_to(np.ones(3), (2, 3)).shape
    (2, 3)
    """
    x, shape = variable("broadcast_to", "x", x), integers("broadcast_to", "shape", shape)
    _check_stretches("broadcast_to", x.shape, shape)
    return x if x.shape == shape else BroadcastTo(shape).apply((x,))[0]


def sum_to(x: Operand, shape: int | Sequence[int]) -> Variable:
    """Sums ``x`` over the axes along which ``shape`` would be broadcast to it.

    >>> F.sum_to(np.ones((2, 3)), (2, 1)).array.tolist()
    [[3.0], [3.0]]
    """
    x, shape = floating("sum_to", "x", x), integers("sum_to", "shape", shape)
    _check_stretches("sum_to", shape, x.shape)
    return unbroadcast(x, shape)


def unbroadcast(gradient: Variable, shape: Shape) -> Variable:
    """``sum_to`` without its checks: the gradient of an input of ``shape`` that was broadcast."""
    return gradient if gradient.array.shape == shape else SumTo(shape).apply((gradient,))[0]


class Cast(FunctionNode):
    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype

    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0].astype(self.dtype),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return (cast(grads[0], self.inputs[0].dtype),)


def cast(x: Operand, typ: Any) -> Variable:
    """Converts ``x`` to the dtype ``typ``. Gradients flow only from floats to floats.

    >>> F.cast(np.ones(2), np.float32).dtype
    dtype('float32')
    """
    x = variable("cast", "x", x)
    try:
        dtype = np.dtype(typ).newbyteorder("=")
    except TypeError:
        dtype = np.dtype(object)
    if dtype.kind not in "biuf":
        raise TypeError(f"cast: typ must be a dtype of numbers, such as np.float32, got {typ!r}.")
    if dtype == x.dtype:
        return x
    is_differentiable = dtype.kind == x.dtype.kind == "f"
    return Cast(dtype).apply((x if is_differentiable else x.array,))[0]


def copy(x: Operand, dst: Any) -> Variable:
    """Returns ``x`` on the device ``dst``, and sends its gradient back.

    ``dst`` is anything that ``nnkit.get_device`` takes. If ``x`` is there already, the result
    shares its array.

    >>> F.copy(np.ones(2), "@numpy").device
    <CpuDevice (numpy)>
    """
    return Copy(get_device(dst)).apply((variable("copy", "x", x),))[0]


class GetItem(FunctionNode):
    def __init__(self, slices: tuple[Any, ...]) -> None:
        self.slices = slices

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (array_module(x).asarray(x[self.slices]),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return ScatterItem(self.slices, self.inputs[0].shape).apply(grads)


class ScatterItem(FunctionNode):
    """The adjoint of ``GetItem``: adds its input to some cells of an array of zeros."""

    def __init__(self, slices: tuple[Any, ...], shape: Shape) -> None:
        self.slices, self.shape = slices, shape

    def forward(self, inputs: Arrays) -> Arrays:
        (values,) = inputs
        xp = array_module(values)
        total = xp.zeros(self.shape, wide_dtype(values.dtype))
        if any(getattr(index, "ndim", 0) and index.dtype.kind != "b" for index in self.slices):
            xp.add.at(total, self.slices, widen(values))  # integer arrays can repeat a cell
        else:
            total[self.slices] = values
        return (total.astype(values.dtype, copy=False),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return GetItem(self.slices).apply(grads)


def _plain_index(index: Any) -> Any:
    if isinstance(index, Variable):
        return index.array
    if isinstance(index, list | tuple | range):
        array = np.array(index)
        return array if array.size else array.astype(np.intp)
    return index


def get_item(x: Operand, slices: Any) -> Variable:
    """Returns ``x[slices]``, by NumPy's rules. A cell picked twice gets both gradients.

    >>> F.get_item(np.array([1.0, 2.0, 3.0]), [2, 0, 2]).array.tolist()
    [3.0, 1.0, 3.0]
    """
    x = variable("get_item", "x", x)
    indices = tuple(map(_plain_index, slices if isinstance(slices, tuple) else (slices,)))
    try:
        check_indices("get_item", x.array, indices)
        return GetItem(indices).apply((x,))[0]
    except IndexError as error:
        raise IndexError(f"get_item: cannot index x of shape {x.shape}: {error}") from None
