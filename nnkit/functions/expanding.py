"""Making arrays larger, with borders or with copies of their elements."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import FLOAT16, Array, Shape, array_module, widen
from nnkit._base.numbers import choice, integer, integers, must_be
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable, holds_variable
from nnkit.functions._arguments import variable, variable_list
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._shapes import check_joinable, one_axis
from nnkit.functions.array import unbroadcast, with_shape
from nnkit.functions.indexing import GetItem, along

__all__ = ["pad", "pad_sequence", "repeat", "tile"]

Pairs: TypeAlias = list[list[Any]]  # for each axis, one number for before it and one for after

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


@functools.lru_cache(maxsize=256)
def _border_runs(size: int, before: int, after: int, mode: Any) -> tuple[tuple[slice, slice], ...]:
    """Cuts an axis's borders into runs, each with the lines that it repeats: as many, or one."""
    sources, runs = np.pad(np.arange(size) + before, (before, after), mode), []
    steps = [*np.diff(sources).tolist(), 1]
    for start, border_end in (0, before), (before + size, len(sources)):
        while start < border_end:
            step, end = steps[start] if abs(steps[start]) <= 1 else 1, start + 1
            while end < border_end and steps[end - 1] == step:
                end += 1
            first, step = int(sources[start]), step or 1
            stop = int(sources[end - 1]) + step
            runs.append((slice(start, end), slice(first, stop if stop >= 0 else None, step)))
            start = end
    return tuple(runs)


