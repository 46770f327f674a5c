"""Elementwise formulas and copies. A formula becomes one kernel, with a line for each step."""

import functools
from typing import Any

import cupy
import numpy as np

from nnkit._base.arrays import FLOATS, Array, Shape, wide_dtype
from nnkit._kernels import formula as formulas
from nnkit._kernels.batching import batching
from nnkit._kernels.formula import Formula, steps_of
from nnkit._kernels.gpu import layout
from nnkit._kernels.gpu.batching import Map
from nnkit._kernels.gpu.reduction import scaled_sum
from nnkit._kernels.reference.activation import GELU_CUBIC, GELU_FLAT, GELU_LINEAR, SATURATED
from nnkit._kernels.reference.map import summed_axes
from nnkit._kernels.registry import override

_FEW_PARTS = 8  # CuPy joins more of them in one launch

# In CUDA, on a, b, c and d. One that is not listed is CUDA's function of that name.
OPERATIONS = {
    "copy": "a",
    "negative": "-a",
    "absolute": "fabs(a)",
    "sign": "a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a",
    "add": "a + b",
    "subtract": "a - b",
    "multiply": "a * b",
    "divide": "a / b",
    "power": "pow(a, b)",
    **{f"arc{name}": f"a{name}(a)" for name in ("sin", "cos", "tan", "tanh")},
    "arctan2": "atan2(a, b)",
    "less": "a < b",
    "less_equal": "a <= b",
    "equal": "a == b",
    "where": "a != 0 ? b : c",
    "clip": "minimum(maximum(a, b), c)",
    "clip_grad": "a > c && a < d ? b : 0",
    "normalize": "(a - b) * c + d",
    "relu": "a <= 0 ? 0 : a",
    "relu_grad": "a > 0 ? b : 0",
    "leaky_relu": "a <= 0 ? a * b : a",
    "leaky_relu_grad": "a <= 0 ? b * c : b",
    "elu": "a > 0 ? a : expm1(a) * b",
    "elu_grad": "a <= 0 ? b * exp(a) * c : b",
    "tanh_grad": "b * (1 - a * a)",
    "sigmoid_grad": "b * a * (1 - a)",
    "silu": "sigmoid(a) * maximum(a, -SATURATED)",
    "silu_grad": "b * sigmoid(a) * (1 + (1 - sigmoid(a)) * saturated(a))",
    "gelu": "maximum(a, -SATURATED) * normal_area(a)",
    "gelu_grad": "b * (normal_area(a) + saturated(a) * normal_density(a))",
    "tanh_gelu": "maximum(a, -GELU_FLAT) * gelu_gate(a)",
    "tanh_gelu_grad": "b * tanh_gelu_slope(minimum(maximum(a, -GELU_FLAT), GELU_FLAT))",
    "softplus": "maximum(a, 0) + log1p(exp(-fabs(a)))",
    "hard_swish": "maximum(a, -3) * minimum(maximum(a * W(1. / 6) + W(0.5), 0), 1)",
    "hard_swish_grad": "a <= -3 ? 0 : a >= 3 ? b : b * (a * W(1. / 3) + W(0.5))",
}

_HELPERS = f"""
#define SATURATED W({SATURATED})
__device__ W saturated(W x) {{ return minimum(maximum(x, -SATURATED), SATURATED); }}
__device__ W normal_area(W x) {{ return erfc(x * W(-0.7071067811865476)) / 2; }}
__device__ W normal_density(W x) {{ return exp(x * x / -2) * W(0.3989422804014327); }}
#define GELU_FLAT W({GELU_FLAT})
__device__ W gelu_gate(W x) {{ return sigmoid(x * (x * x * W({GELU_CUBIC}) + W({GELU_LINEAR}))); }}
__device__ W tanh_gelu_slope(W x) {{
    W gate = gelu_gate(x);
    return gate * (1 + (1 - gate) * x * (x * x * W({3 * GELU_CUBIC}) + W({GELU_LINEAR})));
}}
"""


@functools.lru_cache(maxsize=1024)
def _kernel_of(*some: Formula) -> tuple[Map, list[float]]:
    """Returns a kernel of the formulas' operands, their constants, and then their results."""
    inputs, constants, steps, results = steps_of(*some)
    read = range(results, results + inputs + len(constants))
    slots = {*read, *[step.result for step in steps]}
    lines = [f"W v{slot}{f' = x{slot}' if slot in read else ''};" for slot in sorted(slots)]
    for operation, result, arguments in steps:
        names = "abcd"[: len(arguments)]
        values = ", ".join([f"{name} = v{slot}" for name, slot in zip(names, arguments)])
        expression = OPERATIONS.get(operation, f"{operation}({', '.join(names)})")
        lines.append(f"{{ const W {values}; v{result} = {expression}; }}")
    lines += [f"y{slot} = v{slot};" for slot in range(results)]
    parameters = ", ".join([f"x{i}" for i in read]), ", ".join([f"y{i}" for i in range(results)])
    name = "map_" + "_".join([step.operation for step in steps[:3]])
    return Map(name, *parameters, "\n".join(lines), _HELPERS), list(map(float, constants))


