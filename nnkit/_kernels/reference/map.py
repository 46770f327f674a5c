"""The general elementwise kernel, and copies between any two memory orders."""

from typing import Any

import numpy as np

from nnkit._base.arrays import Array, array_module, widen
from nnkit._kernels.formula import Formula
from nnkit._kernels.registry import kernel


@kernel
def evaluate(x: Array, formula: Formula, *others: Any) -> Array:
    """Returns ``formula(xp, x, *others)`` in the dtype of ``x``; float16 is computed in float32.

    The others are Python numbers, or arrays that broadcast with ``x`` and hold its dtype or bools.
    A formula is compiled at its first use, so define it once and pass what varies as an operand.
    """
    xp = array_module(x)
    operands = [each if isinstance(each, int | float) else widen(each) for each in (x, *others)]
    with np.errstate(all="ignore"):  # no device warns of an infinity or a NaN
        return xp.asarray(formula(xp, *operands)).astype(x.dtype, copy=False)


@kernel
def assign(target: Array, source: Array) -> None:
    """Does ``target[...] = source``, for arrays that do not overlap."""
    target[...] = source


@kernel
def accumulate(target: Array, source: Array) -> None:
    """Does ``target += source``, for arrays that do not overlap."""
    target += source


@kernel
def copy(x: Array) -> Array:
    """Returns a copy without gaps, in the memory order of ``x``."""
    return x.copy("K")


@kernel
def concatenate(first: Array, axis: int, *others: Array) -> Array:
    """Joins arrays of one dtype along ``axis`` >= 0, in the memory order that they share."""
    return array_module(first).concatenate((first, *others), axis)
