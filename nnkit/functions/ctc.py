"""Connectionist temporal classification: a loss for labels that are not aligned with the frames.

An alignment walks along the label with a blank before, between and after its symbols. At each
frame it stays, moves one place on, or skips a blank between two different symbols. The sum over
all alignments is a recursion over frames, in logarithms. A kernel gives it with its gradient; for
second derivatives it is composed of ops.
"""

from collections.abc import Sequence

import numpy as np

from nnkit import _kernels
from nnkit._base.configuration import config
from nnkit._base.devices import HOST, device_of
from nnkit._base.numbers import choice, integer
from nnkit.core.backprop import grad
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable, as_variable, wrap
from nnkit.functions._arguments import floating, integral
from nnkit.functions._loss import reduced, same_shaped
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._pointwise import masked, widened
from nnkit.functions.extrema import logsumexp
from nnkit.functions.joining import concat, separate, stack
from nnkit.functions.softmax import log_softmax

__all__ = ["connectionist_temporal_classification"]

_OP = "connectionist_temporal_classification"


def connectionist_temporal_classification(
    x: Sequence[Operand] | Operand,
    t: Operand,
    blank_symbol: int,
    input_length: Operand | None = None,
    label_length: Operand | None = None,
    reduce: str = "mean",
) -> Variable:
    """Returns ``-log`` of the probability of all frame sequences that collapse to the label.

    Collapsing merges repeats, then drops blanks. A label that is too long for its frames has an
    infinite loss and no gradient.

    Args:
        x: Scores before the softmax: a list of T frames (N, V), or one array (T, N, V).
        t: Integer labels, (N, L).
        blank_symbol: Which of the V symbols is the blank.
        input_length: (N,) numbers of frames, by default T. Later frames are ignored.
        label_length: (N,) numbers of symbols, by default L. Later symbols are ignored.
        reduce: "mean" over the batch, or "no" for (N,).

    >>> frames = np.zeros((2, 1, 2))  # "1 1", "0 1" and "1 0" collapse to "1", but not "0 0"
    >>> loss = F.connectionist_temporal_classification(frames, np.array([[1]]), 0)
    >>> round(F.exp(-loss).item(), 6)
    0.75
    """
    choice(_OP, "reduce", reduce, ("mean", "no"))
    scores = _scores(x)
    frames, batch, symbols = scores.shape
    blank = integer(_OP, "blank_symbol", blank_symbol, 0, symbols - 1)
    labels = _host_integers("t", t, 2, batch)
    n_frames = _lengths("input_length", input_length, batch, frames)
    n_labels = _lengths("label_length", label_length, batch, labels.shape[1])

    is_label = np.arange(labels.shape[1]) < n_labels[:, None]
    _check_range("t", labels[is_label], symbols - 1, "Give label_length if that is padding.")
    check_no_blank(labels[is_label], blank)
    path = np.full((batch, 2 * labels.shape[1] + 1), blank)
    path[:, 1::2][is_label] = labels[is_label]

    can_skip = np.zeros(path.shape, bool)
    can_skip[:, 2:] = path[:, 2:] != path[:, :-2]

    wide = widened(scores)
    if input_length is not None:
        wide = masked(wide, wide.device.send(np.arange(frames)[:, None, None] < n_frames[:, None]))
    log_p = log_softmax(wide, axis=2)[:, np.arange(batch)[:, None], path]
    (total,) = Alignments(can_skip, n_frames, 2 * n_labels + 1).apply((log_p,))
    return reduced(-total, reduce, scores.dtype)


class Alignments(FunctionNode):
    """The kernel ``alignments``: (T, N, S) -> (N,). Its other arguments are on the host."""

    def __init__(self, can_skip: np.ndarray, frames: np.ndarray, places: np.ndarray) -> None:
        self.can_skip, self.frames, self.places = can_skip, frames, places

    def forward(self, inputs: Arrays) -> Arrays:
        (log_p,) = inputs
        self.retain_inputs((0,))
        arrays = map(device_of(log_p).send, (self.can_skip, self.frames, self.places))
        total, self.gradient = _kernels.alignments(log_p, *arrays)
        return (total,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        if not config.enable_backprop:
            return (wrap(self.gradient * grads[0].array[:, None]),)
        (log_p,), samples = self.get_retained_inputs(), np.arange(len(self.frames))[:, None]
        alphas = _forward_variables(log_p, self.can_skip)
        # An alignment ends on the last symbol or on the blank after it.
        ends = alphas[self.frames[:, None], samples, self.places[:, None] + [0, 1]]
        return grad([logsumexp(ends, axis=1)], [log_p], grads, enable_double_backprop=True)


def _forward_variables(log_p: Variable, can_skip: np.ndarray) -> Variable:
    """Returns (T + 1, N, 2 + S): how likely each place of the path is after each count of frames.

    ``log_p``, (T, N, S), has each frame's log probability of the symbol at each place. Two places
    that nothing reaches come first, so that every real one has two before it.
    """

    def log_of(allowed: np.ndarray) -> Variable:
        return as_variable(log_p.device.send(np.where(allowed, 0, -np.inf).astype(log_p.dtype)))

    start = np.zeros((len(can_skip), 2 + can_skip.shape[1]), bool)
    start[:, 2] = True
    skip, border, alphas = log_of(can_skip), log_of(start[:, :2]), [log_of(start)]
    for emitted in separate(log_p):
        alpha = alphas[-1]
        arrived = logsumexp(stack([alpha[:, 2:], alpha[:, 1:-1], alpha[:, :-2] + skip]), axis=0)
        alphas.append(concat([border, arrived + emitted]))
    return stack(alphas)


def _scores(x: Sequence[Operand] | Operand) -> Variable:
    if isinstance(x, Sequence):
        if not x:
            raise ValueError(f"{_OP}: x needs at least one frame, got none.")
        x = stack(same_shaped(_OP, **{f"x[{i}]": frame for i, frame in enumerate(x)}))
    scores = floating(_OP, "x", x)
    if scores.ndim != 3:
        raise ValueError(
            f"{_OP}: x must have the shape (frames, batch, symbols), got {scores.shape}. Give "
            f"each frame a batch axis."
        )
    return scores


def _host_integers(name: str, value: Operand, ndim: int, batch: int) -> np.ndarray:
    array = HOST.send(integral(_OP, name, value).array)
    if array.ndim != ndim or len(array) != batch:
        needed = f"({batch}, length)" if ndim == 2 else f"({batch},)"
        raise ValueError(
            f"{_OP}: {name} has shape {array.shape}, but a batch of {batch} needs {needed}. In x, "
            f"the frames come first and the batch second."
        )
    return array


def _lengths(name: str, given: Operand | None, batch: int, longest: int) -> np.ndarray:
    if given is None:
        return np.full(batch, longest)
    lengths = _host_integers(name, given, 1, batch)
    _check_range(name, lengths, longest, "Count only the steps that are there.")
    return lengths.astype(np.int64)


def check_no_blank(labels: np.ndarray, blank: int) -> None:
    if blank in labels:
        raise ValueError(
            f"{_OP}: t holds the blank symbol, {blank}, which no frames collapse to. Give "
            f"label_length if that is padding, or keep a symbol apart as the blank."
        )


def _check_range(name: str, values: np.ndarray, highest: int, advice: str) -> None:
    invalid = values[(values < 0) | (values > highest)]
    if invalid.size:
        raise ValueError(f"{_OP}: {name} holds {invalid[0]}, but needs 0 to {highest}. {advice}")
