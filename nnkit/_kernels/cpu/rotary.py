"""Rotary positions."""

import numpy as np

from nnkit._ext.rotary import rotate
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import C_ORDER, contiguous, native


@native()
def rotary(x: np.ndarray, turns: np.ndarray, interleaved: bool, inverse: bool) -> np.ndarray:
    if x.strides[-1] != x.itemsize or not x.flags.aligned:
        x = contiguous(x)
    turns = contiguous(turns)[(None,) * (x.ndim - turns.ndim)]
    if x.flags.c_contiguous and x.shape[-2] == 1:  # a decoder's step
        rotate(x, turns, y := empty(x.shape, x.dtype, C_ORDER), interleaved, inverse)
        return y
    # Heads are transposed views. The result lies in their order, so merging them copies nothing.
    # Axes of size 1 go first, which leaves the kernel long runs.
    shape, strides = x.shape, x.strides
    leading = sorted(range(x.ndim - 1), key=lambda axis: (shape[axis] > 1, -abs(strides[axis])))
    order = [*leading, x.ndim - 1]
    y = empty(tuple(shape[axis] for axis in order), x.dtype, C_ORDER)
    rotate(x.transpose(order), turns.transpose(order), y, interleaved, inverse)
    return y.transpose([order.index(axis) for axis in range(x.ndim)])
