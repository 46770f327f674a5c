"""The recurrence of a layer."""

import numpy as np

from nnkit._ext import recurrent
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import C_ORDER, contiguous, native
from nnkit._kernels.reference.recurrent import CELLS, Steps


@native(wide_result=True)
def recur(
    projected: np.ndarray,
    W: np.ndarray,
    bias: np.ndarray,
    state: np.ndarray,
    cell: str,
    steps: Steps,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, units = len(projected), W.shape[1]
    shapes = (rows, units), state.shape, (rows, CELLS[cell].saved * units)
    y, last, saved = (empty(shape, W.dtype, C_ORDER) for shape in shapes)
    projected, W, bias, state = map(contiguous, (projected, W, bias, state))
    recurrent.recur(
        CELLS[cell].number, False, steps, W, bias, state, last, projected, None, saved, y
    )
    return y, last, saved


@native(wide_result=True)
def recur_grad(
    saved: np.ndarray,
    W: np.ndarray,
    gy: np.ndarray | None,
    g_state: np.ndarray,
    cell: str,
    steps: Steps,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    g_projected = empty((len(saved), len(W)), W.dtype, C_ORDER)
    g_recurrent = empty(g_projected.shape, W.dtype, C_ORDER) if cell == "gru" else g_projected
    g_gates, g_first = (g_projected, g_recurrent), empty(g_state.shape, W.dtype, C_ORDER)
    saved, W, gy, g_state = map(contiguous, (saved, W, gy, g_state))
    recurrent.recur(CELLS[cell].number, True, steps, W, None, g_state, g_first, *g_gates, saved, gy)
    return *g_gates, g_first
