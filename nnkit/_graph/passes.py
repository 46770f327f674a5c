"""Rewrites the ops of a trace into fewer, which make fewer trips through memory.

Each pass takes a list of ops and returns another. An op that is replaced keeps its last output.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from nnkit._base.arrays import FLOAT32, FLOAT64, Array, array_module
from nnkit._base.devices import on_device_of
from nnkit._graph.fused import Elementwise, GroupFactors, Layer
from nnkit._graph.trace import Op, Value
from nnkit._kernels import formula as forms
from nnkit._kernels.epilogue import epilogue_of
from nnkit._kernels.formula import Call, Chain, fits_program, normalize
from nnkit.functions._op import PerElement
from nnkit.functions._standardizing import GroupNormalization
from nnkit.functions.array import Reshape
from nnkit.functions.convolution import Convolution
from nnkit.functions.expanding import Pad
from nnkit.functions.linear_algebra import MatMul
from nnkit.functions.normalization import FixedBatchNormalization

Ops = list[Op]


def optimized(ops: Ops, outputs: Sequence[Value], is_native: bool) -> Ops:
    """Returns ops that compute the ``outputs``. Values with ``data`` are constants."""
    ops = _needed(ops, outputs)
    if is_native:
        ops = [part for op in ops for part in _split_group_norm(op)]
    ops = [_as_layer(op) or _as_elementwise(op) or op for op in ops]
    for fuse in _fold_pads, _fold_affine_maps, _fuse_chains, _fuse_epilogues:
        ops = _needed(fuse(ops, users_of(ops, outputs)), outputs)
    return ops if is_native else list(map(_with_scaled_weights, ops))


def constant(data: Array) -> Value:
    return Value("constant", data.shape, data.dtype, data)


def _needed(ops: Ops, outputs: Iterable[Value]) -> Ops:
    """Leaves out the ops whose results are unused or known, which folds the constants."""
    needed, kept = set(outputs), []
    for op in reversed(ops):
        if op.must_run or any(y in needed and y.data is None for y in op.outputs):
            needed.update(op.operands)
            kept.append(op)
    return kept[::-1]


def users_of(ops: Ops, outputs: Iterable[Value]) -> dict[Value, list[Any]]:
    """Lists the ops that read each value. None stands for the caller."""
    users: dict[Value, list[Any]] = defaultdict(list, {y: [None] for y in outputs})
    for op in ops:
        for x in dict.fromkeys(op.operands):
            users[x].append(op)
    return users


def _is_fusable(op: Op) -> bool:
    """float16 is rounded after each op, and mixed dtypes follow rules of their own."""
    dtype = op.outputs[0].dtype
    return (
        dtype in (FLOAT32, FLOAT64)
        and all(x.size and (x.dtype == dtype or x.dtype.kind == "b") for x in op.inputs)
        and any(x.dtype == dtype for x in op.inputs)
    )


def _as_layer(op: Op) -> Op | None:
    f: Any = op.function
    if type(f) not in (Convolution, MatMul) or not _is_fusable(op):
        return None
    x, W, bias = [*op.inputs, None][:3]
    assert x and W
    if W.data is None or (bias and bias.data is None):
        return None
    if type(f) is Convolution and f.window.rank <= 3:
        layer = Layer(W, bias, f.window, f.groups, "Convolution")
    elif type(f) is MatMul and x.ndim == 2 and not f.transa:
        layer = Layer(W if f.transb else constant(W.data.T), bias, None, 1, "Linear")
        layer.shape = op.outputs[0].shape
    else:
        return None
    return Op(layer, [x], op.outputs, op.origin)


def _split_group_norm(op: Op) -> Ops:
    """The last pass of group normalization is elementwise, and so can join what follows it."""
    f, x = op.function, op.inputs[0] if op.inputs else None
    if type(f) is not GroupNormalization or not x or x.shape[1] == 1 or not _is_fusable(op):
        return [op]
    factors = [Value("result", (*x.shape[:2], *[1] * (x.ndim - 2)), x.dtype) for _ in range(3)]
    formula = Chain(4, (Call(normalize, (0, 1, 2, 3)),))
    return [
        Op(GroupFactors(f.groups, f.eps), op.inputs, factors, op.origin),
        Op(Elementwise(formula, [f.label]), [x, *factors], op.outputs, op.origin),
    ]


def _as_elementwise(op: Op) -> Op | None:
    f, inputs = op.function, op.inputs
    if not op.outputs or not _is_fusable(op):
        return None
    form = (f.formula, f.scalars) if isinstance(f, PerElement) and not f._runs_user_code else None
    if type(f) is FixedBatchNormalization and all(x.data is not None for x in inputs[1:]):
        shape = (-1, *[1] * (inputs[0].ndim - 2))
        gamma, beta, mean, var = (x.data.reshape(shape) for x in inputs[1:])  # type: ignore[union-attr]
        with on_device_of(gamma):
            scale = gamma * (var + f.eps) ** -0.5
        form, inputs = (normalize, ()), [inputs[0], *map(constant, (mean, scale, beta))]
    if form is None:
        return None
    distinct = list(dict.fromkeys(inputs))
    call = Call(form[0], tuple(map(distinct.index, inputs)), tuple(map(float, form[1])))
    return Op(
        Elementwise(Chain(len(distinct), (call,)), [f.label]), distinct, op.outputs, op.origin
    )


def _changed(op: Op, **settings: Any) -> Op:
    function = copy.copy(op.function)
    vars(function).update(settings)
    return Op(function, op.inputs, op.outputs, op.origin)


def _fold_pads(ops: Ops, _users: dict) -> Ops:
    """A window takes zeros around an image as padding of its own."""
    pads = {op.outputs[0]: op for op in ops if type(op.function) is Pad}

    def folded(op: Op) -> Op:
        layer: Any = op.function
        if type(layer) is not Layer or not layer.window or not (pad := pads.get(op.inputs[0])):
            return op
        borders: Any = pad.function
        if borders.mode != "constant" or np.any(borders.values) or np.any(borders.widths[:2]):
            return op
        if not array_module(layer.W.data).isfinite(layer.W.data).all():  # 0 * inf is NaN
            return op
        before = tuple(p + width for p, (width, _) in zip(layer.window.pad, borders.widths[2:]))
        window = layer.window._replace(in_size=pad.inputs[0].shape[2:], pad=before)
        op = _changed(op, window=window, labels=["Pad", *layer.labels])
        op.inputs = pad.inputs
        return op if all(window.in_size) else None  # type: ignore[return-value]

    return [folded(op) or op for op in ops]


def _per_channel(layer: Layer, y: Value, x: Value) -> Array | None:
    """Returns a constant as (C,), if it varies only along the channels of the result ``y``."""
    if x.data is None or x.dtype != y.dtype or x.ndim > y.ndim:
        return None
    shape = (1,) * (y.ndim - x.ndim) + x.shape
    if x.size != shape[1 if layer.window else -1] or x.size not in (1, len(layer.W)):
        return None
    with on_device_of(x.data):
        return array_module(x.data).broadcast_to(x.data.reshape(-1), (len(layer.W),)).copy()


class _Affine:
    """``y * scale + shift`` for some ``y``. Other arithmetic on it raises a TypeError."""

    __array_ufunc__ = None

    def __init__(self, scale: Any, shift: Any) -> None:
        self.scale, self.shift = scale, shift

    def __add__(self, other: Any) -> Any:
        return _Affine(self.scale, self.shift + _known(other))

    def __mul__(self, other: Any) -> Any:
        return _Affine(self.scale * _known(other), self.shift * other)

    def __truediv__(self, other: Any) -> Any:
        return _Affine(self.scale / _known(other), self.shift / other)

    def __sub__(self, other: Any) -> Any:
        return self + -_known(other)

    def __rsub__(self, other: Any) -> Any:
        return self * -1 + other

    __radd__, __rmul__ = __add__, __mul__


def _known(x: Any) -> Any:
    if isinstance(x, _Affine):
        raise TypeError("not affine")
    return x


_AFFINE_FORMULAS = {forms.add, forms.subtract, forms.multiply, forms.divide, normalize}


def _with_affine_map(op: Op, user: Op) -> Op | None:
    layer: Any = op.function
    (y,), f = op.outputs, user.function
    if type(f) is Reshape and not layer.window and f.shape[-1:] == y.shape[-1:]:
        return _changed(op, shape=f.shape) if len(f.shape) > 1 else None
    if type(f) is not Elementwise or f.formula.calls[0].formula not in _AFFINE_FORMULAS:
        return None
    operands: list[Any] = [y if x is y else _per_channel(layer, y, x) for x in user.inputs]
    if any(x is None for x in operands):
        return None
    xp, old = array_module(layer.W.data), layer.epilogue
    with on_device_of(layer.W.data), np.errstate(all="ignore"):
        so_far = _Affine(xp.ones(len(layer.W), y.dtype), xp.zeros(len(layer.W), y.dtype))
        if old.scale is not None:
            so_far = _Affine(old.scale.data, old.shift.data)
        try:
            new = f.formula(xp, *[so_far if x is y else x for x in operands])
        except TypeError:
            return None
        if not (xp.isfinite(new.scale).all() and xp.isfinite(new.shift).all()):
            return None
    epilogue = old._replace(scale=constant(new.scale), shift=constant(new.shift))
    return _changed(op, epilogue=epilogue, labels=layer.labels + f.labels)


def _absorbing(ops: Ops, users: dict, merge: Callable[[Op, Op], Op | None]) -> Ops:
    """Lets each layer take the place of its only user, for as long as the two merge."""
    layers: dict[Value, Op] = {}
    result = []
    for op in ops:
        # The latest layer goes first: the results of earlier ones may then be its operands.
        for y in sorted(layers.keys() & op.inputs, key=list(layers).index, reverse=True):
            is_last_user = len(users[y]) == 1 and op.outputs[0].size == y.size
            if is_last_user and (merged := merge(layers[y], op)):
                op = Op(merged.function, merged.inputs, op.outputs, merged.origin)
                del layers[y]
                break
        if type(op.function) is Layer:
            layers[op.outputs[0]] = op
        result.append(op)
    return result


def _fold_affine_maps(ops: Ops, users: dict) -> Ops:
    """Batch norm, and other arithmetic with constants for each channel, become a layer's scale."""
    return _absorbing(ops, users, _with_affine_map)


