"""Elementwise arithmetic, with broadcasting.

The result has the Variable's dtype: a number or an array beside it is converted to that dtype,
and two Variables must share theirs. But a mask or integers beside floats become those floats, and
beside a Python float, or in a division, ``config.dtype``.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import FLOAT16, FLOAT32, Array
from nnkit._base.configuration import config
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import integer
from nnkit._kernels import formula as formulas
from nnkit._kernels.formula import Formula, is_simple_power
from nnkit.core.deferral import Deferred
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable, as_variable
from nnkit.functions._arguments import dtype_error, floating, like, variable
from nnkit.functions._means import ledgers, note_sum
from nnkit.functions._op import (
    Arrays,
    Gradients,
    Indexes,
    Operand,
    PerElement,
    Product,
    Variables,
    gradient_by,
)
from nnkit.functions._pointwise import (
    Broadcasting,
    Copying,
    Fused,
    evaluated,
    fused_gradients,
    takes_one_pass,
    widened,
)
from nnkit.functions._shapes import common_shape
from nnkit.functions.array import as_floats, cast, identity, unbroadcast, with_dtype, with_shape
from nnkit.functions.exponential import log

__all__ = ["absolute", "add", "bias", "linear_interpolate", "scale"]

Number: TypeAlias = int | float
NUMBERS = (float, int, np.floating, np.integer, np.bool_)


_SMALL = 4096  # for fewer elements, a bare operator is done before a kernel has started


def _operate(formula: Formula, a: Array, b: Array) -> Array:
    """Applies a formula of one operator to two arrays."""
    # Small operands may broadcast to a large result, and 0-d ones would give a scalar.
    is_small = a.size < _SMALL > b.size and (a.size * b.size < 64 * _SMALL or a.shape == b.shape)
    if is_small and (a.ndim or b.ndim):
        return formula(None, a, b)
    return _kernels.evaluate(a, formula, b)


def _negation(xp: Any, x: Any) -> Any:
    return -x


def _any_power(xp: Any, x: Any, exponent: Any) -> Any:
    return xp.power(x, exponent)


def _any_power_grad(xp: Any, x: Any, gy: Any, exponent: float, lowered: float) -> Any:
    return gy * xp.power(x, lowered) * exponent


@functools.cache
def _power_of(exponent: float) -> Formula:
    return formulas.square if exponent == 2 else lambda xp, x: x**exponent


@functools.cache
def _power_grad(exponent: float) -> Formula:
    return lambda xp, x, gy: gy * x ** (exponent - 1) * exponent


def _handed_to(op: FunctionNode, indexes: Indexes, gy: Variable) -> list[Variable]:
    """Returns a gradient as each of those inputs takes it, whole or summed."""
    form, shapes = gy._form, [op.inputs[i].shape for i in indexes]
    # The next pass computes a light one for itself.
    is_needed = type(form) is Deferred and not form.is_light and form.shape in shapes
    return [unbroadcast(gy, shape, is_needed) for shape in shapes]


class Add(PerElement):
    formula = staticmethod(formulas.add)

    def forward(self, inputs: Arrays) -> Arrays:
        a, b = inputs
        return (_kernels.add(a, b) if a.shape == b.shape else _operate(formulas.add, a, b),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return _handed_to(self, indexes, grads[0])


class Sub(PerElement):
    formula = staticmethod(formulas.subtract)

    def forward(self, inputs: Arrays) -> Arrays:
        return (_operate(formulas.subtract, *inputs),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        sums = _handed_to(self, indexes, grads[0])
        return [gradient_by(Neg(), total) if i else total for i, total in zip(indexes, sums)]


class Mul(Product, Copying):
    formula = staticmethod(formulas.multiply)
    grad_formulas = (lambda xp, a, b, gy: b * gy, lambda xp, a, b, gy: a * gy)

    def retains(self, index: int, inputs: Variables) -> bool:
        return inputs[1 - index].requires_grad

    def forward(self, inputs: Arrays) -> Arrays:
        return (self.evaluate(*inputs) if self._to_copy else _operate(formulas.multiply, *inputs),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        factors, (gy,) = self.factors(), grads
        if takes_one_pass(gy) and any([self.inputs[i].shape != gy.shape for i in indexes]):
            return fused_gradients(self, indexes, self.grad_formulas, *factors, gy)
        # With the factor first, a gradient has the memory order of the forward pass.
        return [
            unbroadcast(gradient_by(Mul(), factors[1 - i], gy), self.inputs[i].shape)
            for i in indexes
        ]


class Div(PerElement):
    formula = staticmethod(formulas.divide)
    grad_formulas = (
        lambda xp, a, b, gy: gy / b,
        lambda xp, a, b, gy: -(gy / b) * a / b,  # b * b could overflow
    )

    def retain(self, inputs: Sequence[Any]) -> None:
        self.retain_inputs((0, 1))

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain(inputs)
        return (_operate(formulas.divide, *inputs),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (a, b), (gy,) = self.get_retained_inputs(), grads
        if takes_one_pass(gy):
            return fused_gradients(self, indexes, self.grad_formulas, a, b, gy)
        ga = gb = None
        if 0 in indexes:
            ga = unbroadcast(gradient_by(Div(), gy, b), a.shape)
        if 1 in indexes:
            formula = self.grad_formulas[1]
            gb = formula(None, a, b, gy) if config.enable_backprop else evaluated(a, formula, b, gy)
            gb = unbroadcast(gb, b.shape)
        return ga, gb


class FloorDiv(FunctionNode):
    """It is piecewise constant, and so passes no gradient."""

    def forward(self, inputs: Arrays) -> Arrays:
        return (inputs[0] // inputs[1],)


class Pow(Broadcasting):
    formula = staticmethod(_any_power)
    # The comparisons keep 0 * inf out of the slopes of a ** 0 and 0 ** b, which are both zero.
    grad_formulas = (
        lambda xp, a, b, gy: gy * b * xp.power(a, b - (b != 0)),
        lambda xp, a, b, gy: gy * xp.power(a, b) * xp.log(a + (a == 0)),
    )

    def gradient(self, index: int, inputs: Variables, gy: Variable) -> Variable:
        a, b = inputs
        if index:
            return gy * a**b * log(a + (a.array == 0))
        is_lowered = b.array != 0
        if b.requires_grad:  # the mixed derivative at b = 0 is 1 / a, wherever that exists
            is_lowered = is_lowered | (abs(a.array) >= np.finfo(a.dtype).tiny)
        return gy * b * a ** (b - is_lowered)


class WithConstant(PerElement):
    """An op on an array and a Python number. It widens float16, where the number may not fit."""

    def __init__(self, value: Number) -> None:
        self.value = value

    @property
    def scalars(self) -> tuple[Number, ...]:
        return (self.value,)

    def operate(self, formula: Formula, x: Array) -> Arrays:
        if 1 < x.size < _SMALL and x.dtype != FLOAT16:
            return (formula(None, x, self.value).astype(x.dtype, copy=False),)
        return (_kernels.evaluate(x, formula, self.value),)


class AddConstant(WithConstant):
    formula = staticmethod(formulas.add)

    def forward(self, inputs: Arrays) -> Arrays:
        return self.operate(formulas.add, inputs[0])

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return grads


class MulConstant(WithConstant):
    formula = staticmethod(formulas.multiply)

    def forward(self, inputs: Arrays) -> Arrays:
        return self.operate(formulas.multiply, inputs[0])

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return (gradient_by(MulConstant(self.value), grads[0]),)


class DivByConstant(WithConstant):
    formula = staticmethod(formulas.divide)

    def forward(self, inputs: Arrays) -> Arrays:
        return self.operate(formulas.divide, inputs[0])

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return (gradient_by(DivByConstant(self.value), grads[0]),)


class PowConstant(WithConstant):
    @property
    def formula(self) -> Formula:
        return _power_of(self.value) if is_simple_power(self.value) else _any_power

    @property
    def scalars(self) -> tuple[Number, ...]:
        return () if is_simple_power(self.value) else (self.value,)

    def retain(self, inputs: Sequence[Any]) -> None:
        self.retain_inputs((0,))

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain(inputs)
        return (_kernels.evaluate(inputs[0], self.formula, *self.scalars),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (x,), power = self.get_retained_inputs(), self.value
        if power and not config.enable_backprop:
            if is_simple_power(power - 1):
                return (evaluated(x, _power_grad(power), grads[0]),)
            return (evaluated(x, _any_power_grad, grads[0], power, power - 1),)
        return (grads[0] * x ** (power - 1) * power if power else grads[0] * 0,)


class Neg(PerElement):
    formula, scalars = staticmethod(formulas.multiply), (-1.0,)

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (-x if 1 < x.size < _SMALL else _kernels.evaluate(x, _negation),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return (gradient_by(Neg(), grads[0]),)


class Absolute(Fused):
    formula = staticmethod(formulas.absolute)
    grad_formula = staticmethod(lambda xp, x, gy: gy * xp.sign(x))

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy * x.xp.sign(x.array)


def _number(x: Variable, value: Any) -> Number:
    """Returns ``value`` as the kind of Python number that keeps the dtype of ``x``."""
    return float(value) if x.dtype.kind == "f" else int(value)


def _outranks(dtype: np.dtype, other: np.dtype) -> bool:
    """Floats outrank integers, and both outrank bools."""
    return other.kind in {"f": "biu", "i": "b", "u": "b"}.get(dtype.kind, "")


def promoted(op: str, x: Operand, other: Any) -> Variable:
    """Returns ``x`` as a Variable, in the dtype of the operand beside it if that outranks it."""
    if isinstance(x, Variable) and x._form is not None and x._form.dtype.kind == "f":
        return x
    x = variable(op, "x", x)
    if isinstance(other, NUMBERS):
        dtype = np.dtype(config.dtype if isinstance(other, float | np.floating) else np.int64)
    else:
        dtype = variable(op, "other", other).dtype
    return cast(x, dtype) if _outranks(dtype, x.dtype) else x


def converted(op: str, x: Variable, other: Operand) -> Variable:
    """Returns the operand beside ``x`` as a Variable of the same dtype."""
    dtype = x._form.dtype
    if isinstance(other, Variable):
        if variable(op, "other", other)._form.dtype == dtype:
            return other
        if not _outranks(dtype, other.dtype):
            raise dtype_error(op, "other", other.dtype, "x", x.dtype)
        return cast(other, dtype)
    if isinstance(other, NUMBERS):
        with x.device.create_context():
            return as_variable(x.xp.full((), _number(x, other), dtype))
    array = variable(op, "other", other).array
    if array.dtype == dtype:
        return as_variable(array)
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise dtype_error(op, "x", x.dtype, "other", array.dtype)
    with on_device_of(array):
        return as_variable(array.astype(dtype))


def _pair(op: str, x: Variable, other: Operand) -> tuple[Variable, Variable]:
    other = converted(op, x, other)
    if x._form.shape != other._form.shape:
        common_shape(op, x.shape, other.shape)
    return x, other


def float_pair(op: str, first: Operand, second: Operand) -> tuple[Variable, Variable]:
    """Returns two operands that broadcast as Variables of one float dtype. One may be a number."""
    is_second_alone_variable = isinstance(second, Variable) and not isinstance(first, Variable)
    if is_second_alone_variable or isinstance(first, NUMBERS):
        return _pair(op, floating(op, "x", second), first)[::-1]
    return _pair(op, floating(op, "x", first), second)


def plus(x: Variable, other: Operand) -> Variable:
    x = promoted("add", x, other)
    if isinstance(other, NUMBERS):
        (y,) = AddConstant(_number(x, other)).apply((x,))
    else:
        (y,) = Add().apply(_pair("add", x, other))
    return note_sum(y, (1, x), (1, other)) if ledgers else y


def minus(x: Variable, other: Operand) -> Variable:
    (y,) = Sub().apply(_pair("subtract", promoted("subtract", x, other), other))
    return note_sum(y, (1, x), (-1, other)) if ledgers else y


def subtracted_from(x: Variable, other: Operand) -> Variable:
    (y,) = Sub().apply(_pair("subtract", promoted("subtract", x, other), other)[::-1])
    return note_sum(y, (1, other), (-1, x)) if ledgers else y


def _via_float32(operator: Callable[..., Variable], x: Operand, other: Any) -> Variable | None:
    """float16 cannot hold a count, such as a mask's sum. Returns None for other operands."""
    if not (isinstance(x, Variable) and isinstance(other, Variable)):
        return None
    first, second = getattr(x._form, "dtype", FLOAT32), getattr(other._form, "dtype", FLOAT32)
    if first is second or FLOAT16 not in (first, second) or not {first.kind, second.kind} & {*"iu"}:
        return None
    return cast(operator(cast(x, FLOAT32), cast(other, FLOAT32)), FLOAT16)


