"""Masks: the comparisons that make them, the operators that join them, and choosing by them.

They are all ops, so a trace sees them.
"""

import numbers
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import FLOAT32
from nnkit._base.checks import check_same_device, kind_error
from nnkit._base.configuration import config
from nnkit._base.numbers import flag
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable, as_variable
from nnkit.functions._arguments import like, variable
from nnkit.functions._op import Arrays, Axes, Operand
from nnkit.functions._shapes import axes_of, common_shape
from nnkit.functions.arithmetic import NUMBERS, converted, promoted
from nnkit.functions.array import Where, cast
from nnkit.functions.reduction import sum

__all__ = ["where"]

_SEARCHING = "To look for a Variable itself, use `is`, or keep Variables in a set or a dict."


class Predicate(FunctionNode):
    """Applies a ufunc that gives booleans, such as ``less``."""

    def __init__(self, ufunc: str) -> None:
        self.ufunc = ufunc

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.predicate(inputs[0], self.ufunc, *inputs[1:]),)


def _constant(beside: Variable, number: Any, dtype: Any) -> Variable:
    with beside.device.create_context(), np.errstate(over="ignore"):
        return as_variable(beside.xp.full((), number, dtype))


def _holds(dtype: np.dtype, number: float) -> bool:
    """Tells whether a number is compared in this dtype. A float's may round it, as in NumPy."""
    if dtype.kind == "f" or (dtype == np.int64 and isinstance(number, int)):  # none is wider
        return True
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low <= number <= high and number == int(number)


def _operand(op: str, x: Variable, other: Any) -> Variable:
    if not isinstance(other, NUMBERS):
        return variable(op, "other", other)
    number = float(other) if isinstance(other, float | np.floating) else int(other)
    return _constant(x, number, x.dtype if _holds(x.dtype, number) else np.float64)


def compare(ufunc: str, x: Variable, other: Any) -> Variable:
    """Returns the mask of a comparison, made in the dtype that holds both sides."""
    x = variable(ufunc, "x", x)
    other = _operand(ufunc, x, other)
    common_shape(ufunc, x.shape, other.shape)
    dtype = np.promote_types(x.dtype, other.dtype)
    sides = [side if side.dtype == dtype else cast(side, dtype) for side in (x, other)]
    return Predicate(ufunc).apply(sides)[0]


def _has_elements(other: Any) -> bool:
    """Tells what ``==`` compares by value, or refuses, from what it is simply not: None, say."""
    if isinstance(other, Variable):
        return other._form is not None
    return isinstance(other, numbers.Number | list | tuple | range) or hasattr(other, "shape")


def equal(x: Variable, other: Any) -> Any:
    if not (_has_elements(x) and _has_elements(other)):
        return NotImplemented
    try:
        mask = compare("equal", x, other)
    except (TypeError, ValueError) as error:
        error.add_note(_SEARCHING)  # ``in`` and ``list.index`` end here too
        raise
    # Python's containers ask this mask for its truth, meaning "is it the same Variable?"
    if x is other:
        mask._truth = True if x.size != 1 else None
    elif isinstance(other, Variable) and x.dtype.kind == other.dtype.kind == "f":
        mask._truth = (
            f"a == b of two float Variables is a mask, with no truth value. To compare their "
            f"values, write (a == b).all(). {_SEARCHING}"
        )
    return mask


def not_equal(x: Variable, other: Any) -> Any:
    if not (_has_elements(x) and _has_elements(other)):
        return NotImplemented
    return compare("not_equal", x, other)


def contains(x: Variable, value: Any) -> bool:
    return bool(any_of(compare("equal", x, value), None, False))


def _mask(op: str, name: str, value: Operand) -> Variable:
    mask = variable(op, name, value)
    if mask.dtype.kind != "b":
        fix = f"Write {name} != 0, and put comparisons in brackets: (x > 0) & (x < 1)."
        raise kind_error(op, name, mask.dtype, "bools", fix)
    return mask


def combine(op: str, ufunc: str, x: Variable, other: Any) -> Variable:
    """Returns a logical operator's result on two masks."""
    x = _mask(op, "x", x)
    is_number = isinstance(other, NUMBERS)
    other = _mask(op, "other", _constant(x, other, other.__class__) if is_number else other)
    common_shape(op, x.shape, other.shape)
    return Predicate(ufunc).apply((x, other))[0]


def invert(x: Variable) -> Variable:
    return Predicate("invert").apply((_mask("logical_not", "x", x),))[0]


def _count(op: str, mask: Variable, axis: Axes, keepdims: bool) -> Variable:
    """Counts in floats, whose sums have kernels. Rounding never makes a count 0."""
    return sum(cast(mask, FLOAT32), axes_of(op, axis, mask.shape), flag(op, "keepdims", keepdims))


def any_of(x: Variable, axis: Axes, keepdims: bool) -> Variable:
    return _count("any", x if x.dtype.kind == "b" else x != 0, axis, keepdims) != 0


def all_of(x: Variable, axis: Axes, keepdims: bool) -> Variable:
    return _count("all", x == 0, axis, keepdims) == 0


def _choices(condition: Variable, x: Any, y: Any) -> tuple[Variable, Variable]:
    """Returns both sides as Variables of one dtype. A number takes that of the other side."""
    if isinstance(x, NUMBERS) and isinstance(y, NUMBERS):
        dtypes = [side.dtype for side in (x, y) if isinstance(side, np.generic)]
        is_float = isinstance(x, float) or isinstance(y, float)
        is_bool = isinstance(x, bool) and isinstance(y, bool)
        dtype = np.result_type(*dtypes, x, y) if dtypes else config.dtype
        dtype = dtype if dtypes or is_float else np.bool_ if is_bool else np.int64
        return _constant(condition, x, dtype), _constant(condition, y, dtype)
    if isinstance(x, NUMBERS):
        return _choices(condition, y, x)[::-1]
    x = variable("where", "x", x)
    if not isinstance(y, NUMBERS):
        return x, like("where", "y", y, "x", x)
    if isinstance(y, bool | np.bool_):
        return x, _constant(x, y, x.dtype)
    x = promoted("where", x, y)
    return x, converted("where", x, y)


def where(condition: Operand, x: Operand | float, y: Operand | float) -> Variable:
    """Returns ``x`` where the bools in ``condition`` are true, and else ``y``. All broadcast.

    A number takes the dtype of the other side. Two numbers give ``config.dtype`` if either is a
    float.

    >>> F.where(np.array([True, False]), np.ones(2), -np.inf).array.tolist()
    [1.0, -inf]
    """
    condition = variable("where", "condition", condition)
    x, y = _choices(condition, x, y)
    if condition.dtype.kind != "b":
        raise TypeError(
            f"where: condition must hold bools, got {condition.dtype}. Write condition != 0."
        )
    check_same_device("where", (condition._array, x._form))
    common_shape("where", condition.shape, x.shape, y.shape)
    return Where().apply((condition, x, y))[0]
