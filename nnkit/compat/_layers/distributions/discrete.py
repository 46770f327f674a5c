"""Distributions of whole numbers and of classes. Their samples carry no gradients."""

import math
from typing import Any

from nnkit import functions as F
from nnkit._base.arrays import Array
from nnkit._base.devices import using_device
from nnkit.compat._functions.special import lgamma
from nnkit.compat._layers.distributions.base import Distribution, Family, only_where, times_log
from nnkit.compat._members import Computed
from nnkit.compat._registry import provides
from nnkit.core import Variable
from nnkit.functions._arguments import variable
from nnkit.functions._op import Operand


@provides("distributions.Bernoulli")
class Bernoulli(Family):
    """Is 1 with the probability ``p``, or sigmoid(``logit``).

    With ``binary_check``, values other than 0 and 1 have no probability.
    """

    _names = ("logit",)
    _support = "{0, 1}"

    def __init__(self, p: Any = None, logit: Any = None, binary_check: bool = False) -> None:
        self._either(p=p, logit=logit)
        self._take(p=p, logit=logit)
        self.binary_check = binary_check

    p = Computed(lambda self: F.sigmoid(self.logit))
    logit = Computed(lambda self: F.log(self.p) - F.log1p(-self.p))
    mean = property(lambda self: self.p)
    variance = property(lambda self: self.p * (1 - self.p))
    entropy = property(lambda self: -times_log(self.p) - times_log(1 - self.p))

    def _checked(self, x: Variable, y: Variable, otherwise: float) -> Variable:
        if not self.binary_check:
            return y
        return only_where((x.array == 0) | (x.array == 1), y, otherwise)

    def log_prob(self, x: Operand) -> Variable:
        x, logit = self._point(x), self.logit
        # A term of weight 0 is left out, since its logarithm is infinite if p is 0 or 1.
        one = x * only_where((x.array != 0) | (logit.array > -math.inf), F.softplus(-logit), 0)
        zero = (1 - x) * only_where((x.array != 1) | (logit.array < math.inf), F.softplus(logit), 0)
        return self._checked(x, -one - zero, -math.inf)

    def prob(self, x: Operand) -> Variable:
        x, p = self._point(x), self.p
        return self._checked(x, x * p + (1 - x) * (1 - p), 0)

    def sample_n(self, n: int) -> Variable:
        p = self.p
        with using_device(p.device):
            return Variable(p.xp.random.binomial(1, p.array, (n, *p.shape)))


@provides("distributions.bernoulli._bernoulli_log_prob")
def _bernoulli_log_prob(logit: Operand, x: Operand, binary_check: bool = False) -> Variable:
    return Bernoulli(logit=logit, binary_check=binary_check).log_prob(x)


@provides("distributions.Geometric")
class Geometric(Family):
    """Counts the trials up to and including the first success, which has the probability ``p``."""

    p: Variable
    _names = ("p",)
    _support = "positive integer"

    def __init__(self, p: Operand) -> None:
        self._take(p=p)

    mean = property(lambda self: 1 / self.p)
    variance = property(lambda self: (1 - self.p) / self.p**2)

    def log_prob(self, x: Operand) -> Variable:
        return (self._point(x) - 1) * F.log1p(-self.p) + F.log(self.p)

    def sample_n(self, n: int) -> Variable:
        return self._draw(n, "geometric", self.p)


@provides("distributions.Poisson")
class Poisson(Family):
    """Counts independent events, of which there are ``lam`` on average."""

    lam: Variable
    _names = ("lam",)
    _support = "non negative integer"

    def __init__(self, lam: Operand) -> None:
        self._take(lam=lam)

    mean = variance = property(lambda self: self.lam)

    def log_prob(self, x: Operand) -> Variable:
        x = self._point(getattr(x, "array", x))
        return x * F.log(self.lam) - lgamma(x + 1) - self.lam

    def sample_n(self, n: int) -> Variable:
        return self._draw(n, "poisson", self.lam)


class _Classes(Family):
    """Picks a class, with the probabilities along the last axis of ``p``."""

    p: Any
    _names = ("p",)
    _event_rank = 1

    support = Distribution.support
    log_p = Computed(lambda self: F.log(self.p))
    entropy = property(lambda self: -F.sum(times_log(self.p), -1))

    def _choose(self, n: int) -> Array:
        """(n, *batch_shape) class numbers."""
        return self._draw_by_row(lambda random, p: random.choice(len(p), n, p=p), self.p)


@provides("distributions.Categorical")
class Categorical(_Classes):
    """Gives the number of a class, from either ``p`` or its softmax's input ``logit``."""

    logit: Variable

    def __init__(self, p: Any = None, *, logit: Any = None) -> None:
        self._either(p=p, logit=logit)
        self._take(p=p, logit=logit)

    p = Computed(lambda self: F.exp(self.log_p))
    event_shape = property(lambda self: ())

    @Computed
    def log_p(self: Any) -> Variable:
        return F.log_softmax(self.logit, -1) if "logit" in vars(self) else F.log(self.p)

    def log_prob(self, x: Operand) -> Variable:
        log_p = self.log_p
        with using_device(log_p.device):
            labels = variable("Categorical", "x", x).array.astype("int32")
            places = log_p.xp.ix_(*map(log_p.xp.arange, self.batch_shape))
        return log_p[(*places, labels)]

    def sample_n(self, n: int) -> Variable:
        return Variable(self._choose(n))


@provides("distributions.OneHotCategorical")
class OneHotCategorical(_Classes):
    """Gives a vector that is 1 for one class, and else 0."""

    def __init__(self, p: Operand) -> None:
        self._take(p=p)

    mean = property(lambda self: self.p)
    variance = property(lambda self: self.p * (1 - self.p))

    def log_prob(self, x: Operand) -> Variable:
        x, p = self._point(x), self.p
        return F.sum(x * F.log(only_where((x.array != 0) | (p.array != 0), p, 1)), -1)

    def sample_n(self, n: int) -> Variable:
        p = self.p
        with using_device(p.device):
            return self._point(self._choose(n)[..., None] == p.xp.arange(p.shape[-1]))
