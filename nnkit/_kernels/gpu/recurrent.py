"""The recurrence of a layer: one product and one kernel for each step."""

import cupy

from nnkit._base.arrays import Array, widen
from nnkit._kernels.gpu.cuda_source import Indexed
from nnkit._kernels.gpu.matmul import gemm
from nnkit._kernels.reference.recurrent import CELLS, Steps
from nnkit._kernels.registry import override

# A thread has one unit of one sequence, and so one element in each block of its rows.
_HELPERS = f"""
enum {{ {", ".join(f"{name.upper()} = {cell.number}" for name, cell in CELLS.items())} }};

#define BLOCK(rows, k) rows[COORDINATE(0) * I(rows.shape()[1]) + (k) * units + COORDINATE(1)]
#define RECURRENT(k) (BLOCK(recurrent, k) + bias[(k) * units + COORDINATE(1)])
#define GATE_INPUT(k) (BLOCK(projected, k) + RECURRENT(k))

__device__ W logistic(W x) {{ return 1 / (1 + exp(-x)); }}
"""

_GATES = Indexed(
    "gates",
    "raw T projected, raw T recurrent, raw T bias, int32 cell, I units",
    "raw T state, raw T saved, T y",
    """
    const T h = BLOCK(state, 0);
    BLOCK(saved, 0) = h;
    if (cell == LSTM) {
        const T c = BLOCK(saved, 1) = BLOCK(state, 1);
        const T input = BLOCK(saved, 2) = logistic(GATE_INPUT(0));
        const T f = BLOCK(saved, 3) = logistic(GATE_INPUT(1));
        const T a = BLOCK(saved, 4) = tanh(GATE_INPUT(2));
        const T o = BLOCK(saved, 5) = logistic(GATE_INPUT(3));
        const T next_c = BLOCK(state, 1) = f * c + input * a;
        y = o * tanh(next_c);
    } else if (cell == GRU) {
        const T r = BLOCK(saved, 1) = logistic(GATE_INPUT(0));
        const T z = BLOCK(saved, 2) = logistic(GATE_INPUT(1));
        const T recalled = BLOCK(saved, 4) = RECURRENT(2);
        const T a = BLOCK(saved, 3) = tanh(BLOCK(projected, 2) + r * recalled);
        y = (1 - z) * a + z * h;
    } else {
        const T sum = GATE_INPUT(0);
        y = BLOCK(saved, 1) = cell == TANH ? tanh(sum) : sum <= 0 ? T(0) : sum;
    }
    BLOCK(state, 0) = y;
    """,
    _HELPERS,
)

_GATES_GRAD = Indexed(
    "gates_grad",
    "raw T saved, T gy, int32 cell, I units",
    "raw T g_state, raw T g_projected, raw T g_recurrent",
    """
    const T gh = BLOCK(g_state, 0) + gy;
    if (cell == LSTM) {
        const T c = BLOCK(saved, 1), input = BLOCK(saved, 2), f = BLOCK(saved, 3);
        const T a = BLOCK(saved, 4), o = BLOCK(saved, 5), t = tanh(f * c + input * a);
        const T gc = BLOCK(g_state, 1) + gh * o * (1 - t * t);
        BLOCK(g_projected, 0) = gc * a * input * (1 - input);
        BLOCK(g_projected, 1) = gc * c * f * (1 - f);
        BLOCK(g_projected, 2) = gc * input * (1 - a * a);
        BLOCK(g_projected, 3) = gh * t * o * (1 - o);
        BLOCK(g_state, 0) = 0;
        BLOCK(g_state, 1) = gc * f;
    } else if (cell == GRU) {
        const T h = BLOCK(saved, 0), r = BLOCK(saved, 1), z = BLOCK(saved, 2);
        const T a = BLOCK(saved, 3), recalled = BLOCK(saved, 4);
        const T ga = BLOCK(g_projected, 2) = gh * (1 - z) * (1 - a * a);
        BLOCK(g_recurrent, 0) = BLOCK(g_projected, 0) = ga * recalled * r * (1 - r);
        BLOCK(g_recurrent, 1) = BLOCK(g_projected, 1) = gh * (h - a) * z * (1 - z);
        BLOCK(g_recurrent, 2) = ga * r;
        BLOCK(g_state, 0) = gh * z;
    } else {
        const T h = BLOCK(saved, 1);
        BLOCK(g_projected, 0) = cell == TANH ? gh * (1 - h * h) : h > 0 ? gh : T(0);
        BLOCK(g_state, 0) = 0;
    }
    """,
    _HELPERS,
)


@override("gpu")
def recur(
    projected: Array, W: Array, bias: Array, state: Array, cell: str, steps: Steps
) -> tuple[Array, Array, Array]:
    projected, W, bias, state = widen(projected), widen(W), widen(bias), widen(state).copy()
    units, kind = W.shape[1], CELLS[cell]
    y = cupy.empty((len(projected), units), W.dtype)
    saved = cupy.empty((len(projected), kind.saved * units), W.dtype)
    recurrent = cupy.empty((len(state), len(W)), W.dtype)
    for start, count in steps:
        rows = slice(start, start + count)
        gemm(state[:count, :units], W.T, recurrent[:count])
        _GATES(projected[rows], recurrent, bias, kind.number, units, state, saved[rows], y[rows])
    return y, state, saved


@override("gpu")
def recur_grad(
    saved: Array, W: Array, gy: Array | None, g_state: Array, cell: str, steps: Steps
) -> tuple[Array, Array, Array]:
    saved, W, g_state, units = widen(saved), widen(W), widen(g_state).copy(), W.shape[1]
    gy = (
        cupy.broadcast_to(cupy.zeros((), W.dtype), (len(saved), units)) if gy is None else widen(gy)
    )
    g_projected = cupy.empty((len(saved), len(W)), W.dtype)
    g_recurrent = cupy.empty_like(g_projected) if cell == "gru" else g_projected
    for start, count in reversed(steps):
        rows = slice(start, start + count)
        results = g_state, g_projected[rows], g_recurrent[rows]
        _GATES_GRAD(saved[rows], gy[rows], CELLS[cell].number, units, *results)
        gemm(results[2], W, g_state[:count, :units], adds=True)
    return g_projected, g_recurrent, g_state
