"""Turns ops into the steps of a CPU plan: views, native kernels or, failing those, Python."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import FLOAT32, FLOAT64
from nnkit._graph.arena import Planner
from nnkit._graph.trace import Op, Value
from nnkit._kernels.cpu import planned
from nnkit.functions.joining import Concat

Order = Sequence[int]  # the axes of an array, from the slowest in memory to the fastest


def c_order(ndim: int) -> Order:
    return tuple(range(ndim))


def channels_last(ndim: int) -> Order:
    return (0, *range(2, ndim), 1)


def order_of(*arrays: np.ndarray) -> Order:
    """Returns the order of the first array among those with the most distinct elements."""
    x = max(arrays, key=lambda x: math.prod(n for n, step in zip(x.shape, x.strides) if step))
    moving = [axis for axis in range(x.ndim) if x.shape[axis] > 1 and x.strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(x.strides[axis])))
    return [next(by_stride) if axis in moving else axis for axis in range(x.ndim)]


def is_dense(x: np.ndarray, order: Order) -> bool:
    return x.transpose(order).flags.c_contiguous and x.flags.aligned


def has_even_pixels(x: np.ndarray) -> bool:
    """Tells whether this is a channels-last image, or some of the channels of one."""
    sizes = [(x.shape[a], x.strides[a]) for a in (0, *range(2, x.ndim)) if x.shape[a] > 1]
    are_even = all(outer == size * step for (_, outer), (size, step) in pairwise(sizes))
    has_rows = x.shape[1] == 1 or x.strides[1] == x.itemsize
    return are_even and has_rows and (not sizes or sizes[-1][1] >= x.shape[1] * x.itemsize)


class Lowering(Planner):
    """Knows the array of each value that the steps so far have made."""

    def __init__(self, ops: Sequence[Op]) -> None:
        super().__init__()
        self.arrays: dict[Value, np.ndarray] = {}
        self.joins: dict[Value, tuple[Value, tuple]] = {}  # the parts of concatenations
        for op in ops:
            if type(op.function) is Concat:
                for x, index in zip(op.inputs, parts_of(op)):
                    self.joins.setdefault(x, (op.outputs[0], index))

    def __getitem__(self, value: Any) -> Any:
        """Returns the array of a value. Anything else stands for itself."""
        if not isinstance(value, Value):
            return value
        return self.arrays[value] if value.data is None else _kernels.freeze(value.data)

    def result(self, y: Value, order: Order, accepts: Callable | None = None) -> np.ndarray:
        """Returns the array to write a value to. That is its place in a concatenation, if it is
        dense in that order or ``accepts`` says so."""
        if y not in self.arrays and y in self.joins:
            whole, index = self.joins[y]
            part = self.result(whole, order, accepts)[index]
            if is_dense(part, order) or (accepts and accepts(part)):
                self.arrays[y] = part
        if y not in self.arrays:
            self.arrays[y] = self.new(y.shape, y.dtype, order)
        return self.arrays[y]

    def in_order(self, x: np.ndarray, order: Order, accepts: Callable | None = None) -> np.ndarray:
        """Returns ``x`` if it is dense in that order or ``accepts`` says so, and else a copy."""
        if is_dense(x, order) or (accepts and accepts(x)):
            return x
        if not self.owns(x):
            return np.ascontiguousarray(x.transpose(order)).transpose(np.argsort(order))
        copy = self.new(x.shape, x.dtype, order)
        self.add(planned.copy, [(copy, x)])
        return copy

    def pixels(self, x: np.ndarray) -> np.ndarray:
        return self.in_order(x, channels_last(x.ndim), has_even_pixels)

    def dense(self, x: np.ndarray) -> tuple[np.ndarray, Order]:
        """Returns ``x`` or a copy, in C order or channels-last, and which."""
        is_image = x.ndim > 2 and order_of(x)[-1] == 1 and not is_dense(x, c_order(x.ndim))
        order = channels_last(x.ndim) if is_image else c_order(x.ndim)
        return self.in_order(x, order), order


def parts_of(op: Op) -> list[tuple]:
    """Returns the index of each input of a concatenation in its result."""
    axis, start, parts = vars(op.function)["axis"], 0, []
    for x in op.inputs:
        parts.append((*[slice(None)] * axis, slice(start, start + x.shape[axis])))
        start += x.shape[axis]
    return parts


def is_native(value: Value) -> bool:
    return value.dtype in (FLOAT32, FLOAT64) and value.size > 0