def _with_scaled_weights(op: Op) -> Op:
    """Where an epilogue is made of separate passes, the scale and shift go into the weights."""
    layer: Any = op.function
    if type(layer) is not Layer or layer.epilogue.scale is None:
        return op
    W, scale, shift = (x.data for x in cast(Any, (layer.W, *layer.epilogue[:2])))
    with on_device_of(W):
        W = W * scale.reshape(-1, *[1] * (W.ndim - 1))
        bias = layer.bias.data * scale + shift if layer.bias else shift
    epilogue = layer.epilogue._replace(scale=None, shift=None)
    return _changed(op, W=constant(W), bias=constant(bias), epilogue=epilogue)


def _joined(group: Ops) -> Op:
    """Returns one op for elementwise ones, of which only the last has a result that others read."""
    results = [op.outputs[0] for op in group]
    inputs = list(dict.fromkeys(x for op in group for x in op.inputs if x not in results))
    values, calls, labels = inputs + results, [], []
    for op in group:
        f: Any = op.function
        (call,) = f.formula.calls
        calls.append(call._replace(arguments=tuple(values.index(op.inputs[i]) for i in call[1])))
        labels += f.labels
    function = Elementwise(Chain(len(inputs), tuple(calls)), labels)
    return Op(function, inputs, group[-1].outputs, group[-1].origin)


