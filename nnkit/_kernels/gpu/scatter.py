"""Adding to indexed elements without atomics, whose order would change a sum from run to run."""

import math
from typing import Any

import cupy
import numpy as np

from nnkit._base.arrays import Array, Shape
from nnkit._kernels.gpu.cuda_source import Indexed
from nnkit._kernels.reference.scatter import picks_rows
from nnkit._kernels.registry import override

# The rows are sorted, and the thread at the start of a run of equal ones adds up the whole run.
_SCATTER_ADD = Indexed(
    "scatter_add",
    "raw T values, raw int64 order, raw int64 rows, int64 row, I count, I width",
    "raw T total",
    """
    const I first = COORDINATE(0), column = COORDINATE(1);
    if (first == 0 || rows[first - 1] != row) {
        const I element = I(row) * width + column;
        W sum = W(total[element]);
        for (I k = first; k < count && rows[k] == row; ++k) sum += W(at(values, order[k], column));
        total[element] = T(sum);
    }
    """,
)


def _offsets(shape: Shape, index: tuple[Any, ...]) -> Array:
    """Returns the place, in C order, of each element that ``index`` picks."""
    offsets = cupy.zeros((), np.int64)
    for axis, size in enumerate(shape):
        steps = cupy.arange(size, dtype=np.int64).reshape(size, *[1] * (len(shape) - axis - 1))
        offsets = offsets * size + cupy.broadcast_to(steps, shape)[index]
    return offsets


@override("gpu")
def scatter_add(total: Array, index: tuple[Any, ...], values: Array) -> None:
    if not values.size:
        return
    if picks_rows(index):
        rows = cupy.asarray(index[0], np.int64).ravel() % len(total)
        width = math.prod(total.shape[1:])
    else:
        rows, width = _offsets(total.shape, index).ravel(), 1
    order = cupy.argsort(rows, kind="stable")
    rows, shape = rows[order], (len(rows), width)
    each_row = cupy.broadcast_to(rows[:, None], shape)
    _SCATTER_ADD(values.reshape(shape), order, rows, each_row, *shape, total)
