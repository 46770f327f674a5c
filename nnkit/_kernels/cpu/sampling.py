"""Reading images between their pixels."""

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._ext import sampling
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import (
    C_ORDER,
    CHANNELS_LAST,
    contiguous,
    in_order,
    native,
    new_image,
)
from nnkit._kernels.reference.sampling import Slopes


@native()
def sample(x: np.ndarray, rows: np.ndarray, columns: np.ndarray, slopes: Slopes) -> np.ndarray:
    y = empty((*rows.shape, x.shape[1]), x.dtype, C_ORDER)
    sampling.read(in_order(x, CHANNELS_LAST), contiguous(rows), contiguous(columns), y, slopes)
    return y


@native()
def unsample(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, slopes: Slopes, size: Shape
) -> np.ndarray:
    x = new_image(values, values.shape[2], size)
    sampling.add_up(x, *map(contiguous, (rows, columns, values)), slopes)
    return x


@native()
def sample_grad_points(
    x: np.ndarray, rows: np.ndarray, columns: np.ndarray, gy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if not gy.size:
        return np.zeros(rows.shape, x.dtype), np.zeros(rows.shape, x.dtype)
    g_rows, g_columns = (empty(rows.shape, x.dtype, C_ORDER) for _ in range(2))
    points = map(contiguous, (rows, columns, gy))
    sampling.grad_points(in_order(x, CHANNELS_LAST), *points, g_rows, g_columns)
    return g_rows, g_columns
