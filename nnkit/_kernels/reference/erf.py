"""The error function on float32 and float64 arrays, which NumPy lacks."""

import math
from collections.abc import Sequence

from nnkit._base.arrays import FLOAT32, FLOAT64, Array, array_module

FAR = 28.0  # exp(-FAR ** 2) is zero even in float64

# Rational minimax fits of exp(a ** 2) * erfc(a) for a from 0 to FAR, whose relative errors are 2e-8
# and 5e-17. The highest power comes first. No coefficient is negative, so nothing cancels.
_TAIL_FIT = {
    FLOAT32: (
        (0.0394463682, 0.260005757, 0.795046375, 1.29758566, 1),
        (0.0699167629, 0.460854865, 1.44397765, 2.53243330, 2.42596610, 1),
    ),
    FLOAT64: (
        (
            6.276550095286412e-05, 0.001193158852986937, 0.01110565851452206, 0.06547508753978493,
            0.2674194603059494, 0.7819882618677174, 1.637358282184922, 2.3768489552491614,
            2.1920114471372907, 1,
        ),
        (
            0.00011124895386823424, 0.0021148190036720453, 0.019739891680940074,
            0.11710898042640316, 0.483775164692268, 1.4430064167900833, 3.129434211806083,
            4.850480757355366, 5.123508550969449, 3.3203906142327937, 1,
        ),
    ),
}  # fmt: skip

# The Taylor series of erf(x) / x in x ** 2, long enough for |x| up to 0.5.
_SERIES = {
    dtype: [
        2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1))
        for n in reversed(range(terms))
    ]
    for dtype, terms in ((FLOAT32, 6), (FLOAT64, 12))
}


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    total = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    total += coefficients[-1]
    return total


def scaled_erfc(a: Array) -> Array:
    """Returns ``exp(a ** 2) * erfc(a)``, for ``a`` from 0 to ``FAR``."""
    numerator, denominator = _TAIL_FIT[a.dtype]
    return _polynomial(numerator, a) / _polynomial(denominator, a)


def _tail(x: Array) -> Array:
    """Returns ``erfc(|x|)``."""
    xp = array_module(x)
    a = xp.minimum(abs(x), FAR)
    # exp would magnify the rounding of a * a, so split off a part whose square is exact.
    head = xp.floor(a * 128) / 128
    return scaled_erfc(a) * xp.exp((head - a) * (head + a)) * xp.exp(-head * head)


def erfc(x: Array) -> Array:
    tail = _tail(x)
    return array_module(x).where(x < 0, 2 - tail, tail)


def erf(x: Array) -> Array:
    xp = array_module(x)
    small = xp.clip(x, -0.5, 0.5)  # where 1 - erfc(x) would cancel
    series = small * _polynomial(_SERIES[x.dtype], small * small)
    return xp.where(small == x, series, xp.copysign(1 - _tail(x), x))
