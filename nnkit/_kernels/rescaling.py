"""Keeps squares within their dtype's range, for functions that divide by a norm.

Such a function first computes as usual. Only if the squares are then out of range does it start
again on ``x * factor``, where the factor is a power of two and so changes no digit.
"""

import functools

import numpy as np

from nnkit._base.arrays import Array, array_module, is_gpu_array
from nnkit._base.devices import on_device_of


@functools.cache
def largest_square(dtype: np.dtype) -> float:
    """Sums of squares up to this, and down to its inverse, leave room for their gradients."""
    return 2.0 ** (np.finfo(dtype).maxexp * 5 // 8)


def rescaling(squares: Array, floor: float) -> Array | None:
    """Returns a factor for each sum of ``squares``, or None if all are in range.

    ``floor`` is what the caller adds to them. On a GPU this reads a number back.
    """
    xp, limit, number = array_module(squares), largest_square(squares.dtype), squares.dtype.type
    may_vanish = floor < 1 / limit
    with on_device_of(squares):
        if not squares.size or (
            squares.max() < limit and not (may_vanish and squares.min() < 1 / limit)
        ):
            return None
        factors = xp.where(squares < limit, number(1), number(1 / limit))
        return xp.where(squares < 1 / limit, number(limit), factors) if may_vanish else factors


def rescaling_on_host(squares: Array, floor: float) -> Array | None:
    """``rescaling`` for the fused norms, where looking would stall a GPU in every layer.

    There batch normalization makes a variance that overflows NaN, and the others rescale by
    themselves.
    """
    if is_gpu_array(squares):
        return None
    limit = largest_square(squares.dtype)
    # This runs in every step, and argmax is the quickest way to the largest, or to a NaN.
    is_usual = squares.size and floor * limit >= 1 and squares.item(squares.argmax()) < limit
    return None if is_usual else rescaling(squares, floor)


def rescaled_eps(eps: float, factors: Array) -> Array:
    """Returns ``eps * factors ** 2``, which stays positive if ``eps`` is."""
    least = np.finfo(factors.dtype).tiny if eps else 0
    return array_module(factors).maximum(factors * eps * factors, least)
