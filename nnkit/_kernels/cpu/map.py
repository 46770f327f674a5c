"""Elementwise formulas and copies, as programs of ``_ext.map``."""

import functools
import math
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from nnkit._base.arrays import BOOL, FLOATS, Array, Shape, array_module
from nnkit._ext import map as native_map
from nnkit._ext import runs
from nnkit._ext.map_sums import evaluate_and_sum
from nnkit._ext.tensor import empty, memory_order
from nnkit._kernels.cpu.layout import C_ORDER, COPY, LEAST_TO_COPY, NATIVE_FLOATS, convert
from nnkit._kernels.formula import Formula, steps_of
from nnkit._kernels.reference.map import cut
from nnkit._kernels.registry import KERNELS, override

_LEAST_PART = 1024  # elements; NumPy has less to do for each part of a concatenation
_LEAST_RUN_BYTES = 128  # a shorter run is not worth a call of memcpy


@functools.lru_cache(maxsize=1024)
def program_of(*formulas: Formula) -> native_map.Program:
    return native_map.Program(*steps_of(*formulas))


_ADD = program_of(lambda xp, a, b: a + b)
_COMPARISONS: dict[str, Formula] = {
    "less": lambda xp, a, b: a < b,
    "less_equal": lambda xp, a, b: a <= b,
    "greater": lambda xp, a, b: a > b,
    "greater_equal": lambda xp, a, b: a >= b,
    "equal": lambda xp, a, b: a == b,
    "not_equal": lambda xp, a, b: a != b,
}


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
    clear(y)
    return y


def allocator_like(x: Array) -> Callable[[], np.ndarray] | None:
    """Returns ``empty_like`` for later, which does not keep ``x`` alive. That is None unless ``x``
    is a large array for the native code."""
    suits = type(x) is np.ndarray and x.size >= LEAST_TO_COPY and x.dtype in NATIVE_FLOATS
    return functools.partial(_empty_in_order, x.shape, x.dtype, x.strides) if suits else None


def _empty_in_order(shape: Shape, dtype: np.dtype, strides: Shape) -> np.ndarray:
    y = empty(shape, dtype, C_ORDER)
    if y.base is None or any([size > 1 and not step for size, step in zip(shape, strides)]):
        return y
    dense, stride = list(strides), y.itemsize
    for axis in sorted(reversed(range(y.ndim)), key=lambda axis: abs(strides[axis])):
        dense[axis], stride = stride, stride * shape[axis]
    return np.ndarray(shape, dtype, y.base, 0, dense)


def clear(y: np.ndarray) -> None:
    """Fills an array without gaps with zeros."""
    if y.size:
        runs.clear(y.ravel("K"))


def evaluate_parts(places: list[np.ndarray], parts: list[tuple[Any, list]]) -> None:
    """Fills views that do not overlap from each (program, operands), in one pass."""
    calls = []
    for place, (program, operands) in zip(places, parts):
        if program is COPY and place.size < LEAST_TO_COPY:
            place[...] = operands[0]
        else:
            calls.append((program, place, tuple(operands)))
    native_map.evaluate_each(tuple(calls))


@override("cpu")
def evaluate(x: np.ndarray, formula: Formula, *others: Any) -> np.ndarray:
    return program_of(formula).evaluate(x, others)


@override("cpu")
def predicate(x: np.ndarray, name: str, *others: np.ndarray) -> np.ndarray:
    if name in _COMPARISONS and (y := others[0]).dtype == x.dtype:
        most = x.size if x.shape == y.shape else x.size * y.size
        if most >= LEAST_TO_COPY:
            return program_of(_COMPARISONS[name]).evaluate(x, others, True)
    return KERNELS["predicate"].reference(x, name, *others)


@functools.lru_cache(maxsize=1024)
def _passes(formulas: tuple[Formula, ...], shapes: tuple[Shape, ...], whole: Shape) -> list[tuple]:
    """Returns (program, its results' places, their shapes or None) for each shape of sum. The
    results that are not summed share the first of those passes."""
    aligned = [(1,) * (len(whole) - len(shape)) + shape for shape in shapes]
    sums = [None if shape == whole else shape for shape in aligned]
    first, passes = next(filter(None, sums), None), []
    for shape in dict.fromkeys([each or first for each in sums]):
        places = [i for i, each in enumerate(sums) if (each or first) == shape]
        program = program_of(*[formulas[i] for i in places])
        passes.append((program, places, [sums[i] for i in places]))
    return passes


@override("cpu")
def evaluate_several(
    x: np.ndarray, formulas: tuple[Formula, ...], shapes: tuple[Shape, ...], *others: Any
) -> tuple[np.ndarray, ...]:
    if 0 in (whole := np.broadcast(x, *others).shape):
        return tuple([np.zeros(shape, x.dtype) for shape in shapes])
    results = [x] * len(shapes)
    for program, places, sums in _passes(formulas, shapes, whole):
        if any(sums):
            arrays = evaluate_and_sum(program, [x, *others], sums, 1.0)
        else:
            arrays = program.evaluate_several([x, *others], sums)
        for i, y in zip(places, arrays):
            results[i] = y if y.shape == shapes[i] else y.reshape(shapes[i])
    return tuple(results)


override("cpu", (*FLOATS, BOOL))(convert)


@override("cpu")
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
    evaluate_parts(cut(y, axis, [x.shape[axis] for x in parts]), [(COPY, [x]) for x in parts])
    return y