def times(x: Variable, other: Operand) -> Variable:
    if (y := _via_float32(times, x, other)) is not None:
        return y
    x = promoted("multiply", x, other)
    if isinstance(other, NUMBERS):
        factor = _number(x, other)
        (y,) = MulConstant(factor).apply((x,))
        return note_sum(y, (factor, x)) if ledgers else y
    return Mul().on(_pair("multiply", x, other))


def divided_by(x: Variable, other: Operand) -> Variable:
    if (y := _via_float32(divided_by, x, other)) is not None:
        return y
    x = as_floats("divide", promoted("divide", x, other))
    if isinstance(other, NUMBERS):
        (y,) = DivByConstant(float(other)).apply((x,))
        return note_sum(y, (1 / float(other), x)) if ledgers and other else y
    return Div().apply(_pair("divide", x, other))[0]


def divided_into(x: Variable, other: Operand) -> Variable:
    if (y := _via_float32(divided_into, x, other)) is not None:
        return y
    x = as_floats("divide", promoted("divide", x, other))
    return Div().apply(_pair("divide", x, other)[::-1])[0]


def floor_divided_by(x: Variable, other: Operand) -> Variable:
    return FloorDiv().apply(_pair("floor_divide", promoted("floor_divide", x, other), other))[0]


def floor_divided_into(x: Variable, other: Operand) -> Variable:
    x = promoted("floor_divide", x, other)
    return FloorDiv().apply(_pair("floor_divide", x, other)[::-1])[0]


