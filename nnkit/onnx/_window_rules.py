"""Rules for the ops that slide a window: convolution, pooling and their transposes."""

import math
from typing import Any

import numpy as np

from nnkit._graph import Value, is_free
from nnkit._kernels.window import Window
from nnkit.functions.columns import Col2Im, Im2Col
from nnkit.functions.convolution import Convolution, Deconvolution
from nnkit.functions.pooling import MaxPooling, SumPooling, Unpooling
from nnkit.onnx._math_rules import Rules
from nnkit.onnx._nodes import Builder, Inexpressible, Tensor


def _overhangs(window: Window) -> list[Any]:
    """How far the last position reaches past the end of each axis. It can be negative."""
    return [s * (out - 1) + d * (k - 1) + 1 - p - size for size, k, s, p, d, out in zip(*window)]


def _fixed_pads(window: Window) -> list[int] | None:
    """Returns pads that give the window's positions at every size, if any do.

    ``cover_all`` becomes more padding at the end, as runtimes disagree about ``ceil_mode``.
    """
    ends = []
    for size, k, s, p, d, out in zip(*window):
        if is_free(p):
            return None
        room = size + p - d * (k - 1) - 1
        fitting = [end for end in range(p, p + s + 1) if (room + end) // s + 1 == out]
        if not fitting:
            return None
        ends.append(fitting[0])
    return [*window.pad, *ends]


def _padded(g: Builder, window: Window, x: Any, fill: float) -> Tensor:
    """Pads or crops, so that the positions just fit."""
    return g.Pad(x, [*window.pad, *_overhangs(window)], fill, range(2, 2 + window.rank))


def _convolution(g: Builder, op: Convolution, x: Value, *weights: Value) -> Tensor:
    window, pads = op.window, _fixed_pads(op.window)
    return g.Conv(
        x if pads else _padded(g, window, x, 0),
        *weights,
        kernel_shape=window.ksize,
        strides=window.stride,
        pads=pads or [0, 0] * window.rank,
        dilations=window.dilate,
        group=op.groups,
    )


def _transposed(g: Builder, window: Window, groups: int, x: Any, W: Any, *b: Value) -> Tensor:
    ends = _overhangs(window)
    geometry = {"kernel_shape": window.ksize, "strides": window.stride, "dilations": window.dilate}
    if not any(map(is_free, (*window.pad, *ends))):
        pads, more = [*window.pad, *(max(end, 0) for end in ends)], [max(-end, 0) for end in ends]
        return g.ConvTranspose(x, W, *b, **geometry, group=groups, pads=pads, output_padding=more)
    y = g.ConvTranspose(x, W, **geometry, group=groups)
    y = g.Pad(y, [-n for n in (*window.pad, *ends)], 0, range(2, 2 + window.rank))
    return g.Add(y, g.Reshape(*b, [-1] + [1] * window.rank)) if b else y


def _deconvolution(g: Builder, op: Deconvolution, *inputs: Value) -> Tensor:
    return _transposed(g, op.window, op.groups, *inputs)


def _pool(g: Builder, window: Window, x: Any, is_max: bool) -> Tensor:
    if window.rank > 3:
        raise Inexpressible("ONNX Runtime pools over three axes at most.")
    # A window as large as a free axis is a reduction.
    whole = [is_free(k) and (k, p, out) == (n, 0, 1) for n, k, _, p, _, out in zip(*window)]
    if any(whole):
        axes = [axis for axis, is_whole in enumerate(whole, 2) if is_whole]
        x = g.node("ReduceMax" if is_max else "ReduceMean", x, axes)
        rest = [(1, 1, 1, 0, 1, 1) if w else axis for w, axis in zip(whole, zip(*window))]
        return x if all(whole) else _pool(g, Window(*zip(*rest)), x, is_max)
    pads = _fixed_pads(window)
    if not pads or any(p >= k for p, k in zip(pads, 2 * window.ksize)):  # which the runtime refuses
        x, pads = _padded(g, window, x, -math.inf if is_max else 0), [0, 0] * window.rank
    geometry = {"kernel_shape": window.ksize, "strides": window.stride, "pads": pads}
    return g.MaxPool(x, **geometry) if is_max else g.AveragePool(x, **geometry, count_include_pad=1)


def _sum_pooling(g: Builder, op: SumPooling, x: Value) -> Tensor:
    y, taps = _pool(g, op.window, x, is_max=False), op.window.taps
    return y if op.scale == 1 / taps else g.Mul(y, op.scale * taps)


def _unpooling(g: Builder, op: Unpooling, x: Value) -> Tensor:
    W = np.full((x.shape[1], 1, *op.window.ksize), op.scale, g.dtype)
    return _transposed(g, op.window, x.shape[1], x, W)


def _im2col(g: Builder, op: Im2Col, x: Value) -> Tensor:
    y = _padded(g, op.window, x, 0)
    for axis, (_, k, s, _, d, out) in zip((2, 4), zip(*op.window)):
        taps = np.arange(k, dtype=np.int64)[:, None] * d
        y = g.take(y, g.Add(taps, g.Mul(g.count(out), g.scalar(s))), axis)
    return g.Transpose(y, perm=(0, 1, 2, 4, 3, 5))


def _col2im(g: Builder, op: Col2Im, x: Value) -> Tensor:
    window, (batch, channels) = op.window, x.shape[:2]
    W = np.tile(np.eye(window.taps, dtype=g.dtype), (channels, 1)).reshape(-1, 1, *window.ksize)
    return _transposed(g, window, channels, g.reshape(x, (batch, len(W), *window.out_size)), W)


RULES: Rules = {
    Convolution: _convolution,
    Deconvolution: _deconvolution,
    MaxPooling: lambda g, op, x: _pool(g, op.window, x, is_max=True),
    SumPooling: _sum_pooling,
    Unpooling: _unpooling,
    Im2Col: _im2col,
    Col2Im: _col2im,
}
