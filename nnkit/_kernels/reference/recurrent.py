"""The recurrence of a layer of H units over a batch of B sequences.

The steps of all sequences are the R rows of one matrix. ``steps`` has a ``(start, count)`` for
each time step, in the order of the visit: the rows from ``start`` belong to the first ``count``
sequences. Every row is in one step.

A row is made of blocks of H values:

====== ============ ====== =====================
cell   gates        state  saved
====== ============ ====== =====================
lstm   i, f, a, o   h, c   h, c, i, f, a, o
gru    r, z, a      h      h, r, z, a, recalled
others one          h      h, and the next h
====== ============ ====== =====================

A gate's input has two parts: ``projected`` comes from the layer's input, and ``recurrent`` from
h. ``saved`` has the state before the step, and the gates after their activations. All results
have the wide dtype.
"""

from typing import NamedTuple, TypeAlias

from nnkit._base.arrays import Array, array_module, widen
from nnkit._kernels.registry import kernel

Steps: TypeAlias = tuple[tuple[int, int], ...]


class Cell(NamedTuple):
    """A kind of cell: its number in native code, and how many blocks each of its rows has."""

    number: int
    gates: int
    states: int
    saved: int


CELLS = {
    "lstm": Cell(0, gates=4, states=2, saved=6),
    "gru": Cell(1, gates=3, states=1, saved=5),
    "tanh": Cell(2, gates=1, states=1, saved=2),
    "relu": Cell(3, gates=1, states=1, saved=2),
}


def logistic(x: Array) -> Array:
    """The sigmoid, in a form that cannot overflow."""
    return array_module(x).tanh(x * 0.5) * 0.5 + 0.5


def _blocks(rows: Array, count: int) -> list[Array]:
    return array_module(rows).split(rows, count, axis=1)


def _fill(rows: Array, *blocks: Array) -> None:
    rows[...] = array_module(rows).concatenate(blocks, axis=1)


def _gates(
    projected: Array, recurrent: Array, cell: str, state: Array, saved: Array, y: Array
) -> None:
    """One step: updates ``state``, and writes ``saved`` and ``y``."""
    xp, sums = array_module(state), projected + recurrent
    if cell == "lstm":
        (h, c), (i, f, a, o) = _blocks(state, 2), _blocks(sums, 4)
        i, f, a, o = logistic(i), logistic(f), xp.tanh(a), logistic(o)
        _fill(saved, h, c, i, f, a, o)
        c[...] = f * c + i * a
        y[...] = o * xp.tanh(c)
    elif cell == "gru":
        r, z = map(logistic, _blocks(sums, 3)[:2])
        recalled = _blocks(recurrent, 3)[2]
        a = xp.tanh(_blocks(projected, 3)[2] + r * recalled)
        _fill(saved, state, r, z, a, recalled)
        y[...] = (1 - z) * a + z * state
    else:
        y[...] = xp.tanh(sums) if cell == "tanh" else xp.where(sums <= 0, 0, sums)
        _fill(saved, state, y)
    state[:, : y.shape[1]] = y


def _gates_grad(
    saved: Array, cell: str, g_state: Array, g_projected: Array, g_recurrent: Array, gh: Array
) -> None:
    """One step back, from the whole gradient of the new h. Writes the gates' gradients, and
    leaves in ``g_state`` all that reaches the old state but for the path through the weights."""
    xp = array_module(saved)
    if cell == "lstm":
        _, c, i, f, a, o = _blocks(saved, 6)
        t = xp.tanh(f * c + i * a)
        gc = _blocks(g_state, 2)[1] + gh * o * (1 - t * t)
        gi, gf = gc * a * i * (1 - i), gc * c * f * (1 - f)
        _fill(g_projected, gi, gf, gc * i * (1 - a * a), gh * t * o * (1 - o))
        _fill(g_state, xp.zeros_like(gh), gc * f)
    elif cell == "gru":
        h, r, z, a, recalled = _blocks(saved, 5)
        ga = gh * (1 - z) * (1 - a * a)
        gr, gz = ga * recalled * r * (1 - r), gh * (h - a) * z * (1 - z)
        _fill(g_projected, gr, gz, ga)
        _fill(g_recurrent, gr, gz, ga * r)
        g_state[...] = gh * z
    else:
        _, h = _blocks(saved, 2)
        g_projected[...] = gh * (1 - h * h) if cell == "tanh" else xp.where(h > 0, gh, 0)
        g_state[...] = 0


@kernel
def recur(
    projected: Array, W: Array, bias: Array, state: Array, cell: str, steps: Steps
) -> tuple[Array, Array, Array]:
    """Returns each row's h, (R, H), the last states, and ``saved``.

    ``projected`` is (R, gates * H) and ``state`` (B, states * H). ``W``, (gates * H, H), and
    ``bias`` make ``recurrent = h @ W.T + bias``.
    """
    xp, units = array_module(W), W.shape[1]
    projected, W, state = widen(projected), widen(W), widen(state).copy()
    y = xp.empty((len(projected), units), W.dtype)
    saved = xp.empty((len(projected), CELLS[cell].saved * units), W.dtype)
    for start, count in steps:
        rows, recurrent = slice(start, start + count), state[:count, :units] @ W.T + bias
        _gates(projected[rows], recurrent, cell, state[:count], saved[rows], y[rows])
    return y, state, saved


@kernel
def recur_grad(
    saved: Array, W: Array, gy: Array | None, g_state: Array, cell: str, steps: Steps
) -> tuple[Array, Array, Array]:
    """Returns the gradients of ``projected``, of ``recurrent`` and of the first states.

    ``gy``, where None means zeros, and ``g_state`` are the gradients of ``recur``'s first two
    results. Only a GRU treats the two parts of a gate differently: the others return one array
    for both.
    """
    xp, units = array_module(W), W.shape[1]
    saved, W, g_state = widen(saved), widen(W), widen(g_state).copy()
    g_projected = xp.empty((len(saved), len(W)), W.dtype)
    g_recurrent = xp.empty_like(g_projected) if cell == "gru" else g_projected
    for start, count in reversed(steps):
        rows, gh = slice(start, start + count), g_state[:count, :units]
        whole = gh + (0 if gy is None else gy[rows])
        _gates_grad(saved[rows], cell, g_state[:count], g_projected[rows], g_recurrent[rows], whole)
        gh += g_recurrent[rows] @ W
    return g_projected, g_recurrent, g_state