def raised_to(x: Variable, other: Operand) -> Variable:
    x = floating("power", "x", promoted("power", x, other))
    if isinstance(other, NUMBERS):
        return PowConstant(float(other)).apply((x,))[0]
    return Pow().on(_pair("power", x, other))


def exponent_of(x: Variable, other: Operand) -> Variable:
    x = floating("power", "x", promoted("power", x, other))
    return Pow().apply(_pair("power", x, other)[::-1])[0]


def negative(x: Variable) -> Variable:
    (y,) = Neg().apply((variable("negative", "x", x),))
    return note_sum(y, (-1, x)) if ledgers else y


def absolute(x: Operand) -> Variable:
    """Returns ``|x|``, elementwise. Its gradient at zero is zero."""
    return Absolute().apply((variable("absolute", "x", x),))[0]


def add(*xs: Operand) -> Variable:
    """Returns the sum of its arguments, elementwise and with broadcasting.

    >>> F.add(np.ones(2), np.ones(2), np.ones(1)).array.tolist()
    [3.0, 3.0]
    """
    if not xs:
        raise TypeError("add: needs at least one Variable or array, got none.")
    first = variable("add", "x", xs[0])
    if len(xs) == 1:
        return identity(first)
    if len(xs) == 2 or first.dtype != FLOAT16:
        return functools.reduce(plus, xs[1:], first)
    terms = (widened(converted("add", first, x)) for x in xs)  # float16 would stall at 2048
    return with_dtype(functools.reduce(plus, terms), FLOAT16)