@override("gpu")
def evaluate(x: Array, formula: Formula, *others: Any) -> Array:
    kernel, constants = _kernel_of(formula)
    y = layout.result_of((x, *others), x.dtype)
    kernel(x, *others, *constants, y)
    return y


@override("gpu")
def evaluate_several(
    x: Array, some: tuple[Formula, ...], shapes: tuple[Shape, ...], *others: Any
) -> tuple[Array, ...]:
    kernel, constants = _kernel_of(*some)
    whole = np.broadcast_shapes(x.shape, *[getattr(each, "shape", ()) for each in others])
    dtypes = [x.dtype if shape == whole else wide_dtype(x.dtype) for shape in shapes]
    ys = [layout.result_of((x, *others), dtype) for dtype in dtypes]
    kernel(x, *others, *constants, *ys)
    for i, shape in enumerate(shapes):
        if shape != whole:
            ys[i] = scaled_sum(ys[i], summed_axes(len(whole), shape), 1.0, x.dtype).reshape(shape)
    return tuple(ys)


def _formulas_of(name: str) -> tuple[Formula, Formula]:
    if name == "clipped_relu":
        return _clipped, _clipped_grad
    return getattr(formulas, name), getattr(formulas, f"{name}_grad")


def _clipped(xp: Any, x: Any, z: Any) -> Any:
    return xp.clip(x, 0, z)


def _clipped_grad(xp: Any, x: Any, gy: Any, z: Any) -> Any:
    return formulas.clip_grad(xp, x, gy, 0, z)


@override("gpu")
def activation(x: Array, name: str, scalars: tuple[float, ...]) -> Array:
    return evaluate(x, _formulas_of(name)[0], *scalars)


@override("gpu")
def activation_grad(x: Array, gy: Array, name: str, scalars: tuple[float, ...]) -> Array:
    return evaluate(x, _formulas_of(name)[1], gy, *scalars)


@override("gpu")
def add(a: Array, b: Array) -> Array:
    return evaluate(a, formulas.add, b)


@override("gpu")
def relu(x: Array) -> Array:
    return evaluate(x, formulas.relu)


@override("gpu")
def relu_grad(y: Array, gy: Array) -> Array:
    return evaluate(y, formulas.relu_grad, gy)


_ASSIGN = Map("assign", "source", "target", "target = source;")
_ACCUMULATE = Map("accumulate", "source", "target", "target = target + source;")


@override("gpu")
def assign(target: Array, source: Array) -> None:
    _ASSIGN(source, target)


@override("gpu")
def accumulate(target: Array, source: Array) -> None:
    _ACCUMULATE(source, target)


@override("gpu")
def convert(x: Array, dtype: np.dtype) -> Array:
    if dtype not in FLOATS:
        return x.astype(dtype)
    _ASSIGN(x, y := layout.like(x, dtype))
    return y


@override("gpu")
def copy(x: Array) -> Array:
    return convert(x, x.dtype)


def in_order(x: Array, order: tuple[int, ...]) -> Array:
    """Returns ``x``, or a copy if it is not dense with its axes in that order."""
    if x.transpose(order).flags.c_contiguous:
        return x
    _ASSIGN(x, y := layout.empty(x.shape, x.dtype, order))
    return y


def contiguous(x: Array) -> Array:
    return x if x.flags.c_contiguous else in_order(x, tuple(range(x.ndim)))


def channels_last(x: Array) -> Array:
    return in_order(x, layout.channels_last_order(x.ndim))


@override("gpu")
def concatenate(first: Array, axis: int, *others: Array) -> Array:
    parts = (first, *others)
    if len(parts) > _FEW_PARTS or any([x.dtype != first.dtype for x in others]):
        return cupy.concatenate(parts, axis)
    shape = (*first.shape[:axis], sum([x.shape[axis] for x in parts]), *first.shape[axis + 1 :])
    y, start = layout.like(max(parts, key=lambda x: x.size), shape=shape), 0
    with batching():
        for x in parts:
            _ASSIGN(x, y[(*[slice(None)] * axis, slice(start, start + x.shape[axis]))])
            start += x.shape[axis]
    return y
