"""Stacks of recurrent layers, over whole sequences of unequal length."""

import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from nnkit._base.arrays import Shape, wide_dtype
from nnkit._base.numbers import choice, fraction, integer
from nnkit._kernels.reference.recurrent import CELLS
from nnkit.core.variable import Variable
from nnkit.functions._arguments import at_a_glance, floating, like
from nnkit.functions._op import Operand, Variables
from nnkit.functions._recurrence import Recurrence
from nnkit.functions.array import with_dtype
from nnkit.functions.joining import Concat, Split, concat, separate, split_axis, stack
from nnkit.functions.noise import dropout
from nnkit.functions.rearranging import Permute, inverse_of

__all__ = [
    "n_step_bigru",
    "n_step_bilstm",
    "n_step_birnn",
    "n_step_gru",
    "n_step_lstm",
    "n_step_rnn",
]

Table: TypeAlias = Sequence[Sequence[Operand]]  # a list for each direction of each layer


def _permute(x: Variable, order: np.ndarray, axis: int) -> Variable:
    return Permute(order, axis).apply((x,))[0]


def _join(xs: Sequence[Variable]) -> Variable:
    """``concat`` without its checks, which would show in a long list."""
    return Concat(0).apply(xs)[0]


def _cut(x: Variable, sizes: Sequence[int]) -> Variables:
    return Split(0, tuple(sizes)).apply((x,))


def _starts(sizes: Sequence[int]) -> list[int]:
    return [0, *itertools.accumulate(sizes[:-1])]


