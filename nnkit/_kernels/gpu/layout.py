"""Memory orders on a GPU. As on the CPU, images lie channels-last and results keep their order."""

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import cupy
import numpy as np

from nnkit._base.arrays import Array, Shape

Form: TypeAlias = tuple[Shape, Shape]  # a shape and its strides


def stretched(form: Form, shape: Shape) -> Shape:
    """Returns the strides of an array once it is broadcast to ``shape``."""
    own = [stride if size > 1 else 0 for size, stride in zip(*form)]
    return (*[0] * (len(shape) - len(own)), *own)


def outermost_first(shape: Shape, all_strides: Sequence[Shape]) -> tuple[int, ...]:
    """Returns the axes in the memory order of the first array that is broadcast the least."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    strides = min(all_strides, key=lambda each: [each[axis] for axis in long].count(0))
    if len(shape) > 3 and strides[1] and not any(strides[2:]):  # the gradient of global pooling
        return channels_last_order(len(shape))
    ordered = iter(sorted(long, key=lambda axis: -abs(strides[axis] or math.inf)))
    return tuple([next(ordered) if size > 1 else axis for axis, size in enumerate(shape)])


def channels_last_order(ndim: int) -> tuple[int, ...]:
    return (0, *range(2, ndim), 1)


@functools.lru_cache(maxsize=4096)
def order_of(shape: Shape, strides: Shape) -> tuple[int, ...]:
    return outermost_first(shape, [stretched((shape, strides), shape)])


@functools.lru_cache(maxsize=4096)
def dense(shape: Shape, itemsize: int, order: tuple[int, ...]) -> tuple[int, Shape]:
    strides, step = [0] * len(shape), itemsize
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return math.prod(shape) * itemsize, tuple(strides)


def empty(shape: Shape, dtype: np.dtype, order: tuple[int, ...]) -> Array:
    """Returns an uninitialised array whose axes lie in that order, the outermost first."""
    size, strides = dense(shape, dtype.itemsize, order)
    if not size:
        return cupy.empty(shape, dtype)
    return cupy.ndarray(shape, dtype, cupy.cuda.alloc(size), strides)


def like(x: Array, dtype: np.dtype | None = None, shape: Shape | None = None) -> Array:
    """Returns an uninitialised array with the rank and memory order of ``x``."""
    own = x.shape
    return empty(shape or own, dtype or x.dtype, order_of(own, x.strides))


def new_image(shape: Shape, dtype: np.dtype) -> Array:
    return empty(shape, dtype, channels_last_order(len(shape)))


@functools.lru_cache(maxsize=4096)
def _broadcast(*forms: Form) -> tuple[Shape, tuple[int, ...]]:
    shape = np.broadcast_shapes(*[own for own, _ in forms])
    return shape, outermost_first(shape, [stretched(form, shape) for form in forms])


def result_of(operands: Sequence[Array], dtype: np.dtype) -> Array:
    """Returns an uninitialised array for an elementwise function of arrays and numbers."""
    shape, order = _broadcast(*[(x.shape, x.strides) for x in operands if type(x) is cupy.ndarray])
    return empty(shape, dtype, order)