class Borders(FunctionNode):
    """An op that adds or removes the borders around an array of ``shape``."""

    def __init__(self, shape: Shape, widths: Pairs, mode: Any, values: Pairs) -> None:
        self.shape, self.widths, self.mode, self.values = shape, widths, mode, values

    def inside(self) -> tuple[Any, ...]:
        return (*[slice(lead, lead + n) for n, (lead, _) in zip(self.shape, self.widths)], ...)

    def copies(self, y: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yields an axis, a part of the borders of ``y``, and the part that it repeats."""
        for axis, (size, (before, after)) in enumerate(zip(self.shape, self.widths)):
            if before or after:
                for lines, source in _border_runs(size, before, after, self.mode):
                    yield axis, y[along(axis, lines)], y[along(axis, source)]


class Pad(Borders):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        shape = tuple(size + sum(pair) for size, pair in zip(x.shape, self.widths))
        y = _kernels.empty_like(x, shape)  # keeps the memory order, unlike xp.pad
        _kernels.assign(y[self.inside()], x)
        # Each axis fills the corners again, so that the last one leaves them right.
        if self.mode == "constant":
            for axis, (before, after) in enumerate(self.widths):
                y[along(axis, slice(before))] = self.values[axis][0]
                y[along(axis, slice(shape[axis] - after, None))] = self.values[axis][1]
        else:
            for _, lines, source in self.copies(y):
                _kernels.assign(lines, source)
        return (y,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        if self.mode == "constant":
            return GetItem(self.inside()).apply(grads)
        return FoldBorders(self.shape, self.widths, self.mode, self.values).apply(grads)


class FoldBorders(Borders):
    """The adjoint of padding with copies: adds each line of the borders to its source."""

    def forward(self, inputs: Arrays) -> Arrays:
        (y,) = inputs
        total = widen(y) if y.dtype == FLOAT16 else _kernels.copy(y)
        for axis, lines, source in self.copies(total):
            if lines.shape != source.shape:
                lines = _kernels.scaled_sum(lines, (axis,), 1.0)
            _kernels.accumulate(source, lines)
        return (total[self.inside()].astype(y.dtype, copy=False),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Pad(self.shape, self.widths, self.mode, self.values).apply(grads)


def _pairs(name: str, value: Any, shape: Shape) -> np.ndarray:
    if holds_variable(value):
        raise TypeError(f"pad: {name} must hold numbers, got {value!r}.")
    try:
        return np.broadcast_to(value, (len(shape), 2))
    except ValueError:
        raise ValueError(
            f"pad: {name} must be one number, one pair (before, after), or a pair for each axis "
            f"of x, of shape {shape}; got {value!r}."
        ) from None


def _fill_values(op: str, name: str, value: Any, dtype: np.dtype) -> Any:
    """Returns numbers as Python's, after checking that an array of ``dtype`` can hold them."""
    given = np.asarray(None if holds_variable(value) else value)
    if given.dtype.kind not in "biuf":
        raise TypeError(f"{op}: {name} must hold numbers, got {value!r}.")
    with np.errstate(invalid="ignore", over="ignore"):
        stored = given.astype(dtype)
    if dtype.kind != "f" and (stored != given).any():
        raise ValueError(
            f"{op}: an array of {dtype} cannot hold the {name} {given.tolist()}. Choose another, "
            f"or convert the array with F.cast."
        )
    return stored.tolist()


def pad(x: Operand, pad_width: Any, mode: str, **keywords: Any) -> Variable:
    """Adds borders to ``x``, as ``np.pad`` does.

    Args:
        x: Any shape.
        pad_width: One width, one pair (before, after), or such a pair for each axis.
        mode: What the borders hold. For the row ``abc``, "edge" gives ``aa|abc|cc``, "reflect"
            ``cb|abc|ba``, "symmetric" ``ba|abc|cb`` and "wrap" ``bc|abc|ab``. "constant" gives
            the keyword ``constant_values``, which is 0 or has any form that ``pad_width`` can.

    >>> F.pad(np.array([1.0, 2.0, 3.0]), (2, 1), "reflect").array.tolist()
    [3.0, 2.0, 1.0, 2.0, 3.0, 2.0]
    """
    x = variable("pad", "x", x)
    choice("pad", "mode", mode, _PAD_MODES)
    values = keywords.pop("constant_values", 0) if mode == "constant" else 0
    if keywords:
        raise TypeError(f"pad: mode {mode!r} does not take {', '.join(keywords)}.")
    widths = _pairs("pad_width", pad_width, x.shape)
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad: pad_width must hold integers, got {pad_width!r}.")
    if (widths < 0).any():
        raise ValueError(f"pad: pad_width must not be negative, got {pad_width}. To crop, slice x.")
    if mode != "constant" and any(pair.any() and not n for pair, n in zip(widths, x.shape)):
        raise ValueError(
            f"pad: x of shape {x.shape} has an empty axis, with nothing for mode {mode!r} to "
            f"copy. Use 'constant'."
        )
    values = _pairs("constant_values", values, x.shape)
    values = _fill_values("pad", "constant_values", values, x.dtype)
    return Pad(x.shape, widths.tolist(), mode, values).apply((x,))[0]


class PadSequence(FunctionNode):
    def __init__(self, length: int, padding: float) -> None:
        self.length, self.padding = length, padding

    def forward(self, inputs: Arrays) -> Arrays:
        first = inputs[0]
        shape = (len(inputs), self.length, *first.shape[1:])
        y = array_module(first).full(shape, self.padding, first.dtype)
        for i, x in enumerate(inputs):
            y[i, : len(x)] = x
        return (y,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return [GetItem((i, slice(self.inputs[i].shape[0]))).apply(grads)[0] for i in indexes]


def pad_sequence(xs: Sequence[Operand], length: int | None = None, padding: float = 0) -> Variable:
    """Stacks N sequences (L_i, ...) into (N, length, ...), filling their ends with ``padding``.

    ``length`` is by default that of the longest.

    >>> F.pad_sequence([np.array([1, 2]), np.array([3])], padding=-1).array.tolist()
    [[1, 2], [3, -1]]
    """
    op = "pad_sequence"
    sequences = variable_list(op, xs)
    check_joinable(op, sequences, 0)
    longest = max(map(len, sequences))
    length = longest if length is None else integer(op, "length", length)
    if length < longest:
        raise ValueError(
            f"{op}: length is {length}, but a sequence has {longest} steps. Cut the sequences, "
            f"or leave out length."
        )
    if np.ndim(padding):
        raise TypeError(must_be(op, "padding", "a number", padding))
    padding = _fill_values(op, "padding", padding, sequences[0].dtype)
    return PadSequence(length, padding).apply(sequences)[0]


class Repeat(FunctionNode):
    """Along each axis, repeats every element ``repeats`` times, then the whole ``tiles`` times."""

    def __init__(self, tiles: Shape, repeats: Shape) -> None:
        self.tiles, self.repeats = tiles, repeats

    def split_shapes(self, shape: Shape) -> tuple[Shape, Shape]:
        """Returns the shapes of input and output when the copies have axes of their own."""
        pairs: list[tuple[int, int]] = []
        for tiles, size, repeats in zip(self.tiles, shape, self.repeats):
            pairs += [pair for pair in ((1, tiles), (size, size), (1, repeats)) if pair != (1, 1)]
        return tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        small, large = self.split_shapes(x.shape)
        shape = tuple(map(math.prod, zip(self.tiles, x.shape, self.repeats)))
        y = _kernels.empty_like(x, shape)
        # Splitting axes gives a view in any memory order.
        _kernels.assign(y.reshape(large), x.reshape(small))
        return (y,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        shape = self.inputs[0].shape
        small, large = self.split_shapes(shape)
        return (with_shape(unbroadcast(with_shape(grads[0], large), small), shape),)


def tile(x: Operand, reps: int | Sequence[int]) -> Variable:
    """Repeats the whole of ``x``, ``reps`` times along its last axes, adding axes if needed.

    >>> F.tile(np.array([1, 2]), (2, 2)).array.tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    x, tiles = variable("tile", "x", x), integers("tile", "reps", reps, minimum=0)
    x = with_shape(x, (1,) * (len(tiles) - x.ndim) + x.shape)
    return Repeat((1,) * (x.ndim - len(tiles)) + tiles, (1,) * x.ndim).apply((x,))[0]


def repeat(x: Operand, repeats: int | Sequence[int], axis: int | None = None) -> Variable:
    """Repeats each element along ``axis``, or without one each element of the flattened ``x``.

    ``repeats`` is one count, or a count for each place along the axis.

    >>> F.repeat(np.array([1, 2]), (3, 1)).array.tolist()
    [1, 1, 1, 2]
    """
    x, counts = variable("repeat", "x", x), integers("repeat", "repeats", repeats, minimum=0)
    if axis is None:
        x, axis = with_shape(x, -1), 0
    axis = one_axis("repeat", axis, x.shape)
    if len(counts) == 1:
        per_axis = tuple(counts[0] if a == axis else 1 for a in range(x.ndim))
        return Repeat((1,) * x.ndim, per_axis).apply((x,))[0]
    if len(counts) != x.shape[axis]:
        raise ValueError(
            f"repeat: repeats has {len(counts)} counts, but axis {axis} has {x.shape[axis]} "
            f"places. Give one count, or one for each."
        )
    sources = np.arange(len(counts)).repeat(np.array(counts, np.intp))
    return GetItem(along(axis, sources)).apply((x,))[0]
