"""Pooling regions of interest, boxes of any size, into grids of one size.

Boxes get no gradient. Their geometry is worked out on the host, wherever the images are.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, Shape, array_module, widen
from nnkit._base.devices import HOST, on_device_of
from nnkit._base.numbers import integer, real
from nnkit._kernels.window import Sizes, per_axis
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._arguments import integral, variable
from nnkit.functions._images import TO_NCHW, TO_NHWC, check_images
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions.array import reshape, transpose
from nnkit.functions.indexing import GetItem
from nnkit.functions.logic import where

__all__ = ["roi_average_align_2d", "roi_pooling_2d"]


def _boxes(op: str, rois: Operand, columns: Sequence[str]) -> np.ndarray:
    boxes = HOST.send(variable(op, "rois", rois).array).astype(np.float64)
    if boxes.shape[1:] != (len(columns),):
        raise ValueError(
            f"{op}: rois must have shape (R, {len(columns)}), got {boxes.shape}. "
            f"Give each region a row of {', '.join(columns)}."
        )
    for i in np.flatnonzero(~np.isfinite(boxes).all(axis=1)):
        raise ValueError(f"{op}: rois must be finite, but row {i} is {boxes[i].tolist()}.")
    return boxes


def _image_indices(op: str, indices: np.ndarray, x: Variable) -> np.ndarray:
    for index in indices[~np.isin(indices, np.arange(len(x)))]:
        raise ValueError(
            f"{op}: a region names image {index:.15g}, but x of shape {x.shape} has {len(x)}. "
            f"Count the images of this batch from 0."
        )
    return indices.astype(np.int64)


def _scale(op: str, spatial_scale: Any) -> float:
    return real(op, "spatial_scale", spatial_scale, above=0, finite=True, hint="Try 1 / 16.")


def _bins(first: np.ndarray, last: np.ndarray, count: int, size: int) -> Arrays:
    """Cuts (R,) ranges of elements into bins, and returns their (R, count) starts and lengths."""
    edges = np.arange(count + 1) * np.maximum(last - first + 1, 1)[:, None] / count
    starts = np.clip(first[:, None] + np.floor(edges[:, :-1]), 0, size).astype(np.int64)
    stops = np.clip(first[:, None] + np.ceil(edges[:, 1:]), 0, size).astype(np.int64)
    return starts, stops - starts


def _argmax_of_bins(
    pixels: Array, width: int, corners: Array, heights: Array, widths: Array
) -> Array:
    """Returns (bins, C) indices into ``pixels``: of each bin's first NaN, or else first maximum."""
    xp, first = array_module(pixels), array_module(pixels).asarray(corners)
    best = pixels[first]
    winners = xp.broadcast_to(first[:, None], best.shape).copy()
    # All bins are scanned together, an element at a time, and the smaller ones drop out.
    for row, column in np.ndindex(heights.max(initial=0), widths.max(initial=0)):
        bins = xp.asarray(np.flatnonzero((row < heights) & (column < widths)))
        elements = first[bins] + (row * width + column)
        values, so_far = pixels[elements], best[bins]
        wins = ~((values <= so_far) | xp.isnan(so_far))
        best[bins] = xp.where(wins, values, so_far)
        winners[bins] = xp.where(wins, elements[:, None], winners[bins])
    return winners


def roi_pooling_2d(
    x: Operand, rois: Operand, outh: int, outw: int, spatial_scale: float
) -> Variable:
    """Cuts each box into a grid of bins of whole pixels, and takes each bin's maximum.

    A bin that lies outside the image gives 0.

    Args:
        x: (N, C, H, W).
        rois: (R, 5), with rows ``(image, x_min, y_min, x_max, y_max)``. A box includes both ends.
        outh: The number of rows of bins.
        outw: The number of columns.
        spatial_scale: Turns the boxes' coordinates into pixels of ``x``, which are then rounded.

    Returns:
        (R, C, outh, outw).

    >>> x = np.arange(16.0).reshape(1, 1, 4, 4)
    >>> F.roi_pooling_2d(x, np.array([[0.0, 0, 0, 3, 1]]), 1, 2, 1.0).array.tolist()
    [[[[5.0, 7.0]]]]
    """
    op = "roi_pooling_2d"
    x, boxes = check_images(op, x), _boxes(op, rois, ("image", "x_min", "y_min", "x_max", "y_max"))
    outh, outw = integer(op, "outh", outh, minimum=1), integer(op, "outw", outw, minimum=1)
    images, (_, channels, height, width) = _image_indices(op, boxes[:, 0], x), x.shape
    left, top, right, bottom = np.rint(boxes[:, 1:] * _scale(op, spatial_scale)).T
    rows, heights = _bins(top, bottom, outh, height)
    columns, widths = _bins(left, right, outw, width)
    corners = (images[:, None, None] * height + rows[:, :, None]) * width + columns[:, None]
    heights, widths = (n.ravel() for n in np.broadcast_arrays(heights[:, :, None], widths[:, None]))
    is_filled = heights * widths > 0
    pixels = reshape(transpose(x, TO_NHWC), (len(x) * height * width, channels))
    with on_device_of(x._array):
        xp = array_module(x._array)
        winners = _argmax_of_bins(pixels.array, width, corners.ravel() * is_filled, heights, widths)
        flat = (winners * channels + xp.arange(channels)).ravel()
        y = reshape(GetItem((flat,)).apply((reshape(pixels, pixels.size),))[0], winners.shape)
        if not is_filled.all():
            mask = xp.broadcast_to(xp.asarray(is_filled)[:, None], y.shape)
            y = where(mask, y, xp.zeros_like(y.array))
    return transpose(reshape(y, (len(boxes), outh, outw, channels)), TO_NCHW)


