"""Rules for the ops that move, join and pick elements."""

import operator
from typing import Any

import numpy as np

from nnkit._graph import Value, is_free, mapped, shapes, sizes
from nnkit.core.transfer import Copy
from nnkit.functions.array import BroadcastTo, Cast, Identity, Reshape, SumTo, Transpose, Where
from nnkit.functions.connection import EmbedID
from nnkit.functions.expanding import Pad, PadSequence, Repeat
from nnkit.functions.indexing import GetItem, OneHot, ScatterAdd, SelectItem
from nnkit.functions.joining import Concat, Separate, SpatialConcat, Split, Stack
from nnkit.functions.rearranging import Depth2Space, Diagonal, Permute, Space2Depth
from nnkit.onnx._math_rules import Rules
from nnkit.onnx._nodes import Builder, Inexpressible, Tensor

_FAR = 2**63 - 1


def _sum_to(g: Builder, op: SumTo, x: Value) -> Tensor:
    padded = (1,) * (x.ndim - len(op.shape)) + op.shape
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    return g.reshape(g.ReduceSum(x, axes), op.shape)


def _stack(g: Builder, parts: Any, axis: int) -> Tensor:
    return g.Concat(*[g.Unsqueeze(part, [axis]) for part in parts], axis=axis)


def _spatial_concat(g: Builder, op: SpatialConcat, x: Value, v: Value) -> Tensor:
    return g.Concat(x, g.Expand(v, (1, 1, *x.shape[2:])), axis=1)


def _depth2space(g: Builder, op: Depth2Space, x: Value) -> Tensor:
    if x.dtype.kind == "f":  # all that ONNX Runtime's operator takes
        return g.DepthToSpace(x, blocksize=op.r)
    blocks = g.reshape(x, (x.shape[0], op.r, op.r, g.y.shape[1], *x.shape[2:]))
    return g.reshape(g.Transpose(blocks, perm=(0, 3, 4, 1, 5, 2)), g.y.shape)


def _space2depth(g: Builder, op: Space2Depth, x: Value) -> Tensor:
    if x.dtype.kind == "f":
        return g.SpaceToDepth(x, blocksize=op.r)
    blocks = g.reshape(x, (*x.shape[:2], g.y.shape[2], op.r, g.y.shape[3], op.r))
    return g.reshape(g.Transpose(blocks, perm=(0, 3, 5, 1, 2, 4)), g.y.shape)


def _sources(g: Builder, size: Any, before: Any, after: Any, mode: Any) -> Any:
    """Returns the element that each place of a padded axis copies."""
    if not any(map(is_free, (size, before, after))):
        return np.pad(np.arange(size), (before, after), mode)
    places = g.Sub(g.count(before + size + after), g.scalar(before))
    if mode == "edge":
        return g.Min(g.Max(places, g.scalar(0)), g.scalar(size - 1))
    if mode == "wrap":
        return g.Mod(places, g.scalar(size))
    period = sizes.maximum(2 * size - 2, 1) if mode == "reflect" else 2 * size
    places = g.Mod(places, g.scalar(period))
    return g.Min(places, g.Sub(g.scalar(period - (mode == "symmetric")), places))


def _pad(g: Builder, op: Pad, x: Value) -> Any:
    y: Any = x
    for axis, (before, after) in enumerate(op.widths):
        if op.mode == "constant":
            for widths, fill in zip([(before, 0), (0, after)], op.values[axis]):
                y = g.Pad(y, widths, fill, [axis]) if widths != (0, 0) else y
        elif (before, after) != (0, 0):
            y = g.take(y, _sources(g, x.shape[axis], before, after, op.mode), axis)
    return y


def _pad_sequence(g: Builder, op: PadSequence, *xs: Value) -> Tensor:
    return _stack(g, [g.Pad(x, (0, op.length - x.shape[0]), op.padding, [0]) for x in xs], 0)


def _repeat(g: Builder, op: Repeat, x: Value) -> Tensor:
    small, large = op.split_shapes(x.shape)
    return g.reshape(g.Expand(g.reshape(x, small), large), g.y.shape)


def _embed_id(g: Builder, op: EmbedID, x: Value, W: Value) -> Tensor:
    ids = g.cast(x, np.int64)
    if op.ignore_label is None:
        return g.Gather(W, ids)
    is_ignored = g.Equal(ids, np.array(op.ignore_label, np.int64))
    rows = g.Gather(W, g.Where(is_ignored, np.array(0, np.int64), ids))
    return g.Where(g.Unsqueeze(is_ignored, [-1]), 0, rows)


def _one_hot(g: Builder, op: OneHot, t: Value) -> Tensor:
    classes = np.arange(op.classes, dtype=np.int64)
    labels = g.Unsqueeze(g.cast(t, np.int64), [op.axis])
    classes = classes.reshape(-1, *[1] * (t.ndim - op.axis))
    hot = g.Equal(labels, classes)
    if op.ignore_label is not None:
        hot = g.And(hot, classes != op.ignore_label)
    return g.cast(hot, g.dtype)


def _select_item(g: Builder, op: SelectItem, x: Value, t: Value) -> Tensor:
    return g.Squeeze(g.GatherElements(x, g.Unsqueeze(g.cast(t, np.int64), [1]), axis=1), [1])


