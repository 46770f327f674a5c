"""Reading images between their pixels: resizing, spatial transformers, deformable convolution.

Each output is a weighted sum of a few pixels, and ``_blend`` computes them all. A pixel's
channels are read together, so images are taken as (N, H, W, C) here.
"""

import functools
from collections.abc import Sequence

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, Shape, array_module, wide_dtype, widen
from nnkit._base.checks import check_device
from nnkit._base.devices import device_of, on_device_of
from nnkit._kernels.window import Sizes, per_axis
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._op import (
    Arrays,
    Gradients,
    Indexes,
    Operand,
    Product,
    Variables,
    dtype_error,
    floating,
    matching,
    spatial_rank,
)
from nnkit.functions._pointwise import widened
from nnkit.functions.array import reshape, transpose, with_dtype
from nnkit.functions.convolution import convolution_geometry, convolve
from nnkit.functions.joining import concat, stack
from nnkit.functions.linear_algebra import matmul

__all__ = [
    "deformable_convolution_2d_sampler",
    "resize_images",
    "spatial_transformer_grid",
    "spatial_transformer_sampler",
]

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


def _blend(x: Array, axis: int, elements: Array, weights: Array) -> Array:
    """Returns ``sum(weights[k, p] * x[elements[k, p]])`` over ``k``, indexing ``axis`` of ``x``."""
    weights = weights.reshape(weights.shape + (1,) * (x.ndim - 1 - axis))
    total = x.take(elements[0], axis)
    total *= weights[0]
    for k in range(1, len(elements)):
        term = x.take(elements[k], axis)
        term *= weights[k]
        total += term
    return total


def check_images(op: str, x: Operand) -> Variable:
    """Returns ``x`` as a batch of images that have pixels to read."""
    x = floating(op, "x", x)
    spatial_rank(op, x.shape, 2)
    if 0 in x.shape[2:]:
        raise ValueError(f"{op}: x of shape {x.shape} has no pixels. Use images of 1 x 1 or more.")
    return x


def _resize_matrix(size: int, out: int, mode: str, align_corners: bool) -> Arrays:
    """Returns the rows, columns and values of the sparse matrix that resizes one axis."""
    rows = np.arange(out)
    if mode == "nearest":
        return rows, rows * size // out, np.ones(out)
    if align_corners:
        position = rows * (size - 1) / max(out - 1, 1)
    else:
        position = np.clip((rows + 0.5) * size / out - 0.5, 0, size - 1)
    fraction, before = np.modf(position)
    values = np.concatenate([1 - fraction, fraction])
    columns = np.concatenate([before, before + 1]).astype(np.intp)
    return np.tile(rows, 2)[values > 0], columns[values > 0], values[values > 0]


@functools.lru_cache(maxsize=256)
def _resize_taps(size: int, out: int, mode: str, align_corners: bool, adjoint: bool) -> Arrays:
    """Returns that matrix, or its transpose, as the elements and weights of ``_blend``."""
    rows, columns, values = _resize_matrix(size, out, mode, align_corners)
    if adjoint:
        rows, columns, out = columns, rows, size
    order = np.argsort(rows, kind="stable")
    rows, columns, values = rows[order], columns[order], values[order]
    slots = np.arange(len(rows)) - np.searchsorted(rows, rows)
    elements, weights = np.zeros((slots.max() + 1, out), np.intp), np.zeros((slots.max() + 1, out))
    elements[:, rows] = (
        columns  # an unused slot rereads one of its row's elements, so no NaN strays
    )
    elements[slots, rows], weights[slots, rows] = columns, values
    return elements, weights