class Span(NamedTuple):
    """Along one axis, the elements that a region reads and their (bins, elements) weights."""

    elements: slice
    weights: Array


def _span(start: float, stop: float, bins: int, samples: int | None, size: int) -> Span:
    step = max(stop - start, 1) / bins
    samples = samples or math.ceil(step)
    points = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples) * step
    is_near = (points >= -1) & (points <= size)
    points = np.clip(points, 0, size - 1)
    first, last = math.floor(points[0, 0]), math.ceil(points[-1, -1])
    tents = np.maximum(1 - abs(points[..., None] - np.arange(first, last + 1)), 0)
    return Span(slice(first, last + 1), (tents * is_near[..., None]).mean(axis=1))


def _mix(rows: Array, box: Array, columns: Array) -> Array:
    """Multiplies the first two axes of ``box``, (h, w, C), by a matrix each."""
    xp, (height, width, channels) = array_module(box), box.shape
    rows, columns = xp.asarray(rows, box.dtype), xp.asarray(columns, box.dtype)
    mixed = _kernels.matmul(rows, box.reshape(height, width * channels), None)
    columns = xp.broadcast_to(columns, (len(rows), *columns.shape))
    return _kernels.matmul(columns, mixed.reshape(len(rows), width, channels), None)


class RoiAlignPass(FunctionNode):
    """Interpolating and averaging act on each axis alone, so a region is two small products."""

    def __init__(self, regions: list[tuple[int, Span, Span]], shape: Shape, outsize: Shape) -> None:
        self.regions, self.shape, self.outsize = regions, shape, outsize


class RoiAlign(RoiAlignPass):
    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        images = widen(x).transpose(TO_NHWC)
        y = array_module(x).empty((len(self.regions), *self.outsize, x.shape[1]), x.dtype)
        for i, (image, rows, columns) in enumerate(self.regions):
            box = images[image, rows.elements, columns.elements]
            y[i] = _mix(rows.weights, box, columns.weights)
        return (y.transpose(TO_NCHW),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return RoiAlignGrad(self.regions, self.shape, self.outsize).apply(grads)


class RoiAlignGrad(RoiAlignPass):
    def forward(self, inputs: Arrays) -> Arrays:
        gy = widen(inputs[0]).transpose(TO_NHWC)
        gx = array_module(gy).zeros([self.shape[axis] for axis in TO_NHWC], gy.dtype)
        for box, (image, rows, columns) in zip(gy, self.regions):
            spread = _mix(rows.weights.T, box, columns.weights.T)
            gx[image, rows.elements, columns.elements] += spread
        return (gx.transpose(TO_NCHW).astype(inputs[0].dtype, copy=False),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return RoiAlign(self.regions, self.shape, self.outsize).apply(grads)


def roi_average_align_2d(
    x: Operand,
    rois: Operand,
    roi_indices: Operand,
    outsize: Sizes,
    spatial_scale: float,
    sampling_ratio: int | Sequence[int | None] | None = None,
) -> Variable:
    """Cuts each box into a grid of equal bins, and averages bilinear samples in each bin.

    Nothing is rounded. A sample within a pixel of the image reads its edge, and one further
    out is 0.

    Args:
        x: (N, C, H, W).
        rois: (R, 4), with rows ``(y_min, x_min, y_max, x_max)``.
        roi_indices: (R,) integers, the image of each box.
        outsize: The number of bins: one integer, or one for each axis.
        spatial_scale: Turns the boxes' coordinates into pixels of ``x``.
        sampling_ratio: A bin's samples along each axis. By default, its size rounded up.

    Returns:
        (R, C, *outsize).

    >>> x, box = np.arange(16.0).reshape(1, 1, 4, 4), np.array([[0.0, 0, 1, 2]])
    >>> F.roi_average_align_2d(x, box, np.array([0]), (1, 2), 1.0).array.tolist()
    [[[[2.5, 3.5]]]]
    """
    op = "roi_average_align_2d"
    x, boxes = check_images(op, x), _boxes(op, rois, ("y_min", "x_min", "y_max", "x_max"))
    indices = HOST.send(integral(op, "roi_indices", roi_indices).array)
    if indices.shape != (len(boxes),):
        raise ValueError(
            f"{op}: roi_indices has shape {indices.shape}, but rois of shape {boxes.shape} needs "
            f"({len(boxes)},). Give each region the index of its image."
        )
    outsize = per_axis(op, "outsize", outsize, 2, 1)
    given = sampling_ratio if isinstance(sampling_ratio, tuple | list) else [sampling_ratio] * 2
    counts = per_axis(op, "sampling_ratio", [1 if n is None else n for n in given], 2, 1)
    samples = [None if n is None else count for n, count in zip(given, counts)]
    regions: list[Any] = [
        (image, *map(_span, box[:2], box[2:], outsize, samples, x.shape[2:]))
        for image, box in zip(
            _image_indices(op, indices, x).tolist(), (boxes * _scale(op, spatial_scale)).tolist()
        )
    ]
    return RoiAlign(regions, x.shape, outsize).apply((x,))[0]
