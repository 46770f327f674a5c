"""The three passes of a convolution, as im2col and matrix products.

Three matrices take part, each cut into one block of rows for each group:

    filters  (K, C / groups * taps)
    columns  (C * taps, samples * positions)
    outputs  (K, samples * positions)

Forward is ``outputs = filters @ columns``, and each gradient is that product with one factor
transposed. The samples lie side by side so that every product is 2-d, which lets cuBLAS
transpose without a copy. All three have the wide dtype, so float16 is rounded once, at the end.
"""

import math
from collections.abc import Iterator

import cupy

from nnkit._base.arrays import Array, wide_dtype
from nnkit._kernels.gpu import depthwise
from nnkit._kernels.gpu.chunks import Chunk, chunks
from nnkit._kernels.gpu.columns import FOLD, UNFOLD
from nnkit._kernels.reference.normalization import along_channels
from nnkit._kernels.registry import override
from nnkit._kernels.window import Window


def _is_depthwise(channels: int, groups: int) -> bool:
    return channels == groups > 1


def _is_pointwise(window: Window) -> bool:
    """Tells whether each sample is its own column matrix: 1×1, with no stride or padding."""
    return {*window.ksize, *window.stride} == {1} and not any(window.pad)


def _wide_and_dense(array: Array) -> Array:
    return array.astype(wide_dtype(array.dtype), order="C", copy=False)


def _blocks(array: Array, groups: int, row_axes: int = 1) -> Array:
    """Returns an array as a matrix for each group. Its first ``row_axes`` axes make the rows."""
    rows, width = math.prod(array.shape[:row_axes]), math.prod(array.shape[row_axes:])
    return _wide_and_dense(array).reshape(groups, rows // groups, width)


def _products(lefts: Array, rights: Array) -> Array:
    """Multiplies two stacks of matrices, pair by pair."""
    results = cupy.empty((*lefts.shape[:2], rights.shape[2]), lefts.dtype)
    for left, right, result in zip(lefts, rights, results):
        cupy.dot(left, right, out=result)
    return results


def _samples_first(buffer: Array, window: Window) -> Array:
    """Views (C, *ksize, N, *out_size) as the (N, C, *ksize, *out_size) of im2col and col2im."""
    return cupy.moveaxis(buffer, 1 + window.rank, 0)


def _columns(x: Array, window: Window, groups: int) -> Array:
    shape = (x.shape[1], *window.ksize, len(x), *window.out_size)
    buffer = cupy.empty(shape, wide_dtype(x.dtype))
    UNFOLD(x, 0.0, _samples_first(buffer, window), window=window)
    return _blocks(buffer, groups, 1 + window.rank)


def _add_columns(columns: Array, gx: Array, window: Window) -> None:
    """Folds columns onto what ``gx`` holds, since the elements of two chunks may overlap."""
    buffer = columns.reshape(gx.shape[1], *window.ksize, len(gx), *window.out_size)
    FOLD(_samples_first(buffer, window), gx, gx, window=window)


def _outputs(y: Array, groups: int) -> Array:
    return _blocks(y.swapaxes(0, 1), groups)


def _store_outputs(outputs: Array, bias: Array | None, y: Array) -> None:
    values = outputs.reshape(y.shape[1], len(y), *y.shape[2:]).swapaxes(0, 1)
    if bias is None:
        y[...] = values
    else:
        cupy.add(values, along_channels(bias, y), out=y)


def _chunks(x: Array, y: Array, window: Window) -> Iterator[Chunk]:
    """A chunk's columns and outputs fit the workspace together, if no name keeps the last's."""
    rows = x.shape[1] * window.taps + y.shape[1]
    return chunks(len(x), window, rows * wide_dtype(x.dtype).itemsize)


def _mix_channels(filters: Array, x: Array, bias: Array | None) -> Array:
    """A pointwise layer: one batched product, which reads and writes the images where they lie."""
    groups, rows, depth = filters.shape
    images = _wide_and_dense(x).reshape(len(x), groups, depth, math.prod(x.shape[2:]))
    y = (filters @ images).reshape(len(x), groups * rows, *x.shape[2:])
    if bias is not None:
        y += along_channels(bias, y)
    return y.astype(x.dtype, copy=False)


@override("gpu")
def conv_forward(x: Array, W: Array, bias: Array | None, window: Window, groups: int) -> Array:
    if _is_depthwise(x.shape[1], groups):
        return depthwise.forward(x, W, bias, window, groups)
    filters = _blocks(W, groups)
    if _is_pointwise(window):
        return _mix_channels(filters, x, bias)
    y = cupy.empty((len(x), len(W), *window.out_size), x.dtype)
    for inputs, outputs, part in _chunks(x, y, window):
        _store_outputs(_products(filters, _columns(x[inputs], part, groups)), bias, y[outputs])
    return y


@override("gpu")
def conv_grad_input(gy: Array, W: Array, bias: Array | None, window: Window, groups: int) -> Array:
    channels = W.shape[1] * groups
    if _is_depthwise(channels, groups):
        return depthwise.grad_input(gy, W, bias, window, groups)
    transposed = _blocks(W, groups).swapaxes(1, 2)
    if _is_pointwise(window):
        return _mix_channels(transposed, gy, bias)
    gx = cupy.empty((len(gy), channels, *window.in_size), wide_dtype(gy.dtype))
    gx[...] = 0 if bias is None else along_channels(bias, gx)
    for inputs, outputs, part in _chunks(gx, gy, window):
        _add_columns(_products(transposed, _outputs(gy[outputs], groups)), gx[inputs], part)
    return gx.astype(gy.dtype, copy=False)


@override("gpu")
def conv_grad_weight(x: Array, gy: Array, window: Window, groups: int) -> Array:
    if _is_depthwise(x.shape[1], groups):
        return depthwise.grad_weight(x, gy, window, groups)
    gW = cupy.zeros((gy.shape[1], x.shape[1] // groups, *window.ksize), wide_dtype(x.dtype))
    total = _blocks(gW, groups)
    if _is_pointwise(window):
        # A product for each sample, because a batched one would copy the transposed images.
        for image, gradient in zip(x, gy):
            total += _products(_blocks(gradient, groups), _blocks(image, groups).swapaxes(1, 2))
    else:
        for inputs, outputs, part in _chunks(x, gy, window):
            total += _products(
                _outputs(gy[outputs], groups), _columns(x[inputs], part, groups).swapaxes(1, 2)
            )
    return gW.astype(x.dtype, copy=False)
