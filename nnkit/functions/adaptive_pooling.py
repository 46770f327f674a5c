"""Pooling to a given size, whatever the size of the input."""

import math
from collections.abc import Sequence
from typing import TypeAlias

from nnkit import _kernels
from nnkit._base.arrays import Shape
from nnkit._kernels.window import per_axis
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating
from nnkit.functions._images import spatial_rank
from nnkit.functions._op import Arrays, Operand
from nnkit.functions.array import reshape
from nnkit.functions.reduction import mean
from nnkit.functions.resize import BinAverage
from nnkit.functions.sorting import Picking

__all__ = [
    "adaptive_average_pooling_1d",
    "adaptive_average_pooling_2d",
    "adaptive_average_pooling_3d",
    "adaptive_max_pooling_1d",
    "adaptive_max_pooling_2d",
    "adaptive_max_pooling_3d",
]

OutputShape: TypeAlias = int | Sequence[int | None]


def _checked(
    op: str, rank: int, x: Operand, output_shape: Sequence | int
) -> tuple[Variable, Shape]:
    x = floating(op, "x", x)
    spatial_rank(op, x.shape, rank)
    if 0 in x.shape[2:]:
        raise ValueError(f"{op}: x of shape {x.shape} needs an element on each spatial axis.")
    if isinstance(output_shape, Sequence) and len(output_shape) == rank:
        output_shape = [size if n is None else n for n, size in zip(output_shape, x.shape[2:])]
    return x, per_axis(op, "output_shape", output_shape, rank, 1)


def _averaged(x: Variable, size: Shape) -> Variable:
    """Resizing has two axes, so other ranks are folded into images."""
    (batch, channels), old = x.shape[:2], x.shape[2:]
    if len(size) == 2:
        return BinAverage(old, size).apply((x,))[0]
    if len(size) == 1:
        return _averaged(x[..., None], (*size, 1))[..., 0]
    area = math.prod(size[1:])
    planes = _averaged(reshape(x, (batch, channels * old[0], *old[1:])), size[1:])
    columns = _averaged(reshape(planes, (batch, channels, old[0], area)), (size[0], area))
    return reshape(columns, (batch, channels, *size))


def _average(op: str, rank: int, x: Operand, output_shape: OutputShape) -> Variable:
    x, size = _checked(op, rank, x, output_shape)
    return mean(x, range(2, x.ndim), keepdims=True) if max(size) == 1 else _averaged(x, size)


class AdaptiveMaxPooling(Picking):
    """The maxima of ``count`` bins along one axis. The first of equal ones gets the gradient."""

    def __init__(self, axis: int, count: int) -> None:
        self.axis, self.count = axis, count

    def forward(self, inputs: Arrays) -> Arrays:
        y, self.places = _kernels.bin_max(inputs[0], self.axis, self.count)
        return (y,)


def _max(op: str, rank: int, x: Operand, output_shape: OutputShape) -> Variable:
    x, size = _checked(op, rank, x, output_shape)
    for axis in reversed(range(rank)):  # the last goes first, so ties fall in C order
        (x,) = AdaptiveMaxPooling(axis + 2, size[axis]).apply((x,))
    return x


def adaptive_average_pooling_2d(x: Operand, output_shape: OutputShape) -> Variable:
    """Averages images of any size over a grid of bins: (N, C, H, W) -> (N, C, *output_shape).

    Along an axis, bin ``i`` of ``out`` runs from ``floor(i * size / out)`` up to
    ``ceil((i + 1) * size / out)``, as in PyTorch. So neighbors may overlap.

    Args:
        x: (N, C, H, W).
        output_shape: One size, or one for each spatial axis, where None keeps that of ``x``.

    >>> F.adaptive_average_pooling_2d(np.array([[[[1.0, 3.0, 7.0]]]]), (1, 2)).tolist()
    [[[[2.0, 5.0]]]]
    """
    return _average("adaptive_average_pooling_2d", 2, x, output_shape)


def adaptive_average_pooling_1d(x: Operand, output_shape: OutputShape) -> Variable:
    """``adaptive_average_pooling_2d`` for ``x`` of shape (N, C, L)."""
    return _average("adaptive_average_pooling_1d", 1, x, output_shape)


def adaptive_average_pooling_3d(x: Operand, output_shape: OutputShape) -> Variable:
    """``adaptive_average_pooling_2d`` for ``x`` of shape (N, C, D, H, W)."""
    return _average("adaptive_average_pooling_3d", 3, x, output_shape)


def adaptive_max_pooling_2d(x: Operand, output_shape: OutputShape) -> Variable:
    """Takes the largest value in each bin: (N, C, H, W) -> (N, C, *output_shape).

    The bins are those of ``adaptive_average_pooling_2d``. NaN wins, and among equal values the
    first gets the gradient.

    >>> F.adaptive_max_pooling_2d(np.array([[[[1.0, 3.0, 2.0]]]]), (1, 2)).tolist()
    [[[[3.0, 3.0]]]]
    """
    return _max("adaptive_max_pooling_2d", 2, x, output_shape)


def adaptive_max_pooling_1d(x: Operand, output_shape: OutputShape) -> Variable:
    """``adaptive_max_pooling_2d`` for ``x`` of shape (N, C, L)."""
    return _max("adaptive_max_pooling_1d", 1, x, output_shape)


def adaptive_max_pooling_3d(x: Operand, output_shape: OutputShape) -> Variable:
    """``adaptive_max_pooling_2d`` for ``x`` of shape (N, C, D, H, W)."""
    return _max("adaptive_max_pooling_3d", 3, x, output_shape)
