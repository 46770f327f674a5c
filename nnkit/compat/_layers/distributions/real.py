"""Distributions that are shifted and scaled noise, so their samples carry gradients."""

import math
import warnings
from typing import Any

import numpy as np

from nnkit import functions as F
from nnkit._base.devices import using_device
from nnkit.compat._functions.special import log_ndtr, ndtr, ndtri
from nnkit.compat._layers.distributions.base import Family, filled, only_where
from nnkit.compat._members import Computed
from nnkit.compat._registry import provides
from nnkit.core import Variable
from nnkit.functions._arguments import floating
from nnkit.functions._op import Operand

LOG_SQRT_2PI = math.log(2 * math.pi) / 2


class _Shifted(Family):
    """``loc + scale * noise``. A subclass gives the density of the noise, and how to draw it."""

    loc: Any
    scale: Any
    _names: tuple[str, ...] = ("loc", "scale")
    _support = "real"
    _noise: str  # a method of ``xp.random``

    def __init__(self, loc: Operand, scale: Operand) -> None:
        self._take(loc=loc, scale=scale)

    log_scale = Computed(lambda self: F.log(self.scale))

    def _standardized(self, x: Operand) -> Variable:
        return (self._point(x) - self.loc) / self.scale

    def _log_density(self, z: Variable) -> Variable:
        raise NotImplementedError

    def log_prob(self, x: Operand) -> Variable:
        return self._log_density(self._standardized(x)) - self.log_scale

    def sample_n(self, n: int) -> Variable:
        return self.loc + self.scale * self._draw(n, self._noise)


@provides("distributions.Normal")
class Normal(_Shifted):
    """Has the mean ``loc``, and either the deviation ``scale`` or its logarithm."""

    _noise = "standard_normal"

    def __init__(self, loc: Operand, scale: Any = None, *, log_scale: Any = None) -> None:
        self._either(scale=scale, log_scale=log_scale)
        self._take(loc=loc, scale=scale, log_scale=log_scale)

    scale = Computed(lambda self: F.exp(self.log_scale))
    mean = property(lambda self: self.loc)
    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale**2)
    entropy = property(lambda self: self.log_scale + (LOG_SQRT_2PI + 0.5))

    def _log_density(self, z: Variable) -> Variable:
        return -0.5 * z**2 - LOG_SQRT_2PI

    def cdf(self, x: Operand) -> Variable:
        return ndtr(self._standardized(x))

    def icdf(self, x: Operand) -> Variable:
        return self.loc + self.scale * ndtri(self._point(x))

    def log_cdf(self, x: Operand) -> Variable:
        return log_ndtr(self._standardized(x))

    def survival_function(self, x: Operand) -> Variable:
        return ndtr(-self._standardized(x))

    def log_survival_function(self, x: Operand) -> Variable:
        return log_ndtr(-self._standardized(x))


@provides("distributions.cauchy._cauchy_icdf")
def _cauchy_icdf(p: Operand) -> Variable:
    return F.tan((floating("icdf", "x", p) - 0.5) * math.pi)


@provides("distributions.Cauchy")
class Cauchy(_Shifted):
    """Has the density 1 / (pi * scale * (1 + z ** 2)), where z = (x - loc) / scale."""

    _noise = "standard_cauchy"

    def _moment(self) -> Variable:
        warnings.warn("Cauchy: the mean and variance are undefined, so NaN.", RuntimeWarning, 2)
        return Variable(filled(self.loc, math.nan))

    mean = variance = property(_moment)
    entropy = property(lambda self: self.log_scale + math.log(4 * math.pi))

    def _log_density(self, z: Variable) -> Variable:
        return -F.log1p(z**2) - math.log(math.pi)

    def cdf(self, x: Operand) -> Variable:
        return F.arctan(self._standardized(x)) / math.pi + 0.5

    def icdf(self, x: Operand) -> Variable:
        return self.loc + self.scale * _cauchy_icdf(self._point(x))


@provides("distributions.Gumbel")
class Gumbel(_Shifted):
    """Has the density exp(-z - exp(-z)) / scale, where z = (x - loc) / scale."""

    _noise = "gumbel"

    mean = property(lambda self: self.loc + np.euler_gamma * self.scale)
    variance = property(lambda self: (math.pi * self.scale) ** 2 / 6)
    entropy = property(lambda self: self.log_scale + (np.euler_gamma + 1))

    def _log_density(self, z: Variable) -> Variable:
        return -z - F.exp(-z)


def _side(z: Variable) -> Variable:
    """The constant -1 or 1. Since it is never 0, ``z * side`` has a slope at 0, unlike ``abs``."""
    return only_where(z.array >= 0, Variable(filled(z, 1), requires_grad=False), -1)


@provides("distributions.laplace._laplace_cdf")
def _laplace_cdf(z: Operand) -> Variable:
    z = floating("cdf", "x", z)
    side = _side(z)
    return (1 + side) / 2 - side * F.exp(-side * z) / 2


