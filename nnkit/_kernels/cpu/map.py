"""Elementwise formulas and copies, as programs of ``_ext.map``."""

import functools
import math
from operator import attrgetter
from typing import Any

import numpy as np

from nnkit._base.arrays import Array, Shape, array_module
from nnkit._ext import map as native_map
from nnkit._ext import runs
from nnkit._ext.tensor import empty, memory_order
from nnkit._kernels.cpu.layout import C_ORDER, COPY, LEAST_TO_COPY, NATIVE_FLOATS, native
from nnkit._kernels.formula import Formula, steps_of
from nnkit._kernels.reference.map import summed_axes
from nnkit._kernels.reference.reduction import scaled_sum
from nnkit._kernels.registry import override

# A task's partial sums stand for at least this many terms each, and this many in all.
_TERMS_PER_SUM, _TERMS_PER_TASK = 64, 1 << 15
_LEAST_PART = 1024  # elements; NumPy has less to do for each part of a concatenation
_LEAST_RUN_BYTES = 128  # a shorter run is not worth a call of memcpy


@functools.lru_cache(maxsize=1024)
def program_of(*formulas: Formula) -> native_map.Program:
    return native_map.Program(*steps_of(*formulas))


_ADD = program_of(lambda xp, a, b: a + b)


def empty_like(x: Array, shape: Shape) -> Array:
    """Returns an uninitialised array with the device, dtype, rank and memory order of ``x``."""
    if x.size < LEAST_TO_COPY or type(x) is not np.ndarray:
        return array_module(x).empty_like(x, shape=shape)
    return native_map.empty_like(x, shape)


def zeros_like(x: Array, shape: Shape, dtype: np.dtype) -> Array:
    """Returns zeros on the device of ``x``, and in its memory order if they have its rank."""
    is_native = type(x) is np.ndarray and dtype == x.dtype in NATIVE_FLOATS
    if not is_native or (x.size if x.ndim == len(shape) else math.prod(shape)) < LEAST_TO_COPY:
        return array_module(x).zeros_like(x, dtype, shape=shape)
    y = native_map.empty_like(x, shape) if x.ndim == len(shape) else empty(shape, dtype, C_ORDER)
    if y.size:
        runs.clear(y.ravel("K"))
    return y


def evaluate_parts(y: np.ndarray, axis: int, parts: list[tuple[Any, list, int]]) -> None:
    """Fills ``y`` along an axis from each (program, operands, length), in one pass."""
    start, calls = 0, []
    for program, operands, length in parts:
        place = y[(*[slice(None)] * axis, slice(start, start + length))]
        start += length
        if program is COPY and place.size < LEAST_TO_COPY:
            place[...] = operands[0]
        else:
            calls.append((program, place, tuple(operands)))
    native_map.evaluate_each(tuple(calls))


@native()
def evaluate(x: np.ndarray, formula: Formula, *others: Any) -> np.ndarray:
    return program_of(formula).evaluate(x, others)


@native()
def evaluate_several(
    x: np.ndarray, formulas: tuple[Formula, ...], shapes: tuple[Shape, ...], *others: Any
) -> tuple[np.ndarray, ...]:
    inputs, like = (x, *others), x
    whole = np.broadcast(*inputs).shape
    if x.shape != whole:
        fitting = [a for a in others if np.shape(a) == whole and a.dtype == x.dtype]
        like = fitting[0] if fitting else np.broadcast_to(x, whole)
    sizes = [math.prod(shape) for shape in shapes if shape != whole]
    parts = like.size // max(_TERMS_PER_SUM * max(sizes), _TERMS_PER_TASK) if sizes else 0
    targets = []
    for shape in shapes:
        if shape != whole and parts > 1:
            stack = (parts, *[1] * (like.ndim - len(shape)), *shape)
            targets.append(zeros_like(like[None], stack, x.dtype))
        else:  # too few terms to share out are summed afterwards
            is_small = like.size < LEAST_TO_COPY
            targets.append(np.empty_like(like) if is_small else native_map.empty_like(like, whole))
    program_of(*formulas).evaluate_several(like, tuple(targets), inputs)
    for i, shape in enumerate(shapes):
        if shape != whole:
            y = targets[i]
            targets[i] = scaled_sum(y, summed_axes(y.ndim, shape), 1.0).reshape(shape)
    return tuple(targets)


@override("cpu", NATIVE_FLOATS)
def convert(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if x.size < LEAST_TO_COPY or dtype not in NATIVE_FLOATS:
        return x.astype(dtype)
    y = native_map.empty_like(x, x.shape, dtype)
    COPY.evaluate_into(y, (x,))
    return y


@native()
def add(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return _ADD.evaluate(a, (b,))


@override("cpu", NATIVE_FLOATS)
def assign(target: np.ndarray, source: np.ndarray) -> None:
    if target.size < LEAST_TO_COPY or source.dtype != target.dtype:
        target[...] = source
    else:
        COPY.evaluate_into(target, (source,))


@override("cpu", NATIVE_FLOATS)
def accumulate(target: np.ndarray, source: np.ndarray) -> None:
    if target.size < LEAST_TO_COPY or source.dtype != target.dtype:
        target += source
    else:
        _ADD.evaluate_into(target, (target, source))


@override("cpu", NATIVE_FLOATS)
def copy(x: np.ndarray) -> np.ndarray:
    return x.copy("K") if x.size < LEAST_TO_COPY else COPY.evaluate(x, ())


@override("cpu", NATIVE_FLOATS)
def concatenate(first: np.ndarray, axis: int, *others: np.ndarray) -> np.ndarray:
    parts = (first, *others)
    size = max(first.size, parts[-1].size)  # the ends stand for a long list
    if size < LEAST_TO_COPY and (size < _LEAST_PART or size * len(parts) < 8 * LEAST_TO_COPY):
        return np.concatenate(parts, axis)
    length = sum([x.shape[axis] for x in parts])
    shape = (*first.shape[:axis], length, *first.shape[axis + 1 :])
    y = native_map.empty_like(max(parts, key=attrgetter("size")), shape)
    order = list(range(y.ndim))
    if not y.flags.c_contiguous:
        order.sort(key=y.strides.__getitem__, reverse=True)
    rows = math.prod([shape[outer] for outer in order[: order.index(axis)]])
    if y.nbytes >= _LEAST_RUN_BYTES * rows * len(parts) > 0:
        stored = parts if y.flags.c_contiguous else tuple([x.transpose(order) for x in parts])
        dtypes, orders = set(map(attrgetter("dtype"), parts)), set(map(memory_order, stored))
        if len(dtypes) == 1 and all([each & C_ORDER for each in orders]):
            runs.join(stored, rows, y.transpose(order))
            return y
    evaluate_parts(y, axis, [(COPY, [x], x.shape[axis]) for x in parts])
    return y
