"""LSTM cells with several children."""

from nnkit import functions as F
from nnkit.compat._functions._common import InvalidInput, need, public
from nnkit.core import Variable
from nnkit.functions._arguments import alike
from nnkit.functions._op import Operand, Variables
from nnkit.functions._pointwise import widened
from nnkit.functions.array import with_dtype


def _check(op: str, cells: Variables, sources: Variables, gates: int) -> None:
    c = cells[0]
    for x in sources:
        is_met = c.ndim >= 2 and x.shape == (len(c), gates * c.shape[1], *c.shape[2:])
        need(op, is_met, f"cells (N, C, ...) and sources (N, {gates} * C, ...)", cell=c, sources=x)
    for other in cells:
        need(op, other.shape == c.shape, "cells of one shape", first=c, another=other)


def _step(cells: Variables, c: Variable, o: Variable, *forgets: Variable) -> Variables:
    """Adds what is kept of each child's cell to the new content ``c``."""
    for child, f in zip(cells, forgets):
        c = c + widened(child) * F.sigmoid(f)
    return with_dtype(c, cells[0].dtype), with_dtype(F.tanh(c) * F.sigmoid(o), cells[0].dtype)


@public
def slstm(c_prev1: Operand, c_prev2: Operand, x1: Operand, x2: Operand) -> Variables:
    """Joins two children of a binary tree (Zhu et al., 2015), and returns ``(c, h)``.

    The cells are (N, C, ...). ``x1`` and ``x2`` are (N, 4 * C, ...), interleaved as for ``lstm``.
    Each child has its own input and forget gates, and the sources of the output gate are added.
    """
    inputs = alike("slstm", c_prev1=c_prev1, c_prev2=c_prev2, x1=x1, x2=x2)
    cells, sources = inputs[:2], inputs[2:]
    _check("slstm", cells, sources, 4)
    shape = (*cells[0].shape[:2], 4, *cells[0].shape[2:])
    (a1, i1, f1, o1), (a2, i2, f2, o2) = (F.separate(widened(x).reshape(shape), 2) for x in sources)
    return _step(cells, F.tanh(a1) * F.sigmoid(i1) + F.tanh(a2) * F.sigmoid(i2), o1 + o2, f1, f2)


@public
def tree_lstm(*inputs: Operand) -> Variables:
    """Joins K children of a tree (Tai et al., 2015), and returns ``(c, h)``.

    It takes K cells (N, C, ...) and then the sources (N, (3 + K) * C, ...), in blocks: the cell's
    input, the input gate, the output gate, and each child's forget gate.
    """
    if len(inputs) < 2:
        raise InvalidInput("tree_lstm: needs at least one child's cell, and then the sources.")
    checked = alike("tree_lstm", **{f"inputs[{i}]": x for i, x in enumerate(inputs)})
    cells, x = checked[:-1], checked[-1]
    _check("tree_lstm", cells, (x,), 3 + len(cells))
    a, i, *gates = F.split_axis(widened(x), 3 + len(cells), 1)
    return _step(cells, F.tanh(a) * F.sigmoid(i), *gates)
