"""Readers that take a deferred result into their own loop, so that it is not written first."""

import math
from typing import Any

from numpy import ndarray

from nnkit._base.arrays import Shape
from nnkit._kernels import formula as formulas
from nnkit._kernels import fusion
from nnkit.core.deferral import Deferred, Steps, as_chain, collect, computed_with, read_elsewhere

# The usual last steps before a sum. None is dear, and backward needs none of their results.
_TERMS = {formulas.subtract, formulas.multiply, formulas.square, formulas.absolute}


def summed(y: Any, shape: Shape, scale: float = 1.0, is_needed: bool = False) -> ndarray | None:
    """Returns a waiting result summed to a shape of its rank, or None. The same pass writes the
    result itself if it ``is_needed``, or if it would be dear to compute again."""
    steps: Steps = {}
    if type(y) is not Deferred or y.known() is not None or not collect(y, steps):
        return None
    is_needed = is_needed or not (y.is_light or y.is_gradient or y.formula in _TERMS)
    shared = read_elsewhere(steps) + [y] * is_needed
    return computed_with(y, shared, steps, fusion.Sum(shape, scale))


def concatenated(parts: list, axis: int) -> ndarray | None:
    """Computes deferred gradients straight into their concatenation, or returns None."""
    passes = []
    for y in parts:
        steps: Steps = {}
        if type(y) is not Deferred or not (y.is_gradient and collect(y, steps)):
            return None
        if read_elsewhere(steps):
            return None
        passes.append((*as_chain(steps), y.shape))
    return fusion.run_joined(passes, axis)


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
