"""Reshaping, transposing, broadcasting and converting: what most other ops are built on.

A public function returns a new Variable even if it changes nothing. Were the result ``x`` itself,
its gradient would be that of every use of ``x``, and ``unchain`` would cut them all.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import BOOL, Shape, array_module
from nnkit._base.configuration import config
from nnkit._base.devices import get_device
from nnkit._base.numbers import integers, number_dtype
from nnkit._kernels.formula import choose
from nnkit.core.deferral import LEAST_TO_DEFER, Deferred, defer, defer_gradient
from nnkit.core.function_node import FunctionNode
from nnkit.core.fused_readers import summed
from nnkit.core.transfer import Copy
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import floating, variable
from nnkit.functions._means import ledgers, note_sum
from nnkit.functions._op import (
    Arrays,
    Gradients,
    Indexes,
    Operand,
    PerElement,
    Variables,
    gradient_by,
)
from nnkit.functions._shapes import axes_of, common_shape

__all__ = [
    "broadcast",
    "broadcast_to",
    "cast",
    "copy",
    "identity",
    "reshape",
    "sum_to",
    "transpose",
]


class Reshape(FunctionNode):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.reshape(inputs[0], self.shape),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return (gradient_by(Reshape(self.inputs[0].shape), grads[0]),)


def reshape(x: Operand, shape: int | Sequence[int]) -> Variable:
    """Returns the elements of ``x``, in C order, in another shape. One size may be -1.

    >>> F.reshape(np.zeros((2, 3, 4)), (2, -1)).shape
    (2, 12)
    """
    x = variable("reshape", "x", x)
    return Reshape(_sizes_for(x, shape)).apply((x,))[0]


def with_shape(x: Variable, shape: int | Sequence[int]) -> Variable:
    """``reshape`` for use inside a function: it adds no op if ``x`` has the shape already."""
    if shape == x.shape:
        return x
    sizes = _sizes_for(x, shape)
    return x if sizes == x.shape else Reshape(sizes).apply((x,))[0]


def _sizes_for(x: Variable, shape: int | Sequence[int]) -> Shape:
    sizes = integers("reshape", "shape", shape)
    size, known = x._array.size, -math.prod(sizes)
    if known > 0 and sizes.count(-1) == 1:
        sizes = tuple(size // known if n == -1 else n for n in sizes)
    if math.prod(sizes) != size or min(sizes, default=0) < 0:
        raise ValueError(
            f"reshape: x of shape {x.shape} has {size} elements, which do not make shape {shape}. "
            f"Give sizes with that product; one may be -1, unless another is 0."
        )
    return sizes


class Transpose(FunctionNode):
    def __init__(self, axes: tuple[int, ...]) -> None:
        self.axes = axes

    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0].transpose(self.axes),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return (gradient_by(Transpose(inverse_order(self.axes)), grads[0]),)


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
        raise ValueError(
            f"transpose: axes {axes} must name every axis of x, of shape {x.shape}. To exchange "
            f"two, use swapaxes."
        )
    return Transpose(order[::-1] if axes is None else order).apply((x,))[0]


class BroadcastTo(FunctionNode):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (_kernels.broadcast_to(x, self.shape),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return (gradient_by(SumTo(self.inputs[0].shape), grads[0]),)


class SumTo(FunctionNode):
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        axes = _kernels.summed_axes(x.ndim, self.shape)
        return (_kernels.scaled_sum(x, axes, 1.0).reshape(self.shape),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return (gradient_by(BroadcastTo(self.inputs[0].shape), grads[0]),)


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
    return (Identity() if x.shape == shape else BroadcastTo(shape)).apply((x,))[0]


def sum_to(x: Operand, shape: int | Sequence[int]) -> Variable:
    """Sums ``x`` over the axes along which ``shape`` would be broadcast to it.

    >>> F.sum_to(np.ones((2, 3)), (2, 1)).array.tolist()
    [[3.0], [3.0]]
    """
    x, shape = floating("sum_to", "x", x), integers("sum_to", "shape", shape)
    _check_stretches("sum_to", shape, x.shape)
    return (Identity() if x.shape == shape else SumTo(shape)).apply((x,))[0]


def unbroadcast(gradient: Variable, shape: Shape, is_needed: bool = False) -> Variable:
    """``sum_to`` without its checks: the gradient of an input of ``shape`` that was broadcast.

    A deferred gradient is summed as it is computed, and written only if it ``is_needed`` whole.
    """
    form = gradient._form
    if form.shape == shape:
        return gradient
    if type(form) is Deferred and not config.enable_backprop:
        aligned = (1,) * (form.ndim - len(shape)) + shape
        if (total := summed(form, aligned, is_needed=is_needed)) is not None:
            return wrap(total.reshape(shape))
    return gradient_by(SumTo(shape), gradient)


def _arguments(op: str, args: Sequence[Operand]) -> list[Variable]:
    if not args:
        raise TypeError(f"{op}: needs at least one Variable or array, got none.")
    return [variable(op, f"argument {i}", x) for i, x in enumerate(args)]


def broadcast(*args: Operand) -> Any:
    """Returns a tuple of the arguments, broadcast to one shape. A single one is not in a tuple.

    >>> [y.shape for y in F.broadcast(np.ones((2, 1)), np.ones(3))]
    [(2, 3), (2, 3)]
    """
    xs = _arguments("broadcast", args)
    shape = common_shape("broadcast", *[x.shape for x in xs])
    return tuple(broadcast_to(x, shape) for x in xs) if len(xs) > 1 else identity(xs[0])


class Where(PerElement):
    formula = staticmethod(lambda xp, condition, x, y: xp.where(condition, x, y))

    def call_on(self, inputs: Sequence[Any]) -> tuple:
        condition, x, y = inputs
        return choose, x, y, condition  # the first operand gives the dtype

    def retain(self, inputs: Sequence[Any]) -> None:
        self.retain_inputs((0,))

    def forward(self, inputs: Arrays) -> Arrays:
        condition, x, y = inputs
        self.retain(inputs)
        return (_kernels.evaluate(x, choose, y, condition),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (condition,), (gy,) = self.get_retained_inputs(), grads
        # Not a product with the condition, which would let a NaN through to the other side.
        zero = wrap(array_module(condition._array).zeros((), gy.dtype), None, False)
        sides = {1: (condition, gy, zero), 2: (condition, zero, gy)}
        return [unbroadcast(_chosen_gradient(*sides[i]), self.inputs[i].shape) for i in indexes]


def _chosen_gradient(condition: Variable, x: Variable, y: Variable) -> Variable:
    if config.enable_backprop:
        return Where().apply((condition, x, y))[0]
    is_large = max(x._form.size, y._form.size) >= LEAST_TO_DEFER
    if is_large and (gx := defer_gradient(choose, x._form, y._form, condition._form)):
        return wrap(gx)
    return wrap(_kernels.evaluate(x._array, choose, y._array, condition._array))


class Identity(FunctionNode):
    _takes_deferred = True

    def _defer(self, inputs: list) -> Deferred | None:
        return inputs[0] if len(inputs) == 1 and type(inputs[0]) is Deferred else None

    def forward(self, inputs: Arrays) -> Arrays:
        return inputs

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return grads


def identity(*inputs: Operand) -> Any:
    """Returns new Variables that share the inputs' arrays: one, or a tuple for several."""
    ys = tuple(Identity().apply((x,))[0] for x in _arguments("identity", inputs))
    return ys if len(ys) > 1 else ys[0]


