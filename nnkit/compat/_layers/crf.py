"""The linear-chain conditional random field.

``xs[t]`` is (batch, labels) at step t. Sequences are sorted longest first, so the batch shrinks.
``cost[i, j]`` is the score of label j after label i.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from nnkit import functions as F
from nnkit._base.arrays import Array
from nnkit._base.configuration import config
from nnkit._base.numbers import choice
from nnkit.compat._registry import provides
from nnkit.core import Link, Parameter, Variable
from nnkit.core.cuda import get_array_module
from nnkit.functions._arguments import variable
from nnkit.functions._op import Operand


def _steps(op: str, xs: Sequence[Operand]) -> list[Variable]:
    steps = [variable(op, "xs", x) for x in xs]
    if not steps or any(len(a) < len(b) for a, b in itertools.pairwise(steps)):
        raise ValueError(f"{op}: give at least one step, and sort the sequences longest first.")
    return steps


def _advance(alpha: Variable, arrived: Variable) -> Variable:
    """Replaces the scores of the sequences that go on, and keeps those that have ended."""
    return arrived if len(arrived) == len(alpha) else F.concat([arrived, alpha[len(arrived) :]], 0)


@provides("functions.crf1d")
def crf1d(
    cost: Operand, xs: Sequence[Operand], ys: Sequence[Operand], reduce: str = "mean"
) -> Variable:
    """The negative log-likelihood of the labels ``ys``."""
    choice("crf1d", "reduce", reduce, ("mean", "no"))
    cost, xs = variable("crf1d", "cost", cost), _steps("crf1d", xs)
    labels = [variable("crf1d", "ys", y).array for y in ys]
    alpha, score = xs[0], F.select_item(xs[0], labels[0])
    for x, (before, y) in zip(xs[1:], itertools.pairwise(labels), strict=True):
        n = len(x)
        alpha = _advance(alpha, F.logsumexp(alpha[:n, :, None] + cost, axis=1) + x)
        score = _advance(score, score[:n] + cost[before[:n], y] + F.select_item(x, y))
    losses = F.logsumexp(alpha, axis=1) - score
    return F.mean(losses) if reduce == "mean" else losses


@provides("functions.argmax_crf1d")
def argmax_crf1d(cost: Operand, xs: Sequence[Operand]) -> tuple[Variable, list[Array]]:
    """The score of each sequence's best labels, and those labels by step (Viterbi)."""
    alpha, *later = _steps("argmax_crf1d", xs)
    origins = []
    for x in later:
        scores = alpha[: len(x), :, None] + cost
        origins.append(scores.array.argmax(axis=1))
        alpha = _advance(alpha, F.max(scores, axis=1) + x)
    xp = get_array_module(alpha.array)
    labels = alpha.array.argmax(axis=1).astype("int32")
    path = []
    for origin in reversed(origins):
        n = len(origin)
        path.append(labels[:n].copy())
        labels[:n] = origin[xp.arange(n), labels[:n]]
    return F.max(alpha, axis=1), [labels, *reversed(path)]


def _by_step(sequences: Sequence[Operand]) -> tuple[Any, list[int]]:
    """Returns the steps of sequences in any order, and where each sequence went."""
    order = sorted(range(len(sequences)), key=lambda i: -len(sequences[i]))
    places = sorted(range(len(order)), key=order.__getitem__)
    return F.transpose_sequence([sequences[i] for i in order]), places


@provides("links.CRF1d")
class CRF1d(Link):
    """``crf1d`` with its own ``cost``.

    With ``transpose``, it takes a list of sequences. Paths come back in the order given, but
    losses and scores longest first, as in Chainer.
    """

    cost: Parameter

    def __init__(self, n_label: int, initial_cost: Any = None) -> None:
        super().__init__()
        initial = 0 if initial_cost is None else initial_cost
        self.add_param("cost", (n_label, n_label), config.dtype, initial)

    def forward(self, xs: Any, ys: Any, reduce: str = "mean", transpose: bool = False) -> Variable:
        if transpose:
            xs, ys = _by_step(xs)[0], _by_step(ys)[0]
        return crf1d(self.cost, xs, ys, reduce)

    def argmax(self, xs: Any, transpose: bool = False) -> tuple[Variable, list[Array]]:
        if not transpose:
            return argmax_crf1d(self.cost, xs)
        steps, places = _by_step(xs)
        score, path = argmax_crf1d(self.cost, steps)
        sequences = F.transpose_sequence(path)
        return score, [sequences[i].array for i in places]
