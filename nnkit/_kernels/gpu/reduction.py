"""Sums over axes. They are kept in float64, since a thread may add many terms in a row."""

import cupy
import numpy as np

from nnkit._base.arrays import Array
from nnkit._kernels.gpu.lines import Lines
from nnkit._kernels.registry import override

SUM = Lines(
    "sum",
    "x, scale",
    "line y",
    """
    double sum = 0;
    FOR_EACH { sum += x; }
    if (summed(sum)) y = sum * scale_;
    """,
)


@override("gpu")
def scaled_sum(
    x: Array, axes: tuple[int, ...], scale: float, dtype: np.dtype | None = None
) -> Array:
    y = cupy.empty([1 if a in axes else size for a, size in enumerate(x.shape)], dtype or x.dtype)
    SUM(x, float(scale), y, axes=tuple([axis % x.ndim for axis in axes]))
    return y
