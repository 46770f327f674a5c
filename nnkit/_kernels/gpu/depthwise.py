"""Convolutions in which each filter sees one channel: too thin for a matrix product to pay.

``multiplier`` is the number of filters for each input channel, and most often 1.
"""

import cupy

from nnkit._base.arrays import Array
from nnkit._kernels.gpu.cuda_source import Indexed, Sum
from nnkit._kernels.reference.columns import tap_slices
from nnkit._kernels.reference.normalization import along_channels
from nnkit._kernels.window import Window

_FORWARD = Indexed(
    "depthwise_forward",
    "raw T x, raw T weights, T bias, I multiplier",
    "T y",
    """
    const I sample = COORDINATE(0), filter = COORDINATE(1), channel = filter / multiplier;
    const I position$ = COORDINATE(2 + $);
    W total = 0;
    FOR_EACH_ELEMENT_SEEN {
        total += W(at(x, sample, channel, element...)) * W(at(weights, filter, 0, tap...));
    }
    y = total + W(bias);
    """,
)

_GRAD_INPUT = Indexed(
    "depthwise_grad_input",
    "raw T gy, raw T weights, T bias, I multiplier",
    "T gx",
    """
    const I sample = COORDINATE(0), channel = COORDINATE(1);
    const I element$ = COORDINATE(2 + $);
    W total = 0;
    FOR_EACH_POSITION_SEEING {
        for (I filter = channel * multiplier; filter < (channel + 1) * multiplier; ++filter)
            total += W(at(gy, sample, filter, position...)) * W(at(weights, filter, 0, tap...));
    }
    gx = total + W(bias);
    """,
)

_GRAD_WEIGHT = Sum("depthwise_grad_weight", "T x, T gy", "W total", "W(x) * W(gy)")


def forward(x: Array, W: Array, bias: Array | None, window: Window, groups: int) -> Array:
    y = cupy.empty((len(x), len(W), *window.out_size), x.dtype)
    shift = 0.0 if bias is None else along_channels(bias, y)
    return _FORWARD(x, W, shift, len(W) // groups, y, window=window)


def grad_input(gy: Array, W: Array, bias: Array | None, window: Window, groups: int) -> Array:
    gx = cupy.empty((len(gy), groups, *window.in_size), gy.dtype)
    shift = 0.0 if bias is None else along_channels(bias, gx)
    return _GRAD_INPUT(gy, W, shift, len(W) // groups, gx, window=window)


def grad_weight(x: Array, gy: Array, window: Window, groups: int) -> Array:
    """A tap's gradient is the sum of ``gy`` times the strided view of ``x`` that the tap sees."""
    batch, filters, rank = len(x), gy.shape[1], window.rank
    multiplier = filters // groups
    x, gy = x[:, :, None], gy.reshape(batch, groups, multiplier, *window.out_size)
    gW = cupy.zeros((groups, multiplier, *window.ksize), x.dtype)
    for in_columns, elements in tap_slices(window):
        tap, positions = in_columns[:-rank], (..., *in_columns[-rank:])
        gW[tap] = _GRAD_WEIGHT(x[elements], gy[positions], axis=(0, *range(3, 3 + rank)))
    return gW.reshape(filters, 1, *window.ksize)
