"""Adding, dropping and moving axes, and putting elements in another order."""

from collections.abc import Sequence

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module
from nnkit._base.configuration import config
from nnkit._base.devices import HOST
from nnkit._base.numbers import flag, integer, integers
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import integral, variable
from nnkit.functions._images import spatial_rank
from nnkit.functions._op import Arrays, Axes, Gradients, Indexes, Operand, Variables
from nnkit.functions._shapes import axes_of, new_axis, one_axis
from nnkit.functions.array import Identity, Reshape, Transpose, with_shape
from nnkit.functions.indexing import GetItem, along, checked_ids

__all__ = [
    "depth2space",
    "diagonal",
    "expand_dims",
    "flatten",
    "flip",
    "fliplr",
    "flipud",
    "moveaxis",
    "permutate",
    "roll",
    "rollaxis",
    "space2depth",
    "squeeze",
    "swapaxes",
    "tril",
    "triu",
]


def flatten(x: Operand) -> Variable:
    """Returns all the elements of ``x`` along one axis. To keep the batch axis, use ``reshape``.

    >>> F.flatten(np.zeros((2, 3))).shape
    (6,)
    """
    x = variable("flatten", "x", x)
    return Reshape((x.size,)).apply((x,))[0]


def expand_dims(x: Operand, axis: int) -> Variable:
    """Adds an axis of size 1, which is ``axis`` of the result.

    >>> F.expand_dims(np.zeros((2, 3)), -1).shape
    (2, 3, 1)
    """
    x = variable("expand_dims", "x", x)
    shape = x.shape
    axis = new_axis("expand_dims", axis, shape)
    return Reshape((*shape[:axis], 1, *shape[axis:])).apply((x,))[0]


def _unit_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([axis for axis, size in enumerate(shape) if size == 1])


def squeeze(x: Operand, axis: Axes = None) -> Variable:
    """Drops the given axes, which must have size 1, or by default all axes of size 1.

    >>> F.squeeze(np.zeros((1, 3, 1)), 0).shape
    (3, 1)
    """
    x = variable("squeeze", "x", x)
    shape = x.shape
    axes = _unit_axes(shape) if axis is None else axes_of("squeeze", axis, shape)
    sizes = tuple([size for a, size in enumerate(shape) if size != 1 or a not in axes])
    if len(sizes) + len(axes) != len(shape):
        raise ValueError(f"squeeze: axis {axis} must have size 1, but x has shape {shape}.")
    return Reshape(sizes).apply((x,))[0]


def swapaxes(x: Operand, axis1: int, axis2: int) -> Variable:
    """Exchanges two axes.

    >>> F.swapaxes(np.zeros((2, 3, 4)), 0, -1).shape
    (4, 3, 2)
    """
    x = variable("swapaxes", "x", x)
    a = one_axis("swapaxes", axis1, x.shape, "axis1")
    b = one_axis("swapaxes", axis2, x.shape, "axis2")
    order = list(range(x.ndim))
    order[a], order[b] = b, a
    return Transpose(tuple(order)).apply((x,))[0]


def moveaxis(x: Operand, source: int | Sequence[int], destination: int | Sequence[int]) -> Variable:
    """Moves one or more axes to new places. The others keep their order.

    >>> F.moveaxis(np.zeros((8, 5, 6, 3)), -1, 1).shape
    (8, 3, 5, 6)
    """
    x = variable("moveaxis", "x", x)
    if type(source) is type(destination) is int:
        (axis,), (place,) = (axes_of("moveaxis", a, x.shape) for a in (source, destination))
        return _moved(x, axis, place)
    moved = axes_of("moveaxis", integers("moveaxis", "source", source), x.shape)
    places = axes_of("moveaxis", integers("moveaxis", "destination", destination), x.shape)
    if len(moved) != len(places):
        raise ValueError(
            f"moveaxis: source {source} and destination {destination} must name as many axes."
        )
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved)):
        order.insert(place, axis)
    return Transpose(tuple(order)).apply((x,))[0]


def rollaxis(x: Operand, axis: int, start: int = 0) -> Variable:
    """Moves ``axis`` to just before the axis that is now ``start``.

    >>> F.rollaxis(np.zeros((2, 3, 4)), 2).shape
    (4, 2, 3)
    """
    x, start = variable("rollaxis", "x", x), integer("rollaxis", "start", start)
    axis = one_axis("rollaxis", axis, x.shape)
    before = start if start == x.ndim else one_axis("rollaxis", start, x.shape)
    return _moved(x, axis, before - 1 if axis < before else before)


def _moved(x: Variable, axis: int, place: int) -> Variable:
    order = list(range(x.ndim))
    order.insert(place, order.pop(axis))
    return Transpose(tuple(order)).apply((x,))[0]


