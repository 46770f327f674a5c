"""The recurrence of a layer: the reference's loops, with one kernel for a step's gates."""

from typing import Any

from nnkit._base.arrays import Array
from nnkit._kernels.gpu.cuda_source import Indexed
from nnkit._kernels.reference.recurrent import CELLS, loop, loop_back
from nnkit._kernels.registry import override

# A thread has one unit of one sequence, and so one element in each block of its rows.
_HELPERS = f"""
enum {{ {", ".join(f"{name.upper()} = {cell.number}" for name, cell in CELLS.items())} }};

#define BLOCK(rows, k) rows[COORDINATE(0) * I(rows.shape()[1]) + (k) * units + COORDINATE(1)]
#define GATE_INPUT(k) (BLOCK(projected, k) + BLOCK(recurrent, k))

__device__ W logistic(W x) {{ return 1 / (1 + exp(-x)); }}
"""

_GATES = Indexed(
    "gates",
    "raw T projected, raw T recurrent, int32 cell, I units",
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
        const T recalled = BLOCK(saved, 4) = BLOCK(recurrent, 2);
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
    "raw T saved, T gh, int32 cell, I units",
    "raw T g_state, raw T g_projected, raw T g_recurrent",
    """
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


def _gates(
    projected: Array, recurrent: Array, cell: str, state: Array, saved: Array, y: Array
) -> None:
    _GATES(projected, recurrent, CELLS[cell].number, y.shape[1], state, saved, y)


def _gates_grad(
    saved: Array, cell: str, g_state: Array, g_projected: Array, g_recurrent: Array, gh: Array
) -> None:
    _GATES_GRAD(saved, gh, CELLS[cell].number, gh.shape[1], g_state, g_projected, g_recurrent)


@override("gpu")
def recur(*arguments: Any) -> tuple[Array, Array, Array]:
    return loop(_gates, *arguments)


@override("gpu")
def recur_grad(*arguments: Any) -> tuple[Array, Array, Array]:
    return loop_back(_gates_grad, *arguments)
