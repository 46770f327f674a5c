"""Sampling images at learned positions: spatial transformers and deformable convolution."""

from collections.abc import Sequence

import numpy as np

from nnkit._base.arrays import array_module, wide_dtype
from nnkit._base.checks import check_device
from nnkit._base.devices import device_of, on_device_of
from nnkit._kernels.window import Padding, Sizes, per_axis
from nnkit.core.variable import Variable
from nnkit.functions._arguments import dtype_error, floating, matching
from nnkit.functions._images import TO_NCHW, TO_NHWC, check_images
from nnkit.functions._interpolation import interpolate
from nnkit.functions._op import Operand
from nnkit.functions._pointwise import widened
from nnkit.functions.array import reshape, transpose, with_dtype
from nnkit.functions.convolution import convolution_geometry, convolve
from nnkit.functions.linear_algebra import matmul

__all__ = [
    "deformable_convolution_2d_sampler",
    "spatial_transformer_grid",
    "spatial_transformer_sampler",
]


def _positions(op: str, name: str, value: Operand, x: Variable) -> Variable:
    """Checks an array of coordinates, which may be float32 for float16 images."""
    value = floating(op, name, value)
    if value.dtype not in (x.dtype, wide_dtype(x.dtype)):
        raise dtype_error(op, name, value.dtype, "x", x.dtype)
    check_device(op, name, value._array, "x", device_of(x._array))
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
    points = device_of(theta._array).send(points.reshape(3, -1))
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
    return with_dtype(transpose(interpolate(images, rows, columns), TO_NCHW), x.dtype)


def deformable_convolution_2d_sampler(
    x: Operand,
    offset: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Padding = 0,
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
    with on_device_of(x._array):
        xp = array_module(x._array)
        top, left = (
            xp.arange(positions) * step - margin
            for positions, step, margin in zip(window.out_size, window.stride, window.pad)
        )
        tap, width = xp.arange(taps), window.ksize[1]
        rows = offset[..., taps:] + (top[:, None, None] + tap // width)
        columns = offset[..., :taps] + (left[:, None] + tap % width)
        patches = interpolate(images, rows, columns)
    # With each window's elements as its channels, what is left is a 1 x 1 convolution.
    depth = taps * x.shape[1]
    patches = transpose(reshape(patches, (*offset.shape[:3], depth)), TO_NCHW)
    filters, *bias = map(widened, (reshape(transpose(W, TO_NHWC), (len(W), depth, 1, 1)), *bias))
    y = convolve(op, 2, patches, filters, bias[0] if bias else None, 1, 0, False, 1, 1)
    return with_dtype(y, x.dtype)