class Cast(FunctionNode):
    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype

    def _defer(self, inputs: list) -> Deferred | None:
        if inputs[0].dtype != BOOL:
            return None
        return defer(choose, np.ones((), self.dtype), 0, inputs[0])

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.convert(inputs[0], self.dtype),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return (with_dtype(grads[0], self.inputs[0].dtype),)


def cast(x: Operand, typ: Any) -> Variable:
    """Converts ``x`` to the dtype ``typ``. Gradients flow only from floats to floats.

    >>> F.cast(np.ones(2), np.float32).dtype
    dtype('float32')
    """
    x = variable("cast", "x", x)
    dtype = number_dtype("cast", "typ", typ)
    if dtype == x.dtype:
        return Identity().apply((x,))[0]
    if dtype.kind == x.dtype.kind == "f":
        return with_dtype(x, dtype)
    # The array cuts the graph, but later ops cannot wait on one that has been taken.
    return Cast(dtype).apply((x.array if x.requires_grad else x,))[0]


def cast_copy(x: Operand, dtype: Any) -> Variable:
    """``cast``, but the result never shares the array of ``x``."""
    x, dtype = variable("astype", "x", x), number_dtype("astype", "dtype", dtype)
    return Cast(dtype).apply((x,))[0] if dtype == x.dtype else cast(x, dtype)


def as_floats(op: str, x: Operand) -> Variable:
    """Returns the argument ``x`` as floats: a mask or integers in ``config.dtype``."""
    x = variable(op, "x", x)
    return floating(op, "x", cast(x, config.dtype) if x._form.dtype.kind in "biu" else x)


def with_dtype(x: Variable, dtype: np.dtype) -> Variable:
    """``cast`` between floats, for use inside a function: it adds no op if nothing changes."""
    if x.dtype == dtype:
        return x
    (y,) = Cast(dtype).apply((x,))
    return note_sum(y, (1, x)) if ledgers else y


def copy(x: Operand, dst: Any) -> Variable:
    """Returns ``x`` on the device ``dst``, and sends its gradient back.

    ``dst`` is anything that ``nnkit.get_device`` takes. If ``x`` is there already, the result
    shares its array.

    >>> F.copy(np.ones(2), "@numpy").device
    <CpuDevice (numpy)>
    """
    return Copy(get_device(dst)).apply((variable("copy", "x", x),))[0]