def _fuse_chains(ops: Ops, users: dict) -> Ops:
    """An elementwise op joins the group that all its users are in, if it has their shape."""
    groups: dict[Op, Ops] = {}
    for op in reversed(ops):
        if type(op.function) is Elementwise:
            (y,) = op.outputs
            group, *others = [groups.get(user) for user in users[y]]
            is_inside = group and all(other is group for other in others)
            if group and is_inside and group[-1].outputs[0].shape == y.shape:
                group = (
                    group if fits_program(vars(_joined([op, *group]).function)["formula"]) else None
                )
            else:
                group = None
            groups[op] = group = group or []
            group.insert(0, op)
    last = [op for op in ops if op not in groups or groups[op][-1] is op]
    return [_joined(groups[op]) if op in groups else op for op in last]


def _with_epilogue(op: Op, user: Op) -> Op | None:
    layer: Any = op.function
    (y,), f, epilogue = op.outputs, user.function, layer.epilogue
    if type(f) is not Elementwise or user.outputs[0].shape != y.shape:
        return None
    if epilogue[2:6] != (None, -math.inf, math.inf, None):
        return None

    def operand(x: Value) -> Value | None:
        if x.shape == y.shape and x.dtype == y.dtype:
            return x
        return None if (row := _per_channel(layer, y, x)) is None else constant(row)

    rest = epilogue_of(f.formula, user.inputs.index(y), list(map(operand, user.inputs)))
    if rest is None:
        return None
    epilogue = rest._replace(scale=epilogue.scale, shift=epilogue.shift)
    return _changed(op, epilogue=epilogue, labels=layer.labels + f.labels)


def _fuse_epilogues(ops: Ops, users: dict) -> Ops:
    return _absorbing(ops, users, _with_epilogue)
