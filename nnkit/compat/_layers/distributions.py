"""Probability distributions whose parameters are Variables."""

import math
from collections.abc import Callable
from typing import Any

from nnkit import functions as F
from nnkit._base.arrays import Shape
from nnkit._base.devices import using_device
from nnkit._base.numbers import integer, integers
from nnkit.compat._registry import provides
from nnkit.core import Variable
from nnkit.core.cuda import get_array_module
from nnkit.functions._arguments import floating, variable
from nnkit.functions._op import Operand

_LOG_SQRT_2PI = math.log(2 * math.pi) / 2
_DIVERGENCES: dict[tuple[type, type], Callable[[Any, Any], Variable]] = {}


def _undefined(self: Any, *args: Any) -> Any:
    raise NotImplementedError(f"{type(self).__name__} does not define this quantity.")


@provides("Distribution")
class Distribution:
    """A batch of distributions. A sample is (*sample_shape, *batch_shape, *event_shape)."""

    batch_shape = event_shape = params = support = property(_undefined)
    covariance = entropy = mean = mode = stddev = variance = property(_undefined)
    cdf = icdf = log_prob = sample_n = _undefined

    @property
    def xp(self) -> Any:
        return get_array_module(*self.params.values())

    def prob(self, x: Operand) -> Variable:
        return F.exp(self.log_prob(x))

    def perplexity(self, x: Operand) -> Variable:
        return 1 / self.prob(x)

    def log_cdf(self, x: Operand) -> Variable:
        return F.log(self.cdf(x))

    def survival_function(self, x: Operand) -> Variable:
        return 1 - self.cdf(x)

    def log_survival_function(self, x: Operand) -> Variable:
        return F.log(self.survival_function(x))

    def sample(self, sample_shape: Any = ()) -> Variable:
        shape = integers("sample", "sample_shape", sample_shape)
        draws = self.sample_n(math.prod(shape))
        return F.reshape(draws, (*shape, *self.batch_shape, *self.event_shape))


@provides("distributions.Normal")
class Normal(Distribution):
    """Has the mean ``loc``, and either ``scale`` or ``log_scale``. Samples carry gradients."""

    def __init__(self, loc: Operand, scale: Any = None, *, log_scale: Any = None) -> None:
        if (scale is None) == (log_scale is None):
            raise ValueError("Normal: give either scale or log_scale.")
        self.loc = floating("Normal", "loc", loc)
        self._scale = None if scale is None else floating("Normal", "scale", scale)
        self._log_scale = (
            log_scale if scale is not None else floating("Normal", "log_scale", log_scale)
        )

    @property
    def scale(self) -> Variable:
        return F.exp(self._log_scale) if self._scale is None else self._scale

    @property
    def log_scale(self) -> Variable:
        return self._log_scale if self._scale is None else F.log(self._scale)

    batch_shape = property(lambda self: self.loc.shape)
    event_shape = property(lambda self: ())
    params = property(lambda self: {"loc": self.loc, "scale": self.scale})
    support = property(lambda self: "real")
    mean = property(lambda self: self.loc)
    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale**2)
    entropy = property(lambda self: self.log_scale + (_LOG_SQRT_2PI + 0.5))

    def _standardized(self, x: Operand) -> Variable:
        return (x - self.loc) / self.scale

    def log_prob(self, x: Operand) -> Variable:
        return -0.5 * self._standardized(x) ** 2 - self.log_scale - _LOG_SQRT_2PI

    def cdf(self, x: Operand) -> Variable:
        return F.erfc(self._standardized(x) / -math.sqrt(2)) / 2

    def survival_function(self, x: Operand) -> Variable:
        return F.erfc(self._standardized(x) / math.sqrt(2)) / 2

    def sample_n(self, n: int) -> Variable:
        with using_device(self.loc.device):
            noise = self.loc.xp.random.standard_normal((n, *self.loc.shape))
            return self.loc + self.scale * noise.astype(self.loc.dtype)