class LinearInterpolate(Broadcasting):
    formula = staticmethod(lambda xp, p, x, y: p * x + (1 - p) * y)
    grad_formulas: tuple[Formula, ...] = (
        lambda xp, p, x, y, gy: gy * x - gy * y,
        lambda xp, p, x, y, gy: gy * p,
        lambda xp, p, x, y, gy: gy * (1 - p),
    )

    def gradient(self, index: int, inputs: Variables, gy: Variable) -> Variable:
        return self.grad_formulas[index](None, *inputs, gy)


def linear_interpolate(p: Operand, x: Operand, y: Operand) -> Variable:
    """Returns ``p * x + (1 - p) * y``, elementwise and with broadcasting.

    >>> F.linear_interpolate(np.array([0.25]), np.array([8.0]), np.array([4.0])).array.tolist()
    [5.0]
    """
    op = "linear_interpolate"
    x, y = float_pair(op, x, y)
    p = converted(op, x, p)
    common_shape(op, p.shape, x.shape, y.shape)
    return LinearInterpolate().on((p, x, y))


def aligned(op: str, x: Operand, name: str, y: Operand, axis: int) -> tuple[Variable, Variable]:
    """Returns ``x``, and ``y`` shaped so that it broadcasts to the axes of ``x`` from ``axis``."""
    y = floating(op, name, y)
    x, axis = like(op, "x", x, name, y), integer(op, "axis", axis)
    if y.ndim == 0:
        return x, y
    sizes = x.shape[axis:]
    fits = len(sizes) >= y.ndim and all(m in (1, n) for m, n in zip(y.shape, sizes))
    if axis < -x.ndim or not fits:
        raise ValueError(
            f"{op}: {name} of shape {y.shape} does not match x, of shape {x.shape}, from axis "
            f"{axis} on. Each of its sizes must be 1 or that of x; check the order of the axes."
        )
    return x, with_shape(y, y.shape + (1,) * (len(sizes) - y.ndim))


def bias(x: Operand, y: Operand, axis: int = 1) -> Variable:
    """Returns ``x + y``, where the axes of ``y`` are those of ``x`` that start at ``axis``.

    So a ``y`` of shape (C,) shifts each channel of an (N, C, H, W) batch.

    >>> F.bias(np.zeros((1, 2, 2)), np.array([1.0, 2.0])).array.tolist()
    [[[1.0, 1.0], [2.0, 2.0]]]
    """
    return Add().apply(aligned("bias", x, "y", y, axis))[0]


def scale(x: Operand, y: Operand, axis: int = 1) -> Variable:
    """Returns ``x * y``, where the axes of ``y`` are those of ``x`` that start at ``axis``.

    So a ``y`` of shape (C,) scales each channel of an (N, C, H, W) batch.

    >>> F.scale(np.ones((1, 2, 2)), np.array([1.0, 2.0])).array.tolist()
    [[[1.0, 1.0], [2.0, 2.0]]]
    """
    return Mul().on(aligned("scale", x, "y", y, axis))