def _flipped(op: str, x: Operand, axis: int) -> Variable:
    x = variable(op, "x", x)
    return GetItem(along(one_axis(op, axis, x.shape), slice(None, None, -1))).apply((x,))[0]


def flip(x: Operand, axis: int) -> Variable:
    """Reverses the order of the elements along ``axis``.

    >>> F.flip(np.array([1.0, 2.0, 3.0]), 0).array.tolist()
    [3.0, 2.0, 1.0]
    """
    return _flipped("flip", x, axis)


def fliplr(a: Operand) -> Variable:
    """Returns ``flip(a, 1)``: a matrix with left and right exchanged."""
    return _flipped("fliplr", a, 1)


def flipud(a: Operand) -> Variable:
    """Returns ``flip(a, 0)``: a matrix upside down."""
    return _flipped("flipud", a, 0)


class Roll(FunctionNode):
    def __init__(self, shift: int, axis: int) -> None:
        self.shift, self.axis = shift, axis

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        cut = -self.shift % max(x.shape[self.axis], 1)
        head, tail = x[along(self.axis, slice(cut))], x[along(self.axis, slice(cut, None))]
        return (_kernels.concatenate(tail, self.axis, head),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Roll(-self.shift, self.axis).apply(grads)


def roll(x: Operand, shift: int | Sequence[int], axis: Axes = None) -> Variable:
    """Moves the elements ``shift`` places along ``axis``. Those that leave one end enter the other.

    Both may be sequences. By default ``x`` is rolled as if flattened, and keeps its shape.

    >>> F.roll(np.array([1.0, 2.0, 3.0]), 1).array.tolist()
    [3.0, 1.0, 2.0]
    """
    x, shifts = variable("roll", "x", x), integers("roll", "shift", shift)
    if axis is None:
        return with_shape(roll(with_shape(x, x.size), shifts, 0), x.shape)
    axes = [one_axis("roll", each, x.shape) for each in integers("roll", "axis", axis)]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ValueError(f"roll: give one shift, or one for each axis; got {shift} and {axis}.")
    (y,) = Identity().apply((x,))
    for i in range(len(axes) if len(shifts) == 1 else len(shifts)):
        (y,) = Roll(shifts[i % len(shifts)], axes[i % len(axes)]).apply((y,))
    return y


def inverse_of(order: np.ndarray) -> np.ndarray:
    """Returns the permutation that undoes this one."""
    inverse = np.empty(len(order), np.intp)
    inverse[order] = np.arange(len(order))
    return inverse


class Permute(FunctionNode):
    """Puts the slices along ``axis`` in the order ``order``, which names each of them once."""

    def __init__(self, order: np.ndarray, axis: int) -> None:
        self.order, self.axis = order, axis

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.take(inputs[0], along(self.axis, self.order)),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Permute(inverse_of(self.order), self.axis).apply(grads)


def permutate(x: Operand, indices: Operand, axis: int = 0, inv: bool = False) -> Variable:
    """Reorders ``axis`` so that ``y[i] = x[indices[i]]``. With ``inv``, it undoes that.

    ``indices`` is an array that names each place along the axis once.

    >>> F.permutate(np.array([1.0, 2.0, 3.0]), np.array([1, 2, 0])).array.tolist()
    [2.0, 3.0, 1.0]
    """
    inv = flag("permutate", "inv", inv)
    x, indices = variable("permutate", "x", x), integral("permutate", "indices", indices)
    axis = one_axis("permutate", axis, x.shape)
    size = x.shape[axis]
    order, _ = checked_ids("permutate", "indices", HOST.send(indices.array), size)
    if order.shape != (size,) or len(np.unique(order)) != size:
        raise ValueError(
            f"permutate: indices must name each of the {size} places on axis {axis} once, got "
            f"{order}. To repeat or leave out some, use F.get_item."
        )
    return Permute(inverse_of(order) if inv else order, axis).apply((x,))[0]


class Diagonal(GetItem):
    """``x[..., rows, columns]`` for a diagonal, as a view."""

    def __init__(self, rows: np.ndarray, offset: int) -> None:
        self.slices, self.offset = (..., rows, rows + offset), offset

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.diagonal(inputs[0], self.offset),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        if config.enable_backprop:
            return super().backward(indexes, grads)
        gy = grads[0]._array
        gx = _kernels.zeros_like(gy, self.inputs[0].shape, gy.dtype)
        _kernels.assign(_kernels.diagonal(gx, self.offset), gy)
        return (wrap(gx),)


def diagonal(x: Operand, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
    """Picks the elements at ``i`` on ``axis1`` and ``i + offset`` on ``axis2``.

    Those two axes go, and the diagonal becomes the last axis.

    >>> F.diagonal(np.arange(6.0).reshape(2, 3), 1).array.tolist()
    [1.0, 5.0]
    """
    x, offset = variable("diagonal", "x", x), integer("diagonal", "offset", offset)
    if (axes := axes_of("diagonal", (axis1, axis2), x.shape)) != (x.ndim - 2, x.ndim - 1):
        x = moveaxis(x, axes, (-2, -1))
    rows = np.arange(max(-offset, 0), min(x.shape[-2], x.shape[-1] - offset))
    return Diagonal(rows, offset).apply((x,))[0]


class Triangle(FunctionNode):
    """Keeps a diagonal of the last two axes and what is on one side of it. The rest becomes 0."""

    formula = staticmethod(lambda xp, x, is_kept: xp.where(is_kept, x, False))

    def __init__(self, k: int, upper: bool) -> None:
        self.k, self.upper = k, upper

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        rows, columns = map(array_module(x).arange, x.shape[-2:])
        diagonals = columns - rows[:, None]
        is_kept = diagonals >= self.k if self.upper else diagonals <= self.k
        return (_kernels.evaluate(x, self.formula, is_kept),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Triangle(self.k, self.upper).apply(grads)


def _triangle(op: str, x: Operand, k: int, upper: bool) -> Variable:
    x = variable(op, "x", x)
    if x.ndim < 2:
        raise ValueError(f"{op}: x must be a matrix or a stack of them, got shape {x.shape}.")
    return Triangle(integer(op, "k", k), upper).apply((x,))[0]


def tril(x: Operand, k: int = 0) -> Variable:
    """Returns the matrices ``x``, (..., M, N), with zeros above diagonal ``k``.

    The main diagonal is 0, and those above it are positive.

    >>> F.tril(np.ones((2, 2), bool)).array.tolist()
    [[True, False], [True, True]]
    """
    return _triangle("tril", x, k, False)


def triu(x: Operand, k: int = 0) -> Variable:
    """Like ``tril``, with zeros below diagonal ``k``."""
    return _triangle("triu", x, k, True)


class BlockShuffle(FunctionNode):
    """Moves elements between the channels of a deep image and the r x r blocks of a wide one.

    The result lies in memory as the input does, so channels-last images stay so.
    """

    def __init__(self, r: int) -> None:
        self.r = r

    def views(self, deep: Array, wide: Array) -> Arrays:
        """Returns views of the two images that have the same element at the same index."""
        (n, c), (h, w), r = wide.shape[:2], deep.shape[2:], self.r
        blocks = wide.reshape(n, c, h, r, w, r).transpose(0, 3, 5, 1, 2, 4)
        return deep.reshape(n, r, r, c, h, w), blocks


class Depth2Space(BlockShuffle):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,), r = inputs, self.r
        n, c, h, w = x.shape
        y = _kernels.empty_like(x, (n, c // r**2, h * r, w * r))
        source, target = self.views(x, y)
        _kernels.assign(target, source)
        return (y,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Space2Depth(self.r).apply(grads)


class Space2Depth(BlockShuffle):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,), r = inputs, self.r
        n, c, h, w = x.shape
        y = _kernels.empty_like(x, (n, c * r**2, h // r, w // r))
        target, source = self.views(y, x)
        _kernels.assign(target, source)
        return (y,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Depth2Space(self.r).apply(grads)


def depth2space(X: Operand, r: int) -> Variable:
    """Spreads channels over blocks of pixels: (N, r * r * C, H, W) -> (N, C, H * r, W * r).

    Channel ``(i * r + j) * C + c`` goes to row ``i`` and column ``j`` of each block of channel
    ``c``. PyTorch's ``pixel_shuffle`` takes channel ``(c * r + i) * r + j`` instead.

    >>> F.depth2space(np.arange(4.0).reshape(1, 4, 1, 1), 2).array.tolist()
    [[[[0.0, 1.0], [2.0, 3.0]]]]
    """
    X, r = variable("depth2space", "X", X), integer("depth2space", "r", r, minimum=1)
    spatial_rank("depth2space", X.shape, 2)
    if X.shape[1] % r**2:
        raise ValueError(
            f"depth2space: X has shape {X.shape}, but with r={r} its channels, on axis 1, must "
            f"be a multiple of {r**2}."
        )
    return Depth2Space(r).apply((X,))[0]


def space2depth(X: Operand, r: int) -> Variable:
    """Undoes ``depth2space``: (N, C, H * r, W * r) -> (N, r * r * C, H, W).

    >>> F.space2depth(np.zeros((8, 3, 4, 6)), 2).shape
    (8, 12, 2, 3)
    """
    X, r = variable("space2depth", "X", X), integer("space2depth", "r", r, minimum=1)
    spatial_rank("space2depth", X.shape, 2)
    if X.shape[2] % r or X.shape[3] % r:
        raise ValueError(
            f"space2depth: X has shape {X.shape}, but its height and width must be multiples of "
            f"r={r}. Crop or pad it."
        )
    return Space2Depth(r).apply((X,))[0]
