"""Sums over axes."""

import math

from nnkit._base.arrays import FLOAT64, Array, wide_dtype
from nnkit._kernels.registry import override

# A reduction is a tree only across threads. Each thread first adds up its own share in a row,
# which in float32 drifts once the sum has more terms than this.
_SHORT_SUM = 1024


@override("gpu")
def scaled_sum(x: Array, axes: tuple[int, ...], scale: float) -> Array:
    is_short = math.prod(x.shape[axis] for axis in axes) <= _SHORT_SUM
    total = x.sum(axis=axes, dtype=wide_dtype(x.dtype) if is_short else FLOAT64, keepdims=True)
    if scale != 1:
        total *= scale
    return total.astype(x.dtype, order="C", copy=False)
