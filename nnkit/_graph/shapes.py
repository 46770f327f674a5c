"""The shapes of an op's results, as formulas of the free axes."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from nnkit._graph import sizes
from nnkit._graph.numpy_ops import Arithmetic, Count, Number
from nnkit._graph.sizes import is_free
from nnkit._graph.trace import Op, Value
from nnkit.functions._clearing import ClearingMatMul, GradientClearingMatMul
from nnkit.functions._op import PerElement
from nnkit.functions._pointwise import Matters
from nnkit.functions._recurrence import Recurrence
from nnkit.functions.adaptive_pooling import AdaptiveMaxPooling
from nnkit.functions.arithmetic import FloorDiv
from nnkit.functions.array import BroadcastTo, Reshape, SumTo, Transpose
from nnkit.functions.columns import Col2Im, Im2Col
from nnkit.functions.connection import EmbedID
from nnkit.functions.convolution import Convolution, Deconvolution
from nnkit.functions.expanding import Pad, PadSequence, Repeat
from nnkit.functions.extrema import ArgExtremum
from nnkit.functions.indexing import GetItem, OneHot, SelectItem
from nnkit.functions.inverses import Det
from nnkit.functions.joining import Concat, Separate, SpatialConcat, Split, Stack
from nnkit.functions.linear_algebra import MatMul
from nnkit.functions.logic import Predicate
from nnkit.functions.pooling import MaxPooling, SumPooling, Unpooling
from nnkit.functions.rearranging import Depth2Space, Space2Depth
from nnkit.functions.reduction import Reduction
from nnkit.functions.resize import ResizeImages
from nnkit.functions.sorting import ArgSort, TakeAlongAxis


def _common(alike: Iterable[Any]) -> Any:
    """Returns the simplest of some sizes that have to be equal, and a free one if there is any."""
    given = list(alike)
    return min(given, key=lambda n: len(n.text) if is_free(n) else math.inf)


def _stretched(a: Any, b: Any) -> Any:
    if is_free(a) and is_free(b) and a.axes != b.axes:  # so either may be 1 while the other is not
        return sizes.maximum(a, b)
    return b if a == 1 else a if b == 1 else _common([a, b])


def broadcast(*shapes: Sequence[Any]) -> tuple:
    """``numpy.broadcast_shapes``, without its check."""
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(reduce(_stretched, column) for column in columns)[::-1]


def _replaced(shape: tuple, axis: int, *new: Any) -> tuple:
    return (*shape[:axis], *new, *shape[axis + 1 :])


def _inserted(shape: tuple, axis: int, size: Any) -> tuple:
    return (*shape[:axis], size, *shape[axis:])


def _concat(f: Concat, *xs: tuple) -> tuple:
    shape = tuple(map(_common, zip(*xs)))
    return _replaced(shape, f.axis, sum(x[f.axis] for x in xs))


def _reduced(shape: tuple, axes: Sequence[int], keepdims: bool) -> tuple:
    return tuple(1 if a in axes else n for a, n in enumerate(shape) if keepdims or a not in axes)


def _matmul(f: Any, a: tuple, b: tuple, *bias: tuple) -> tuple:
    rows = a[-1] if getattr(f, "transa", False) else a[-2]
    columns = b[-2] if getattr(f, "transb", False) else b[-1]
    return (*broadcast(a[:-2], b[:-2]), rows, columns)


def _positive(numbers: Iterable[Any]) -> list[Any]:
    """An op with a window refuses to give an empty result, which a formula cannot tell."""
    return [sizes.maximum(n, 1) for n in numbers]


def _slice_length(part: slice, size: Any) -> Any:
    start, stop, step = (
        n.data.item() if isinstance(n, Value) and n.data is not None else n
        for n in (part.start, part.stop, part.step)
    )
    step = 1 if step is None else step

    def place(index: Any, default: Any) -> Any:
        return default if index is None else index + size * sizes.less(index, 0)

    if step > 0:
        span = sizes.minimum(place(stop, size), size) - sizes.maximum(place(start, 0), 0)
    else:
        span = sizes.minimum(place(start, size), size - 1) - sizes.maximum(place(stop, -1), -1)
    return sizes.maximum(sizes.floor_divide(span + abs(step) - 1, abs(step)), 0)


def _get_item(f: GetItem, x: tuple) -> tuple:
    def width(part: Any) -> int:
        is_mask = isinstance(part, Value) and part.dtype.kind == "b"
        return part.ndim if is_mask else int(not (part is None or part is ...))

    parts = f.slices if any(part is ... for part in f.slices) else (*f.slices, ...)
    shape: list[Any] = []
    picks: dict[int, tuple] = {}  # the shapes of integers and arrays, by their place in the index
    axis = before = 0
    for place, part in enumerate(parts):
        if part is ...:
            skipped = len(x) - sum(map(width, parts))
            shape += x[axis : axis + skipped]
            axis += skipped
        elif part is None or isinstance(part, slice):
            shape.append(1 if part is None else _slice_length(part, x[axis]))
        else:
            before = before if picks else len(shape)
            picks[place] = getattr(part, "shape", ())
            if isinstance(part, Value) and part.dtype.kind == "b":
                picks[place] = (int(np.asarray(part.data).sum()),)
        axis += width(part)
    if picks and max(picks) - min(picks) >= len(picks):  # apart, so the new axes come first
        before = 0
    return (*shape[:before], *broadcast(*picks.values()), *shape[before:])


# A rule takes the op and its inputs' shapes. It returns a shape, or a list of them. An op needs
# none if its results have its first input's shape.
_RULES: dict[Any, Callable[..., Any]] = {
    (Reshape, BroadcastTo, SumTo): lambda f, x: f.shape,
    (PerElement, Arithmetic, Predicate, FloorDiv, Matters): lambda f, *xs: broadcast(*xs),
    Number: lambda f, *_: (),
    Count: lambda f, *_: (f.stop,),
    Transpose: lambda f, x: tuple(x[axis] for axis in f.axes),
    GetItem: _get_item,
    Concat: _concat,
    Stack: lambda f, *xs: _inserted(tuple(map(_common, zip(*xs))), f.axis, len(xs)),
    Split: lambda f, x: [_replaced(x, f.axis, n) for n in f.sizes],
    Separate: lambda f, x: _replaced(x, f.axis),
    SpatialConcat: lambda f, x, v: _replaced(x, 1, x[1] + v[1]),
    Pad: lambda f, x: tuple(n + sum(pair) for n, pair in zip(x, f.widths)),
    PadSequence: lambda f, *xs: (len(xs), f.length, *xs[0][1:]),
    Repeat: lambda f, x: tuple(map(math.prod, zip(f.tiles, x, f.repeats))),
    Depth2Space: lambda f, x: (x[0], x[1] // f.r**2, x[2] * f.r, x[3] * f.r),
    Space2Depth: lambda f, x: (x[0], x[1] * f.r**2, x[2] // f.r, x[3] // f.r),
    EmbedID: lambda f, x, W: (*x, W[1]),
    OneHot: lambda f, t: _inserted(t, f.axis, f.classes),
    SelectItem: lambda f, x, t: x[:1],
    Reduction: lambda f, x: _reduced(x, f.axes, f.keepdims),
    ArgExtremum: lambda f, x: () if f.axis is None else _replaced(x, f.axis),
    ArgSort: lambda f, x: x if f.count is None else _replaced(x, f.axis, f.count),
    TakeAlongAxis: lambda f, x, i: broadcast(_replaced(x, f.axis, 1), i),
    AdaptiveMaxPooling: lambda f, x: _replaced(x, f.axis, f.count),
    Recurrence: lambda f, x, state, W_in, b_in, W, b: [(x[0], W[1]), state],
    Det: lambda f, x: x[:-2],
    (MatMul, ClearingMatMul, GradientClearingMatMul): _matmul,
    Convolution: lambda f, x, W, *b: (x[0], W[0], *_positive(f.window.out_size)),
    Deconvolution: lambda f, x, W, *b: (x[0], W[1] * f.groups, *_positive(f.window.in_size)),
    (MaxPooling, SumPooling): lambda f, x: (*x[:2], *_positive(f.window.out_size)),
    (Unpooling, Col2Im): lambda f, x: (*x[:2], *_positive(f.window.in_size)),
    Im2Col: lambda f, x: (*x[:2], *f.window.ksize, *_positive(f.window.out_size)),
    ResizeImages: lambda f, x: (*x[:2], *_positive(f.out_size)),
}


def result_shapes(op: Op, actual: list[tuple], known: dict[str, Any], label: str) -> list[tuple]:
    """Returns formulas for the ``actual`` shapes of an op's outputs.

    Where no rule gives them, they are the outputs' own extents, which are added to ``known``.
    """
    shapes = [x.shape for x in op.inputs]
    rule = next((rule for kinds, rule in _RULES.items() if isinstance(op.function, kinds)), None)
    with suppress(sizes.Undecided):
        given = rule(op.function, *shapes) if rule else shapes[0]
        each = given if isinstance(given, list) else [given] * len(actual)
        if [tuple(sizes.evaluated(n, known) for n in shape) for shape in each] == actual:
            return [tuple(n if is_free(n) else int(n) for n in shape) for shape in each]
    results = []
    for i, (y, shape) in enumerate(zip(op.outputs, actual)):
        texts = [f"{label}.{i}.{axis}" for axis in range(len(shape))]
        known.update(zip(texts, shape))
        results.append(tuple(sizes.extent(y, *each, op.axes, 0) for each in enumerate(texts)))
    return results


def pinned_axes(op: Op) -> tuple[str, ...]:
    """Returns the free axes along which an op takes just a few sizes, as a dense layer does."""
    f, x = op.function, op.inputs[0].shape
    if isinstance(f, Reshape):
        pair = math.prod(x), math.prod(f.shape)
    elif isinstance(f, MatMul):
        pair = x[-2 if f.transa else -1], op.inputs[1].shape[-1 if f.transb else -2]
    else:
        return ()
    # A size with a limit may well stay at it, as that of x[:, :4] does.
    growing = [n for n in pair if sizes.bounds(n)[1] == math.inf]
    return sizes.axes_in(growing) if not all(map(is_free, pair)) else ()