@provides("distributions.Bernoulli")
class Bernoulli(Distribution):
    """Is 1 with the probability ``p``, or sigmoid(``logit``).

    With ``binary_check``, values other than 0 and 1 have no probability.
    """

    def __init__(self, p: Any = None, logit: Any = None, binary_check: bool = False) -> None:
        if (p is None) == (logit is None):
            raise ValueError("Bernoulli: give either p or logit.")
        self._p = None if p is None else floating("Bernoulli", "p", p)
        self._logit = logit if p is not None else floating("Bernoulli", "logit", logit)
        self.binary_check = binary_check

    @property
    def p(self) -> Variable:
        return F.sigmoid(self._logit) if self._p is None else self._p

    @property
    def logit(self) -> Variable:
        return self._logit if self._p is None else F.log(self._p) - F.log1p(-self._p)

    batch_shape = property(lambda self: self.p.shape)
    event_shape = property(lambda self: ())
    params = property(lambda self: {"logit": self.logit})
    support = property(lambda self: "{0, 1}")
    mean = property(lambda self: self.p)
    stddev = property(lambda self: F.sqrt(self.variance))
    variance = property(lambda self: self.p * (1 - self.p))
    entropy = property(lambda self: -_times_log(self.p) - _times_log(1 - self.p))

    def _checked(self, x: Variable, y: Variable, otherwise: float) -> Variable:
        if not self.binary_check:
            return y
        binary = y.xp.broadcast_to((x.array == 0) | (x.array == 1), y.shape)
        return F.where(binary, y, y.xp.full_like(y.array, otherwise))

    def log_prob(self, x: Operand) -> Variable:
        logit = self.logit
        x = F.cast(variable("log_prob", "x", x), logit.dtype)
        return self._checked(x, -x * F.softplus(-logit) - (1 - x) * F.softplus(logit), -math.inf)

    def prob(self, x: Operand) -> Variable:
        p = self.p
        x = F.cast(variable("prob", "x", x), p.dtype)
        return self._checked(x, x * p + (1 - x) * (1 - p), 0)

    def sample_n(self, n: int) -> Variable:
        p = self.p
        with using_device(p.device):
            return Variable(p.xp.random.binomial(1, p.array, (n, *p.shape)))


def _times_log(p: Variable) -> Variable:
    """p log p, which is 0 at 0."""
    return p * F.log(p + (p.array == 0).astype(p.dtype))


@provides("distributions.Independent")
class Independent(Distribution):
    """Treats the last batch axes of ``distribution``, by default all but one, as one event."""

    def __init__(self, distribution: Any, reinterpreted_batch_ndims: int | None = None) -> None:
        rank = len(distribution.batch_shape)
        ndims = max(rank - 1, 0) if reinterpreted_batch_ndims is None else reinterpreted_batch_ndims
        integer("Independent", "reinterpreted_batch_ndims", ndims, 0, rank)
        self.distribution, self.reinterpreted_batch_ndims = distribution, ndims
        self._batch_shape: Shape = distribution.batch_shape[: rank - ndims]
        self._event_shape = distribution.batch_shape[rank - ndims :] + distribution.event_shape

    batch_shape = property(lambda self: self._batch_shape)
    event_shape = property(lambda self: self._event_shape)
    params = property(lambda self: self.distribution.params)
    support = property(lambda self: self.distribution.support)
    mean = property(lambda self: self.distribution.mean)
    mode = property(lambda self: self.distribution.mode)
    stddev = property(lambda self: self.distribution.stddev)
    variance = property(lambda self: self.distribution.variance)
    entropy = property(lambda self: F.sum(self.distribution.entropy, self._axes))
    _axes = property(lambda self: tuple(range(-self.reinterpreted_batch_ndims, 0)))

    def log_prob(self, x: Operand) -> Variable:
        return F.sum(self.distribution.log_prob(x), self._axes)

    def prob(self, x: Operand) -> Variable:
        return F.prod(self.distribution.prob(x), self._axes)

    def cdf(self, x: Operand) -> Variable:
        return F.prod(self.distribution.cdf(x), self._axes)

    def log_cdf(self, x: Operand) -> Variable:
        return F.sum(self.distribution.log_cdf(x), self._axes)

    def sample_n(self, n: int) -> Variable:
        return self.distribution.sample_n(n)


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
        raise NotImplementedError(
            f"kl_divergence has no formula for {type(dist1).__name__} and "
            f"{type(dist2).__name__}. Add one with chainer.register_kl."
        )
    return divergence(dist1, dist2)


@register_kl(Normal, Normal)
def _between_normals(a: Normal, b: Normal) -> Variable:
    spread = (a.variance + (a.loc - b.loc) ** 2) / b.variance
    return b.log_scale - a.log_scale + (spread - 1) / 2


@register_kl(Bernoulli, Bernoulli)
def _between_bernoullis(a: Bernoulli, b: Bernoulli) -> Variable:
    return a.p * F.softplus(-b.logit) + (1 - a.p) * F.softplus(b.logit) - a.entropy


@register_kl(Independent, Independent)
def _between_independents(a: Independent, b: Independent) -> Variable:
    if (a.event_shape, a._axes) != (b.event_shape, b._axes):
        raise ValueError(f"kl_divergence: the events differ: {a.event_shape}, {b.event_shape}.")
    return F.sum(kl_divergence(a.distribution, b.distribution), a._axes)