def _constant_index(index: Any) -> Any:
    if isinstance(index, Value) and index.data is None:
        raise Inexpressible("this index has to be a constant. Choose elements with F.where.")
    return index.data if isinstance(index, Value) else index


def _scatter_add(g: Builder, op: ScatterAdd, a: Value, b: Value) -> Tensor:
    places = _indexed(g, g.reshape(g.count(a.size), a.shape), a.shape, op.slices)
    elements = g.Reshape(places, [-1])
    total = g.ScatterElements(g.Reshape(a, [-1]), elements, g.Reshape(b, [-1]), reduction="add")
    return g.reshape(total, a.shape)


def _without_masks(indices: tuple) -> list[Any]:
    """Replaces each boolean mask by the positions that it picks."""
    parts: list[Any] = []
    for index in indices:
        if isinstance(index, bool) or getattr(index, "dtype", None) == np.dtype(bool):
            if not getattr(index, "ndim", 0):
                raise Inexpressible("a single boolean is no index in ONNX. Use None.")
            parts += _constant_index(index).nonzero()
        else:
            parts.append(index)
    return parts


def _slice(g: Builder, x: Any, part: slice, axis: int, size: int) -> Tensor:
    part = mapped(_constant_index, part)
    step = 1 if part.step is None else operator.index(part.step)
    start, stop = (0, _FAR) if step > 0 else (-1, -_FAR)
    start = start if part.start is None else _integer(part.start)
    stop = stop if part.stop is None else _integer(part.stop)
    if step < 0 and part.start is not None:
        is_inside = 1 - sizes.less(start, -size)  # or empty in NumPy, while ONNX starts at 0
        start, stop = start * is_inside, stop * is_inside
    return g.Slice(x, [start], [stop], [axis], [step])


def _integer(x: Any) -> Any:
    return x if is_free(x) else operator.index(x)


def _get_item(g: Builder, op: GetItem, x: Value) -> Any:
    y = _indexed(g, x, x.shape, op.slices)
    return g.reshape(y, g.y.shape) if any(part is None for part in op.slices) else y


def _indexed(g: Builder, x: Any, shape: tuple, indices: tuple) -> Any:
    """Returns ``x[indices]``, without the axes that None adds."""
    parts = _without_masks(indices)
    spanned = len(shape) - sum(part is not None and part is not ... for part in parts)
    y: Any = x
    axis, picks, places = 0, {}, []
    for place, part in enumerate(parts):
        if part is None or part is ...:
            axis += 0 if part is None else spanned
            continue
        if not isinstance(part, slice):
            picks[axis] = part if hasattr(part, "ndim") else g.scalar(_integer(part))
            places.append(place)
        elif part != slice(None):
            y = _slice(g, y, part, axis, shape[axis])
        axis += 1
    if len(picks) > 1 and any(getattr(index, "ndim", 0) for index in picks.values()):
        y = _pick_together(g, y, len(shape), picks, places[-1] - places[0] < len(places))
    else:
        for axis, index in reversed(picks.items()):
            y = g.Gather(y, g.cast(index, np.int64), axis=axis)
    return y


def _pick_together(g: Builder, x: Any, ndim: int, picks: dict[int, Any], adjacent: bool) -> Tensor:
    """NumPy's advanced indexing: the new axes come first, unless the indices are adjacent."""
    shape = shapes.broadcast(*(getattr(index, "shape", ()) for index in picks.values()))
    others = [axis for axis in range(ndim) if axis not in picks]
    points = _stack(g, [g.Expand(g.cast(i, np.int64), shape) for i in picks.values()], -1)
    y = g.GatherND(g.Transpose(x, perm=[*picks, *others]), points)
    new, before = len(shape), min(picks) if adjacent else 0
    order = [*range(new, new + before), *range(new), *range(new + before, new + len(others))]
    return g.Transpose(y, perm=order)


RULES: Rules = {
    Identity: lambda g, op, *xs: list(xs),
    Copy: lambda g, op, x: x,
    Cast: lambda g, op, x: g.cast(x, g.y.dtype),
    Reshape: lambda g, op, x: g.reshape(x, op.shape),
    Transpose: lambda g, op, x: g.Transpose(x, perm=op.axes) if op.axes else x,
    BroadcastTo: lambda g, op, x: g.Expand(x, op.shape),
    SumTo: _sum_to,
    Where: lambda g, op, condition, x, y: g.Where(g.tensor(condition), x, y),
    Concat: lambda g, op, *xs: g.Concat(*xs, axis=op.axis),
    Stack: lambda g, op, *xs: _stack(g, xs, op.axis),
    Split: lambda g, op, x: g.several("Split", len(op.sizes), x, op.sizes, axis=op.axis),
    Separate: lambda g, op, x: [g.take(x, i, op.axis) for i in range(x.shape[op.axis])],
    SpatialConcat: _spatial_concat,
    Depth2Space: _depth2space,
    Space2Depth: _space2depth,
    Pad: _pad,
    PadSequence: _pad_sequence,
    Repeat: _repeat,
    Permute: lambda g, op, x: g.take(x, g.cast(op.order, np.int64), op.axis),
    EmbedID: _embed_id,
    OneHot: _one_hot,
    SelectItem: _select_item,
    ScatterAdd: _scatter_add,
    GetItem: _get_item,
    Diagonal: _get_item,
}
