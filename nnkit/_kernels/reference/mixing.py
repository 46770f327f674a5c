"""Weighted sums of a table's rows, and their two gradients.

A table is (R, C). ``ids`` and ``weights`` are (K, P), for P sums of K >= 1 terms each.
"""

from nnkit._base.arrays import Array, array_module, widen
from nnkit._kernels.reference.scatter import scatter_add
from nnkit._kernels.registry import kernel


@kernel
def mix_rows(table: Array, ids: Array, weights: Array) -> Array:
    """Returns (P, C): the sum of ``weights[k, p] * table[ids[k, p]]`` over ``k``."""
    total = widen(table[ids[0]]) * weights[0, :, None]
    for k in range(1, len(ids)):
        total += widen(table[ids[k]]) * weights[k, :, None]
    return total.astype(table.dtype, copy=False)


@kernel
def unmix_rows(values: Array, ids: Array, weights: Array, count: int) -> Array:
    """Returns (count, C): each row ``ids[k, p]`` sums its ``weights[k, p] * values[p]``."""
    wide = widen(values)
    total = array_module(values).zeros((count, values.shape[1]), wide.dtype)
    for rows, weight in zip(ids, weights):
        scatter_add(total, (rows,), wide * weight[:, None])
    return total.astype(values.dtype, copy=False)


@kernel
def dot_rows(table: Array, ids: Array, values: Array) -> Array:
    """Returns (K, P): the inner products of ``table[ids[k, p]]`` and ``values[p]``."""
    sums = [(widen(table[rows]) * values).sum(axis=1) for rows in ids]
    return array_module(table).stack(sums).astype(table.dtype, copy=False)
