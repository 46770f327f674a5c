"""Rules for what a model computes with NumPy, such as positions and masks."""

import math
from typing import Any

import numpy as np

from nnkit._graph import Value
from nnkit._graph.numpy_ops import Arithmetic, Assign, Count, Number
from nnkit.onnx._math_rules import Rules, floor_div
from nnkit.onnx._nodes import Builder, Tensor

_KINDS = {"subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow", "negative": "Neg"}
_KINDS |= {"absolute": "Abs", "minimum": "Min", "maximum": "Max"}


def _arithmetic(g: Builder, op: Arithmetic, *xs: Value) -> Any:
    if op.ufunc == "floor_divide":
        return floor_div(g, op, *xs)
    if op.ufunc == "remainder":
        return g.Sub(xs[0], g.Mul(floor_div(g, op, *xs), xs[1]))
    if op.ufunc in ("floor", "ceil") and g.dtype.kind != "f":
        return xs[0]
    if op.ufunc in ("sin", "cos") and g.dtype == np.float64:
        # Runtimes may have these in float32 only, so whole turns go first.
        angles = g.cast(g.Mod(*xs, 2 * math.pi, fmod=1), np.float32)
        return g.cast(g.node(op.ufunc.title(), angles), g.dtype)
    return g.node(_KINDS.get(op.ufunc, op.ufunc.title()), *xs)


def _number(g: Builder, op: Number, _: Value) -> Tensor:
    return g.cast(g.scalar(op.value), g.y.dtype)


RULES: Rules = {
    Number: _number,
    Count: lambda g, op, _: g.count(op.stop),
    Arithmetic: _arithmetic,
    Assign: lambda g, op, *xs: g.ScatterElements(*xs),
}
