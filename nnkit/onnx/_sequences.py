"""The NStep links on sequences of free lengths, as ONNX's recurrent operators.

Those links pack all sequences by their lengths, which a file cannot do. So each goes alone.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnkit._base.arrays import wide_dtype
from nnkit._graph import Value, is_free
from nnkit._graph.proxies import formula_of
from nnkit.core.variable import Variable
from nnkit.functions._recurrence import Recurrence
from nnkit.functions.array import with_dtype
from nnkit.functions.joining import concat, split_axis, stack
from nnkit.functions.n_step import Layers
from nnkit.onnx._math_rules import Rules
from nnkit.onnx._nodes import Builder, Tensor

_PACKED = Layers.over_sequences
# Each cell's operator, the order in which that takes the gates, and its attributes.
_OPERATORS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "tanh": ("RNN", [0], {"activations": ["Tanh"]}),
    "relu": ("RNN", [0], {"activations": ["Relu"]}),
}


class OneSequence(Recurrence):
    """Takes each row of its input as a step."""

    def __init__(self, cell: str, reverse: bool) -> None:
        self.cell, self.reverse = cell, reverse

    def forward(self, inputs: tuple) -> tuple:
        steps = tuple((row, 1) for row in range(len(inputs[0])))
        return Recurrence(self.cell, steps[::-1] if self.reverse else steps).forward(inputs)


def _one_by_one(layers: Layers, states: Sequence[Any], xs: list[Variable]) -> tuple:
    if not any(is_free(formula_of(x._array.shape[0])) for x in xs):
        return _PACKED(layers, states, xs)
    dtype, wide = xs[0].dtype, wide_dtype(xs[0].dtype)
    first = with_dtype(layers._joined_states(states, len(xs)), wide)
    weights = [[with_dtype(concat(part, 0), wide) for part in each] for each in layers.weights]
    hs, lasts = [with_dtype(x, wide) for x in xs], []
    for layer in range(0, layers.count, layers.directions):
        directions = []
        for k in range(layer, layer + layers.directions):
            results = [
                OneSequence(layers.cell, k > layer).apply((h, first[k, i : i + 1], *weights[k]))
                for i, h in enumerate(hs)
            ]
            directions.append([y for y, _ in results])
            lasts.append(concat([last for _, last in results], 0))
        hs = [concat(ys, 1) for ys in zip(*directions)]
    last = with_dtype(stack(lasts), dtype)
    return (*split_axis(last, len(states), 2), [with_dtype(h, dtype) for h in hs])


@contextmanager
def free_lengths() -> Iterator[None]:
    """Returns a context in which the NStep links take sequences of free lengths."""
    Layers.over_sequences = _one_by_one  # type: ignore[method-assign,assignment]
    try:
        yield
    finally:
        Layers.over_sequences = _PACKED  # type: ignore[method-assign]


def _one_sequence(
    g: Builder, op: OneSequence, x: Value, state: Value, *weights: Value
) -> list[Tensor]:
    (kind, gates, attributes), units = _OPERATORS[op.cell], weights[2].shape[1]
    rows = np.arange(len(gates) * units).reshape(-1, units)[gates].reshape(1, -1)
    W, b_in, R, b = (g.take(w, rows, 0) for w in weights)
    count = state.shape[1] // units
    firsts = g.several("Split", count, g.Unsqueeze(state, [0]), [units] * count, axis=2)
    lengths = g.cast([x.shape[0]], np.int32)
    y, *lasts = g.several(
        kind,
        1 + count,
        *(g.Unsqueeze(x, [1]), W, R, g.Concat(b_in, b, axis=1), lengths, *firsts),
        hidden_size=units,
        direction="reverse" if op.reverse else "forward",
        **attributes,
    )
    return [g.Squeeze(y, [1, 2]), g.Squeeze(g.Concat(*lasts, axis=2), [0])]


RULES: Rules = {OneSequence: _one_sequence}
