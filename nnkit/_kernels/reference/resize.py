"""Resizing images, by a sparse matrix along each axis."""

from nnkit._base.arrays import Array, array_module, widen
from nnkit._kernels.registry import kernel


def _blend(x: Array, axis: int, elements: Array, weights: Array) -> Array:
    xp, total = array_module(x), 0
    elements, weights = xp.asarray(elements), xp.asarray(weights, x.dtype)
    for k in range(elements.shape[1]):
        weight = weights[:, k].reshape(-1, *[1] * (x.ndim - 1 - axis))
        total += xp.where(weight != 0, x.take(elements[:, k], axis), x.dtype.type(0)) * weight
    return total


@kernel
def resize(
    x: Array, rows: Array, row_weights: Array, columns: Array, column_weights: Array
) -> Array:
    """Returns (N, C, len(rows), len(columns)) from (N, C, H, W).

    Row ``i`` is the sum over ``k`` of ``row_weights[i, k]`` times the row ``rows[i, k]``, and so
    are the columns. These tables are int64 and float64, and may be on the host. Weights of 0
    come last, and leave their terms out, even NaNs.
    """
    y = _blend(_blend(widen(x), 2, rows, row_weights), 3, columns, column_weights)
    return y.astype(x.dtype, copy=False)
