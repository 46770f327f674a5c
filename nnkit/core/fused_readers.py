"""Readers that take a deferred result into their own loop, so that it is not written first."""

import functools
import math
from itertools import compress
from typing import Any

import numpy as np
from numpy import ndarray

from nnkit._base.arrays import FLOAT32, Shape
from nnkit._kernels import accumulate, fusion
from nnkit._kernels import formula as formulas
from nnkit.core.deferral import (
    ARITHMETIC,
    LEAST_TO_DEFER,
    Deferred,
    Steps,
    as_chain,
    collect,
    computed_with,
    forced,
    may_defer,
    read_elsewhere,
)

# A fused sum adds in another order. Totals are float64, so for float64 terms that would show.
SUMMED_DTYPES = (FLOAT32,)
_MOST_WORK = 10_000  # steps of NumPy's search for an element that two views share


def _steps_to(y: Any) -> Steps:
    """Returns the steps of a result that is waiting, and else none."""
    steps: Steps = {}
    return steps if type(y) is Deferred and y.known() is None and collect(y, steps) else {}


def _may_go_unwritten(y: Deferred) -> bool:
    """Tells whether another reader is unlikely, or would lose little by computing it again."""
    return y.is_light or y.is_gradient or y.formula in ARITHMETIC


def sums_as_it_computes(like: Any) -> bool:
    """Tells whether a formula of such an operand would now be deferred, and ``summed`` take it."""
    suits = type(like) in (ndarray, Deferred) and like.dtype in SUMMED_DTYPES
    return suits and like.size >= LEAST_TO_DEFER and may_defer()


def summed(y: Any, shape: Shape, scale: float = 1.0, is_needed: bool = False) -> ndarray | None:
    """Returns a waiting result summed to a shape of its rank, or None. The same pass writes the
    result itself if it ``is_needed``, or if it would be dear to compute again."""
    if y.dtype not in SUMMED_DTYPES or not (steps := _steps_to(y)):
        return None
    shared = read_elsewhere(steps)
    if is_needed or not _may_go_unwritten(y):
        shared.append(y)
    return computed_with(y, shared, steps, fusion.Sum(shape, scale))


def joins_by_rows(*operands: Any) -> bool:
    """Tells whether a formula along the last axis of these results is worth deferring."""
    if any([type(y) is Deferred and y.layer and y.known() is None for y in operands]):
        return False
    read = [x for y in operands for each in _steps_to(y).values() for x in each]
    known = [y.known() if type(y) is Deferred else y for y in operands]
    return fusion.reads_by_rows(read + known, operands[0].shape)


def _as_part(y: Any) -> fusion.Part:
    """Returns what writes a result into a larger one: its own steps, or else a copy."""
    steps = _steps_to(y)
    is_fused = steps and _may_go_unwritten(y) and not read_elsewhere(steps)
    part = fusion.part_of(*as_chain(steps)) if is_fused else None
    steps.clear()  # or these would count as other readers
    return part or fusion.copy_of(forced(y))


def concatenated(parts: list, axis: int) -> ndarray | None:
    """Computes deferred results straight into their concatenation with arrays, or returns None."""
    if Deferred not in map(type, parts) or not {Deferred, ndarray}.issuperset(map(type, parts)):
        return None
    return fusion.run_joined(list(map(_as_part, parts)), [y.shape for y in parts], axis)


def sum_into(total: ndarray, places: list[ndarray], terms: list) -> None:
    """Fills a new array with the sum of terms, which are at views of it and zero elsewhere. Those
    that meet no earlier one are computed straight into their place."""
    meets = functools.partial(np.may_share_memory, max_work=_MOST_WORK)  # type: ignore[arg-type]
    is_first = [not any([meets(a, b) for b in places[:i]]) for i, a in enumerate(places)]
    parts = list(map(_as_part, compress(terms, is_first)))
    fusion.run_placed(parts, list(compress(places, is_first)), total)
    for place, term, is_done in zip(places, terms, is_first):
        if not is_done:
            accumulate(place, forced(term))


def as_clipped_norm(y: Any) -> tuple[ndarray, fusion.clipped_norm.Factors] | None:
    """If ``y`` is a clip of a batch norm of an array, as the kernels of that name take it, returns
    that array and the factors."""
    if type(y) is not Deferred or y.formula not in (formulas.relu, formulas.clip):
        return None
    z, *limits = y.operands or (None,)
    if type(z) is not Deferred or z.formula is not formulas.normalize:
        return None
    x, *factors = z.operands or (None,)
    if type(x) is not ndarray or not fusion.clipped_norm.takes(x) or factors[0].size != x.shape[1]:
        return None
    (center, scale, shift), (low, high) = map(ndarray.ravel, factors), limits or (0.0, math.inf)
    return x, (center, scale, shift, low, high)


def unclipped(gy: Any, x: ndarray, center: ndarray) -> tuple[Any, Any] | None:
    """If ``gy`` is a clip's gradient, and that clip's input was ``x`` normalized about ``center``,
    returns the gradient of the clip's result, and the kernels that take it from there."""
    if type(gy) is not Deferred or gy.formula not in (formulas.relu_grad, formulas.clip_grad):
        return None
    if len(operands := gy.operands) < 2 or (found := as_clipped_norm(operands[0])) is None:
        return None
    source, (own_center, scale, shift, low, high) = found
    if source is not x or (tuple(operands[2:]) or (0.0, math.inf)) != (low, high):
        return None
    if own_center.tobytes() != center.tobytes():
        return None
    return operands[1], fusion.clipped_norm.Gradient(scale, shift, low, high)
