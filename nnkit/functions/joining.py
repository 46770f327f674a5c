"""Joining arrays, and cutting them apart."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, Shape
from nnkit._base.configuration import config
from nnkit._base.numbers import flag, integer, integers, is_sequence
from nnkit.core.deferral import LEAST_TO_DEFER
from nnkit.core.function_node import FunctionNode
from nnkit.core.fused_readers import concatenated
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import like, variable, variable_list
from nnkit.functions._images import spatial_rank
from nnkit.functions._op import AlongAxis, Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._shapes import check_joinable, new_axis, one_axis
from nnkit.functions.array import unbroadcast, with_shape
from nnkit.functions.indexing import MOST_PARTS, Cutting, ScatterItems, along
from nnkit.functions.rearranging import Permute

__all__ = [
    "concat",
    "dstack",
    "hstack",
    "separate",
    "spatial_concat",
    "split_axis",
    "stack",
    "transpose_sequence",
    "vstack",
]


class Concat(AlongAxis):
    _takes_deferred, _returns_views = True, False

    def _defer(self, inputs: list) -> Array | None:
        return concatenated(inputs, self.axis)

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.concatenate(inputs[0], self.axis, *inputs[1:]),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        sizes = tuple([x.shape[self.axis] for x in self.inputs])
        return _cut_gradient(Split(self.axis, sizes), grads[0])


class Split(FunctionNode):
    def __init__(self, axis: int, sizes: Shape) -> None:
        self.axis, self.sizes = axis, sizes

    def forward(self, inputs: Arrays) -> Arrays:
        return tuple(_kernels.cut(inputs[0], self.axis, self.sizes))

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        shape, axis = self.inputs[0].shape, self.axis
        forms = [None if g is None else g._form for g in grads]
        if (gx := concatenated(forms, axis)) is not None:
            return (wrap(gx),)
        shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in self.sizes]
        return _joined_gradient(Concat(axis), grads, shapes)


class Stack(AlongAxis):
    _returns_views = False

    def forward(self, inputs: Arrays) -> Arrays:
        index = along(self.axis, None)
        first, *others = [x[index] for x in inputs]
        return (_kernels.concatenate(first, self.axis, *others),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return _cut_gradient(Separate(self.axis), grads[0])


class Separate(AlongAxis, Cutting):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        if x.ndim == 1:  # whose items would be scalars
            return tuple([x[i, ...] for i in range(len(x))])
        return tuple(x.transpose(self.axis, *range(self.axis), *range(self.axis + 1, x.ndim)))

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        shape, axis = self.inputs[0].shape, self.axis
        used = {i: g for i, g in enumerate(grads) if g is not None}
        is_large = self.allocate and math.prod(shape) >= LEAST_TO_DEFER
        if is_large and 0 < len(used) <= MOST_PARTS:
            places = [along(axis, i) for i in used]
            op = ScatterItems(places, shape, self.inputs[0].dtype, self.allocate)
            return op.apply(tuple(used.values()))
        return _joined_gradient(Stack(axis), grads, [shape[:axis] + shape[axis + 1 :]] * len(grads))


def _joined_gradient(
    join: FunctionNode, grads: Sequence[Any], shapes: Sequence[Shape]
) -> Gradients:
    """Joins the gradients of an array's parts, with zeros for the parts that were not used."""
    like = next((g._array for g in grads if g is not None), None)
    if like is None:
        return (None,)
    zeros = partial(_kernels.zeros_like, like, dtype=like.dtype)
    if config.enable_backprop:
        return join.apply([zeros(shape) if g is None else g for g, shape in zip(grads, shapes)])
    arrays = [zeros(shape) if g is None else g._array for g, shape in zip(grads, shapes)]
    return (wrap(join.forward(tuple(arrays))[0]),)


def _cut_gradient(cut: FunctionNode, gy: Variable) -> Gradients:
    """``gradient_by`` for an op with many outputs."""
    return (
        cut.apply((gy,)) if config.enable_backprop else list(map(wrap, cut.forward((gy._array,))))
    )


def _concat(op: str, xs: Variables, axis: int) -> Variable:
    axis = one_axis(op, axis, xs[0].shape)
    check_joinable(op, xs, axis)
    return Concat(axis).apply(xs)[0]


def concat(xs: Sequence[Operand], axis: int = 1) -> Variable:
    """Joins arrays along ``axis``, by default the channels. Their other sizes must be equal.

    >>> F.concat([np.ones((8, 3, 5, 5)), np.ones((8, 1, 5, 5))]).shape
    (8, 4, 5, 5)
    """
    return _concat("concat", variable_list("concat", xs), axis)


def hstack(xs: Sequence[Operand]) -> Variable:
    """Joins arrays along axis 1, or vectors and single numbers end to end."""
    parts = tuple(with_shape(x, x.shape or 1) for x in variable_list("hstack", xs))
    return _concat("hstack", parts, min(parts[0].ndim - 1, 1))


def vstack(xs: Sequence[Operand]) -> Variable:
    """Joins arrays along axis 0. A vector (N,) counts as a row (1, N)."""
    parts = tuple(with_shape(x, _as_matrix(x.shape)) for x in variable_list("vstack", xs))
    return _concat("vstack", parts, 0)


def dstack(xs: Sequence[Operand]) -> Variable:
    """Joins arrays along axis 2. A matrix counts as (M, N, 1), and a vector as (1, N, 1)."""
    given = variable_list("dstack", xs)
    parts = tuple(x if x.ndim > 2 else with_shape(x, (*_as_matrix(x.shape), 1)) for x in given)
    return _concat("dstack", parts, 2)


