"""The error function on float32 and float64 arrays, which NumPy lacks."""

import math
from collections.abc import Sequence

from nnkit._base.arrays import FLOAT32, FLOAT64, Array, array_module

FAR = 28.0  # exp(-FAR ** 2) is zero even in float64

# Chebyshev fits of (a + 3) * exp(a ** 2) * erfc(a) for a from 0 to FAR, as polynomials in
# (a - 3) / (a + 3), in which it is nearly flat. The highest power comes first.
_TAIL_FIT = {
    FLOAT32: (
        -0.000283944381, -0.000403221017, 0.00308577887, -0.0012885973, -0.0268596005, 0.119544636,
        -0.310460661, 0.590227017, -0.883394802, 1.07400692,
    ),
    FLOAT64: (
        -2.9899720844114534e-09, -1.3625838478763073e-09, 3.711758008722039e-08,
        4.2575172945714996e-08, -2.1584134251948163e-07, -4.011149500675881e-07,
        9.850187404535528e-07, 2.7593436512725854e-06, -4.742312628919742e-06,
        -1.746752460495402e-05, 3.0395933600042993e-05, 0.00010756056294457399,
        -0.000276777385409292, -0.000548309523208722, 0.0030340619426476403,
        -0.0012124166447237397, -0.0268272346202972, 0.11952776128820793, -0.3104672619007076,
        0.5902283571040834, -0.8833944531698822, 1.0740069070883398,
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
    shifted = a + 3
    return _polynomial(_TAIL_FIT[a.dtype], (a - 3) / shifted) / shifted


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
