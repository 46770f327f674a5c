"""What a program can read from the ``creator`` of a result. It is computed only when read."""

from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit import functions as F
from nnkit._base.arrays import FLOAT16, Array, array_module
from nnkit._base.devices import HOST, on_device_of
from nnkit.compat._calls._revising import Call, around
from nnkit.compat._functions._common import noting
from nnkit.compat._members import Computed, add
from nnkit.compat._registry import patches
from nnkit.core import Variable
from nnkit.functions._op import Arrays
from nnkit.functions.loss import SoftmaxCrossEntropy
from nnkit.functions.noise import Dropout
from nnkit.functions.pooling import MaxPooling


def _mask(op: Dropout) -> Array:
    ones = (op._gpu or HOST).send(np.ones(op.inputs[0].shape, op.inputs[0].dtype))
    with on_device_of(ones):
        return _kernels.dropout(ones, op.key, op.ratio)


def _probabilities(op: Any) -> Array | None:
    return F.softmax(op.get_retained_inputs()[0].array).array if op.cache_score else None


add(Dropout, mask=Computed(_mask), dropout_ratio=Computed(lambda op: op.ratio))
add(MaxPooling, indexes=Computed(lambda op: op.taps.astype(np.int64)))
add(SoftmaxCrossEntropy, y=Computed(_probabilities), cache_score=True)


@patches(Dropout, "forward")
def _by_its_mask(forward: Call) -> Call:
    """The kernel's scale is a float32, so its float16 result would not be exactly ``x * mask``."""

    def masked(op: Dropout, inputs: Arrays) -> Arrays:
        (x,) = inputs
        if x.dtype != FLOAT16:
            return forward(op, inputs)
        return (x * forward(op, (array_module(x).ones_like(x),))[0],)

    return masked


@around("softmax_cross_entropy")
def _noting_cache_score(function: Call, *args: Any, **kwargs: Any) -> Variable:
    if isinstance(kwargs.get("class_weight"), Variable):
        raise ValueError("softmax_cross_entropy: class_weight has no gradient. Pass its array.")
    loss = function(*args, **kwargs)
    is_cached = args[3] if len(args) > 3 else kwargs.get("cache_score", True)
    return loss if is_cached else noting(loss, cache_score=False)


@around("gaussian")
def _noting_eps(gaussian: Call, *args: Any, return_eps: bool = False, **kwargs: Any) -> Any:
    y, eps = gaussian(*args, return_eps=True, **kwargs)
    noting(y, eps=eps)
    return (y, eps) if return_eps else y
