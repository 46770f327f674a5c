"""Rules for normalization, attention, resizing and the LSTM cell."""

import math
from typing import Any

import numpy as np

from nnkit._graph import Value
from nnkit._kernels.reference.rotary import partners
from nnkit.functions._attending import ClearingSoftmax, MaskedSoftmax
from nnkit.functions._clearing import ClearingMatMul, GradientClearingMatMul
from nnkit.functions._l2_normalizing import IsZero, L2Normalization
from nnkit.functions._standardizing import (
    AxisNormalization,
    GroupNormalization,
    SampleNormalization,
)
from nnkit.functions.normalization import BatchNormalization, FixedBatchNormalization
from nnkit.functions.recurrent import LSTM
from nnkit.functions.resize import ResizeImages
from nnkit.functions.rotary import Rotary, frequencies
from nnkit.functions.sample_normalization import NeighborSum
from nnkit.onnx._math_rules import Rules
from nnkit.onnx._nodes import Builder, Tensor


def _in_range(g: Builder, x: Any, axes: list[int], eps: float) -> Tensor:
    """Scales so that no square overflows, nor vanishes without eps. Huge values dwarf eps."""
    peak = g.Mul(g.ReduceMax(g.Abs(x), axes), 2.0**-40)
    return g.Div(x, g.Max(peak, 1 if eps else 2.0**-126))


def _l2_normalization(g: Builder, op: L2Normalization, x: Value) -> Tensor:
    scaled = _in_range(g, x, [op.axis], op.eps)
    return g.Div(scaled, g.Add(g.Sqrt(g.ReduceSum(g.Mul(scaled, scaled), [op.axis])), op.eps))


def _standardized(g: Builder, x: Any, axes: list[int], eps: float, center: bool = True) -> Tensor:
    x = _in_range(g, x, axes, eps)
    centered = g.Sub(x, g.ReduceMean(x, axes)) if center else x
    return g.Div(centered, g.Sqrt(g.Add(g.ReduceMean(g.Mul(centered, centered), axes), eps)))


def _sample_normalization(g: Builder, op: SampleNormalization, x: Value, *affine: Value) -> Tensor:
    gamma, *beta = (g.reshape(v, v.shape + (1,) * (x.ndim - 1 - op.axis)) for v in affine)
    if isinstance(op, GroupNormalization):
        grouped = g.reshape(x, (x.shape[0], op.groups, math.prod(x.shape[1:]) // op.groups))
        unit = g.reshape(_standardized(g, grouped, [2], op.eps), x.shape)
    else:
        unit = _standardized(g, x, [op.axis], op.eps, center=bool(beta))
    y = g.Mul(unit, gamma)
    return g.Add(y, *beta) if beta else y


def _batch_normalization(g: Builder, op: BatchNormalization, x: Value, *affine: Value) -> Tensor:
    gamma, beta = (g.reshape(v, v.shape + (1,) * (x.ndim - 2)) for v in affine)
    return g.Add(g.Mul(_standardized(g, x, [0, *range(2, x.ndim)], op.eps), gamma), beta)


def _fixed_batch_normalization(g: Builder, op: FixedBatchNormalization, *inputs: Value) -> Tensor:
    return g.BatchNormalization(*inputs, epsilon=op.eps)


def _neighbor_sum(g: Builder, op: NeighborSum, x: Value) -> Tensor:
    padded, channels = g.Pad(x, (op.reach, op.reach), 0, [1]), x.shape[1]
    return g.Sum(*[g.Slice(padded, [i], [i + channels], [1]) for i in range(2 * op.reach + 1)])


def _masked_softmax(g: Builder, op: MaskedSoftmax, x: Value) -> Tensor:
    scores: Any = x
    if op.allowed is not None:
        scores = g.Where(g.tensor(op.allowed), scores, -math.inf)
    if op.causal:
        keys = g.count(x.shape[-1])
        queries = g.Add(g.count(x.shape[-2]), g.scalar(x.shape[-1] - x.shape[-2]))
        scores = g.Where(g.LessOrEqual(keys, g.Unsqueeze(queries, [1])), scores, -math.inf)
    return g.Where(g.Equal(scores, -math.inf), 0, g.Softmax(scores, axis=-1))


def _weighted_values(g: Builder, op: ClearingMatMul, weights: Value, values: Value) -> Tensor:
    """Attention's weights are never negative, so one product finds who sees each infinity."""
    is_low, is_high = g.Less(values, math.inf), g.Greater(values, -math.inf)  # a NaN is neither
    y = g.MatMul(weights, g.Where(g.And(is_low, is_high), values, 0))
    for is_clear, infinity in (is_low, math.inf), (is_high, -math.inf):
        seen = g.MatMul(weights, g.cast(g.Not(is_clear), g.dtype))
        y = g.Add(y, g.Where(g.Greater(seen, 0), infinity, 0))
    return y


def _resize(g: Builder, op: ResizeImages, x: Value) -> Tensor:
    if op.mode == "nearest":  # in integers, since Resize's floats can round to another pixel
        y: Any = x
        for axis, (size, out) in enumerate(zip(op.in_size, op.out_size), 2):
            y = g.take(y, g.Div(g.Mul(g.count(out), g.scalar(size)), g.scalar(out)), axis)
        return y
    mode, unused = "align_corners" if op.align_corners else "half_pixel", np.empty(0, np.float32)
    kind = op.mode.removeprefix("bi")
    return g.Resize(x, unused, unused, g.y.shape, mode=kind, coordinate_transformation_mode=mode)


def _rotary(g: Builder, op: Rotary, x: Value, *positions: Value) -> Tensor:
    steps, width = x.shape[-2:]
    rates = frequencies(width, op.base, op.interleaved) * (-1 if op.inverse else 1)
    given = g.cast(positions[0], np.int64) if positions else g.count(steps)
    places = g.cast(g.Add(given, g.scalar(op.offset)), np.float64)
    angles = g.Mul(g.Unsqueeze(places, [-1]), rates)
    # Whole turns go in float64, since late positions would lose their digits.
    angles = g.cast(g.Mod(angles, np.array(2 * math.pi), fmod=1), g.dtype)
    partner = g.take(x, partners(width, op.interleaved), -1)
    return g.Add(g.Mul(x, g.Cos(angles)), g.Mul(partner, g.Sin(angles)))


def _lstm(g: Builder, op: LSTM, c_prev: Value, x: Value) -> list[Tensor]:
    gates = g.reshape(x, (x.shape[0], x.shape[1] // 4, 4, *x.shape[2:]))
    a, i, f, o = (g.take(gates, k, 2) for k in range(4))
    c = g.Add(g.Mul(g.Sigmoid(f), c_prev), g.Mul(g.Sigmoid(i), g.Tanh(a)))
    return [c, g.Mul(g.Sigmoid(o), g.Tanh(c))]


RULES: Rules = {
    FixedBatchNormalization: _fixed_batch_normalization,
    BatchNormalization: _batch_normalization,
    AxisNormalization: _sample_normalization,
    GroupNormalization: _sample_normalization,
    L2Normalization: _l2_normalization,
    NeighborSum: _neighbor_sum,
    IsZero: lambda g, op, x: g.cast(g.Equal(x, 0), g.dtype),
    MaskedSoftmax: _masked_softmax,
    ClearingSoftmax: _masked_softmax,
    ClearingMatMul: _weighted_values,
    GradientClearingMatMul: lambda g, op, a, b: g.MatMul(a, b),
    ResizeImages: _resize,
    Rotary: _rotary,
    LSTM: _lstm,
}