class ResizeImages(FunctionNode):
    """Resizes from ``in_size`` to ``out_size``, an axis at a time. The adjoint goes back."""

    def __init__(
        self, in_size: Shape, out_size: Shape, mode: str, align_corners: bool, adjoint: bool = False
    ) -> None:
        self.in_size, self.out_size = in_size, out_size
        self.mode, self.align_corners, self.adjoint = mode, align_corners, adjoint

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        xp, y = array_module(x), widen(x).transpose(TO_NHWC)
        for axis, sizes in enumerate(zip(self.in_size, self.out_size), 1):
            elements, weights = _resize_taps(*sizes, self.mode, self.align_corners, self.adjoint)
            y = _blend(y, axis, xp.asarray(elements), xp.asarray(weights, y.dtype))
        return (y.transpose(TO_NCHW).astype(x.dtype, copy=False),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        settings = self.in_size, self.out_size, self.mode, self.align_corners
        return ResizeImages(*settings, not self.adjoint).apply(grads)


def resize_images(
    x: Operand, output_shape: Sequence[int], *, mode: str = "bilinear", align_corners: bool = True
) -> Variable:
    """Resizes images: (N, C, H, W) -> (N, C, *output_shape). Shrinking does not blur them first.

    Args:
        mode: "bilinear", or "nearest", where output ``o`` copies pixel ``o * size // out``.
        align_corners: For "bilinear", whether the centers of the corner pixels coincide.
            Otherwise their outer edges do, which is PyTorch's default.

    >>> F.resize_images(np.array([[[[0.0, 3.0]]]]), (1, 4)).array.tolist()
    [[[[0.0, 1.0, 2.0, 3.0]]]]
    """
    op = "resize_images"
    x, size = check_images(op, x), per_axis(op, "output_shape", output_shape, 2, 1)
    if mode not in ("bilinear", "nearest"):
        raise ValueError(f'{op}: mode must be "bilinear" or "nearest", got {mode!r}.')
    return ResizeImages(x.shape[2:], size, mode, bool(align_corners)).apply((x,))[0]


class BlendPass(Product):
    """A blend of ``pixels``, (count, C), with ``weights`` and ``elements``, (K, P), into (P, C).

    As with convolution, the gradients of each of its three passes are the other two.
    """

    def __init__(self, elements: Array, count: int) -> None:
        self.elements, self.count = elements, count

    def run(self, op: type["BlendPass"], first: Variable, second: Variable) -> Variable:
        return op(self.elements, self.count).apply((first, second))[0]


class Blend(BlendPass):
    """(pixels, weights) -> y."""

    def forward(self, inputs: Arrays) -> Arrays:
        return (_blend(inputs[0], 0, self.elements, inputs[1]),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (pixels, weights), (gy,) = self.factors(), grads
        gpixels = self.run(BlendGradPixels, gy, weights) if 0 in indexes else None
        return gpixels, self.run(BlendGradWeights, pixels, gy) if 1 in indexes else None


class BlendGradPixels(BlendPass):
    """(gy, weights) -> the gradient of the pixels."""

    def forward(self, inputs: Arrays) -> Arrays:
        gy, weights = inputs
        total = array_module(gy).zeros((self.count, gy.shape[1]), gy.dtype)
        for elements, weight in zip(self.elements, weights):
            _kernels.scatter_add(total, (elements,), gy * weight[:, None])
        return (total,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (gy, weights), (g,) = self.factors(), grads
        ggy = self.run(Blend, g, weights) if 0 in indexes else None
        return ggy, self.run(BlendGradWeights, g, gy) if 1 in indexes else None


class BlendGradWeights(BlendPass):
    """(pixels, gy) -> the gradient of the weights."""

    def forward(self, inputs: Arrays) -> Arrays:
        pixels, gy = inputs
        sums = [(pixels.take(elements, 0) * gy).sum(axis=1) for elements in self.elements]
        return (array_module(gy).stack(sums),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (pixels, gy), (g,) = self.factors(), grads
        gpixels = self.run(BlendGradPixels, gy, g) if 0 in indexes else None
        return gpixels, self.run(Blend, pixels, g) if 1 in indexes else None


def _neighbors(position: Variable, size: int) -> tuple[Array, Array, Variable]:
    """Returns the elements on both sides of each position, whether they exist, and weights."""
    xp = array_module(position.array)
    before = xp.floor(position.array)
    elements, fraction = xp.stack([before, before + 1]), position - before
    exists = (elements >= 0) & (elements < size)
    return xp.where(exists, elements, 0).astype(np.int64), exists, stack([1 - fraction, fraction])


def _interpolate(x: Variable, rows: Variable, columns: Variable) -> Variable:
    """Reads each image bilinearly at (N, ...) positions, with zeros outside it: (N, ..., C)."""
    xp, (batch, channels, height, width) = array_module(x.array), x.shape
    count = batch * height * width
    row, has_row, row_weights = _neighbors(rows, height)
    column, has_column, column_weights = _neighbors(columns, width)
    image = xp.arange(batch).reshape(batch, *[1] * (rows.ndim - 1))
    # The four corners. One that is outside its image reads an extra pixel of zeros.
    elements = (image * height + row[:, None]) * width + column
    elements = xp.where(has_row[:, None] & has_column, elements, count).reshape(4, rows.size)
    weights = reshape(row_weights[:, None] * column_weights, elements.shape)
    pixels = reshape(transpose(x, TO_NHWC), (count, channels))
    pixels = concat([pixels, xp.zeros((1, channels), x.dtype)], axis=0)
    return reshape(Blend(elements, count + 1).apply((pixels, weights))[0], (*rows.shape, channels))


def _positions(op: str, name: str, value: Operand, x: Variable) -> Variable:
    """Checks an array of coordinates, which may be float32 for float16 images."""
    value = floating(op, name, value)
    if value.dtype not in (x.dtype, wide_dtype(x.dtype)):
        raise dtype_error(op, name, value.dtype, "x", x.dtype)
    check_device(op, name, value.array, "x", device_of(x.array))
    return value


def spatial_transformer_grid(theta: Operand, output_shape: Sequence[int]) -> Variable:
    """Returns the grid of an affine map, for ``spatial_transformer_sampler``.

    ``theta`` is (N, 2, 3) and the grid is (N, 2, *output_shape). It holds ``theta @ (x, y, 1)``,
    where ``x`` runs from -1 to 1 across the output and ``y`` down it.

    >>> F.spatial_transformer_grid(np.eye(2, 3)[None], (1, 3)).array.tolist()
    [[[[-1.0, 0.0, 1.0]], [[-1.0, -1.0, -1.0]]]]
    """
    op = "spatial_transformer_grid"
    theta = floating(op, "theta", theta)
    height, width = per_axis(op, "output_shape", output_shape, 2, 1)
    if theta.shape[1:] != (2, 3):
        raise ValueError(
            f"{op}: theta must have shape (N, 2, 3), got {theta.shape}. "
            f"Give each image a matrix, as with F.reshape(theta, (-1, 2, 3))."
        )
    points = np.ones((3, height, width), wide_dtype(theta.dtype))
    points[0], points[1] = np.linspace(-1, 1, width), np.linspace(-1, 1, height)[:, None]
    points = device_of(theta.array).send(points.reshape(3, -1))
    grid = matmul(reshape(with_dtype(theta, points.dtype), (2 * len(theta), 3)), points)
    return with_dtype(reshape(grid, (len(theta), 2, height, width)), theta.dtype)


def spatial_transformer_sampler(x: Operand, grid: Operand) -> Variable:
    """Reads images at the points of a grid, by bilinear interpolation, with zeros outside.

    Args:
        x: (N, C, H, W).
        grid: (N, 2, out_h, out_w), the horizontal coordinate and then the vertical one. The
            centers of the first and last pixels are at -1 and 1.

    Returns:
        (N, C, out_h, out_w).

    >>> F.spatial_transformer_sampler(np.array([[[[2.0, 4.0]]]]), np.zeros((1, 2, 1, 1))).array
    array([[[[3.]]]])
    """
    op = "spatial_transformer_sampler"
    x = check_images(op, x)
    grid = _positions(op, "grid", grid, x)
    if grid.ndim != 4 or grid.shape[:2] != (len(x), 2):
        raise ValueError(
            f"{op}: grid has shape {grid.shape}, but x of shape {x.shape} needs "
            f"({len(x)}, 2, out_h, out_w). Put the two coordinates on axis 1."
        )
    images, grid = widened(x), widened(grid)
    rows = (grid[:, 1] + 1) * ((x.shape[2] - 1) / 2)
    columns = (grid[:, 0] + 1) * ((x.shape[3] - 1) / 2)
    with on_device_of(x.array):
        return with_dtype(transpose(_interpolate(images, rows, columns), TO_NCHW), x.dtype)


def deformable_convolution_2d_sampler(
    x: Operand,
    offset: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
) -> Variable:
    """``convolution_2d`` in which each element of each window is moved by an offset of its own.

    Between pixels the image is interpolated bilinearly, and outside it is zero.

    Args:
        x: (N, C, H, W).
        offset: (N, 2 * kh * kw, out_h, out_w), in pixels. The first ``kh * kw`` channels move
            the window's elements to the right, and the others move them down.
        W: (K, C, kh, kw).
        b: (K,), or None.

    Returns:
        (N, K, out_h, out_w).

    >>> x, W = np.ones((8, 3, 5, 5)), np.ones((4, 3, 3, 3))
    >>> F.deformable_convolution_2d_sampler(x, np.zeros((8, 18, 3, 3)), W).shape
    (8, 4, 3, 3)
    """
    op = "deformable_convolution_2d_sampler"
    x, W, *bias = inputs = matching(op, x, W, b)
    shapes = tuple(v.shape for v in inputs)
    window, _ = convolution_geometry(op, 2, shapes, stride, pad, False, 1, 1)
    offset, taps = _positions(op, "offset", offset, x), window.taps
    if offset.shape != (len(x), 2 * taps, *window.out_size):
        raise ValueError(
            f"{op}: offset has shape {offset.shape}, but x of shape {x.shape} and W of shape "
            f"{W.shape} need {(len(x), 2 * taps, *window.out_size)}. Compute it with a "
            f"convolution of the same ksize, stride and pad, and {2 * taps} output channels."
        )
    images, offset = widened(x), widened(transpose(offset, TO_NHWC))
    with on_device_of(x.array):
        xp = array_module(x.array)
        top, left = (
            xp.arange(positions) * step - margin
            for positions, step, margin in zip(window.out_size, window.stride, window.pad)
        )
        tap, width = xp.arange(taps), window.ksize[1]
        rows = offset[..., taps:] + (top[:, None, None] + tap // width)
        columns = offset[..., :taps] + (left[:, None] + tap % width)
        patches = _interpolate(images, rows, columns)
    # With each window's elements as its channels, what is left is a 1 x 1 convolution.
    depth = taps * x.shape[1]
    patches = transpose(reshape(patches, (*offset.shape[:3], depth)), TO_NCHW)
    filters, *bias = map(widened, (reshape(transpose(W, TO_NHWC), (len(W), depth, 1, 1)), *bias))
    y = convolve(op, 2, patches, filters, bias[0] if bias else None, 1, 0, False, 1, 1)
    return with_dtype(y, x.dtype)
