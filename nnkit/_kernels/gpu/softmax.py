"""Softmax and its cross-entropy. With a line's peak taken off, no exponential overflows."""

import cupy

from nnkit._base.arrays import Array, wide_dtype
from nnkit._kernels.gpu import layout
from nnkit._kernels.gpu.lines import Lines, along
from nnkit._kernels.registry import override

_PEAK = """
    W peak = -INFINITE;
    FOR_EACH { peak = maximum(peak, x); }
    peak = largest(peak);
"""
_POWERS = """
    W powers = 0;
    FOR_EACH { powers += exp(x - peak); }
    powers = total(powers);
"""

_SOFTMAX = Lines(
    "softmax",
    "x, takes_log",
    "y",
    _PEAK
    + _POWERS
    + "FOR_EACH { y = takes_log ? x - peak - log(powers) : exp(x - peak) / powers; }",
)

_SOFTMAX_GRAD = Lines(
    "softmax_grad",
    "y, gy, takes_log",
    "gx",
    """
    W sum = 0;
    FOR_EACH { sum += takes_log ? gy : gy * y; }
    sum = total(sum);
    FOR_EACH { gx = takes_log ? gy - exp(y) * sum : y * (gy - sum); }
    """,
)

_LOGSUMEXP = Lines(
    "logsumexp",
    "x",
    "line y",
    _PEAK + "if (!isfinite(peak)) peak = 0;" + _POWERS + "if (is_first) y = log(powers) + peak;",
)

_CROSS_ENTROPY = Lines(
    "cross_entropy",
    "x, index k, line label, ignore",
    "line loss",
    _PEAK
    + _POWERS
    + "FOR_EACH { if (k == label && label != ignore) loss = log(powers) - (x - peak); }"
    + "if (is_first && label == ignore) loss = 0;",
)

_CROSS_ENTROPY_GRAD = Lines(
    "cross_entropy_grad",
    "x, index k, line label, ignore, line scale",
    "gx",
    _PEAK
    + _POWERS
    + "FOR_EACH { gx = label == ignore ? W(0) : (exp(x - peak) / powers - (k == label)) * scale; }",
)


@override("gpu")
def softmax(x: Array, axis: int, log: bool) -> Array:
    _SOFTMAX(x, log, y := layout.like(x), axes=(axis % x.ndim,))
    return y


@override("gpu")
def softmax_grad(y: Array, gy: Array, axis: int, log: bool) -> Array:
    _SOFTMAX_GRAD(y, gy, log, gx := layout.like(y), axes=(axis % y.ndim,))
    return gx


@override("gpu")
def logsumexp(x: Array, axis: int) -> Array:
    axis %= x.ndim
    y = cupy.empty((*x.shape[:axis], 1, *x.shape[axis + 1 :]), wide_dtype(x.dtype))
    _LOGSUMEXP(x, y, axes=(axis,))
    return y


@override("gpu")
def cross_entropy(x: Array, t: Array, ignore: int) -> Array:
    losses = cupy.empty(t.shape, wide_dtype(x.dtype))
    _CROSS_ENTROPY(x, along(1, x.ndim), t, ignore, losses, axes=(1,))
    return losses


@override("gpu")
def cross_entropy_grad(x: Array, t: Array, ignore: int, scale: Array) -> Array:
    _CROSS_ENTROPY_GRAD(x, along(1, x.ndim), t, ignore, scale, gx := layout.like(x), axes=(1,))
    return gx