@provides("distributions.laplace._laplace_icdf")
def _laplace_icdf(p: Operand) -> Variable:
    p = floating("icdf", "x", p)
    side = _side(p - 0.5)
    return -side * F.log(1 + side - 2 * side * p)


@provides("distributions.Laplace")
class Laplace(_Shifted):
    """Has the density exp(-abs(x - loc) / scale) / (2 * scale)."""

    _noise = "laplace"

    mean = mode = property(lambda self: self.loc)
    stddev = property(lambda self: math.sqrt(2) * self.scale)
    variance = property(lambda self: 2 * self.scale**2)
    entropy = property(lambda self: self.log_scale + (1 + math.log(2)))

    def _log_density(self, z: Variable) -> Variable:
        return -abs(z) - math.log(2)

    def cdf(self, x: Operand) -> Variable:
        return _laplace_cdf(self._standardized(x))

    def icdf(self, x: Operand) -> Variable:
        return self.loc + self.scale * _laplace_icdf(self._point(x))


@provides("distributions.Uniform")
class Uniform(_Shifted):
    """Is flat from ``low`` to ``high``, or from ``loc`` to ``loc + scale``."""

    _noise = "uniform"
    _support = "[low, high]"

    def __init__(
        self, *, low: Any = None, high: Any = None, loc: Any = None, scale: Any = None
    ) -> None:
        given = {"low": low, "high": high, "loc": loc, "scale": scale}
        self._names = tuple(name for name, value in given.items() if value is not None)
        if self._names not in (("low", "high"), ("loc", "scale")):
            raise ValueError("Uniform: give either low and high, or loc and scale.")
        self._take(**given)

    low = Computed(lambda self: self.loc)
    high = Computed(lambda self: self.loc + self.scale)
    loc = Computed(lambda self: self.low)
    scale = Computed(lambda self: self.high - self.low)
    mean = property(lambda self: (self.low + self.high) / 2)
    variance = property(lambda self: self.scale**2 / 12)
    entropy = property(lambda self: self.log_scale)

    def log_prob(self, x: Operand) -> Variable:
        at = self._point(x).array
        return only_where((self.low.array <= at) & (at <= self.high.array), -self.entropy, -np.inf)

    def cdf(self, x: Operand) -> Variable:
        return F.clip(self._standardized(x), 0.0, 1.0)

    def icdf(self, x: Operand) -> Variable:
        return self.loc + self.scale * self._point(x)


@provides("distributions.multivariate_normal._triangular_inv")
def triangular_inv(a: Operand, lower: bool = True) -> Variable:
    """Inverts each matrix of (..., d, d), reading only one triangle."""
    a = floating("MultivariateNormal", "scale_tril", a)
    d = a.shape[-1]
    with using_device(a.device):
        mask = a.xp.tri(d, dtype=bool)
    mask = mask if lower else mask.T
    inverse = F.batch_inv(F.reshape(only_where(mask, a, 0), (-1, d, d)))
    return only_where(mask, F.reshape(inverse, a.shape), 0)


@provides("distributions.MultivariateNormal")
class MultivariateNormal(Family):
    """Has the mean ``loc``, (..., d), and the covariance L L^T for L = ``scale_tril``."""

    loc: Variable
    scale_tril: Variable
    _names = ("loc", "scale_tril")
    _support = "real"
    _event_rank = 1

    def __init__(self, loc: Operand, *, scale_tril: Any = None) -> None:
        if scale_tril is None:
            raise ValueError("MultivariateNormal: give scale_tril, of shape (..., d, d).")
        self._take(loc=loc, scale_tril=scale_tril)

    d = property(lambda self: self.scale_tril.shape[-1])
    mean = property(lambda self: self.loc)
    covariance = property(lambda self: F.matmul(self.scale_tril, self.scale_tril, transb=True))
    variance = property(lambda self: F.sum(self.scale_tril**2, -1))
    entropy = property(lambda self: self._log_det + self.d * (LOG_SQRT_2PI + 0.5))

    @property
    def _log_det(self) -> Variable:
        return F.sum(F.log(abs(F.diagonal(self.scale_tril, 0, -2, -1))), -1)

    def log_prob(self, x: Operand) -> Variable:
        z = _times(triangular_inv(self.scale_tril), self._point(x) - self.loc)
        return -0.5 * F.sum(z**2, -1) - self._log_det - self.d * LOG_SQRT_2PI

    def sample_n(self, n: int) -> Variable:
        return self.loc + _times(self.scale_tril, self._draw(n, "standard_normal"))


def _times(matrices: Variable, vectors: Variable) -> Variable:
    """(..., d, d) and (..., d) -> (..., d), where the leading axes broadcast."""
    return F.matmul(matrices, vectors[..., None])[..., 0]
