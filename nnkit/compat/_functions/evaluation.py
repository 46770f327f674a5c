"""Scores of predictions. They have no gradient, and are computed on the host."""

from typing import Any

import numpy as np

from nnkit._base.devices import HOST
from nnkit._base.numbers import choice, integer
from nnkit.compat._functions._common import need, public
from nnkit.core import Variable
from nnkit.functions._arguments import floating, integral
from nnkit.functions._op import Operand, Variables


def _result(array: Any, x: Variable) -> Variable:
    return Variable(x.device.send(np.asarray(array)), requires_grad=False)


@public
def classification_summary(
    y: Operand, t: Operand, label_num: int | None = None, beta: float = 1.0, ignore_label: int = -1
) -> Variables:
    """Returns each class's precision, recall, F-beta score and number of labels.

    Args:
        y: (N, C, ...) scores.
        t: (N, ...) labels.
        label_num: The length of the results. By default, the highest label plus 1.
        beta: How much more recall counts than precision.
        ignore_label: Samples with this label are left out.
    """
    op = "classification_summary"
    y, t = floating(op, "y", y), integral(op, "t", t)
    shape = (*t.shape[:1], *y.shape[1:2], *t.shape[1:])
    is_met = 0 < t.ndim < y.ndim and y.shape == shape + (1,) * (y.ndim - len(shape))
    need(op, is_met, "y (N, C, ...) and t (N, ...)", y=y, t=t)
    labels = HOST.send(t.array).ravel().astype(np.int64)
    count = integer(op, "label_num", labels.max() + 1 if label_num is None else label_num, 0)
    guesses = HOST.send(y.array).argmax(axis=1).ravel()[labels != ignore_label]
    labels = labels[labels != ignore_label]
    support, guessed, hits = (
        np.bincount(each, minlength=count)[:count]
        for each in (labels, guesses, labels[labels == guesses])
    )
    with np.errstate(invalid="ignore"):  # NaN for a class that does not occur
        p, r = hits / guessed, hits / support
        score = (1 + beta**2) * p * r / (beta**2 * p + r)
    return tuple(_result(each, y) for each in (p, r, score, support))


@public
def precision(
    y: Operand, t: Operand, label_num: int | None = None, ignore_label: int = -1
) -> Variables:
    """Returns the precision and the number of labels from `classification_summary`."""
    return classification_summary(y, t, label_num, 1.0, ignore_label)[0::3]


@public
def recall(
    y: Operand, t: Operand, label_num: int | None = None, ignore_label: int = -1
) -> Variables:
    """Returns the recall and the number of labels from `classification_summary`."""
    return classification_summary(y, t, label_num, 1.0, ignore_label)[1::2]


@public
def fbeta_score(
    y: Operand, t: Operand, label_num: int | None = None, beta: float = 1.0, ignore_label: int = -1
) -> Variables:
    """Returns the F-beta score and the number of labels from `classification_summary`."""
    return classification_summary(y, t, label_num, beta, ignore_label)[2:]


@public
def f1_score(
    y: Operand, t: Operand, label_num: int | None = None, ignore_label: int = -1
) -> Variables:
    """`fbeta_score` with a ``beta`` of 1."""
    return fbeta_score(y, t, label_num, 1.0, ignore_label)


@public
def r2_score(
    pred: Operand, true: Operand, sample_weight: None = None, multioutput: str = "uniform_average"
) -> Variable:
    """Returns the coefficient of determination over the first axis of two (N, ...) arrays.

    It is 0 where ``true`` is constant. ``multioutput="raw_values"`` gives one for each output in
    place of their mean. ``sample_weight`` must be None.
    """
    op = "r2_score"
    if sample_weight is not None:
        raise NotImplementedError(f"{op}: sample_weight must be None.")
    choice(op, "multioutput", multioutput, ("uniform_average", "raw_values"))
    pred, true = floating(op, "pred", pred), floating(op, "true", true)
    need(op, pred.shape == true.shape, "one shape", pred=pred, true=true)
    guess, truth = (np.atleast_1d(HOST.send(each.array)).astype(float) for each in (pred, true))
    error, spread = ((truth - guess) ** 2).sum(0), ((truth - truth.mean(0)) ** 2).sum(0)
    scores = np.where(spread == 0, 0, 1 - error / np.where(spread == 0, 1, spread))
    return _result(
        (scores if multioutput == "raw_values" else scores.mean()).astype(pred.dtype), pred
    )
