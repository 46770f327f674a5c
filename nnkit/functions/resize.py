"""Resizing images."""

import functools
from collections.abc import Sequence

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Shape
from nnkit._base.numbers import choice
from nnkit._kernels.window import per_axis
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._images import check_images
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables

__all__ = ["resize_images"]


def _cubic(distance: np.ndarray, a: float = -0.75) -> np.ndarray:
    """The weight of a pixel up to 2 away, in cubic convolution (Keys 1981)."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, a * (distance - 1) * (distance - 2) ** 2)


def _resize_matrix(size: int, out: int, mode: str, align_corners: bool) -> Arrays:
    """Returns the rows, columns and values of the sparse matrix that resizes one axis."""
    rows = np.arange(out)
    if mode == "nearest":
        return rows, rows * size // out, np.ones(out)
    if align_corners:
        position = rows * (size - 1) / max(out - 1, 1)
    else:
        position = (rows + 0.5) * size / out - 0.5
    # Each mode gives (taps, out) columns and values.
    if mode == "area":
        starts, lengths = _kernels.bins(size, out)
        taps = np.arange(lengths.max())[:, None]
        columns, values = starts + taps, (taps < lengths) / lengths
    elif mode == "bicubic":
        columns = np.floor(position) + np.arange(-1, 3)[:, None]
        values = _cubic(abs(columns - position))
    else:
        fraction, before = np.modf(np.clip(position, 0, size - 1))
        columns, values = np.stack([before, before + 1]), np.stack([1 - fraction, fraction])
    columns, counts = np.clip(columns, 0, size - 1).astype(np.intp), values != 0
    return np.broadcast_to(rows, counts.shape)[counts], columns[counts], values[counts]


@functools.lru_cache(maxsize=256)
def _resize_taps(size: int, out: int, mode: str, align_corners: bool, adjoint: bool) -> Arrays:
    """Returns that matrix, or its transpose, as the tables of the kernel ``resize``."""
    rows, columns, values = _resize_matrix(size, out, mode, align_corners)
    if adjoint:
        rows, columns, out = columns, rows, size
    order = np.argsort(rows, kind="stable")
    rows, columns, values = rows[order], columns[order], values[order]
    slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
    weights = np.zeros((out, slots.max() + 1))
    elements = np.zeros(weights.shape, np.int64)
    elements[rows, slots], weights[rows, slots] = columns, values
    return elements, weights


class ResizeImages(FunctionNode):
    """Resizes from ``in_size`` to ``out_size``, an axis at a time. The adjoint goes back."""

    def __init__(
        self, in_size: Shape, out_size: Shape, mode: str, align_corners: bool, adjoint: bool = False
    ) -> None:
        self.in_size, self.out_size = in_size, out_size
        self.mode, self.align_corners, self.adjoint = mode, align_corners, adjoint

    def taps(self) -> Arrays:
        """Returns the tables of the kernel."""
        settings = self.mode, self.align_corners, self.adjoint
        vertical = _resize_taps(self.in_size[0], self.out_size[0], *settings)
        return *vertical, *_resize_taps(self.in_size[1], self.out_size[1], *settings)

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.resize(inputs[0], *self.taps()),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        settings = self.in_size, self.out_size, self.mode, self.align_corners
        return ResizeImages(*settings, not self.adjoint).apply(grads)


class BinAverage(ResizeImages):
    """Resizes by the mean of each of the ``bins``."""

    def __init__(self, in_size: Shape, out_size: Shape) -> None:
        super().__init__(in_size, out_size, "area", False)


def resize_images(
    x: Operand, output_shape: Sequence[int], *, mode: str = "bilinear", align_corners: bool = True
) -> Variable:
    """Resizes images: (N, C, H, W) -> (N, C, *output_shape). Shrinking does not blur them first.

    Args:
        mode: "bilinear"; "bicubic", which is PyTorch's and may overshoot the pixels' range; or
            "nearest", where output ``o`` copies pixel ``o * size // out``.
        align_corners: Unless "nearest", whether the centers of the corner pixels coincide.
            Otherwise their outer edges do, which is PyTorch's default.

    >>> F.resize_images(np.array([[[[0.0, 3.0]]]]), (1, 4)).array.tolist()
    [[[[0.0, 1.0, 2.0, 3.0]]]]
    """
    op = "resize_images"
    x, size = check_images(op, x), per_axis(op, "output_shape", output_shape, 2, 1)
    choice(op, "mode", mode, ("bilinear", "bicubic", "nearest"))
    return ResizeImages(x.shape[2:], size, mode, bool(align_corners)).apply((x,))[0]
