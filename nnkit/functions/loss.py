"""Losses and metrics for classification."""

import math
import threading
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module, wide_dtype
from nnkit._base.checks import check_device
from nnkit._base.configuration import config
from nnkit._base.devices import on_device_of
from nnkit._base.faults import Complaint
from nnkit._base.numbers import choice, flag, real
from nnkit._kernels import formula as formulas
from nnkit.core.deferral import forced
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable, as_variable, wrap
from nnkit.functions._arguments import floating, like, variable
from nnkit.functions._loss import check_shape, reduced
from nnkit.functions._means import note_mean
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._pointwise import Broadcasting, masked, widened
from nnkit.functions._smoothing import SmoothedCrossEntropy
from nnkit.functions.activation import relu, sigmoid
from nnkit.functions.array import with_dtype
from nnkit.functions.elementwise import clip, square
from nnkit.functions.exponential import log
from nnkit.functions.indexing import ignored_label
from nnkit.functions.logic import where
from nnkit.functions.reduction import sum
from nnkit.functions.softmax import log_softmax, softmax

__all__ = ["accuracy", "binary_accuracy", "hinge", "sigmoid_cross_entropy", "softmax_cross_entropy"]

_NO_LABEL = -(2**63)  # stands for ignore_label=None
_INT64, _UINT64 = np.dtype(np.int64), np.dtype(np.uint64)


class _LatestLoss(threading.local):
    ignore_label = -1
    was_soft = False  # whether its labels were probabilities


# What this thread's last softmax cross-entropy ignored. A loss function hides that from its caller.
latest_loss = _LatestLoss()


