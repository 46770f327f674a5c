"""Element-by-element kernels. A result has the memory order of the first argument."""

import functools
import operator
from itertools import accumulate, repeat

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._ext import dropout as native_dropout
from nnkit._ext.map import Program
from nnkit._ext.pointwise import Formula
from nnkit._ext.tensor import empty, memory_order
from nnkit._kernels.cpu.layout import (
    ANY_ORDER,
    C_ORDER,
    LEAST_TO_COPY,
    NATIVE_FLOATS,
    in_order,
    native,
    nearest_order,
)
from nnkit._kernels.reference.activation import ACTIVATIONS
from nnkit._kernels.reference.pointwise import drop_threshold
from nnkit._kernels.registry import override

_VALUES = {name: Formula(name) for name in ("relu", *ACTIVATIONS)}
_GRADS = {name: Formula(f"{name}_grad") for name in _VALUES}
_RELU, _RELU_GRAD = _VALUES["relu"], _GRADS["relu"]

# Those without scalars are also programs, which read slices and mixed orders without a copy.
_PLAIN = ("relu", "tanh", "sigmoid", "silu", "gelu")
_STRIDED = {
    **{_VALUES[name]: Program(1, (), [(name, 0, (1,))]) for name in _PLAIN},
    **{_GRADS[name]: Program(2, (), [(f"{name}_grad", 0, (1, 2))]) for name in _PLAIN},
}


def _map(formula: Formula, inputs: tuple, scalars: tuple[float, ...] = ()) -> np.ndarray:
    first = inputs[0]
    out = empty(first.shape, first.dtype, memory_order(first) or nearest_order(first))
    if formula.run((*inputs, out), scalars):
        return out
    if formula in _STRIDED:
        _STRIDED[formula].evaluate_into(out, inputs)
    else:
        formula.run((*map(in_order, inputs, repeat(memory_order(out))), out), scalars)
    return out


@native()
def relu(x: np.ndarray) -> np.ndarray:
    return _map(_RELU, (x,))


@native()
def relu_grad(y: np.ndarray, gy: np.ndarray) -> np.ndarray:
    return _map(_RELU_GRAD, (y, gy))


@native()
def activation(x: np.ndarray, name: str, scalars: tuple[float, ...]) -> np.ndarray:
    return _map(_VALUES[name], (x,), scalars)


@native()
def activation_grad(
    x: np.ndarray, gy: np.ndarray, name: str, scalars: tuple[float, ...]
) -> np.ndarray:
    return _map(_GRADS[name], (x, gy), scalars)


@functools.lru_cache(maxsize=1024)
def _has_view(old: Shape, strides: Shape, shape: Shape) -> bool:
    """Tells whether ``shape`` merges only axes of ``old`` that continue each other in memory."""
    boundaries = set(accumulate(reversed(shape), operator.mul, initial=1))
    count, expected = 1, 0
    for size, stride in zip(reversed(old), reversed(strides)):
        if size > 1:
            if stride != expected and count not in boundaries:
                return False
            count, expected = count * size, stride * size
    return True


def has_view(x: np.ndarray, shape: Shape) -> bool:
    return _has_view(x.shape, x.strides, tuple(shape))


@override("cpu", NATIVE_FLOATS)
def reshape(x: np.ndarray, shape: Shape) -> np.ndarray:
    # Where a copy is needed, ours is faster than NumPy's: soonest for a transpose.
    is_dear = 4 * x.size >= LEAST_TO_COPY and not x.flags.c_contiguous
    if is_dear and not has_view(x, shape):
        x = in_order(x, C_ORDER)
    return x.reshape(shape)


@native()
def dropout(x: np.ndarray, key: int, ratio: float) -> np.ndarray:
    x = in_order(x, ANY_ORDER)
    y = empty(x.shape, x.dtype, memory_order(x))
    native_dropout.dropout(x, y, key, drop_threshold(ratio), 1 / (1 - ratio))
    return y
