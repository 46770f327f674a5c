"""Connectionist temporal classification: a loss for labels that are not aligned with the frames.

An alignment walks along the label with a blank before, between and after its symbols. At each
frame it stays, moves one place on, or skips a blank between two different symbols. The sum over
all alignments is a recursion over frames, in logarithms, and its gradient follows by autograd.
"""

from collections.abc import Sequence

import numpy as np

from nnkit._base.devices import HOST
from nnkit._base.numbers import choice, integer
from nnkit.core.variable import Variable, as_variable
from nnkit.functions._arguments import floating, integral
from nnkit.functions._loss import reduced, same_shaped
from nnkit.functions._op import Operand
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

    samples = np.arange(batch)[:, None]
    is_frame = scores.device.send(np.arange(frames)[:, None, None] < n_frames[:, None])
    log_p = log_softmax(masked(widened(scores), is_frame), axis=2)
    alphas = _forward_variables(log_p[:, samples, path], path)
    # An alignment ends on the last symbol or on the blank after it.
    ends = alphas[n_frames[:, None], samples, 2 * n_labels[:, None] + [1, 2]]
    return reduced(-logsumexp(ends, axis=1), reduce, scores.dtype)


def _forward_variables(log_p: Variable, path: np.ndarray) -> Variable:
    """Returns (T + 1, N, 2 + S): how likely each place of ``path`` is after each count of frames.

    ``log_p``, (T, N, S), has each frame's log probability of the symbol at each place. Two places
    that nothing reaches come first, so that every real one has two before it.
    """

    def log_of(allowed: np.ndarray) -> Variable:
        return as_variable(log_p.device.send(np.where(allowed, 0, -np.inf).astype(log_p.dtype)))

    can_skip = np.zeros(path.shape, bool)
    can_skip[:, 2:] = path[:, 2:] != path[:, :-2]
    start = np.zeros((len(path), 2 + path.shape[1]), bool)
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
