"""Rules for sorting, rolling, triangles, running products and adaptive pooling.

They compute their indices from the sizes that the input has when the file is run.
"""

from typing import Any

import numpy as np

from nnkit._graph import Value
from nnkit.functions.adaptive_pooling import AdaptiveMaxPooling
from nnkit.functions.rearranging import Roll, Triangle
from nnkit.functions.reduction import Cumprod
from nnkit.functions.resize import BinAverage
from nnkit.functions.sorting import ArgSort, TakeAlongAxis
from nnkit.onnx._nodes import Builder, Tensor


def _int(value: Any) -> np.ndarray:
    return np.array(value, np.int64)


def _size(g: Builder, x: Any, axis: int | list[int]) -> Tensor:
    return g.Gather(g.Shape(x), _int(axis))


def _arg_sort(g: Builder, op: ArgSort, x: Value) -> Tensor:
    count = _size(g, x, [op.axis]) if op.count is None else [op.count]
    _, places = g.several("TopK", 2, x, count, axis=op.axis, largest=int(op.descending))
    return g.cast(places, g.dtype)


def _take_along_axis(g: Builder, op: TakeAlongAxis, x: Value, indices: Value) -> Tensor:
    def stretched(a: Value, other: Value) -> Tensor:  # GatherElements does not broadcast
        return g.Expand(a, g.Where(np.arange(x.ndim) == op.axis, _int(1), g.Shape(other)))

    return g.GatherElements(stretched(x, indices), stretched(indices, x), axis=op.axis)


def _roll(g: Builder, op: Roll, x: Value) -> Tensor:
    size = _size(g, x, op.axis)
    places = g.Mod(g.Sub(g.Range(_int(0), size, _int(1)), g.scalar(op.shift)), size)
    return g.Gather(x, places, axis=op.axis)


def _triangle(g: Builder, op: Triangle, x: Value) -> Tensor:
    if x.dtype.kind == "f":
        return g.Trilu(x, g.scalar(op.k), upper=int(op.upper))
    return g.cast(g.Trilu(g.cast(x, np.int64), g.scalar(op.k), upper=int(op.upper)), g.dtype)


def _cumprod(g: Builder, op: Cumprod, x: Value) -> Tensor:
    """ONNX has only running sums: these are of the logarithms, and of the changes of sign."""
    wide, axis = g.cast(x, np.float64), _int(op.axis)
    sizes = g.Exp(g.CumSum(g.Log(g.Abs(wide)), axis))
    flips = g.Mod(g.CumSum(g.cast(g.Less(x, 0), np.int64), axis), _int(2))
    sizes = g.cast(sizes if x.dtype.kind == "f" else g.Round(sizes), g.dtype)
    return g.Mul(sizes, g.cast(g.Sub(_int(1), g.Add(flips, flips)), g.dtype))


def _bins(g: Builder, x: Any, axis: int, count: int) -> tuple[Tensor, Tensor]:
    """Splits an axis into (bins, taps), where a shorter bin repeats its last element.

    Also returns which taps are no such repeats.
    """
    size, bins, edges = _size(g, x, axis), g.scalar(count), g.Unsqueeze(g.count(count), [1])
    starts = g.Div(g.Mul(edges, size), bins)
    lasts = g.Div(g.Sub(g.Mul(g.Add(edges, _int(1)), size), _int(1)), bins)
    longest = g.Add(g.ReduceMax(g.Sub(lasts, starts), keepdims=0), _int(1))
    places = g.Add(starts, g.Range(_int(0), longest, _int(1)))
    return g.Gather(x, g.Min(places, lasts), axis=axis), g.LessOrEqual(places, lasts)


def _bin_max(g: Builder, op: AdaptiveMaxPooling, x: Value) -> Tensor:
    return g.ReduceMax(_bins(g, x, op.axis, op.count)[0], [op.axis + 1], keepdims=0)


def _bin_average(g: Builder, op: BinAverage, x: Any) -> Tensor:
    for axis, count in enumerate(op.out_size, 2):
        taps, counts = _bins(g, x, axis, count)
        counts = g.Unsqueeze(counts, [2]) if axis == 2 else counts
        total = g.ReduceSum(g.Where(counts, taps, 0), [axis + 1], keepdims=0)
        x = g.Div(total, g.ReduceSum(g.cast(counts, g.dtype), [1], keepdims=0))
    return x


RULES: dict[type, Any] = {
    ArgSort: _arg_sort,
    TakeAlongAxis: _take_along_axis,
    Roll: _roll,
    Triangle: _triangle,
    Cumprod: _cumprod,
    AdaptiveMaxPooling: _bin_max,
    BinAverage: _bin_average,
}
