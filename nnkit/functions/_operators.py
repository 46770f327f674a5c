"""Binds the operators onto ``Variable``, which cannot import the functions that import it."""

from typing import Any

from nnkit.core.variable import Variable
from nnkit.functions import arithmetic
from nnkit.functions._arguments import floating
from nnkit.functions._op import Operand
from nnkit.functions.array import reshape, transpose
from nnkit.functions.indexing import get_item
from nnkit.functions.linear_algebra import matmul
from nnkit.functions.reduction import mean


def _matmul(x: Variable, other: Operand) -> Variable:
    return matmul(x, arithmetic.converted("matmul", floating("matmul", "x", x), other))


def _reflected_matmul(x: Variable, other: Operand) -> Variable:
    return matmul(arithmetic.converted("matmul", floating("matmul", "x", x), other), x)


def _reshape(x: Variable, *shape: Any) -> Variable:
    """``F.reshape``, with the sizes as one tuple or as separate arguments."""
    return reshape(x, shape[0] if len(shape) == 1 else shape)


def _transpose(x: Variable, *axes: Any) -> Variable:
    """``F.transpose``, with the axes as one tuple or as separate arguments."""
    return transpose(x, axes[0] if len(axes) == 1 else axes or None)


_METHODS = {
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
    "__abs__": arithmetic.absolute,
    "__getitem__": get_item,
    "mean": mean,
    "reshape": _reshape,
    "transpose": _transpose,
    "T": property(transpose),
}

for _name, _method in _METHODS.items():
    setattr(Variable, _name, _method)
