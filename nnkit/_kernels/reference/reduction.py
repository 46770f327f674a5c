"""Reductions over axes."""

from typing import Any

from nnkit._base.arrays import FLOAT64, Array, array_module
from nnkit._kernels.registry import kernel


def _accumulator(x: Array) -> Any:
    return x.dtype if x.dtype.kind in "iu" else FLOAT64  # which would round large integers


@kernel
def scaled_sum(x: Array, axes: tuple[int, ...], scale: float) -> Array:
    """Returns the sum over distinct ``axes``, which keep size 1, times ``scale``."""
    # NumPy sums pairwise only along the fastest axis; in float32 the others would drift.
    total = x.sum(axis=axes, dtype=_accumulator(x), keepdims=True)
    return array_module(x).asarray(total if scale == 1 else total * scale, x.dtype)


@kernel
def product(x: Array, axes: tuple[int, ...]) -> Array:
    """Returns the product over distinct ``axes``, which keep size 1."""
    total = x.prod(axis=axes, dtype=_accumulator(x), keepdims=True)
    return array_module(x).asarray(total, x.dtype)


@kernel
def extremum(x: Array, axes: tuple[int, ...], method: str) -> Array:
    """Returns the "max" or "min" over ``axes``, which are not empty and keep size 1. A NaN wins."""
    return array_module(x).asarray(getattr(x, method)(axis=axes, keepdims=True))


@kernel
def cumprod(x: Array, axis: int) -> Array:
    """Returns the running products along ``axis`` >= 0. Those of floats are made in float64."""
    return x.cumprod(axis, "f8" if x.dtype.kind == "f" else x.dtype).astype(x.dtype)


@kernel
def cumsum(x: Array, axis: int, reverse: bool) -> Array:
    """Returns the running sums along ``axis`` >= 0, from its start or from its end."""
    order = (slice(None),) * axis + (slice(None, None, -1 if reverse else 1),)
    return x[order].cumsum(axis, _accumulator(x))[order].astype(x.dtype)
