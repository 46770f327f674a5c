"""More poolings of regions of interest. All take their arguments as ``roi_average_align_2d``."""

import math
from typing import Any

import numpy as np

from nnkit import functions as F
from nnkit._base.devices import HOST
from nnkit._kernels.window import Sizes, per_axis
from nnkit.compat._functions._common import need, public
from nnkit.core import Variable
from nnkit.functions import roi
from nnkit.functions._arguments import integral
from nnkit.functions._images import check_images
from nnkit.functions._op import Operand


class Regions:
    """Checked arguments. ``boxes`` is (R, 4), in pixels of ``x``."""

    def __init__(
        self, op: str, x: Operand, rois: Operand, indices: Operand, outsize: Sizes, scale: float
    ) -> None:
        self.x, indices = check_images(op, x), integral(op, "roi_indices", indices)
        corners = ("y_min", "x_min", "y_max", "x_max")
        self.boxes = roi._boxes(op, rois, corners) * roi._scale(op, scale)
        need(op, indices.shape == (len(self.boxes),), "an image for each box", roi_indices=indices)
        self.images = roi._image_indices(op, HOST.send(indices.array), self.x)
        self.outsize = per_axis(op, "outsize", outsize, 2, 1)

    def bins(self, axis: int) -> tuple[np.ndarray, ...]:
        """Returns the (R, bins) starts and lengths, in whole pixels."""
        first, stop = np.rint(self.boxes[:, axis::2]).T
        return roi._bins(first, stop - 1, self.outsize[axis], self.x.shape[2 + axis])

    def mixed(self, rows: list[roi.Span], columns: list[roi.Span], size: Any) -> Variable:
        """Returns (R, C, *size) weighted sums of pixels."""
        regions = list(zip(self.images.tolist(), rows, columns))
        return roi.RoiAlign(regions, self.x.shape, size).apply((self.x,))[0]


def _or_minus_infinity(y: Variable, rows: np.ndarray, columns: np.ndarray) -> Variable:
    """Keeps the elements of (R, C, H, W) that both the (R, H) and the (R, W) flags allow."""
    is_kept = y.device.send(rows[:, None, :, None] & columns[:, None, None])
    return F.where(is_kept, y, y.device.send(np.array(-np.inf, y.dtype)))


@public
def roi_max_pooling_2d(
    x: Operand, rois: Operand, roi_indices: Operand, outsize: Sizes, spatial_scale: float
) -> Variable:
    """Takes the maximum of each bin of whole pixels, or ``-inf`` for one outside the image."""
    r = Regions("roi_max_pooling_2d", x, rois, roi_indices, outsize, spatial_scale)
    top, left, bottom, right = np.rint(r.boxes).T
    inclusive = np.stack([r.images, left, top, right - 1, bottom - 1], axis=1)
    y = F.roi_pooling_2d(r.x, inclusive, r.outsize[0], r.outsize[1], 1.0)
    return _or_minus_infinity(y, r.bins(0)[1] > 0, r.bins(1)[1] > 0)


def _averaging(starts: np.ndarray, lengths: np.ndarray) -> roi.Span:
    first, stop = starts[0], starts[-1] + lengths[-1]
    offsets, lengths = np.arange(first, stop) - starts[:, None], lengths[:, None]
    return roi.Span(slice(first, stop), ((offsets >= 0) & (offsets < lengths)) / lengths.clip(1))


@public
def roi_average_pooling_2d(
    x: Operand, rois: Operand, roi_indices: Operand, outsize: Sizes, spatial_scale: float
) -> Variable:
    """Takes the mean of each bin of whole pixels, or 0 for one outside the image."""
    r = Regions("roi_average_pooling_2d", x, rois, roi_indices, outsize, spatial_scale)
    rows, columns = (list(map(_averaging, *r.bins(axis))) for axis in (0, 1))
    return r.mixed(rows, columns, r.outsize)


def _samples(r: Regions, axis: int, ratio: int | None) -> tuple[list[roi.Span], np.ndarray]:
    """Returns the weights of each box's samples, and which of those are near the image.

    A box with fewer samples in a bin than the largest repeats its last, which changes no maximum.
    """
    bins, ends = r.outsize[axis], r.boxes[:, axis::2].tolist()
    counts = [ratio or math.ceil(max(stop - start, 1) / bins) for start, stop in ends]
    most, spans = max(counts, default=1), []
    for (start, stop), count in zip(ends, counts):
        elements, weights = roi._span(start, stop, bins * count, 1, r.x.shape[2 + axis])
        chosen = np.arange(bins)[:, None] * count + np.arange(most).clip(max=count - 1)
        spans.append(roi.Span(elements, weights[chosen.ravel()]))
    return spans, np.array([s.weights.any(axis=1) for s in spans], bool).reshape(-1, bins * most)


@public
def roi_max_align_2d(
    x: Operand,
    rois: Operand,
    roi_indices: Operand,
    outsize: Sizes,
    spatial_scale: float,
    sampling_ratio: Any = None,
) -> Variable:
    """Takes the maximum of each bin's bilinear samples, or ``-inf`` if none is near the image."""
    op = "roi_max_align_2d"
    r = Regions(op, x, rois, roi_indices, outsize, spatial_scale)
    ratios = sampling_ratio if isinstance(sampling_ratio, tuple | list) else [sampling_ratio] * 2
    per_axis(op, "sampling_ratio", [1 if n is None else n for n in ratios], 2, 1)
    (rows, near_rows), (columns, near_columns) = (_samples(r, i, ratios[i]) for i in (0, 1))
    (height, width), size = r.outsize, (near_rows.shape[1], near_columns.shape[1])
    y = _or_minus_infinity(r.mixed(rows, columns, size), near_rows, near_columns)
    return F.max(
        y.reshape(*y.shape[:2], height, size[0] // height, width, size[1] // width), (3, 5)
    )
