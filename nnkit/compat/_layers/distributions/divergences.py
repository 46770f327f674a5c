"""Kullback-Leibler divergences, between two distributions of one family."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit import functions as F
from nnkit.compat._functions.special import digamma, lgamma
from nnkit.compat._layers.distributions import discrete, positive, real
from nnkit.compat._layers.distributions.base import Distribution, Independent, only_where
from nnkit.compat._registry import provides
from nnkit.core import Variable

_DIVERGENCES: dict[tuple[type, type], Callable[[Any, Any], Variable]] = {}


class UnknownPair(NotImplementedError, KeyError):
    """Chainer's programs catch it as a KeyError."""

    __str__ = Exception.__str__


@provides("register_kl")
def register_kl(Dist1: type, Dist2: type) -> Callable[[Any], Any]:
    """Decorates the function that ``kl_divergence`` calls for these two classes."""

    def register(divergence: Any) -> Any:
        _DIVERGENCES[Dist1, Dist2] = divergence
        return divergence

    return register


@provides("kl_divergence")
def kl_divergence(dist1: Distribution, dist2: Distribution) -> Variable:
    """KL(dist1 || dist2), of shape ``batch_shape``."""
    if (divergence := _DIVERGENCES.get((type(dist1), type(dist2)))) is None:
        raise UnknownPair(
            f"kl_divergence has no formula for {type(dist1).__name__} and "
            f"{type(dist2).__name__}. Add one with chainer.register_kl."
        )
    return divergence(dist1, dist2)


@provides("cross_entropy")
def cross_entropy(dist1: Distribution, dist2: Distribution) -> Variable:
    """The mean of ``-dist2.log_prob`` under ``dist1``, of shape ``batch_shape``."""
    return dist1.entropy + kl_divergence(dist1, dist2)


def _between(family: type) -> Callable[[Any], Any]:
    return register_kl(family, family)


@_between(real.Normal)
def _normals(a: Any, b: Any) -> Variable:
    spread = (a.variance + (a.loc - b.loc) ** 2) / b.variance
    return b.log_scale - a.log_scale + (spread - 1) / 2


@_between(real.Gumbel)
def _gumbels(a: Any, b: Any) -> Variable:
    ratio, shift = a.scale / b.scale, (a.loc - b.loc) / b.scale
    tail = F.expm1(lgamma(ratio + 1) - shift)
    return np.euler_gamma * (ratio - 1) - F.log(ratio) + shift + tail


@_between(real.Laplace)
def _laplaces(a: Any, b: Any) -> Variable:
    ratio, gap = a.scale / b.scale, abs(a.loc - b.loc)
    return gap / b.scale + ratio * F.exp(-gap / a.scale) - F.log(ratio) - 1


@_between(real.Uniform)
def _uniforms(a: Any, b: Any) -> Variable:
    is_inside = (b.low.array <= a.low.array) & (a.high.array <= b.high.array)
    return only_where(is_inside, b.log_scale - a.log_scale, math.inf)


@_between(real.MultivariateNormal)
def _multivariate_normals(a: Any, b: Any) -> Variable:
    spread = F.sum(F.matmul(real.triangular_inv(b.scale_tril), a.scale_tril) ** 2, (-2, -1))
    return spread / 2 - b.log_prob(a.loc) - a.entropy


@_between(positive.Exponential)
def _exponentials(a: Any, b: Any) -> Variable:
    ratio = b.lam / a.lam
    return ratio - F.log(ratio) - 1


@_between(positive.Gamma)
def _gammas(a: Any, b: Any) -> Variable:
    ratio = a.theta / b.theta
    of_shapes = (a.k - b.k) * digamma(a.k) - lgamma(a.k) + lgamma(b.k)
    return of_shapes - b.k * F.log(ratio) + a.k * (ratio - 1)


@_between(positive.LogNormal)
def _log_normals(a: Any, b: Any) -> Variable:
    return _normals(a._normal, b._normal)


@_between(positive.Pareto)
def _paretos(a: Any, b: Any) -> Variable:
    ratio = b.alpha / a.alpha
    finite = b.alpha * F.log(a.scale / b.scale) + ratio - F.log(ratio) - 1
    return only_where(a.scale.array >= b.scale.array, finite, math.inf)


@_between(positive.Dirichlet)
def _dirichlets(a: Any, b: Any) -> Variable:
    return b._log_beta - a._log_beta + F.sum((a.alpha - b.alpha) * a._mean_log, -1)


@_between(positive.Beta)
def _betas(a: Any, b: Any) -> Variable:
    return _dirichlets(a._dirichlet, b._dirichlet)


@_between(discrete.Bernoulli)
def _bernoullis(a: Any, b: Any) -> Variable:
    return -b.log_prob(a.p) - a.entropy


@_between(discrete.Geometric)
def _geometrics(a: Any, b: Any) -> Variable:
    return (1 / a.p - 1) * (F.log1p(-a.p) - F.log1p(-b.p)) + F.log(a.p / b.p)


@_between(discrete.Poisson)
def _poissons(a: Any, b: Any) -> Variable:
    return a.lam * F.log(a.lam / b.lam) - a.lam + b.lam


@_between(discrete.Categorical)
@_between(discrete.OneHotCategorical)
def _classes(a: Any, b: Any) -> Variable:
    p = a.p
    return F.sum(p * only_where(p.array != 0, a.log_p - b.log_p, 0), -1)


@_between(Independent)
def _independents(a: Any, b: Any) -> Variable:
    if (a.event_shape, a._axes) != (b.event_shape, b._axes):
        raise ValueError(f"kl_divergence: the events differ: {a.event_shape}, {b.event_shape}.")
    return F.sum(kl_divergence(a.distribution, b.distribution), a._axes)