def _as_matrix(shape: Shape) -> Shape:
    return (1,) * (2 - len(shape)) + shape


def stack(xs: Sequence[Operand], axis: int = 0) -> Variable:
    """Joins arrays of one shape along a new axis, which is ``axis`` of the result.

    >>> F.stack([np.ones((3, 4)), np.ones((3, 4))], axis=1).shape
    (3, 2, 4)
    """
    parts = variable_list("stack", xs)
    shape = parts[0].shape
    for i, x in enumerate(parts):
        if x.shape != shape:
            raise ValueError(
                f"stack: xs[{i}] has shape {x.shape}, but xs[0] has shape {shape}. For unequal "
                f"lengths use F.concat or F.pad_sequence."
            )
    return Stack(new_axis("stack", axis, shape)).apply(parts)[0]


def separate(x: Operand, axis: int = 0) -> Variables:
    """Undoes ``stack``: returns a tuple of the slices along ``axis``, without that axis.

    >>> [y.shape for y in F.separate(np.ones((2, 3)))]
    [(3,), (3,)]
    """
    x = variable("separate", "x", x)
    return Separate(one_axis("separate", axis, x.shape)).apply((x,))


def split_axis(
    x: Operand, indices_or_sections: int | Sequence[int], axis: int, force_tuple: bool = True
) -> Any:
    """Undoes ``concat``: cuts ``x`` along ``axis`` into a tuple of views.

    Args:
        x: Any shape.
        indices_or_sections: A number of equal parts, or the places of the cuts in rising order.
        axis: The axis to cut.
        force_tuple: Whether a single part is in a tuple too.

    >>> [y.shape for y in F.split_axis(np.ones((2, 6)), [1, 4], axis=1)]
    [(2, 1), (2, 3), (2, 2)]
    """
    op, name = "split_axis", "indices_or_sections"
    x, force_tuple = variable(op, "x", x), flag(op, "force_tuple", force_tuple)
    axis = one_axis(op, axis, x.shape)
    size = x.shape[axis]
    if is_sequence(indices_or_sections):
        cuts = [cut + size if cut < 0 else cut for cut in integers(op, name, indices_or_sections)]
        sizes = tuple(stop - start for start, stop in pairwise((0, *cuts, size)))
        if min(sizes) < 0:
            raise ValueError(
                f"{op}: the cuts {indices_or_sections} must be in rising order and inside axis "
                f"{axis} of x, of shape {x.shape}. Give places, not sizes: np.cumsum(sizes[:-1])."
            )
    else:
        count = integer(op, name, indices_or_sections, minimum=1)
        if size % count:
            raise ValueError(
                f"{op}: axis {axis} of x, of shape {x.shape}, does not divide into {count} equal "
                f"parts. Give a list of the places to cut."
            )
        sizes = (size // count,) * count
    parts = Split(axis, sizes).apply((x,))
    return parts if force_tuple or len(parts) > 1 else parts[0]


def transpose_sequence(xs: Sequence[Operand]) -> Variables:
    """Turns sequences (L_i, ...), longest first, into a batch for each step.

    That is, ``ys[t][i] = xs[i][t]``. The same call turns the batches back into sequences.

    >>> [y.array.tolist() for y in F.transpose_sequence([np.array([1, 2]), np.array([3])])]
    [[1, 3], [2]]
    """
    op = "transpose_sequence"
    if isinstance(xs, Sequence) and not xs:
        return ()
    sequences = variable_list(op, xs)
    check_joinable(op, sequences, one_axis(op, 0, sequences[0].shape))
    lengths = [len(x._form) for x in sequences]
    if lengths != sorted(lengths, reverse=True):
        raise ValueError(
            f"{op}: the sequences must come longest first, got lengths {lengths}. Sort them "
            f"with sorted(xs, key=len, reverse=True)."
        )
    if lengths[0] == lengths[-1]:
        return Separate(0).apply(Stack(1).apply(sequences))
    steps = np.concatenate([np.arange(length) for length in lengths])
    by_step = Permute(steps.argsort(kind="stable"), 0).apply(Concat(0).apply(sequences))
    return Split(0, tuple(np.bincount(steps).tolist())).apply(by_step)


class SpatialConcat(FunctionNode):
    """Joins (N, C, ...) and (N, K, 1, ...). ``concat`` of a broadcast loses the memory order."""

    def forward(self, inputs: Arrays) -> Arrays:
        x, v = inputs
        n, channels, *size = x.shape
        y = _kernels.empty_like(x, (n, channels + v.shape[1], *size))
        _kernels.assign(y[:, :channels], x)
        _kernels.assign(y[:, channels:], v)
        return (y,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        parts = Split(1, tuple(x.shape[1] for x in self.inputs)).apply(grads)
        return [unbroadcast(parts[i], self.inputs[i].shape) for i in indexes]


def spatial_concat(x: Operand, v: Operand) -> Variable:
    """Appends a vector to each image as constant channels: (N, C, ...), (N, K) -> (N, C + K, ...).

    This tells a convolution about the whole image: its class, say, or an agent's action.

    >>> F.spatial_concat(np.ones((8, 3, 5, 5)), np.ones((8, 10))).shape
    (8, 13, 5, 5)
    """
    op = "spatial_concat"
    x = variable(op, "x", x)
    v, rank = like(op, "v", v, "x", x), spatial_rank(op, x.shape, None)
    if v.ndim != 2 or len(v) != len(x):
        raise ValueError(
            f"{op}: v has shape {v.shape}, but x of shape {x.shape} needs ({len(x)}, K). Give "
            f"one row for each image."
        )
    return SpatialConcat().apply((x, with_shape(v, v.shape + (1,) * rank)))[0]
