"""Rules for arithmetic, activations and reductions.

A rule takes a Builder, the op and its input Values, and returns the output or a list of them.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit._graph import Predicate, Value
from nnkit.functions._pointwise import Masked, Matters
from nnkit.functions.activation import (
    ELU,
    GELU,
    ClippedReLU,
    HardSigmoid,
    HardSwish,
    LeakyReLU,
    LearnedSwish,
    PReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Softplus,
    Tanh,
    TanhGELU,
)
from nnkit.functions.arithmetic import (
    Absolute,
    Add,
    AddConstant,
    Div,
    DivByConstant,
    FloorDiv,
    LinearInterpolate,
    Mul,
    MulConstant,
    Neg,
    Pow,
    PowConstant,
    Sub,
)
from nnkit.functions.elementwise import Clip, Erf, Erfc, Fmod, Rounding, Square
from nnkit.functions.exponential import Exp, Exponential, Log, Sqrt
from nnkit.functions.extrema import ArgExtremum, Extremum, LogSumExp, MaximumOrMinimum
from nnkit.functions.inverses import Det
from nnkit.functions.linear_algebra import MatMul
from nnkit.functions.reduction import Cumsum, Mean, Prod, Sum
from nnkit.functions.regression_loss import BernoulliNLL, Huber
from nnkit.functions.softmax import LogSoftmax, Softmax
from nnkit.functions.trigonometric import Arctan2, Trigonometric
from nnkit.onnx._nodes import Builder, Tensor

Rules = dict[type, Callable[..., Any]]


def _plain(kind: str, **attributes: Any) -> Callable[..., Tensor]:
    return lambda g, op, *inputs: g.node(kind, *inputs, **attributes)


def _with_constant(kind: str) -> Callable[..., Tensor]:
    return lambda g, op, x: g.node(kind, x, op.value)


def _reduce(g: Builder, kind: str, op: Any, x: Value) -> Any:
    return g.node(kind, x, op.axes, keepdims=int(op.keepdims)) if op.axes else x


def floor_div(g: Builder, op: Any, a: Value, b: Value) -> Tensor:
    if a.dtype.kind != "f":
        # ONNX Runtime traps on 0, and on -1 under the lowest integer. NumPy gives a * b for both.
        is_trap = g.Or(g.Equal(b, 0), g.Equal(b, -1))
        divisor = g.Where(is_trap, 1, b)
        quotient = g.Div(a, divisor)  # rounded towards zero
        is_inexact = g.Not(g.Equal(g.Mul(quotient, divisor), a))
        is_negative = g.Xor(g.Less(a, 0), g.Less(divisor, 0))
        floor = g.Sub(quotient, g.cast(g.And(is_inexact, is_negative), g.dtype))
        return g.Where(is_trap, g.Mul(a, b), floor)
    # By the remainder, as in NumPy: 1 / 0.1 rounds up to 10, but 1 // 0.1 is 9.
    rest = g.Mod(a, b, fmod=1)
    is_negative = g.Less(g.Mul(g.Sign(rest), g.Sign(b)), 0)
    return g.Sub(g.Round(g.Div(g.Sub(a, rest), b)), g.cast(is_negative, g.dtype))


def _arctan2(g: Builder, op: Arctan2, y: Value, x: Value) -> Tensor:
    angle = g.Where(g.Equal(y, 0), 0, g.Atan(g.Div(y, g.Abs(x))))
    half_turn = g.Where(g.Less(y, 0), -math.pi, math.pi)
    return g.Where(g.Less(x, 0), g.Sub(half_turn, angle), angle)


def _exponential(g: Builder, op: Exponential, x: Value) -> Tensor:
    if op.ufunc == "expm1":
        return g.Sub(g.Exp(x), 1)
    if op.ufunc == "log1p":
        return g.Log(g.Add(x, 1))
    return g.Div(g.Log(x), math.log({"log2": 2, "log10": 10}[op.ufunc]))


def _rounding(g: Builder, op: Rounding, x: Value) -> Tensor:
    if op.ufunc == "trunc":
        return g.Where(g.Less(x, 0), g.Ceil(x), g.Floor(x))
    return g.node(op.ufunc.title(), x)


def _tanh_gelu(g: Builder, op: TanhGELU, x: Value) -> Tensor:
    return g.Mul(x, g.Sigmoid(g.Mul(x, g.Add(g.Mul(g.Mul(x, x), op.cubic), op.linear))))


def _huber(g: Builder, op: Huber, x: Value) -> Tensor:
    slope = g.Clip(x, -op.delta, op.delta)
    return g.Mul(slope, g.Sub(x, g.Div(slope, 2)))


def _bernoulli_nll(g: Builder, op: BernoulliNLL, y: Value, x: Value) -> Tensor:
    error = g.Sub(g.cast(g.Greater(y, 0), g.dtype), x)
    return g.Add(g.Softplus(g.Neg(g.Abs(y))), g.Mul(g.Where(g.Equal(error, 0), 0, y), error))


def _predicate(g: Builder, op: Predicate, *xs: Value) -> Tensor:
    if op.ufunc == "isfinite":
        return g.Less(g.Abs(*xs), math.inf)
    if op.ufunc == "not_equal":
        return g.Not(g.Equal(*xs))
    if logic := {"bitwise_and": "And", "bitwise_or": "Or", "invert": "Not"}.get(op.ufunc):
        return g.node(logic, *map(g.tensor, xs))
    kind = "IsNaN" if op.ufunc == "isnan" else op.ufunc.title().replace("_", "Or")
    return g.node(kind, *xs)


def _arg_extremum(g: Builder, op: ArgExtremum, x: Value) -> Tensor:
    kind = "ArgMax" if op.method == "argmax" else "ArgMin"
    searched = g.Reshape(x, [-1]) if op.axis is None else x
    return g.cast(g.node(kind, searched, axis=op.axis or 0, keepdims=0), g.dtype)


def _matmul(g: Builder, op: MatMul, a: Value, b: Value, *bias: Value) -> Tensor:
    if a.ndim == 2:
        return g.Gemm(a, b, *bias, transA=int(op.transa), transB=int(op.transb))
    perm = (*range(a.ndim - 2), a.ndim - 1, a.ndim - 2)
    left = g.Transpose(a, perm=perm) if op.transa else a
    y = g.MatMul(left, g.Transpose(b, perm=perm) if op.transb else b)
    return g.Add(y, *bias) if bias else y


_SAME_NAME = (Add, Sub, Mul, Div, Pow, Neg, Exp, Log, Sqrt, Erf, Det, Tanh, Sigmoid)

RULES: Rules = {
    **{op: _plain(op.__name__) for op in _SAME_NAME},
    Absolute: _plain("Abs"),
    Trigonometric: lambda g, op, x: g.node(op.label.replace("Arc", "A"), x),
    Arctan2: _arctan2,
    LinearInterpolate: lambda g, op, p, x, y: g.Add(g.Mul(p, x), g.Mul(g.Sub(1, p), y)),
    LearnedSwish: lambda g, op, x, beta: g.Mul(x, g.Sigmoid(g.Mul(x, beta))),
    AddConstant: _with_constant("Add"),
    MulConstant: _with_constant("Mul"),
    DivByConstant: _with_constant("Div"),
    PowConstant: _with_constant("Pow"),
    FloorDiv: floor_div,
    Fmod: _plain("Mod", fmod=1),
    Square: lambda g, op, x: g.Mul(x, x),
    Clip: lambda g, op, x: g.Clip(x, op.x_min, op.x_max),
    Rounding: _rounding,
    Erfc: lambda g, op, x: g.Sub(1, g.Erf(x)),
    Exponential: _exponential,
    Huber: _huber,
    BernoulliNLL: _bernoulli_nll,
    Matters: lambda g, op, x, weights: g.Or(g.Not(g.Equal(weights, 0)), g.Less(g.Abs(x), math.inf)),
    Masked: lambda g, op, x: g.Where(g.tensor(op.mask), x, 0),
    Predicate: _predicate,
    MatMul: _matmul,
    ReLU: _plain("Relu"),
    ClippedReLU: lambda g, op, x: g.Clip(x, 0, op.z),
    LeakyReLU: lambda g, op, x: g.LeakyRelu(x, alpha=op.slope),
    PReLU: _plain("PRelu"),
    ELU: lambda g, op, x: g.Elu(x, alpha=op.alpha),
    HardSigmoid: _plain("HardSigmoid", alpha=0.2, beta=0.5),
    HardSwish: lambda g, op, x: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6, beta=0.5)),
    Softplus: lambda g, op, x: g.Div(g.Softplus(g.Mul(x, op.beta)), op.beta),
    SiLU: lambda g, op, x: g.Mul(x, g.Sigmoid(x)),
    GELU: lambda g, op, x: g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1)), 0.5),
    TanhGELU: _tanh_gelu,
    Softmax: lambda g, op, x: g.Softmax(x, axis=op.axis),
    LogSoftmax: lambda g, op, x: g.LogSoftmax(x, axis=op.axis),
    MaximumOrMinimum: lambda g, op, a, b: g.node(op.ufunc[:3].title(), a, b),
    Sum: lambda g, op, x: _reduce(g, "ReduceSum", op, x),
    Mean: lambda g, op, x: _reduce(g, "ReduceMean", op, x),
    Extremum: lambda g, op, x: _reduce(g, f"Reduce{op.method.title()}", op, x),
    Prod: lambda g, op, x: _reduce(g, "ReduceProd", op, x),
    LogSumExp: lambda g, op, x: _reduce(g, "ReduceLogSumExp", op, x),
    ArgExtremum: _arg_extremum,
    Cumsum: lambda g, op, x: g.CumSum(x, np.array(op.axis, np.int64), reverse=int(op.reverse)),
}
