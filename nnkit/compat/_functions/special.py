"""Special functions and the Cholesky factor. SciPy and LAPACK compute them on the host."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit import functions as F
from nnkit._base.arrays import FLOAT64, Array
from nnkit._base.devices import HOST, device_of
from nnkit._base.optional import require
from nnkit.compat._functions._common import need, public
from nnkit.core import FunctionNode, Variable, as_array
from nnkit.functions._arguments import floating, integral
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._pointwise import widened
from nnkit.functions.array import with_dtype

_ROOT_PI, _ROOT_2, _ROOT_2PI = math.sqrt(math.pi), math.sqrt(2), math.sqrt(2 * math.pi)

# By SciPy's name: the derivative, from the input, the result and any leading arguments.
_SLOPES: dict[str, Callable[..., Variable]] = {
    "digamma": lambda x, y: _special("polygamma", x, 1),
    "erfcinv": lambda x, y: F.exp(y * y) * (-_ROOT_PI / 2),
    "erfcx": lambda x, y: 2 * x * y - 2 / _ROOT_PI,
    "erfinv": lambda x, y: F.exp(y * y) * (_ROOT_PI / 2),
    "gammaln": lambda x, y: _special("digamma", x),
    "log_ndtr": lambda x, y: (2 / _ROOT_2PI) / _special("erfcx", x / -_ROOT_2),
    "ndtri": lambda x, y: F.exp(y * y / 2) * _ROOT_2PI,
    "polygamma": lambda x, y, n: _special("polygamma", x, n + 1),
    "zeta": lambda x, y, s: _special("zeta", x, s + 1) * x.device.send(np.asarray(-s, x.dtype)),
}


class Special(FunctionNode):
    """``scipy.special.<name>(*leading, x)``, where only ``x`` has a gradient."""

    def __init__(self, name: str, *leading: Any) -> None:
        self.name, self.leading = name, leading

    @property
    def label(self) -> str:
        return self.name

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_inputs((0,))
        self.retain_outputs((0,))
        routine = getattr(require("scipy.special", f"chainer.functions' {self.name}"), self.name)
        y = routine(*self.leading, HOST.send(x).astype(FLOAT64))
        return (device_of(x).send(np.asarray(y, x.dtype)),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (x,), (y,) = self.get_retained_inputs(), self.get_retained_outputs()
        return (F.sum_to(grads[0] * _SLOPES[self.name](x, y, *self.leading), x.shape),)


def _special(name: str, x: Variable, *leading: Any) -> Variable:
    return with_dtype(Special(name, *leading).apply((widened(x),))[0], x.dtype)


def _constant(value: Any) -> Array:
    return np.array(HOST.send(as_array(value)) if hasattr(value, "dtype") else value)


@public
def lgamma(x: Operand) -> Variable:
    """Returns ``log(abs(gamma(x)))``, elementwise."""
    return _special("gammaln", floating("lgamma", "x", x))


@public
def digamma(x: Operand) -> Variable:
    """Returns the derivative of `lgamma`, elementwise."""
    return _special("digamma", floating("digamma", "x", x))


@public
def polygamma(n: Operand, x: Operand) -> Variable:
    """Returns the ``n``-th derivative of `digamma`. The integers ``n`` broadcast with ``x``."""
    n, x = integral("polygamma", "n", n), floating("polygamma", "x", x)
    return _special("polygamma", x, _constant(n))


@public
def zeta(x: Any, q: Operand) -> Variable:
    """Returns Hurwitz's ``sum((k + q) ** -x)`` over k from 0. Only ``q`` has a gradient."""
    return _special("zeta", floating("zeta", "q", q), _constant(x))


@public
def erfinv(x: Operand) -> Variable:
    """Returns the inverse of ``erf``, elementwise."""
    return _special("erfinv", floating("erfinv", "x", x))


@public
def erfcinv(x: Operand) -> Variable:
    """Returns the inverse of ``erfc``, elementwise."""
    return _special("erfcinv", floating("erfcinv", "x", x))


@public
def erfcx(x: Operand) -> Variable:
    """Returns ``exp(x ** 2) * erfc(x)``, elementwise, without overflow for large ``x``."""
    return _special("erfcx", floating("erfcx", "x", x))


@public
def ndtr(x: Operand) -> Variable:
    """Returns the standard normal distribution function, elementwise."""
    x = floating("ndtr", "x", x)
    return with_dtype(F.erfc(widened(x) / -_ROOT_2) / 2, x.dtype)


@public
def log_ndtr(x: Operand) -> Variable:
    """Returns the logarithm of `ndtr`, elementwise, which stays finite far out in the tail."""
    return _special("log_ndtr", floating("log_ndtr", "x", x))


@public
def ndtri(x: Operand) -> Variable:
    """Returns the inverse of `ndtr`, elementwise."""
    return _special("ndtri", floating("ndtri", "x", x))


class Cholesky(FunctionNode):
    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_outputs((0,))
        return (device_of(inputs[0]).send(np.linalg.cholesky(HOST.send(inputs[0]))),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        # Murray (2016), equation 10, made symmetric as the input is.
        (y,), (gy,) = self.get_retained_outputs(), grads
        lower = y.device.send((np.tri(len(y)) - np.eye(len(y)) / 2).astype(y.dtype))
        inverse = F.inv(y)
        half = inverse.T @ (y.T @ gy * lower) @ inverse
        return ((half + half.T) / 2,)


@public
def cholesky(a: Operand) -> Variable:
    """Returns the lower triangular ``L`` with ``L @ L.T == a``, for a positive definite (N, N)."""
    a = floating("cholesky", "a", a)
    need("cholesky", a.ndim == 2 and a.shape[0] == a.shape[1], "a of shape (N, N)", a=a)
    return with_dtype(Cholesky().apply((widened(a),))[0], a.dtype)
