"""What all distributions share, and the one that is made of another."""

import math
from typing import Any

from nnkit import functions as F
from nnkit._base.arrays import Array, Shape
from nnkit._base.devices import using_device
from nnkit._base.numbers import integer, integers
from nnkit.compat._registry import provides
from nnkit.core import Variable
from nnkit.core.cuda import get_array_module
from nnkit.functions._arguments import floating, variable
from nnkit.functions._op import Operand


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


class Family(Distribution):
    """A built-in distribution. The first of its parameters gives its shapes, dtype and device."""

    _names: tuple[str, ...]  # of the parameters
    _support: str
    _event_rank = 0

    def _take(self, **given: Any) -> None:
        """Keeps the parameters as Variables. A subclass computes one that is None on demand."""
        for name, value in given.items():
            if value is not None:
                setattr(self, name, floating(type(self).__name__, name, value))
        self._first: Variable = next(vars(self)[n] for n in given if n in vars(self))

    def _either(self, **given: Any) -> None:
        if sum(value is not None for value in given.values()) != 1:
            raise ValueError(f"{type(self).__name__}: give either {' or '.join(given)}.")

    params = property(lambda self: {name: getattr(self, name) for name in self._names})
    support = property(lambda self: self._support)
    batch_shape = property(lambda self: self._first.shape[: self._first.ndim - self._event_rank])
    event_shape = property(lambda self: self._first.shape[self._first.ndim - self._event_rank :])
    stddev = property(lambda self: F.sqrt(self.variance))

    def _point(self, x: Any) -> Variable:
        """Returns a number, array or Variable as a Variable of the parameters' dtype."""
        if isinstance(x, int | float):
            x = filled(self._first, x, ())
        x = variable(type(self).__name__, "x", x)
        return x if x.dtype == self._first.dtype else F.cast(x, self._first.dtype)

    def _draw(self, n: int, method: str, *params: Any) -> Variable:
        """(n, *shape) from a method of ``xp.random``. No gradient reaches ``params``."""
        first, arrays = self._first, [getattr(each, "array", each) for each in params]
        with using_device(first.device):
            draws = getattr(first.xp.random, method)(*arrays, size=(n, *first.shape))
            return Variable(draws.astype(first.dtype), requires_grad=False)

    def _draw_by_row(self, draw: Any, rows: Variable) -> Array:
        """Stacks ``draw(random, row)``, which is (n, ...), as (n, *batch_shape, ...)."""
        with using_device(rows.device):
            parts = [draw(rows.xp.random, row) for row in rows.array.reshape(-1, rows.shape[-1])]
            draws = rows.xp.stack(parts, axis=1)
        return draws.reshape(len(draws), *rows.shape[:-1], *draws.shape[2:])


def filled(like: Variable, value: float, shape: Shape | None = None) -> Array:
    with using_device(like.device):
        return like.xp.full(like.shape if shape is None else shape, value, like.dtype)


def only_where(condition: Operand, y: Variable, otherwise: float) -> Variable:
    condition, y = F.broadcast(condition, y)
    return F.where(condition, y, filled(y, otherwise))


@provides("distributions.utils._modified_xlogx")
def times_log(p: Operand) -> Variable:
    """p log p, which is 0 at 0."""
    p = floating("entropy", "p", p)
    return p * F.log(only_where(p.array != 0, p, 1))


def _of_inner(name: str) -> property:
    return property(lambda self: getattr(self.distribution, name))


def _joint(name: str, reduce: Any) -> Any:
    def method(self: Any, x: Operand) -> Variable:
        return reduce(getattr(self.distribution, name)(x), self._axes)

    return method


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
    params, support, xp = map(_of_inner, ("params", "support", "xp"))
    mean, mode, stddev, variance = map(_of_inner, ("mean", "mode", "stddev", "variance"))
    entropy = property(lambda self: F.sum(self.distribution.entropy, self._axes))
    _axes = property(lambda self: tuple(range(-self.reinterpreted_batch_ndims, 0)))

    prob, log_prob = _joint("prob", F.prod), _joint("log_prob", F.sum)
    cdf, log_cdf = _joint("cdf", F.prod), _joint("log_cdf", F.sum)
    survival_function = _joint("survival_function", F.prod)
    log_survival_function = _joint("log_survival_function", F.sum)
    perplexity = _joint("perplexity", F.prod)

    @property
    def covariance(self) -> Variable:
        """(*batch_shape, m * d, m * d), with the (d, d) covariances of the m parts as blocks."""
        inner = self.distribution.covariance
        d = inner.shape[-1]
        m = math.prod(self.event_shape) // d
        with using_device(inner.device):
            diagonal = inner.xp.eye(m, dtype=inner.dtype).reshape(m, 1, m, 1)
        blocks = F.reshape(inner, (*self.batch_shape, m, d, 1, d)) * diagonal
        return F.reshape(blocks, (*self.batch_shape, m * d, m * d))

    def icdf(self, x: Operand) -> Variable:
        raise RuntimeError("Independent: the cdf of several variables has no inverse.")

    def sample_n(self, n: int) -> Variable:
        return self.distribution.sample_n(n)