class SoftmaxCrossEntropy(FunctionNode):
    """Scores (N, C, ...), labels (N, ...) and perhaps C class weights -> the losses, or their mean.

    The mean divides by ``divisor``, or without one by the number of labels that are not ignored.
    """

    def __init__(self, ignore_label: int, reduce: str, divisor: int | None) -> None:
        self.ignore_label, self.reduce, self.divisor = ignore_label, reduce, divisor

    def forward(self, inputs: Arrays) -> Arrays:
        x, t, class_weight = inputs[0], inputs[1], inputs[2] if len(inputs) == 3 else None
        self.retain_inputs((0,))
        self.labels, self.weights = self.weighted_labels(x, t, class_weight)
        losses = _kernels.cross_entropy(x, self.labels, self.ignore_label) * self.weights
        return (array_module(x).asarray(losses if self.reduce == "no" else losses.sum(), x.dtype),)

    def weighted_labels(self, x: Array, t: Array, class_weight: Array | None) -> Arrays:
        """Returns a copy of the labels as int64, and the factor for each one's loss."""
        xp, dtype, classes = array_module(x), wide_dtype(x.dtype), x.shape[1]
        is_plain_mean = class_weight is None and self.reduce == "mean"
        if xp is np and is_plain_mean and not 0 <= self.ignore_label < classes:
            labels = t.astype(_INT64, order="C")
            # Usually every label is a class, which one search tells: unsigned, -1 is huge.
            unsigned = labels.view(_UINT64).ravel()
            if t.size and int(unsigned[unsigned.argmax()]) < classes:
                weights = xp.empty(t.shape, dtype)
                weights.fill(1 / (self.divisor or t.size))
                self.n_counted = t.size
                return labels, weights
        labels, counted = checked_labels("softmax_cross_entropy", t, classes, self.ignore_label)
        weights = counted.astype(dtype)
        if class_weight is not None:
            weights *= class_weight[labels * counted]
            labels = xp.where(weights == 0, self.ignore_label, labels)  # its loss may be infinite
        self.n_counted = xp.count_nonzero(counted)
        if self.reduce == "mean":
            weights /= self.divisor or xp.maximum(self.n_counted, 1, dtype=dtype)
        return labels, weights

    def _composed(self, x: Variable, t: Variable, class_weight: Any = None) -> Variables:
        """The same from ordinary ops, for export."""
        along_classes, dtype = (-1, *[1] * (x.ndim - 2)), wide_dtype(x.dtype)
        labels, zero = t.array.astype(_INT64), np.zeros((), dtype)
        counted = labels != self.ignore_label
        hits = (labels[:, None] == np.arange(x.shape[1]).reshape(along_classes)) & counted[:, None]
        losses = -log_softmax(widened(x))
        if class_weight is not None:
            weights = with_dtype(class_weight, dtype).reshape(along_classes)
            losses, hits = losses * weights, hits & (weights.array != 0)
        losses = sum(where(hits, losses, zero), axis=1)
        if self.reduce == "mean":
            self.n_counted = 1  # only an Evaluator would read it
            count = clip(sum(as_variable(counted.astype(dtype))), 1.0, math.inf)
            losses = sum(losses) / (count if self.divisor is None else self.divisor)
        return (with_dtype(losses, x.dtype),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (gy,) = grads
        if config.enable_backprop:
            (x,), dtype = self.get_retained_inputs(), self.weights.dtype
            classes = array_module(x._array).arange(x.shape[1]).reshape(-1, *[1] * (x.ndim - 2))
            one_hot = self.labels[:, None] == classes
            scale = with_dtype(gy, dtype) * self.weights
            counted = (self.labels != self.ignore_label)[:, None]
            errors = softmax(masked(with_dtype(x, dtype), counted)) - one_hot
            return (with_dtype(errors * masked(scale[:, None], counted), x.dtype),)
        ((_, scores),), scale = self._retained_inputs, self.weights * gy._array
        gx = _kernels.cross_entropy_grad(forced(scores), self.labels, self.ignore_label, scale)
        return (wrap(gx), None, None)[: len(self.inputs)]


def checked_labels(
    op: str,
    t: Array,
    classes: int,
    ignore_label: int,
    advice: str = "Widen the last layer, renumber the labels, or pass this one as ignore_label.",
) -> tuple[Array, Array]:
    """Returns a copy of the labels as int64, and which of them count."""
    cause = f", but the scores have {classes} classes, numbered from 0 to {classes - 1}. {advice}"
    complaint = Complaint(ValueError, f"{op}: t holds the label ", cause)
    return _kernels.scan_ids(t, 0, classes, ignore_label, complaint)


def checked_shares(op: str, t: Array, dtype: np.dtype, ignore: int) -> tuple[Array, Array]:
    """Returns targets from 0 to 1 as ``dtype``, with 0 for the ignored ones, and which count."""
    xp = array_module(t)
    if t.dtype.kind in "iu":
        advice = "A mask holds 0, 1 or the label to ignore. Divide one of bytes by 255."
        labels, counted = checked_labels(op, t, 2, ignore, advice)
        return (labels * counted).astype(dtype), counted
    counted = xp.asarray(t.astype(dtype) != float(ignore))
    shares = xp.where(counted, t.astype(dtype), dtype.type(0))
    strays = xp.count_nonzero(~((shares >= 0) & (shares <= 1 + 1e-3)))  # blends may round up
    cause = " values that are not from 0 to 1, nor ignored. Divide a mask of bytes by 255."
    complaint = Complaint(ValueError, f"{op}: t holds ", cause)
    _kernels.scan_ids(xp.asarray(strays).reshape(1), 0, 1, None, complaint)
    return shares, counted


def label_to_ignore(op: str, ignore_label: int | None) -> int:
    label = ignored_label(op, ignore_label)
    return _NO_LABEL if label is None else label


def check_labels_fit(op: str, scores: Variable, t: Variable, expected: tuple[int, ...]) -> None:
    shape, labels = scores._array.shape, t._array
    if len(shape) < 2 or shape[1] == 0:
        raise ValueError(
            f"{op}: the scores must have shape (batch, classes, ...), got {scores.shape}. For a "
            f"single sample, add the batch axis with x[None]."
        )
    if labels.dtype.kind not in "iu":
        raise TypeError(
            f"{op}: the labels must be integers, got {t.dtype}. Convert them with "
            f"t.astype(np.int32)."
        )
    if labels.shape != expected:
        advice = "Give one label for each sample, and put the classes on axis 1."
        if t.shape == scores.shape:
            advice = "Convert one-hot labels with t.argmax(axis=1)."
        elif t.size == math.prod(expected):
            advice = f"Use t.reshape({expected})."
        raise ValueError(
            f"{op}: scores of shape {scores.shape} need labels of shape {expected}, got "
            f"{t.shape}. {advice}"
        )


def softmax_cross_entropy(
    x: Operand,
    t: Operand,
    normalize: bool = True,
    cache_score: bool = True,
    class_weight: Array | None = None,
    ignore_label: int | None = -1,
    reduce: str = "mean",
    enable_double_backprop: bool = False,
    soft_target_loss: str = "cross-entropy",
    *,
    label_smoothing: float = 0.0,
) -> Variable:
    """Returns ``-log(softmax(x)[t])``: how unlikely the scores make the right class.

    Args:
        x: Scores, (N, C, ...).
        t: Integer labels, (N, ...). Or probabilities with the shape and dtype of ``x``, whose
            mean loss does not depend on ``normalize``. Labels get no gradient.
        normalize: Whether the mean divides by the number of labels that count, or else by N.
        cache_score: Has no effect.
        class_weight: (C,) factors for the losses of each class. They do not change the divisor.
        ignore_label: A label that gives no loss and no gradient.
        reduce: "mean" for one number, or "no" for a loss per label.
        enable_double_backprop: Has no effect: second derivatives always work.
        soft_target_loss: For probabilities, "cross-entropy" or "kl-divergence".
        label_smoothing: The share of each label that is spread evenly over all classes.

    >>> F.softmax_cross_entropy(np.array([[0.0, -100.0]]), np.array([1])).array.tolist()
    100.0
    """
    op = "softmax_cross_entropy"
    x, t = floating(op, "x", x), variable(op, "t", t)
    shape = x._array.shape
    choice(op, "reduce", reduce, ("mean", "no"))
    normalize, _ = flag(op, "normalize", normalize), flag(op, "cache_score", cache_score)
    if label_smoothing != 0:
        label_smoothing = real(op, "label_smoothing", label_smoothing, minimum=0, maximum=1)
    if _is_soft(x, t):
        if class_weight is not None:
            raise ValueError(f"{op}: class_weight needs integer labels. Multiply t by it instead.")
        latest_loss.was_soft = True
        losses = _soft_target_losses(op, x, t, soft_target_loss, label_smoothing)
        return reduced(losses, reduce, x.dtype)
    check_labels_fit(op, x, t, shape[:1] + shape[2:])
    ignore = label_to_ignore(op, ignore_label)
    inputs = (x, t) if class_weight is None else (x, t, _class_weights(op, class_weight, shape))
    divisor = None if normalize else max(shape[0], 1)
    latest_loss.ignore_label = ignore
    if label_smoothing:
        losses, counted = _smoothed_losses(op, label_smoothing, ignore, *inputs)
        return _mean_over(losses, counted, normalize, reduce, x.dtype)
    (loss,) = (node := SoftmaxCrossEntropy(ignore, reduce, divisor)).apply(inputs)
    if reduce == "no":
        return loss
    return note_mean(loss, node.n_counted if normalize else shape[0], shape)


def _is_soft(scores: Variable, t: Variable) -> bool:
    shape = scores._array.shape
    return t._array.shape == shape and t.dtype.kind == "f" and len(shape) > 1


def _smoothed_losses(
    op: str, smoothing: float, ignore: int, x: Variable, t: Variable, *class_weight: Array
) -> tuple[Variable, Array]:
    check_device(op, "t", t._array, "x", x.device)
    with on_device_of(t._array):
        labels, counted = checked_labels(op, t.array, x.shape[1], ignore)
        weights = [each.astype(wide_dtype(x.dtype)) for each in class_weight]
        inputs = widened(x), x.xp.where(counted, labels, -1), *weights
    return SmoothedCrossEntropy(smoothing).apply(inputs)[0], counted


def _mean_over(
    losses: Variable, counted: Array, normalize: bool, reduce: str, dtype: np.dtype
) -> Variable:
    """Divides the sum of wide losses by the number that count, or else by the batch's size."""
    if reduce == "no":
        return with_dtype(losses, dtype)
    with on_device_of(counted):
        xp = array_module(counted)
        count = xp.count_nonzero(counted) if normalize else math.prod(losses.shape[:1])
        loss = sum(losses) / xp.maximum(count, 1).astype(losses.dtype)
    return note_mean(with_dtype(loss, dtype), count, losses.shape)


def _class_weights(op: str, class_weight: Array, x_shape: tuple[int, ...]) -> Array:
    weights = floating(op, "class_weight", class_weight)
    if weights.shape != x_shape[1:2]:
        raise ValueError(
            f"{op}: class_weight has shape {weights.shape}, but x of shape {x_shape} has "
            f"{x_shape[1]} classes. Give one weight for each."
        )
    return weights.array


def _soft_target_losses(op: str, x: Variable, t: Variable, kind: str, smoothing: float) -> Variable:
    choice(op, "soft_target_loss", kind, ("cross-entropy", "kl-divergence"))
    if x.shape[1] == 1:
        raise ValueError(
            f"{op}: x of shape {x.shape} has one class, so the loss would always be 0. For a score "
            f"that means yes or no, use F.sigmoid_cross_entropy."
        )
    # Labels get no gradient, so that a student does not train the teacher that gave them.
    t = widened(like(op, "t", t.array, "x", x))
    with on_device_of(x._array):
        if smoothing:
            t = t * (1 - smoothing) + sum(t, axis=1, keepdims=True) * (smoothing / x.shape[1])
        # A row of zeros is an ignored label, whatever its scores are.
        log_p = log_softmax(masked(widened(x), (t.array != 0).any(axis=1, keepdims=True)))
        log_p = masked(log_p, (t.array != 0) | (log_p.array != -np.inf))  # so that 0 log 0 is 0
    if kind == "cross-entropy":
        return -sum(t * log_p, axis=1)
    return sum(t * (log(t + 1e-7) - log_p), axis=1)


def _binary_labels(op: str, name: str, scores: Variable, t: Operand) -> tuple[Array, Array]:
    """Tells for each score whether its label is 1, and whether it counts, which -1 does not."""
    t = variable(op, "t", t)
    if t.dtype.kind not in "biu":
        raise TypeError(
            f"{op}: t must hold integers or bools, got {t.dtype}. Convert it with "
            f"t.astype(np.int32), or compare soft targets with a threshold."
        )
    check_shape(op, "t", t, name, scores)
    check_device(op, "t", t._array, name, scores.device)
    with on_device_of(t._array):
        xp, labels = t.xp, t.array
        is_yes, counted = xp.asarray(labels == 1), xp.asarray(labels != -1)
        if labels.dtype != bool and (xp is not np or (counted & ~is_yes & (labels != 0)).any()):
            checked_labels(op, labels, 2, -1, "Use 1 for yes, 0 for no and -1 to ignore.")
    return is_yes, counted


class BinaryCrossEntropy(Broadcasting):
    """(x, is_yes, counted) -> a loss per label. The last two are bools."""

    # 1 - sigmoid(x) is sigmoid(-x), so neither label subtracts two large numbers.
    @staticmethod
    def formula(xp: Any, x: Array, is_yes: Array, counted: Array) -> Array:
        return xp.where(counted, formulas.softplus(xp, xp.where(is_yes, -x, x)), 0)

    @staticmethod
    def x_grad(xp: Any, x: Array, is_yes: Array, counted: Array, gy: Array) -> Array:
        gx = gy * formulas.sigmoid(xp, xp.where(is_yes, -x, x))
        return xp.where(counted, xp.where(is_yes, -gx, gx), 0)

    grad_formulas = (x_grad,)

    def gradient(self, index: int, inputs: Variables, gy: Variable) -> Variable:
        x, is_yes, counted = inputs
        signs = 1 - 2 * is_yes.array.astype(x.dtype)
        return masked(gy * sigmoid(masked(x, counted.array) * signs) * signs, counted.array)


class SoftBinaryCrossEntropy(Broadcasting):
    """(x, t, counted) -> a loss per target. A side whose share is 0 adds 0, even at infinity."""

    @staticmethod
    def formula(xp: Any, x: Array, t: Array, counted: Array) -> Array:
        wrong_share = xp.where(x < 0, t, 1 - t)
        linear = xp.where(wrong_share == 0, 0, wrong_share * abs(x))
        return xp.where(counted, formulas.softplus(xp, -abs(x)) + linear, 0)

    @staticmethod
    def x_grad(xp: Any, x: Array, t: Array, counted: Array, gy: Array) -> Array:
        tail = formulas.sigmoid(xp, -abs(x))
        return xp.where(counted, gy * xp.where(x < 0, tail - t, (1 - t) - tail), 0)

    grad_formulas = (x_grad,)

    def gradient(self, index: int, inputs: Variables, gy: Variable) -> Variable:
        x, t, counted = inputs
        return masked(gy * (sigmoid(masked(x, counted.array)) - t), counted.array)


def sigmoid_cross_entropy(
    x: Operand, t: Operand, normalize: bool = True, reduce: str = "mean"
) -> Variable:
    """Returns ``-t * log(sigmoid(x)) - (1 - t) * log(1 - sigmoid(x))``.

    Args:
        x: Scores, (N, ...): each answers a question of its own.
        t: Of the same shape: 0 or 1, as integers or bools, or floats from 0 to 1. A label of -1
            gives no loss and no gradient. Labels get no gradient.
        normalize: Whether the mean divides by the number of labels that count, or else by N.
        reduce: "mean" for one number, or "no" for a loss per label.

    >>> F.sigmoid_cross_entropy(np.array([-100.0, 5.0]), np.array([1, -1])).item()
    100.0
    """
    op = "sigmoid_cross_entropy"
    choice(op, "reduce", reduce, ("mean", "no"))
    x, normalize = floating(op, "x", x), flag(op, "normalize", normalize)
    t = variable(op, "t", t)
    node: Broadcasting
    with on_device_of(x._array):
        if t.dtype.kind == "f":
            check_shape(op, "t", t, "x", x)
            check_device(op, "t", t._array, "x", x.device)
            targets, counted = checked_shares(op, t.array, wide_dtype(x.dtype), -1)
            node = SoftBinaryCrossEntropy()
        else:
            targets, counted = _binary_labels(op, "x", x, t)
            node = BinaryCrossEntropy()
        losses = node.on((widened(x), as_variable(targets), as_variable(counted)))
    return _mean_over(losses, counted, normalize, reduce, x.dtype)


def hinge(x: Operand, t: Operand, norm: str = "L1", reduce: str = "mean") -> Variable:
    """Returns ``max(1 - x, 0)`` for the right class and ``max(1 + x, 0)`` for each other.

    Args:
        x: Scores, (N, C).
        t: Integer labels, (N,).
        norm: "L1", or "L2" to square each loss.
        reduce: "mean" for the sum divided by N, or "no" for (N, C).

    >>> F.hinge(np.array([[2.0, 0.5]]), np.array([0]), reduce="no").array.tolist()
    [[0.0, 1.5]]
    """
    op = "hinge"
    choice(op, "norm", norm, ("L1", "L2"))
    choice(op, "reduce", reduce, ("mean", "no"))
    x, t = floating(op, "x", x), variable(op, "t", t)
    if x.ndim > 2:
        raise ValueError(f"{op}: x must have shape (batch, classes), got {x.shape}. Reshape it.")
    check_labels_fit(op, x, t, x.shape[:1])
    check_device(op, "t", t._array, "x", x.device)
    with on_device_of(x._array):
        advice = "Widen the last layer, or renumber the labels."
        labels, _ = checked_labels(op, t.array, x.shape[1], _NO_LABEL, advice)
        signs = 1 - 2 * (labels[:, None] == x.xp.arange(x.shape[1]))
    losses = relu(widened(x) * signs + 1)
    if norm == "L2":
        losses = square(losses)
    if reduce == "no":
        return with_dtype(losses, x.dtype)
    return note_mean(with_dtype(sum(losses) / max(len(x), 1), x.dtype), len(x), x.shape)


class Share(FunctionNode):
    """The share of right answers, among the ``n_counted`` labels that are not ignored."""

    def of(self, y: Array, t: Array) -> Variable:
        (share,) = self.apply((y, t))
        return note_mean(share, self.n_counted, y.shape)

    def share(self, right: Array, counted: Array, dtype: np.dtype) -> Arrays:
        xp = array_module(right)
        self.n_counted = xp.count_nonzero(counted)
        return (xp.asarray(xp.count_nonzero(right) / xp.maximum(self.n_counted, 1), dtype),)


class Accuracy(Share):
    def __init__(self, ignore_label: int) -> None:
        self.ignore_label = ignore_label

    def forward(self, inputs: Arrays) -> Arrays:
        y, t = inputs
        xp, labels = array_module(y), t.astype(np.int64, copy=False)
        counted = labels != self.ignore_label
        right = counted & (y.argmax(axis=1).reshape(t.shape) == labels)
        right &= ~xp.isnan(y).any(axis=1).reshape(t.shape)
        return self.share(right, counted, y.dtype)


def accuracy(y: Operand, t: Operand, ignore_label: int | None = -1) -> Variable:
    """Returns the share of labels ``t``, (N, ...), that have the top score in ``y``, (N, C, ...).

    Labels equal to ``ignore_label`` are left out, and with none left the result is 0. With None,
    the label -1 counts as wrong. Scores with a NaN always do. The result has no gradient.
    Probabilities of the shape of ``y``, as from mixup, stand for their likeliest class.

    >>> F.accuracy(np.array([[0.1, 0.9], [0.8, 0.2], [0.5, 0.5]]), np.array([1, 1, -1])).item()
    0.5
    """
    y, t = floating("accuracy", "y", y), variable("accuracy", "t", t)
    if _is_soft(y, t) and y.shape[1] > 1:
        with on_device_of(t._array):  # a row of zeros is an ignored label
            t, ignore_label = t.xp.where(t.array.any(axis=1), t.array.argmax(axis=1), -1), -1
    y, t = _accuracy_inputs(y, t)
    ignore = label_to_ignore("accuracy", ignore_label)
    with on_device_of(t._array):
        checked_labels(
            "accuracy", t.array.reshape(-1), y.shape[1], -1 if ignore_label is None else ignore
        )
    return Accuracy(ignore).of(y.array, t.array)


def accuracy_of_valid_labels(y: Operand, t: Operand, ignore_label: int | None) -> Variable:
    """``accuracy``, for labels whose range has been checked already."""
    y, t = _accuracy_inputs(y, t)
    return Accuracy(label_to_ignore("accuracy", ignore_label)).of(y.array, t.array)


def _accuracy_inputs(y: Operand, t: Operand) -> Variables:
    y, t = floating("accuracy", "y", y), variable("accuracy", "t", t)
    expected = y.shape[:1] + y.shape[2:]
    while len(expected) > max(t.ndim, 1) and expected[-1] == 1:  # as left by global pooling
        expected = expected[:-1]
    check_labels_fit("accuracy", y, t, expected)
    return y, t


class BinaryAccuracy(Share):
    def forward(self, inputs: Arrays) -> Arrays:
        y, t = inputs
        return self.share((y >= 0) & (t == 1) | (y < 0) & (t == 0), t != -1, y.dtype)


def binary_accuracy(y: Operand, t: Operand) -> Variable:
    """Returns the share of scores ``y`` that are at least 0 where ``t`` is 1, or below where 0.

    The two have one shape. Labels of -1 are left out, and with none left the result is 0. A NaN
    counts as wrong. The result has no gradient.

    >>> F.binary_accuracy(np.array([2.0, 2.0, 2.0]), np.array([1, 0, -1])).item()
    0.5
    """
    y = floating("binary_accuracy", "y", y)
    t = variable("binary_accuracy", "t", t)
    _binary_labels("binary_accuracy", "y", y, t)
    return BinaryAccuracy().of(y.array, t.array)
