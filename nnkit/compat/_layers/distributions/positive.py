"""Continuous distributions of positive numbers."""

import math

from nnkit import functions as F
from nnkit.compat._functions.special import digamma, lgamma
from nnkit.compat._layers.distributions.base import Family, only_where
from nnkit.compat._layers.distributions.real import Normal
from nnkit.compat._registry import provides
from nnkit.core import Variable
from nnkit.functions._op import Operand


@provides("distributions.Exponential")
class Exponential(Family):
    """Has the density lam * exp(-lam * x). Samples carry gradients."""

    lam: Variable
    _names = ("lam",)
    _support = "positive"

    def __init__(self, lam: Operand) -> None:
        self._take(lam=lam)

    mean = property(lambda self: 1 / self.lam)
    variance = property(lambda self: self.lam**-2)
    entropy = property(lambda self: 1 - F.log(self.lam))

    def log_prob(self, x: Operand) -> Variable:
        x = self._point(x)
        return only_where(x.array >= 0, F.log(self.lam) - self.lam * x, -math.inf)

    def cdf(self, x: Operand) -> Variable:
        return -F.expm1(-self.lam * self._point(x))

    def icdf(self, x: Operand) -> Variable:
        return -F.log1p(-self._point(x)) / self.lam

    def sample_n(self, n: int) -> Variable:
        return self._draw(n, "standard_exponential") / self.lam


@provides("distributions.Gamma")
class Gamma(Family):
    """Has the shape ``k`` and the scale ``theta``. Samples carry gradients to ``theta``."""

    k: Variable
    theta: Variable
    _names = ("k", "theta")
    _support = "positive"

    def __init__(self, k: Operand, theta: Operand) -> None:
        self._take(k=k, theta=theta)

    mean = property(lambda self: self.k * self.theta)
    variance = property(lambda self: self.k * self.theta**2)

    @property
    def entropy(self) -> Variable:
        return self.k + F.log(self.theta) + lgamma(self.k) + (1 - self.k) * digamma(self.k)

    def log_prob(self, x: Operand) -> Variable:
        x, k, theta = self._point(x), self.k, self.theta
        return (k - 1) * F.log(x) - x / theta - lgamma(k) - k * F.log(theta)

    def sample_n(self, n: int) -> Variable:
        return self.theta * self._draw(n, "gamma", self.k)


@provides("distributions.Chisquare")
class Chisquare(Family):
    """Is that of a sum of ``k`` squares of standard normal numbers."""

    k: Variable
    _names = ("k",)
    _support = "positive"

    def __init__(self, k: Operand) -> None:
        self._take(k=k)

    _gamma = property(lambda self: Gamma(self.k / 2, self._point(2)))
    mean = property(lambda self: self.k)
    variance = property(lambda self: 2 * self.k)
    entropy = property(lambda self: self._gamma.entropy)

    def log_prob(self, x: Operand) -> Variable:
        return self._gamma.log_prob(x)

    def sample_n(self, n: int) -> Variable:
        return self._draw(n, "chisquare", self.k)


@provides("distributions.LogNormal")
class LogNormal(Family):
    """Is that of exp(x) for a normal x. Samples carry gradients."""

    mu: Variable
    sigma: Variable
    _names = ("mu", "sigma")
    _support = "positive"

    def __init__(self, mu: Operand, sigma: Operand) -> None:
        self._take(mu=mu, sigma=sigma)

    _normal = property(lambda self: Normal(self.mu, self.sigma))
    mean = property(lambda self: F.exp(self.mu + self.sigma**2 / 2))
    variance = property(lambda self: self.mean**2 * F.expm1(self.sigma**2))
    entropy = property(lambda self: self._normal.entropy + self.mu)

    def log_prob(self, x: Operand) -> Variable:
        log_x = F.log(self._point(x))
        return self._normal.log_prob(log_x) - log_x

    def sample_n(self, n: int) -> Variable:
        return F.exp(self._normal.sample_n(n))


@provides("distributions.Pareto")
class Pareto(Family):
    """Has the density alpha * scale ** alpha / x ** (alpha + 1), from ``scale`` on."""

    scale: Variable
    alpha: Variable
    _names = ("scale", "alpha")
    _support = "[scale, inf]"

    def __init__(self, scale: Operand, alpha: Operand) -> None:
        self._take(scale=scale, alpha=alpha)

    entropy = property(lambda self: F.log(self.scale / self.alpha) + 1 / self.alpha + 1)

    @property
    def mean(self) -> Variable:
        alpha = self.alpha
        return only_where(alpha.array > 1, self.scale * alpha / (alpha - 1), math.inf)

    @property
    def variance(self) -> Variable:
        alpha = self.alpha
        finite = (self.scale / (alpha - 1)) ** 2 * alpha / (alpha - 2)
        return only_where(alpha.array > 2, finite, math.inf)

    def log_prob(self, x: Operand) -> Variable:
        x, alpha = self._point(x), self.alpha
        inside = F.log(alpha) + alpha * F.log(self.scale) - (alpha + 1) * F.log(x)
        return only_where(x.array >= self.scale.array, inside, -math.inf)

    def sample_n(self, n: int) -> Variable:
        return self.scale * (self._draw(n, "pareto", self.alpha) + 1)


@provides("distributions.Beta")
class Beta(Family):
    """Has a density in proportion to x ** (a - 1) * (1 - x) ** (b - 1)."""

    a: Variable
    b: Variable
    _names = ("a", "b")
    _support = "[0, 1]"

    def __init__(self, a: Operand, b: Operand) -> None:
        self._take(a=a, b=b)

    _dirichlet = property(lambda self: Dirichlet(F.stack(F.broadcast(self.a, self.b), -1)))
    mean = property(lambda self: self.a / (self.a + self.b))
    variance = property(lambda self: self._dirichlet.variance[..., 0])
    entropy = property(lambda self: self._dirichlet.entropy)

    def log_prob(self, x: Operand) -> Variable:
        x = self._point(x)
        inside = (self.a - 1) * F.log(x) + (self.b - 1) * F.log1p(-x) - self._dirichlet._log_beta
        return only_where((x.array >= 0) & (x.array <= 1), inside, -math.inf)

    def sample_n(self, n: int) -> Variable:
        return self._draw(n, "beta", self.a, self.b)


@provides("distributions.Dirichlet")
class Dirichlet(Family):
    """Gives shares that sum to 1, with a density in proportion to prod(x ** (alpha - 1))."""

    alpha: Variable
    _names = ("alpha",)
    _support = "[0, 1]"
    _event_rank = 1

    def __init__(self, alpha: Operand) -> None:
        self._take(alpha=alpha)

    alpha0 = property(lambda self: F.sum(self.alpha, -1))
    mean = property(lambda self: self.alpha / self.alpha0[..., None])
    entropy = property(lambda self: self._log_beta - F.sum((self.alpha - 1) * self._mean_log, -1))
    _log_beta = property(lambda self: F.sum(lgamma(self.alpha), -1) - lgamma(self.alpha0))
    _mean_log = property(lambda self: digamma(self.alpha) - digamma(self.alpha0)[..., None])

    @property
    def variance(self) -> Variable:
        total = self.alpha0[..., None]
        return self.mean * (total - self.alpha) / (total * (total + 1))

    def log_prob(self, x: Operand) -> Variable:
        return F.sum((self.alpha - 1) * F.log(self._point(x)), -1) - self._log_beta

    def sample_n(self, n: int) -> Variable:
        draws = self._draw_by_row(lambda random, row: random.dirichlet(row, n), self.alpha)
        return self._point(draws)
