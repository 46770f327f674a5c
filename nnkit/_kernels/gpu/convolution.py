"""The three passes of a convolution, as im2col and matrix products.

Three matrices take part, each cut into one block of columns for each group:

    columns  (samples * positions, C * taps)
    filters  (C / groups * taps, K)
    outputs  (samples * positions, K)

Forward is ``outputs = columns @ filters``, and each gradient is that product with one factor
transposed. The outputs are a channels-last image as it lies, and one call serves all the groups.
"""

import math

import cupy

from nnkit._base.arrays import Array, wide_dtype
from nnkit._base.configuration import config
from nnkit._kernels.gpu import depthwise, layout
from nnkit._kernels.gpu.chunks import Chunk, chunks
from nnkit._kernels.gpu.columns import FOLD, UNFOLD
from nnkit._kernels.gpu.map import assign, channels_last, contiguous, convert
from nnkit._kernels.gpu.matmul import gemm
from nnkit._kernels.reference.columns import column_shape
from nnkit._kernels.reference.normalization import along_channels
from nnkit._kernels.registry import override
from nnkit._kernels.window import Window


def _is_depthwise(channels: int, groups: int) -> bool:
    return channels == groups > 1


def _is_pointwise(window: Window) -> bool:
    """Tells whether an image is its own column matrix: 1×1, with no stride or padding."""
    return {*window.ksize, *window.stride} == {1} and not any(window.pad)


def _multiply(a: Array, b: Array, c: Array, adds: bool = False) -> None:
    gemm(a, b, c, adds, tf32=config.use_tf32 != "never")


def _blocks(rows: Array, row_axes: int, groups: int) -> Array:
    height, width = math.prod(rows.shape[:row_axes]), math.prod(rows.shape[row_axes:])
    return rows.reshape(height, groups, width // groups).swapaxes(0, 1)


def _pixels(image: Array, groups: int) -> Array:
    """Views a channels-last image as (groups, samples * positions, C / groups)."""
    return _blocks(image.transpose(layout.channels_last_order(image.ndim)), image.ndim - 1, groups)


def _filters(W: Array, groups: int) -> Array:
    """(groups, K / groups, C / groups * taps)."""
    return contiguous(W).reshape(groups, len(W) // groups, math.prod(W.shape[1:]))


def _new_columns(x: Array, window: Window, groups: int, dtype: object) -> tuple[Array, Array]:
    """Returns one buffer as im2col takes it, and as the matrices."""
    taps, positions = range(2, 2 + window.rank), range(2 + window.rank, 2 + 2 * window.rank)
    order = (0, *positions, 1, *taps)
    buffer = layout.empty(column_shape(x, window), cupy.dtype(dtype), order)
    return buffer, _blocks(buffer.transpose(order), 1 + window.rank, groups)


def _columns(x: Array, window: Window, groups: int) -> Array:
    if _is_pointwise(window):
        return _pixels(channels_last(x), groups)
    buffer, matrices = _new_columns(x, window, groups, x.dtype)
    UNFOLD(x, 0.0, buffer, window=window)
    return matrices


def _chunks(x: Array, window: Window, itemsize: int) -> list[Chunk]:
    """A chunk's columns fit the workspace, if no name keeps the last's."""
    return chunks(
        len(x), window, 0 if _is_pointwise(window) else x.shape[1] * window.taps * itemsize
    )


@override("gpu")
def conv_forward(x: Array, W: Array, bias: Array | None, window: Window, groups: int) -> Array:
    y = layout.new_image((len(x), len(W), *window.out_size), x.dtype)
    shift = None if bias is None else along_channels(bias, y)
    if _is_depthwise(x.shape[1], groups):
        depthwise.forward(x, W, shift, window, y)
    else:
        if shift is not None:
            assign(y, shift)
        filters = _filters(W, groups).swapaxes(1, 2)
        for inputs, outputs, part in _chunks(x, window, x.itemsize):
            results = _pixels(y[outputs], groups)
            _multiply(_columns(x[inputs], part, groups), filters, results, shift is not None)
    return y


def _fold_product(
    gy: Array, filters: Array, initial: Array | float, gx: Array, window: Window
) -> None:
    buffer, matrices = _new_columns(gx, window, len(filters), wide_dtype(gy.dtype))
    _multiply(_pixels(gy, len(filters)), filters, matrices)
    FOLD(buffer, initial, gx, window=window)


def _grad_input(gy: Array, filters: Array, shift: Array | None, window: Window, gx: Array) -> None:
    groups, wide = len(filters), wide_dtype(gy.dtype)
    if _is_pointwise(window):
        if shift is not None:
            assign(gx, shift)
        _multiply(_pixels(gy, groups), filters, _pixels(gx, groups), shift is not None)
        return
    pieces = _chunks(gx, window, wide.itemsize)
    initial = 0.0 if shift is None else shift.astype(wide, copy=False)
    if all([piece.window.out_size == window.out_size for piece in pieces]):
        for (samples, *_), outputs, _ in pieces:
            _fold_product(gy[outputs], filters, initial, gx[samples], window)
        return
    # Parts of one sample overlap, so each adds to what is there.
    sums = gx if gx.dtype == wide else layout.like(gx, wide)
    sums[...] = initial
    for inputs, outputs, part in pieces:
        _fold_product(gy[outputs], filters, sums[inputs], sums[inputs], part)
    if sums is not gx:
        assign(gx, sums)


@override("gpu")
def conv_grad_input(gy: Array, W: Array, bias: Array | None, window: Window, groups: int) -> Array:
    gx = layout.new_image((len(gy), W.shape[1] * groups, *window.in_size), gy.dtype)
    shift = None if bias is None else along_channels(bias, gx)
    if _is_depthwise(gx.shape[1], groups):
        depthwise.grad_input(gy, W, shift, window, gx)
    else:
        _grad_input(channels_last(gy), _filters(W, groups), shift, window, gx)
    return gx


@override("gpu")
def conv_grad_weight(x: Array, gy: Array, window: Window, groups: int) -> Array:
    shape = (gy.shape[1], x.shape[1] // groups, *window.ksize)
    if not len(x):
        return cupy.zeros(shape, x.dtype)
    if _is_depthwise(x.shape[1], groups):
        return depthwise.grad_weight(x, gy, window)
    gy, gW = channels_last(gy), cupy.empty(shape, wide_dtype(x.dtype))
    for i, (inputs, outputs, part) in enumerate(_chunks(x, window, x.itemsize)):
        gradients = _pixels(gy[outputs], groups).swapaxes(1, 2)
        _multiply(gradients, _columns(x[inputs], part, groups), _filters(gW, groups), i > 0)
    return gW if gW.dtype == x.dtype else convert(gW, x.dtype)
