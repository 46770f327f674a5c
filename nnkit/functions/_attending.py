"""The attention op, and the same function made of ordinary ops."""

import math

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, Shape, array_module
from nnkit._base.configuration import config
from nnkit._base.devices import on_device_of
from nnkit.core.backprop import grad
from nnkit.core.function_node import FunctionNode, force_backprop_mode, no_backprop_mode
from nnkit.core.variable import Variable, wrap
from nnkit.functions._clearing import (
    ClearingMatMul,
    ClearingMul,
    GradientClearingMatMul,
    are_moderate,
)
from nnkit.functions._op import Arrays, Gradients, Indexes, Variables
from nnkit.functions._pointwise import masked
from nnkit.functions.array import Reshape, unbroadcast
from nnkit.functions.expanding import repeat
from nnkit.functions.linear_algebra import matmul, transposed_matrices
from nnkit.functions.noise import Dropout
from nnkit.functions.reduction import sum
from nnkit.functions.softmax import Softmax


class Attention(FunctionNode):
    """Query, key, value and perhaps a mask -> the result, without ever holding all the scores.

    The query has the result's leading axes, to which the others' broadcast. But each head of the
    keys and values serves ``group`` heads, on axis -3. No input is float16.
    """

    statistics: Array | None = None  # if the kernel gave the result

    def __init__(self, weighing: _kernels.Weighing, group: int) -> None:
        self.weighing, self.group = weighing, group

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(range(len(inputs)))
        self.retain_outputs((0,))
        query, _, value = inputs[:3]
        self.statistics = None
        if all(x.size for x in inputs):
            y, statistics, is_finite = _kernels.attention(*self.arguments(inputs))
            if not self._may_have_leaked(inputs, is_finite):
                self.statistics = statistics
                return (y.reshape(*query.shape[:-1], value.shape[-1]),)
        with no_backprop_mode():
            return (self._composed(*map(wrap, inputs))[0].array,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        inputs, (gy,) = self.get_retained_inputs(), grads
        if config.enable_backprop or self.statistics is None:
            return self._composed_backward(inputs, indexes, gy)
        arrays, (y,) = tuple(x._array for x in inputs), self.get_retained_outputs()
        shape = (*self.statistics.shape[:2], *y.shape[-2:])
        more = y._array.reshape(shape), self.statistics, gy._array.reshape(shape), 3 in indexes
        *gxs, is_finite = _kernels.attention_grad(*self.arguments(arrays) + more)
        if self._may_have_leaked(arrays, is_finite):
            return self._composed_backward(inputs, indexes, gy)
        return [self._gradient(gxs[i], inputs[i].shape, y.shape[:-2]) for i in indexes]

    def arguments(self, inputs: Arrays) -> tuple:
        """The kernels' arguments, whose arrays have one axis of samples and one of heads."""
        query, key, value = inputs[:3]
        samples, heads = _samples_and_heads(query.shape[:-2])
        shared = max(_heads_of(key, heads), _heads_of(value, heads))
        mask = None
        if len(inputs) == 4:
            mask = inputs[3].reshape((1,) * (query.ndim - inputs[3].ndim) + inputs[3].shape)
            is_shared = math.prod(mask.shape[: len(samples)]) == 1  # so it gets one gradient
            own = mask.shape[: len(samples)] if is_shared else samples
            mask = _in_four_axes(mask, own, _heads_of(mask, heads))
        key, value = _in_four_axes(key, samples, shared), _in_four_axes(value, samples, shared)
        return _in_four_axes(query, samples, heads), key, value, mask, self.weighing

    def _gradient(self, gx: Array, shape: Shape, leading: Shape) -> Variable:
        """Turns a kernel's gradient into that of an input of ``shape``."""
        samples, heads = _samples_and_heads(leading)
        if len(gx) == 1:
            samples = (1,) * len(samples)
        return unbroadcast(wrap(gx.reshape(samples + gx.shape[1 if heads else 2 :])), shape)

    def _hides(self, inputs: Arrays | Variables) -> bool:
        return len(inputs) == 4 or self.weighing.causal

    def _may_have_leaked(self, inputs: Arrays, is_finite: Array) -> bool:
        """A weight of 0 times a NaN or an infinity lets a hidden position through, as a NaN."""
        return self._hides(inputs) and not is_finite and not are_moderate(*map(wrap, inputs[:3]))

    def _composed_backward(self, inputs: Variables, indexes: Indexes, gy: Variable) -> Gradients:
        is_recorded = config.enable_backprop
        with force_backprop_mode():
            # Each input gets a node of its own, or ``grad`` would also follow paths between them.
            inputs = tuple(Reshape(x.shape).apply((x,))[0] for x in inputs)
            ys = self._composed(*inputs)
        return grad(ys, [inputs[i] for i in indexes], [gy], enable_double_backprop=is_recorded)

    def _composed(self, *inputs: Variable) -> Variables:
        scale, causal, dropout_ratio, dropout_key = self.weighing
        query, key, value = inputs[0] * scale, *map(self._for_each_head, inputs[1:3])
        mask = inputs[3] if len(inputs) == 4 else None
        may_leak = self._hides(inputs) and not are_moderate(query, key, value)
        if may_leak:
            (scores,) = GradientClearingMatMul().apply((query, transposed_matrices(key)))
        else:
            scores = matmul(query, key, transb=True)
        allowed = None
        if mask is not None and mask.dtype.kind == "b":
            allowed = mask.array
        elif mask is not None:
            if may_leak:
                with on_device_of(mask._array):
                    scores = masked(scores, mask.array != -np.inf)
            scores = scores + mask
        softmax = ClearingSoftmax if may_leak else MaskedSoftmax
        (weights,) = softmax(allowed, causal).apply((scores,))
        if dropout_ratio:
            (weights,) = Dropout(dropout_ratio, dropout_key).apply((weights,))
        return ClearingMatMul().apply((weights, value)) if may_leak else (matmul(weights, value),)

    def _for_each_head(self, x: Variable) -> Variable:
        is_grouped = self.group > 1 and x.ndim > 2 and x.shape[-3] > 1
        return repeat(x, self.group, x.ndim - 3) if is_grouped else x


def _samples_and_heads(leading: Shape) -> tuple[Shape, int]:
    """A lone leading axis counts as samples. Then there is no axis of heads, which 0 stands for."""
    return (leading[:-1], leading[-1]) if len(leading) > 1 else (leading, 0)


def _heads_of(x: Array, heads: int) -> int:
    return x.shape[-3] if heads and x.ndim > 2 else min(heads, 1)


def _in_four_axes(x: Array, samples: Shape, heads: int) -> Array:
    shape = (*samples, heads, *x.shape[-2:]) if heads else (*samples, *x.shape[-2:])
    if x.shape != shape:
        x = array_module(x).broadcast_to(x, shape)
    return x if len(shape) == 4 else x.reshape(math.prod(samples), heads or 1, *shape[-2:])


class MaskedSoftmax(Softmax):
    """The softmax of the ``allowed`` elements of the last axis. A row with none gives zeros.

    Only ``forward`` reads ``allowed``.
    """

    _defer = None  # type: ignore[assignment]
    _takes_deferred = False

    def __init__(self, allowed: Array | None, causal: bool) -> None:
        super().__init__(axis=-1)
        self.allowed, self.causal = allowed, causal

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_outputs((0,))
        return (self.weights(self.hiding(x)) if x.size else x,)

    def hiding(self, x: Array) -> Array:
        """Returns the scores, with -inf for those that are hidden."""
        xp, allowed = array_module(x), self.allowed
        if self.causal:
            queries, keys = x.shape[-2:]
            earlier = xp.arange(keys) <= xp.arange(keys - queries, keys)[:, None]
            allowed = earlier if allowed is None else allowed & earlier
        return x if allowed is None else xp.where(allowed, x, x.dtype.type(-np.inf))

    def weights(self, x: Array) -> Array:
        xp = array_module(x)
        y = x - xp.maximum(x.max(axis=-1, keepdims=True), np.finfo(x.dtype).min)
        xp.exp(y, out=y)
        y /= xp.maximum(y.sum(axis=-1, keepdims=True), 1)  # the peak alone gives 1, if there is one
        return y


class ClearingSoftmax(MaskedSoftmax):
    """Keeps hidden weights and their gradients at zero, even beside a NaN."""

    def weights(self, x: Array) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            return array_module(x).where(x == -np.inf, x.dtype.type(0), super().weights(x))

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (y,), (gy,) = self.get_retained_outputs(), grads
        mean = sum(ClearingMul().apply((y, gy))[0], -1, keepdims=True)
        with np.errstate(invalid="ignore"):
            return ClearingMul().apply((y, gy - mean))
