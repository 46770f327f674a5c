"""Softmax cross-entropy, from each row's largest logit and its sum of exponentials."""

import math

import cupy

from nnkit._base.arrays import Array, wide_dtype
from nnkit._kernels.gpu.cuda_source import Indexed, Sum
from nnkit._kernels.registry import override

# With the row's peak taken off, no exponential overflows.
_EXP_SUM = Sum("exp_sum", "T x, T peak", "W total", "exp(W(x) - W(peak))")

_CROSS_ENTROPY = Indexed(
    "cross_entropy",
    "raw T x, int64 ignore, int64 label, T peak, W total",
    "W loss",
    """
    const I row = COORDINATE(0), pixel = COORDINATE(1);
    loss = label == ignore ? W(0) : log(total) - (W(at(x, row, label, pixel)) - W(peak));
    """,
)

_CROSS_ENTROPY_GRAD = Indexed(
    "cross_entropy_grad",
    "T x, int64 ignore, int64 label, T peak, W total, W scale",
    "T gx",
    """
    const W probability = exp(W(x) - W(peak)) / total;
    const W target = COORDINATE(1) == label ? 1 : 0;
    gx = label == ignore ? W(0) : (probability - target) * scale;
    """,
)


def _peaks_and_totals(x: Array) -> tuple[Array, Array]:
    peak = x.max(axis=1)
    return peak, _EXP_SUM(x, peak[:, None], axis=(1,))


@override("gpu")
def cross_entropy(x: Array, t: Array, ignore: int) -> Array:
    losses = cupy.empty((len(x), math.prod(x.shape[2:])), wide_dtype(x.dtype))
    x, labels = x.reshape(*x.shape[:2], losses.shape[1]), t.reshape(losses.shape)
    return _CROSS_ENTROPY(x, ignore, labels, *_peaks_and_totals(x), losses).reshape(t.shape)


@override("gpu")
def cross_entropy_grad(x: Array, t: Array, ignore: int, scale: Array) -> Array:
    per_row = [values[:, None] for values in (t, *_peaks_and_totals(x), scale)]
    return _CROSS_ENTROPY_GRAD(x, ignore, *per_row, cupy.empty(x.shape, x.dtype))
