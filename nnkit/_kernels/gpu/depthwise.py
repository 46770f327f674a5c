"""Convolutions in which each filter sees one channel: too thin for a matrix product to pay.

``multiplier`` is the number of filters for each input channel, and most often 1.
"""

import functools
import itertools

import cupy
import numpy as np

from nnkit._base.arrays import Array
from nnkit._kernels.gpu.cuda_source import Indexed, for_rank
from nnkit._kernels.gpu.lines import Lines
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

# A line gives a run of one filter's taps, along the last axis, so that they share their reads.
_GRAD_WEIGHT = """
    W sums[RUN] = {};
    FOR_EACH {
        bool inside = true;
        inside = inside && 0 <= element$ - pad$ && element$ - pad$ < size$;
        #pragma unroll
        for (int tap = 0; tap < RUN; ++tap) {
            const I element = last + tap * I(dilate) - I(pad);
            const I at = first + I(start) + tap * I(dilate * step);
            if (inside && 0 <= element && element < size) sums[tap] += gy * W(x[at]);
        }
    }
"""
_LONGEST_RUN = 8


@functools.cache
def _grad_weight_kernel(outer_axes: int, run: int) -> Lines:
    outer = [f"index element{axis}, pad{axis}, size{axis}, " for axis in range(outer_axes)]
    inputs = "gy, raw x, index first, start, index last, pad, size, dilate, step"
    sums = [f"sum{tap}" for tap in range(run)]
    code = for_rank(_GRAD_WEIGHT, outer_axes).replace("RUN", str(run))
    code += "".join([f"double {name} = sums[{tap}];" for tap, name in enumerate(sums)])
    code += f"if (summed({', '.join(sums)})) {{"
    code += "".join([f"(&gW)[{tap}] = {name};" for tap, name in enumerate(sums)]) + "}"
    return Lines("depthwise_grad_weight", "".join(outer) + inputs, "line gW", code)


def forward(x: Array, W: Array, shift: Array | None, window: Window, y: Array) -> None:
    _FORWARD(x, W, 0.0 if shift is None else shift, len(W) // x.shape[1], y, window=window)


def grad_input(gy: Array, W: Array, shift: Array | None, window: Window, gx: Array) -> None:
    _GRAD_INPUT(gy, W, 0.0 if shift is None else shift, len(W) // gx.shape[1], gx, window=window)


def grad_weight(x: Array, gy: Array, window: Window) -> Array:
    """The lines' axes are (*taps, N, C, multiplier, *positions), with a tap for each run."""
    (batch, channels), rank, length = x.shape[:2], window.rank, window.ksize[-1]
    run = max(n for n in range(1, _LONGEST_RUN + 1) if length % n == 0)
    gW = cupy.empty((channels, gy.shape[1] // channels, *window.ksize), x.dtype)
    lines = cupy.moveaxis(gW[..., ::run], (0, 1), (-2, -1))
    gy = gy.reshape(*[1] * rank, batch, *gW.shape[:2], *window.out_size)

    def element(axis: int) -> np.ndarray:
        """The steps of an element's coordinate, before the padding is taken off."""
        steps = np.zeros(gy.ndim, int)
        steps[axis] = window.dilate[axis] * (run if axis == rank - 1 else 1)
        steps[rank + 3 + axis] = window.stride[axis]
        return steps

    steps = [stride // x.itemsize for stride in x.strides]
    first = np.dot(steps[2:], [element(axis) for axis in range(rank)])
    first[rank : rank + 2] = steps[:2]
    start = -sum([pad * step for pad, step in zip(window.pad, steps[2:])])
    *outer, last = [
        (tuple(element(axis).tolist()), window.pad[axis], window.in_size[axis])
        for axis in range(rank)
    ]
    inputs = gy, x[(0,) * x.ndim], tuple(first.tolist()), start, *last, window.dilate[-1], steps[-1]
    kernel, axes = _grad_weight_kernel(rank - 1, run), (rank, *range(rank + 3, gy.ndim))
    kernel(*itertools.chain(*outer), *inputs, lines, axes=axes)
    return gW.reshape(-1, 1, *window.ksize)
