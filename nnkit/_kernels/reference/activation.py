"""The activations other than ReLU: a table of values and gradients, and two kernels that run it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nnkit._base.arrays import Array, array_module, widen
from nnkit._kernels.reference.erf import FAR, scaled_erfc
from nnkit._kernels.registry import kernel

SATURATED = 800.0  # beyond this a sigmoid is exactly 0 or 1; stopping there avoids 0 * inf


def _sigmoid(xp: Any, x: Array) -> Array:
    with np.errstate(over="ignore"):  # 1 / inf is the right limit
        return 1 / (1 + xp.exp(-x))


def _silu_grad(xp: Any, x: Array, gy: Array) -> Array:
    gate = _sigmoid(xp, x)
    return gy * gate * (1 + (1 - gate) * xp.clip(x, -SATURATED, SATURATED))


def _normal_tail(xp: Any, x: Array) -> tuple[Array, Array, Array]:
    """Returns ``a = |x|``, the normal density at ``a``, and the area beyond ``a`` over that."""
    a = xp.minimum(abs(x), FAR * math.sqrt(2))
    density = xp.exp(a * a * -0.5) / math.sqrt(2 * math.pi)
    return a, density, scaled_erfc(a / math.sqrt(2)) * math.sqrt(math.pi / 2)


def _gelu(xp: Any, x: Array) -> Array:
    a, density, ratio = _normal_tail(xp, x)
    return xp.maximum(x, 0) - a * density * ratio


def _gelu_grad(xp: Any, x: Array, gy: Array) -> Array:
    a, density, ratio = _normal_tail(xp, x)
    left = density * (ratio - a)  # the slope at -a; the one at a makes 1 with it
    return gy * xp.where(x < 0, left, 1 - left)


# As (1 + tanh(u)) / 2 is sigmoid(2 * u), the gate of GELU's tanh form is the sigmoid of a cubic.
# That does not cancel for negative x.
GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
GELU_CUBIC = GELU_LINEAR * 0.044715
GELU_FLAT = 30.0  # beyond this the gate is exactly 0 or 1; stopping there avoids 0 * inf


def _cubic(x: Any) -> Any:
    return x * (x * x * GELU_CUBIC + GELU_LINEAR)


def tanh_gelu(xp: Any, x: Array) -> Array:
    return xp.maximum(x, -GELU_FLAT) * _sigmoid(xp, _cubic(xp.clip(x, -GELU_FLAT, GELU_FLAT)))


def tanh_gelu_slope(x: Any, sigmoid: Callable[[Any], Any]) -> Any:
    """For arrays or Variables of at most ``GELU_FLAT`` in size."""
    gate = sigmoid(_cubic(x))
    return gate * (1 + (1 - gate) * x * (x * x * (3 * GELU_CUBIC) + GELU_LINEAR))


def tanh_gelu_grad(xp: Any, x: Array, gy: Array) -> Array:
    return gy * tanh_gelu_slope(xp.clip(x, -GELU_FLAT, GELU_FLAT), partial(_sigmoid, xp))


class Formulas(NamedTuple):
    value: Callable[..., Array]  # (xp, x, *scalars)
    grad: Callable[..., Array]  # (xp, x or y, gy, *scalars)


ACTIVATIONS = {
    "tanh": Formulas(lambda xp, x: xp.tanh(x), lambda xp, y, gy: gy * (1 - y * y)),
    "sigmoid": Formulas(_sigmoid, lambda xp, y, gy: gy * y * (1 - y)),
    "leaky_relu": Formulas(
        lambda xp, x, slope: xp.where(x <= 0, x * slope, x),
        lambda xp, x, gy, slope: xp.where(x <= 0, gy * slope, gy),
    ),
    "clipped_relu": Formulas(
        lambda xp, x, z: xp.clip(x, 0, z),
        lambda xp, x, gy, z: xp.where((x > 0) & (x < z), gy, gy.dtype.type(0)),
    ),
    "elu": Formulas(
        lambda xp, x, alpha: xp.expm1(xp.minimum(x, 0)) * alpha + xp.maximum(x, 0),
        lambda xp, x, gy, alpha: xp.where(x <= 0, gy * xp.exp(xp.minimum(x, 0)) * alpha, gy),
    ),
    "silu": Formulas(lambda xp, x: _sigmoid(xp, x) * xp.maximum(x, -SATURATED), _silu_grad),
    "gelu": Formulas(_gelu, _gelu_grad),
}


def _evaluate(formula: Callable[..., Array], arrays: tuple, scalars: tuple[float, ...]) -> Array:
    first = arrays[0]
    xp = array_module(first)
    # NumPy 1 would compute a 0-d float32 array with a Python float in float64.
    result = formula(xp, *[xp.atleast_1d(widen(array)) for array in arrays], *scalars)
    return result.astype(first.dtype, copy=False).reshape(first.shape)


@kernel
def activation(x: Array, name: str, scalars: tuple[float, ...]) -> Array:
    """Returns the value of ``ACTIVATIONS[name]`` at ``x``, keeping NaN."""
    return _evaluate(ACTIVATIONS[name].value, (x,), scalars)


@kernel
def activation_grad(x: Array, gy: Array, name: str, scalars: tuple[float, ...]) -> Array:
    """Returns ``gy`` times the slope at ``x``. For tanh and sigmoid, give the output as ``x``."""
    return _evaluate(ACTIVATIONS[name].grad, (x, gy), scalars)
