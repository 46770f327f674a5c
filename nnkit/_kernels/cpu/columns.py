"""im2col and col2im."""

import numpy as np

from nnkit._ext import im2col as columns
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import C_ORDER, in_order, native, up_to_rank_3
from nnkit._kernels.reference.columns import column_shape
from nnkit._kernels.window import Window


@native()
@up_to_rank_3
def im2col(x: np.ndarray, window: Window, fill: float) -> np.ndarray:
    col = empty(column_shape(x, window), x.dtype, C_ORDER)
    columns.im2col(window, in_order(x, C_ORDER), col, fill)
    return col


@native()
@up_to_rank_3
def col2im(col: np.ndarray, window: Window) -> np.ndarray:
    x = empty((*col.shape[:2], *window.in_size), col.dtype, C_ORDER)
    x.fill(0)
    columns.col2im(window, in_order(col, C_ORDER), x)
    return x
