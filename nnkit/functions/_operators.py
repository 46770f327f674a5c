"""Binds the operators onto ``Variable``, which cannot import the functions that import it."""

import sys
from collections.abc import Callable
from typing import Any

from nnkit.core import array_methods
from nnkit.core.parameter import Parameter
from nnkit.core.variable import Variable
from nnkit.functions import arithmetic, logic
from nnkit.functions._arguments import floating
from nnkit.functions._op import Operand
from nnkit.functions.array import identity
from nnkit.functions.indexing import get_item
from nnkit.functions.linear_algebra import matmul


def _matmul(x: Variable, other: Operand) -> Variable:
    x = arithmetic.promoted("matmul", x, other)
    return matmul(x, arithmetic.converted("matmul", floating("matmul", "x", x), other))


def _reflected_matmul(x: Variable, other: Operand) -> Variable:
    x = arithmetic.promoted("matmul", x, other)
    return matmul(arithmetic.converted("matmul", floating("matmul", "x", x), other), x)


def _rounded(x: Variable, digits: int | None = None) -> float:
    return round(x.item(), digits)


def _comparison(ufunc: str) -> Callable[[Variable, Any], Variable]:
    return lambda x, other: logic.compare(ufunc, x, other)


def _logical(op: str, ufunc: str) -> Callable[[Variable, Any], Variable]:
    return lambda x, other: logic.combine(op, ufunc, x, other)


def _augmenting(method: Callable) -> Callable[[Parameter, Any], Variable]:
    """``W *= 2`` makes a new Variable, which a link must not take for its parameter."""

    def augment(param: Parameter, other: Any) -> Variable:
        if isinstance(y := method(param, other), Variable):
            y._augments = id(param)
        return y

    return augment


_METHODS: dict[str, Any] = {
    "__add__": arithmetic.plus,
    "__radd__": arithmetic.plus,
    "__sub__": arithmetic.minus,
    "__rsub__": arithmetic.subtracted_from,
    "__mul__": arithmetic.times,
    "__rmul__": arithmetic.times,
    "__truediv__": arithmetic.divided_by,
    "__rtruediv__": arithmetic.divided_into,
    "__floordiv__": arithmetic.floor_divided_by,
    "__rfloordiv__": arithmetic.floor_divided_into,
    "__pow__": arithmetic.raised_to,
    "__rpow__": arithmetic.exponent_of,
    "__matmul__": _matmul,
    "__rmatmul__": _reflected_matmul,
    "__neg__": arithmetic.negative,
    "__pos__": identity,
    "__round__": _rounded,
    "__abs__": arithmetic.absolute,
    "__getitem__": get_item,
    "__contains__": logic.contains,
    "__eq__": logic.equal,
    "__ne__": logic.not_equal,
    "__lt__": _comparison("less"),
    "__le__": _comparison("less_equal"),
    "__gt__": _comparison("greater"),
    "__ge__": _comparison("greater_equal"),
    **dict.fromkeys(["__and__", "__rand__"], _logical("logical_and", "bitwise_and")),
    **dict.fromkeys(["__or__", "__ror__"], _logical("logical_or", "bitwise_or")),
    **dict.fromkeys(["__xor__", "__rxor__"], _logical("logical_xor", "not_equal")),
    "__invert__": logic.invert,
}

for _name, _method in _METHODS.items():
    setattr(Variable, _name, _method)
for _name in "add", "sub", "mul", "truediv", "floordiv", "pow", "matmul":
    setattr(Parameter, f"__i{_name}__", _augmenting(_METHODS[f"__{_name}__"]))
array_methods.F = sys.modules["nnkit.functions"]
