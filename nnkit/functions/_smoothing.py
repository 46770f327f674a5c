"""Cross-entropy against smoothed labels, which are never spelled out as an array."""

from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module
from nnkit._base.configuration import config
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import wrap
from nnkit.functions._op import Arrays, Gradients, Indexes, Variables
from nnkit.functions._pointwise import masked
from nnkit.functions.softmax import softmax


def _gradient(
    xp: Any, x: Any, log_sum: Any, label: Any, index: Any, own: Any, each: Any, total: Any, gy: Any
) -> Any:
    target = xp.where(label == index, own, 0) + each
    return xp.where(label >= 0, (xp.exp(x - log_sum) * total - target) * gy, 0)


class SmoothedCrossEntropy(FunctionNode):
    """Wide scores (N, C, ...), int64 labels (N, ...) and perhaps C weights -> a loss per label.

    A label of -1 is ignored. The target gives ``each`` to every class, and ``own`` more to the
    label's.
    """

    def __init__(self, smoothing: float) -> None:
        self.smoothing = smoothing

    def forward(self, inputs: Arrays) -> Arrays:
        x, labels, *class_weight = inputs
        xp, classes = array_module(x), x.shape[1]
        self.retain_inputs((0,))
        self.labels = labels[:, None].astype(x.dtype)
        self.index = xp.arange(classes, dtype=x.dtype).reshape(-1, *[1] * (x.ndim - 2))
        self.log_sum = _kernels.logsumexp(x, 1)
        self.own: Array = 1 - self.smoothing
        self.each: Array = self.smoothing / classes
        spread: Array = self.smoothing
        with np.errstate(invalid="ignore"):  # an ignored label's scores may be anything
            if class_weight:
                self.own = self.own * class_weight[0][xp.maximum(labels, 0)][:, None]
                self.each = self.each * class_weight[0].reshape(self.index.shape)
                spread, scores = self.each.sum(), _kernels.scaled_sum(x * self.each, (1,), 1.0)
            else:
                scores = _kernels.scaled_sum(x, (1,), self.each)
            self.total = self.own + spread
            losses = self.own * _kernels.cross_entropy(x, labels, -1)[:, None]
            losses += spread * self.log_sum - scores.reshape(losses.shape)
        return (xp.where(labels >= 0, losses[:, 0], x.dtype.type(0)),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (x,), (gy,) = self.get_retained_inputs(), grads
        if config.enable_backprop:
            counted = self.labels >= 0
            target = (self.labels == self.index).astype(x.dtype) * self.own + self.each
            errors = softmax(masked(x, counted)) * self.total - target
            return (errors * masked(gy[:, None], counted),)
        operands = self.log_sum, self.labels, self.index, self.own, self.each, self.total
        return (wrap(_kernels.evaluate(x._array, _gradient, *operands, gy._array[:, None])),)
