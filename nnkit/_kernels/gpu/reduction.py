"""Sums over axes."""

from nnkit._arrays import Array, wide_dtype
from nnkit._kernels.registry import override


@override("gpu")
def scaled_sum(x: Array, axes: tuple[int, ...], scale: float) -> Array:
    total = x.sum(axis=axes, dtype=wide_dtype(x.dtype), keepdims=True)
    if scale != 1:
        total *= scale
    return total.astype(x.dtype, order="C", copy=False)
