"""The elementwise ops as formulas, by which they are fused."""

from collections.abc import Callable
from typing import Any

from nnkit._kernels import formula as formulas
from nnkit._kernels.formula import Formula, is_simple_power
from nnkit._kernels.reference.activation import ACTIVATIONS
from nnkit.core.function_node import FunctionNode
from nnkit.functions import activation, arithmetic
from nnkit.functions._pointwise import Broadcasting, Fused
from nnkit.functions.array import Where
from nnkit.functions.elementwise import Clip
from nnkit.functions.extrema import MaximumOrMinimum

# A formula of the op's inputs and then of these numbers.
Form = tuple[Formula, tuple[float, ...]]

add, subtract, multiply = arithmetic.sum_of, arithmetic.difference_of, arithmetic.product_of
divide, clip, relu = arithmetic.quotient_of, Clip.formula, formulas.relu


def normalized(xp: Any, x: Any, mean: Any, scale: Any, beta: Any) -> Any:
    return formulas.multiply_add(xp, x - mean, scale, beta)


def _where(xp: Any, condition: Any, x: Any, y: Any) -> Any:
    return xp.where(condition, x, y)


def _power(op: Any) -> Form:
    if is_simple_power(op.value):
        return arithmetic.power_of(op.value), ()
    return arithmetic.Pow.formula, (op.value,)


_FORMS: dict[type, Callable[[Any], Form]] = {
    arithmetic.Add: lambda op: (add, ()),
    arithmetic.Sub: lambda op: (subtract, ()),
    arithmetic.Mul: lambda op: (multiply, ()),
    arithmetic.Div: lambda op: (divide, ()),
    arithmetic.Neg: lambda op: (multiply, (-1.0,)),
    arithmetic.AddConstant: lambda op: (add, (op.value,)),
    arithmetic.MulConstant: lambda op: (multiply, (op.value,)),
    arithmetic.DivByConstant: lambda op: (divide, (op.value,)),
    arithmetic.PowConstant: _power,
    activation.ReLU: lambda op: (relu, ()),
    activation.ClippedReLU: lambda op: (clip, (0.0, op.z)),
    activation.LeakyReLU: lambda op: (ACTIVATIONS[op.name].value, op.scalars),
    activation.ELU: lambda op: (ACTIVATIONS[op.name].value, op.scalars),
    activation.Sigmoid: lambda op: (formulas.sigmoid, ()),
    activation.Tanh: lambda op: (formulas.tanh, ()),
    activation.SiLU: lambda op: (formulas.silu, ()),
    activation.GELU: lambda op: (formulas.gelu, ()),
    MaximumOrMinimum: lambda op: (op.formulas[op.ufunc], ()),
    Where: lambda op: (_where, ()),
}


def formula_of(op: FunctionNode) -> Form | None:
    """Returns what an op computes of each element of its inputs, or None if it is no such op."""
    if form := _FORMS.get(type(op)):
        return form(op)
    if op._runs_user_code:
        return None
    if isinstance(op, Fused | Broadcasting) and hasattr(op, "formula"):
        return op.formula, getattr(op, "scalars", ())
    return None
