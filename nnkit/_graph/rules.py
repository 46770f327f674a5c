"""The native form of each op that has one.

A rule gets the plan, the op's function, its inputs as arrays, and its first output. It adds actions
to the latest step and sets the array of each output, or returns False having done neither.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit._graph.fused import Elementwise, GroupFactors, Layer
from nnkit._graph.lowering import (
    Lowering,
    c_order,
    channels_last,
    has_even_pixels,
    is_dense,
    is_native,
    order_of,
    parts_of,
)
from nnkit._graph.trace import Op, Value
from nnkit._kernels import Epilogue
from nnkit._kernels.cpu import deepening, planned
from nnkit._kernels.cpu.algorithms import Algorithm
from nnkit._kernels.cpu.convolution import algorithm_for, reads_any_order
from nnkit._kernels.cpu.pointwise import has_view
from nnkit._kernels.cpu.pooling import max_factors, sum_factors
from nnkit._kernels.reference.matmul import as_convolution, as_image
from nnkit._kernels.reference.pooling import tap_dtype
from nnkit.functions import array, joining, pooling, reduction
from nnkit.functions._attending import Attention
from nnkit.functions._l2_normalizing import L2Normalization
from nnkit.functions._standardizing import AxisNormalization
from nnkit.functions.connection import EmbedID
from nnkit.functions.convolution import Deconvolution
from nnkit.functions.expanding import Pad, Repeat
from nnkit.functions.extrema import Extremum
from nnkit.functions.indexing import GetItem
from nnkit.functions.linear_algebra import MatMul
from nnkit.functions.resize import BinAverage, ResizeImages
from nnkit.functions.rotary import Rotary
from nnkit.functions.softmax import LogSoftmax, Softmax

Rule = Callable[[Lowering, Any, Op], bool | None]
_RULES: dict[type, Rule] = {}
_VIEWS = array.Transpose, array.BroadcastTo, array.Identity, joining.Split, joining.Separate


def lower(plan: Lowering, op: Op) -> bool:
    """Gives an op its native form, and tells whether it has one."""
    f: Any = op.function
    if _is_view(plan, op):
        plan.arrays.update(zip(op.outputs, f.forward(tuple(plan[x] for x in op.inputs))))
        return True
    rule = _RULES.get(type(f))
    if rule is None or not all(map(is_native, op.outputs)) or not all(x.size for x in op.inputs):
        return False
    return rule(plan, f, op) is not False


def _is_view(plan: Lowering, op: Op) -> bool:
    f = op.function
    if type(f) is array.Reshape:
        return has_view(plan[op.inputs[0]], f.shape) and op.outputs[0].size > 0
    if type(f) is GetItem:
        return len(op.operands) == 1 and op.outputs[0].ndim > 0 and all(map(_is_basic, f.slices))
    return type(f) in _VIEWS and all(y.ndim for y in op.outputs)


def _is_basic(index: Any) -> bool:
    return index is None or index is ... or type(index) in (slice, int)


def _rule(*kinds: type) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def _anywhere(x: np.ndarray) -> bool:
    return True


# Copies.


@_rule(array.Reshape)
def _reshape(plan: Lowering, f: Any, op: Op) -> None:
    x = plan[op.inputs[0]]
    plan.arrays[op.outputs[0]] = plan.in_order(x, c_order(x.ndim)).reshape(f.shape)


@_rule(array.Cast)
def _cast(plan: Lowering, f: Any, op: Op) -> bool:
    x = plan[op.inputs[0]]
    if not is_native(op.inputs[0]) and x.dtype.kind != "b":
        return False
    plan.add(planned.copy, [(plan.result(op.outputs[0], order_of(x), _anywhere), x)])
    return True


@_rule(joining.Concat)
def _concat(plan: Lowering, f: Any, op: Op) -> None:
    parts = [plan[x] for x in op.inputs]
    y = plan.result(op.outputs[0], order_of(*parts), _anywhere)
    pairs = [(y[index], x) for index, x in zip(parts_of(op), parts)]
    if pairs := [(to, x) for to, x in pairs if to.__array_interface__ != x.__array_interface__]:
        plan.add(planned.copy, pairs)


@_rule(joining.Stack)
def _stack(plan: Lowering, f: Any, op: Op) -> None:
    y = np.moveaxis(plan.result(op.outputs[0], c_order(op.outputs[0].ndim), _anywhere), f.axis, 0)
    plan.add(planned.copy, [(y[i, ...], plan[x]) for i, x in enumerate(op.inputs)])


@_rule(Repeat)
def _repeat(plan: Lowering, f: Any, op: Op) -> None:
    x = plan[op.inputs[0]]
    small, large = f.split_shapes(x.shape)
    y = plan.result(op.outputs[0], order_of(x), _anywhere)
    plan.add(planned.copy, [(y.reshape(large), x.reshape(small))])


@_rule(Pad)
def _pad(plan: Lowering, f: Any, op: Op) -> bool:
    if f.mode != "constant" and sum(map(sum, f.widths)) > 32:
        return False
    x = plan[op.inputs[0]]
    y = plan.result(op.outputs[0], order_of(x), _anywhere)
    plan.add(planned.copy, [(y[f.inside()], x)])
    # One after another, since later borders hold the corners.
    if f.mode == "constant":
        for axis, ((before, after), values) in enumerate(zip(f.widths, f.values)):
            lines = np.moveaxis(y, axis, 0)
            for border, value in zip((lines[:before], lines[len(lines) - after :]), values):
                plan.add(planned.copy, [(border, float(value))] if border.size else [])
    else:
        for _, lines, source in f.copies(y):
            plan.add(planned.copy, [(lines, source)])
    return True


@_rule(EmbedID)
def _embed(plan: Lowering, f: Any, op: Op) -> bool:
    ids, W = (plan[x] for x in op.inputs)
    is_plain = f.ignore_label is None and ids.dtype in (np.int32, np.int64)
    if not (is_plain and is_dense(ids, c_order(ids.ndim))):
        return False
    y = plan.result(op.outputs[0], c_order(ids.ndim + 1))
    plan.add(planned.look_up, plan.in_order(W, (0, 1)), ids, y)
    return True


@_rule(Elementwise)
def _elementwise(plan: Lowering, f: Any, op: Op) -> None:
    operands, (y,) = [plan[x] for x in op.inputs], op.outputs
    order = order_of(*[np.broadcast_to(x, y.shape) for x in operands])
    plan.add(planned.evaluate, plan.result(y, order, _anywhere), f.formula, operands)


# Products.


def convolution_of(plan: Lowering, op: Op) -> tuple:
    """Returns the arguments of ``planned.convolve`` for a ``Layer``, but for its target and source,
    and with the arrays of its epilogue as images."""
    f: Any = op.function
    x, W, window, epilogue = op.inputs[0], plan[f.W], f.window, f.epilogue

    def image(value: Value) -> np.ndarray:
        each = plan[value]
        if each.ndim > 1 and f.window is None:
            each = as_image(_rows(plan, each))
        return plan.in_order(each, (0,)) if each.ndim == 1 else plan.pixels(each)

    if window is None:
        _, W, window = as_convolution(plan[x], W)
    algorithm = algorithm_for(len(x) if f.window else 1, W, window, f.groups)
    bias = f.bias and plan.in_order(plan[f.bias], (0,))
    epilogue = None if epilogue == Epilogue() else epilogue.with_arrays(image)
    return W, bias, window, f.groups, algorithm, False, epilogue


def _rows(plan: Lowering, x: np.ndarray) -> np.ndarray:
    shape = x.size // x.shape[-1], x.shape[-1]
    return (x if has_view(x, shape) else plan.in_order(x, c_order(x.ndim))).reshape(shape)


def source_of(plan: Lowering, x: np.ndarray, algorithm: Any) -> np.ndarray:
    return x if reads_any_order(x, algorithm) else plan.pixels(x)


@_rule(Layer)
def _layer(plan: Lowering, f: Any, op: Op) -> None:
    x, (y,), settings = plan[op.inputs[0]], op.outputs, convolution_of(plan, op)
    if f.window is None:
        x, target = as_image(x), as_image(plan.result(y, c_order(y.ndim)).reshape(len(x), -1))
    else:
        target = plan.result(y, channels_last(y.ndim), has_even_pixels)
    source = source_of(plan, x, settings[4])
    if settings[4] is Algorithm.DEEPENED:
        room = plan.new(deepening.image_shape(x, f.window), x.dtype, channels_last(x.ndim))
        plan.add(planned.convolve_deepened, room, target, source, *settings)
    else:
        plan.add(planned.convolve, target, source, *settings)


@_rule(Deconvolution)
def _deconvolution(plan: Lowering, f: Any, op: Op) -> bool:
    if f.window.rank > 3 or op.inputs[1].data is None:
        return False
    x, W, *bias = (plan[each] for each in op.inputs)
    algorithm = algorithm_for(len(x), W, f.window, f.groups, backward=True)
    y = plan.result(op.outputs[0], channels_last(x.ndim), has_even_pixels)
    settings = plan.in_order(bias[0], (0,)) if bias else None, f.window, f.groups, algorithm
    plan.add(planned.convolve, y, source_of(plan, x, algorithm), W, *settings, True, None)
    return True


@_rule(MatMul)
def _matmul(plan: Lowering, f: Any, op: Op) -> None:
    a, b, *bias = (plan[x] for x in op.inputs)
    a, b = a.swapaxes(-1, -2) if f.transa else a, b.swapaxes(-1, -2) if f.transb else b
    b = plan.in_order(b, c_order(b.ndim), lambda x: x.itemsize in x.strides[-2:])
    c = plan.result(op.outputs[0], c_order(a.ndim))
    plan.add(planned.matmul, c, a, b, plan.in_order(bias[0], (0,)) if bias else None)


@_rule(Attention)
def _attention(plan: Lowering, f: Any, op: Op) -> bool:
    query, key, value, *mask = (plan[x] for x in op.inputs)
    if f.weighing.dropout_ratio or not 2 < query.ndim == key.ndim == value.ndim <= 4:
        return False
    has_rows = lambda x: x.strides[-1] == x.itemsize  # noqa: E731
    query, key, value = (plan.in_order(x, c_order(x.ndim), has_rows) for x in (query, key, value))
    *inputs, weighing = f.arguments((query, key, value, *mask))
    # The heads of a step lie side by side, so that joining them copies nothing.
    y = plan.result(op.outputs[0], (0, 2, 1, 3) if query.ndim == 4 else c_order(3))
    statistics = plan.new((*inputs[0].shape[:2], 2, query.shape[-2]), y.dtype)
    plan.add(planned.attention, y if y.ndim == 4 else y[:, None], statistics, inputs, weighing)
    return True


# Windows.


@_rule(pooling.MaxPooling)
def _max_pool(plan: Lowering, f: Any, op: Op) -> bool:
    if f.window.rank > 3:
        return False
    x, order = plan.pixels(plan[op.inputs[0]]), channels_last(f.window.rank + 2)
    for window in (windows := max_factors(f.window)):
        shape = (*x.shape[:2], *window.out_size)
        is_last = window is windows[-1]
        y = plan.result(op.outputs[0], order) if is_last else plan.new(shape, x.dtype, order)
        plan.add(planned.max_pool, y, plan.new(shape, tap_dtype(window), order), x, window)
        x = y
    return True


@_rule(pooling.SumPooling, pooling.Unpooling)
def _sum_pool(plan: Lowering, f: Any, op: Op) -> bool:
    if f.window.rank > 3:
        return False
    x, order = plan.pixels(plan[op.inputs[0]]), channels_last(f.window.rank + 2)
    backward = type(f) is pooling.Unpooling
    *firsts, last = (f.window,) if backward else sum_factors(f.window)
    for window in firsts:
        source, x = x, plan.new((*x.shape[:2], *window.out_size), x.dtype, order)
        plan.add(planned.sum_pool, x, source, window, False, 1.0)
    y = plan.result(op.outputs[0], order, has_even_pixels)
    plan.add(planned.sum_pool, y, x, last, backward, f.scale)
    return True


@_rule(ResizeImages, BinAverage)
def _resize(plan: Lowering, f: Any, op: Op) -> None:
    x = plan.in_order(plan[op.inputs[0]], channels_last(4))
    y = plan.result(op.outputs[0], channels_last(4), has_even_pixels)
    plan.add(planned.resize, x, *f.taps(), y)


# Lines.


@_rule(reduction.Sum, reduction.Mean, Extremum)
def _reduce(plan: Lowering, f: Any, op: Op) -> bool:
    if not is_native(op.inputs[0]):
        return False
    x = plan[op.inputs[0]]
    x = plan.in_order(x, order_of(x), lambda x: all(x.strides))
    shape = tuple(1 if i in f.axes else n for i, n in enumerate(x.shape))
    y = plan.new(shape, x.dtype, order_of(x))
    scale = 1 / f.count(x.shape) if type(f) is reduction.Mean else 1.0
    plan.add(planned.reduce, y, x, f.axes, getattr(f, "method", "sum"), scale)
    plan.arrays[op.outputs[0]] = f.shaped(y)
    return True


@_rule(Softmax, LogSoftmax)
def _softmax(plan: Lowering, f: Any, op: Op) -> None:
    x, order = plan.dense(plan[op.inputs[0]])
    plan.add(planned.softmax, plan.result(op.outputs[0], order), x, f.axis, f.log)


@_rule(AxisNormalization, L2Normalization)
def _axis_norm(plan: Lowering, f: Any, op: Op) -> bool:
    if any(x.dtype != op.outputs[0].dtype for x in op.inputs):
        return False
    x, order = plan.dense(plan[op.inputs[0]])
    size, is_l2, eps = x.shape[f.axis], type(f) is L2Normalization, f.eps
    gamma, beta = [*(plan.in_order(plan[each], (0,)) for each in op.inputs[1:]), None, None][:2]
    if is_l2:  # which is RMS normalization with a fixed gamma
        gamma, eps = np.full(size, size**-0.5, x.dtype), eps * size**-0.5
    y, statistics = plan.result(op.outputs[0], order), plan.new((2, x.size // size), x.dtype)
    plan.add(planned.axis_norm, y, statistics, x, gamma, beta, f.axis, eps, is_l2)
    return True


@_rule(GroupFactors)
def _group_factors(plan: Lowering, f: Any, op: Op) -> None:
    x, gamma, beta = (plan[each] for each in op.inputs)
    x, factors = plan.in_order(x, channels_last(x.ndim)), plan.new((len(x), 4, len(gamma)), x.dtype)
    affine = plan.in_order(gamma, (0,)), plan.in_order(beta, (0,))
    statistics = plan.new((2, len(x), f.groups), x.dtype)
    plan.add(planned.group_norm_factors, factors, statistics, x, *affine, f.eps)
    plan.arrays.update({y: factors[:, i].reshape(y.shape) for i, y in enumerate(op.outputs)})


@_rule(Rotary)
def _rotary(plan: Lowering, f: Any, op: Op) -> bool:
    if len(op.inputs) > 1:
        return False
    x = plan[op.inputs[0]]
    x = plan.in_order(x, c_order(x.ndim), lambda x: x.strides[-1] == x.itemsize)
    order = [*(axis for axis in order_of(x) if axis != x.ndim - 1), x.ndim - 1]
    turns = f.consecutive_turns(x)[(None,) * (x.ndim - 2)]
    x, turns, y = (a.transpose(order) for a in (x, turns, plan.result(op.outputs[0], order)))
    plan.add(planned.rotate, x, turns, y, f.interleaved, f.inverse)
    return True