class Layers:
    """A stack of layers whose arguments have been checked, for one call.

    Args:
        op: The name to use in errors.
        cell: A key of ``CELLS``.
        directions: 1 or 2.
    """

    def __init__(
        self, op: str, cell: str, directions: int, n_layers: int, ratio: float, ws: Table, bs: Table
    ) -> None:
        self.op, self.cell, self.directions = op, cell, directions
        self.count = integer(op, "n_layers", n_layers, minimum=1) * directions
        self.ratio, gates = fraction(op, "dropout_ratio", ratio), CELLS[cell].gates
        for name, table in ("ws", ws), ("bs", bs):
            rows = table if isinstance(table, Sequence) else ()
            lengths = [len(row) if isinstance(row, Sequence) else None for row in rows]
            if lengths != [2 * gates] * self.count:
                raise ValueError(
                    f"{op}: {name} must be {self.count} lists of {2 * gates} arrays, one list for "
                    f"each direction of each layer, but its lists have the lengths {lengths}."
                )
        self.first = floating(op, "ws[0][0]", ws[0][0])
        if self.first.ndim != 2:
            raise ValueError(f"{op}: ws[0][0] must be (units, features), got {self.first.shape}.")
        self.units, self.features = self.first.shape
        units, self.weights = self.units, []
        for k in range(self.count):
            features = self.features if k < directions else directions * units
            shapes = [(units, features)] * gates + [(units, units)] * gates
            W = [self._checked(f"ws[{k}][{j}]", w, shapes[j]) for j, w in enumerate(ws[k])]
            b = [self._checked(f"bs[{k}][{j}]", b, (units,)) for j, b in enumerate(bs[k])]
            self.weights.append((W[:gates], b[:gates], W[gates:], b[gates:]))

    def _checked(self, name: str, value: Operand, shape: Shape, advice: str = "") -> Variable:
        value = like(self.op, name, value, "the first weight", self.first)
        if value.shape != shape:
            raise ValueError(
                f"{self.op}: {name} has shape {value.shape}, but needs {shape} in layers of "
                f"{self.units} units on {self.features} features. {advice}".rstrip()
            )
        return value

    def matrices(self, xs: Sequence[Operand], item: str, rows: str) -> list[Variable]:
        """Checks a list of inputs, which has a matrix for each ``item``."""
        if not isinstance(xs, list | tuple):
            raise TypeError(
                f"{self.op}: xs must be a list with a ({rows}, features) array for each {item}, "
                f"got {type(xs).__name__}. To take apart one array, use F.separate(xs)."
            )
        if not xs:
            raise ValueError(f"{self.op}: xs is empty, but needs at least one {item}.")
        op, first = self.op, self.first
        checked = at_a_glance([first, *xs])[1:] or [
            like(op, f"xs[{i}]", x, "the first weight", first) for i, x in enumerate(xs)
        ]
        for i, x in enumerate(checked):
            if x._form.shape[1:] != (self.features,):
                raise ValueError(
                    f"{self.op}: xs[{i}] has shape {x.shape}, but needs ({rows}, {self.features}). "
                    f"Give one matrix for each {item}, and check the layer's input size."
                )
        return checked

    def _joined_states(self, states: Sequence[Operand], batch: int) -> Variable:
        shape = self.count, batch, self.units
        advice = "Its axes are the directions of each layer, the sequences, and the units."
        names = ("hx", "cx")
        return concat([self._checked(n, s, shape, advice) for n, s in zip(names, states)], axis=2)

    def _run(self, x: Variable, sizes: Sequence[int], states: Variable) -> Variables:
        """Takes the rows of each time step in turn. Returns the top outputs and the last states."""
        dtype, wide = x.dtype, wide_dtype(x.dtype)
        steps = tuple(zip(_starts(sizes), sizes))
        x, firsts, lasts = with_dtype(x, wide), separate(with_dtype(states, wide)), []
        for layer in range(0, self.count, self.directions):
            if layer and self.ratio:
                x = dropout(x, self.ratio)
            ys = []
            for k, visit in zip(range(layer, layer + self.directions), (steps, steps[::-1])):
                weights = [with_dtype(_join(blocks), wide) for blocks in self.weights[k]]
                y, last = Recurrence(self.cell, visit).apply((x, firsts[k], *weights))
                ys.append(y)
                lasts.append(last)
            x = concat(ys, axis=1) if len(ys) > 1 else ys[0]
        return with_dtype(x, dtype), with_dtype(stack(lasts), dtype)

    def over_steps(self, states: Sequence[Operand], xs: Sequence[Operand]) -> tuple[Any, ...]:
        """Returns the last states and the outputs, for a matrix of inputs at each time step."""
        xs = self.matrices(xs, "time step", "batch")
        sizes = list(map(len, xs))
        for t in range(1, len(sizes)):
            if sizes[t] > sizes[t - 1]:
                raise ValueError(
                    f"{self.op}: the batch grows from {sizes[t - 1]} to {sizes[t]} at xs[{t}], but "
                    f"may only shrink. Sort the sequences from long to short, and turn them into "
                    f"time steps with F.transpose_sequence."
                )
        first = self._joined_states(states, sizes[0])
        # Sizes only fall, so empty steps come last. One is as good as many.
        y, last = self._run(_join(xs), sizes[: np.count_nonzero(sizes) or 1], first)
        return *split_axis(last, len(states), 2), _cut(y, sizes)

    def over_sequences(self, states: Sequence[Operand], xs: list[Variable]) -> tuple[Any, ...]:
        """The same for a matrix for each sequence, in any order, as ``matrices`` returns them."""
        lengths = [len(x._form) for x in xs]
        starts = np.array(_starts(lengths))
        by_length = np.argsort(np.negative(lengths), kind="stable")
        times = np.repeat(-starts, lengths) + np.arange(sum(lengths))
        places, sizes = inverse_of(by_length), np.bincount(times, minlength=1)
        rows = (np.cumsum(sizes) - sizes)[times] + np.repeat(places, lengths)  # in time's order
        first = _permute(self._joined_states(states, len(xs)), by_length, 1)
        x = _permute(_join(xs), inverse_of(rows), 0)
        y, last = self._run(x, sizes.tolist(), first)
        y, last = _permute(y, rows, 0), _permute(last, places, 1)
        return *split_axis(last, len(states), 2), list(_cut(y, lengths))


