"""Strided reads, channel shifts and the Fourier transform."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit import functions as F
from nnkit._base.arrays import Array, Shape, array_module, is_gpu_array, widen
from nnkit._base.numbers import integer, integers
from nnkit._kernels.window import Sizes, per_axis
from nnkit.compat._functions._common import need, public
from nnkit.core import FunctionNode, Variable
from nnkit.functions._arguments import alike, floating, variable
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables


def _address(array: Array) -> int:
    return array.data.ptr if is_gpu_array(array) else array.ctypes.data


def _places(shape: Shape, strides: Sequence[int], first: int) -> np.ndarray:
    """Where each element of a view lies in its memory."""
    steps = np.indices(shape, sparse=True)
    return np.asarray(sum((step * stride for step, stride in zip(steps, strides)), first), int)


class AsStrided(FunctionNode):
    def __init__(self, shape: Shape, strides: Sequence[int], offset: int | None) -> None:
        self.shape, self.strides, self.offset = shape, strides, offset

    def forward(self, inputs: Arrays) -> Arrays:
        owner = x = inputs[0]
        while isinstance(owner.base, type(x)):
            owner = owner.base
        memory = owner.ravel("K").view(x.dtype)
        first = (_address(x) - _address(owner)) // x.itemsize
        self.size = memory.size
        self.source = _places(x.shape, [stride // x.itemsize for stride in x.strides], first)
        self.target = _places(
            self.shape, self.strides, first if self.offset is None else self.offset
        )
        if ((self.target < 0) | (self.target >= self.size)).any():
            raise ValueError(
                f"as_strided: shape {self.shape} with strides {self.strides} reaches outside the "
                f"{self.size} elements in the memory of x."
            )
        return (memory[array_module(x).asarray(self.target)],)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (gy,), send = grads, grads[0].device.send
        sums = F.scatter_add(send(np.zeros(self.size, gy.dtype)), (send(self.target),), gy)
        sharers = np.bincount(self.source.ravel())[self.source]  # of one place, if x is broadcast
        return (sums[(send(self.source),)] / send(np.asarray(sharers, gy.dtype)),)


@public
def as_strided(
    x: Operand, shape: Shape, strides: Sequence[int], storage_offset: int | None = None
) -> Variable:
    """Reads the memory under ``x`` with another shape and other strides, counted in elements.

    It starts at ``storage_offset`` in that memory, or else at the first element of ``x``. The
    result is a copy. The images that nnkit's layers give lie channels-last in memory.
    """
    op = "as_strided"
    shape, strides = integers(op, "shape", shape, minimum=0), integers(op, "strides", strides)
    if len(shape) != len(strides):
        raise ValueError(f"{op}: shape {shape} needs one stride for each axis, got {strides}.")
    offset = None if storage_offset is None else integer(op, "storage_offset", storage_offset)
    return AsStrided(shape, strides, offset).apply((variable(op, "x", x),))[0]


@public
def shift(x: Operand, ksize: Sizes = 3, dilate: Sizes = 1) -> Variable:
    """Moves each group of the channels of (N, C, H, W) by its own offset (Wu et al., 2017).

    There is a group for each place in a window of the odd size ``ksize``. The last one, with any
    channels that are left over, stays where it is.
    """
    (kh, kw), (dy, dx) = (
        per_axis("shift", "ksize", ksize, 2, 1),
        per_axis("shift", "dilate", dilate, 2, 1),
    )
    if kh * kw % 2 == 0:
        raise ValueError(f"shift: ksize must be odd, got {ksize}.")
    x = floating("shift", "x", x)
    need("shift", x.ndim == 4 and x.shape[1] >= kh * kw, f"x (N, C, H, W) with C >= {kh * kw}", x=x)
    taps, middle = list(np.ndindex(kh, kw))[::-1], kh * kw // 2
    taps[middle], taps[-1] = taps[-1], taps[middle]
    padded = F.pad(x, [(0, 0), (0, 0), (kh // 2 * dy,) * 2, (kw // 2 * dx,) * 2], "constant")
    groups = F.split_axis(padded, [i * (x.shape[1] // len(taps)) for i in range(1, len(taps))], 1)
    height, width = x.shape[2:]
    return F.concat(
        [
            group[:, :, i * dy : i * dy + height, j * dx : j * dx + width]
            for group, (i, j) in zip(groups, taps)
        ]
    )


class FFT(FunctionNode):
    """(real, imaginary) -> the same of ``fft`` or ``ifft`` along the last axis."""

    def __init__(self, method: str) -> None:
        self.method = method

    def forward(self, inputs: Arrays) -> Arrays:
        real, imaginary = inputs
        y = getattr(array_module(real).fft, self.method)(widen(real) + 1j * widen(imaginary))
        return y.real.astype(real.dtype), y.imag.astype(real.dtype)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        # The matrix is symmetric, so its adjoint is its conjugate: the two parts change places.
        given = next(gy for gy in grads if gy is not None)
        parts = [given.xp.zeros_like(given.array) if gy is None else gy for gy in grads]
        return FFT(self.method).apply(parts[::-1])[::-1]


def _transform(op: str, x: Any) -> Variables:
    real, imaginary = x
    real, imaginary = alike(op, real=real, imaginary=imaginary)
    is_met = real.ndim > 0 and real.shape == imaginary.shape
    need(op, is_met, "two parts of one shape (..., N)", real=real, imaginary=imaginary)
    return FFT(op).apply((real, imaginary))


@public
def fft(x: tuple[Operand, Operand]) -> Variables:
    """The Fourier transform along the last axis, from and to a pair ``(real, imaginary)``."""
    return _transform("fft", x)


@public
def ifft(x: tuple[Operand, Operand]) -> Variables:
    """The inverse of `fft`."""
    return _transform("ifft", x)
