"""The general elementwise kernel, and copies between any two memory orders."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit._base.arrays import Array, Shape, array_module, widen
from nnkit._kernels.formula import Formula
from nnkit._kernels.reference.reduction import scaled_sum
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
def predicate(x: Array, name: str, *others: Array) -> Array:
    """Returns the bools of NumPy's comparison or logical function of that name."""
    xp = array_module(x)
    return xp.asarray(getattr(xp, name)(x, *others))


@functools.lru_cache(maxsize=1024)
def summed_axes(ndim: int, shape: Shape) -> tuple[int, ...]:
    """Returns the axes along which ``shape`` is broadcast to ``ndim`` axes, or may be."""
    return tuple(i for i, size in enumerate((1,) * (ndim - len(shape)) + shape) if size == 1)


def broadcast_to(x: Array, shape: Shape) -> Array:
    """Returns a read-only view. NumPy's own function takes several times as long."""
    if type(x) is not np.ndarray or not (x.flags.c_contiguous and x.size):
        return array_module(x).broadcast_to(x, shape)
    own = [stride if size > 1 else 0 for size, stride in zip(x.shape, x.strides)]
    view = np.ndarray(shape, x.dtype, x, 0, [0] * (len(shape) - x.ndim) + own)
    view.flags.writeable = False
    return view


def cut(x: Array, axis: int, lengths: Sequence[int]) -> list[Array]:
    """Returns views of consecutive parts along ``axis`` >= 0."""
    before, bounds = (slice(None),) * axis, itertools.accumulate(lengths, initial=0)
    return [x[(*before, slice(start, stop))] for start, stop in itertools.pairwise(bounds)]


def _wide_value(x: Array, formula: Formula, others: tuple) -> Array:
    wide = [each if isinstance(each, int | float) else widen(each) for each in others]
    return evaluate(widen(x), formula, *wide)


@kernel
def evaluate_several(
    x: Array, formulas: tuple[Formula, ...], shapes: tuple[Shape, ...], *others: Any
) -> tuple[Array, ...]:
    """Returns ``evaluate`` of up to four formulas, each summed to its shape.

    A formula's value has the shape that all the operands broadcast to, and so do the ``shapes``.
    """
    arrays = [each for each in (x, *others) if not isinstance(each, int | float)]
    whole, xp = np.broadcast_shapes(*[each.shape for each in arrays]), array_module(x)
    results = []
    for formula, shape in zip(formulas, shapes):
        y = evaluate(x, formula, *others) if shape == whole else _wide_value(x, formula, others)
        if y.shape != whole or any(y is each for each in arrays):
            y = xp.broadcast_to(y, whole).copy()
        if shape != whole:
            axes = summed_axes(len(whole), shape)
            y = scaled_sum(y, axes, 1.0).reshape(shape).astype(x.dtype, copy=False)
        results.append(y)
    return tuple(results)


@kernel
def convert(x: Array, dtype: np.dtype) -> Array:
    """Returns a copy of that dtype, in the memory order of ``x``."""
    return x.astype(dtype)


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