def n_step_lstm(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    cx: Operand,
    ws: Table,
    bs: Table,
    xs: Sequence[Operand],
) -> tuple[Variable, Variable, Variables]:
    """Runs a stack of long short-term memories over a batch of B sequences.

    With ``g(k) = w[k] @ x + b[k] + w[k + 4] @ h + b[k + 4]``, one step of a layer of H units is::

        c = sigmoid(g(1)) * c + sigmoid(g(0)) * tanh(g(2))
        h = sigmoid(g(3)) * tanh(c)

    Args:
        n_layers: The number of layers, L. The h of one is the x of the next.
        dropout_ratio: For ``dropout`` between the layers.
        hx: The first h of each layer, (L, B, H).
        cx: The first c, likewise.
        ws: For each layer, a list w: four matrices (H, features of its x), then four (H, H).
        bs: For each layer, a list b of eight vectors, (H,).
        xs: For each time step, (sequences that reach it, features). Sequences are sorted from
            long to short, as for ``transpose_sequence``.

    Returns:
        Each sequence's last h and last c, (L, B, H), and the top layer's h for each item of
        ``xs``, (sequences, H).

    >>> ws, bs = [[np.ones((5, 3))] * 4 + [np.ones((5, 5))] * 4], [[np.zeros(5)] * 8]
    >>> hx = cx = np.zeros((1, 2, 5))
    >>> hy, cy, ys = F.n_step_lstm(1, 0, hx, cx, ws, bs, [np.ones((2, 3)), np.ones((1, 3))])
    >>> hy.shape, [y.shape for y in ys]
    ((1, 2, 5), [(2, 5), (1, 5)])
    """
    layers = Layers("n_step_lstm", "lstm", 1, n_layers, dropout_ratio, ws, bs)
    return layers.over_steps((hx, cx), xs)


def n_step_bilstm(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    cx: Operand,
    ws: Table,
    bs: Table,
    xs: Sequence[Operand],
) -> tuple[Variable, Variable, Variables]:
    """``n_step_lstm`` in which each layer also reads each sequence from its end.

    The states and ``ws`` and ``bs`` have 2 L items: each layer's forward direction, then its
    backward one. A layer's output is the h of both, side by side: 2 H features.
    """
    layers = Layers("n_step_bilstm", "lstm", 2, n_layers, dropout_ratio, ws, bs)
    return layers.over_steps((hx, cx), xs)


def n_step_gru(
    n_layers: int, dropout_ratio: float, hx: Operand, ws: Table, bs: Table, xs: Sequence[Operand]
) -> tuple[Variable, Variables]:
    """Runs a stack of gated recurrent units. Shapes are those of ``n_step_lstm``, without c.

    Each layer has six matrices w and six vectors b::

        r = sigmoid(w[0] @ x + b[0] + w[3] @ h + b[3])
        z = sigmoid(w[1] @ x + b[1] + w[4] @ h + b[4])
        h = (1 - z) * tanh(w[2] @ x + b[2] + r * (w[5] @ h + b[5])) + z * h
    """
    return Layers("n_step_gru", "gru", 1, n_layers, dropout_ratio, ws, bs).over_steps((hx,), xs)


def n_step_bigru(
    n_layers: int, dropout_ratio: float, hx: Operand, ws: Table, bs: Table, xs: Sequence[Operand]
) -> tuple[Variable, Variables]:
    """``n_step_gru`` in both directions, with the shapes of ``n_step_bilstm``."""
    return Layers("n_step_bigru", "gru", 2, n_layers, dropout_ratio, ws, bs).over_steps((hx,), xs)


def n_step_rnn(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    ws: Table,
    bs: Table,
    xs: Sequence[Operand],
    activation: str = "tanh",
) -> tuple[Variable, Variables]:
    """Runs a stack of plain recurrent layers. Shapes are those of ``n_step_lstm``, without c.

    ``h = activation(w[0] @ x + b[0] + w[1] @ h + b[1])``, where that is "tanh" or "relu".
    """
    cell = choice("n_step_rnn", "activation", activation, ("tanh", "relu"))
    return Layers("n_step_rnn", cell, 1, n_layers, dropout_ratio, ws, bs).over_steps((hx,), xs)


def n_step_birnn(
    n_layers: int,
    dropout_ratio: float,
    hx: Operand,
    ws: Table,
    bs: Table,
    xs: Sequence[Operand],
    activation: str = "tanh",
) -> tuple[Variable, Variables]:
    """``n_step_rnn`` in both directions, with the shapes of ``n_step_bilstm``."""
    cell = choice("n_step_birnn", "activation", activation, ("tanh", "relu"))
    return Layers("n_step_birnn", cell, 2, n_layers, dropout_ratio, ws, bs).over_steps((hx,), xs)
