"""Max and average pooling and their reverses, in any number of dimensions."""

from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, Shape, array_module, wide_dtype
from nnkit._base.checks import check_device, kind_error
from nnkit._base.configuration import config
from nnkit._base.devices import device_of, on_device_of
from nnkit._base.numbers import choice, flag, integer
from nnkit._kernels.reference.pooling import tap_dtype
from nnkit._kernels.window import Padding, Sizes, Window
from nnkit.core.deferral import LEAST_TO_DEFER, may_defer
from nnkit.core.function_node import FunctionNode
from nnkit.core.fused_readers import as_clipped_norm
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import floating, variable
from nnkit.functions._images import spatial_rank
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._shapes import memoized
from nnkit.functions._unpooling import postponed_scatter
from nnkit.functions.activation import ReLU
from nnkit.functions.array import reshape
from nnkit.functions.convolution import OutSize, backward_window
from nnkit.functions.joining import concat

__all__ = [
    "average_pooling_1d",
    "average_pooling_2d",
    "average_pooling_3d",
    "average_pooling_nd",
    "max_pooling_1d",
    "max_pooling_2d",
    "max_pooling_3d",
    "max_pooling_nd",
    "spatial_pyramid_pooling_2d",
    "unpooling_1d",
    "unpooling_2d",
    "unpooling_3d",
    "unpooling_nd",
    "upsampling_2d",
]


class MaxPooling(FunctionNode):
    after_relu: Any = None  # the input and the result, if a ReLU keeps the former anyway
    _takes_deferred = True

    def __init__(self, window: Window) -> None:
        self.window = window

    def _defer(self, inputs: list) -> Array | None:
        found = as_clipped_norm(x := inputs[0])
        if found is None or x.known() is not None or not _kernels.pools_norm(self.window):
            return None
        y, self.taps = _kernels.max_pool_of_norm(*found, self.window)
        return y

    def forward(self, inputs: Arrays) -> Arrays:
        y, self.taps = _kernels.max_pool(inputs[0], self.window)
        return (y,)

    def _record(self, inputs: Any, arrays: Any, outputs: Any) -> None:
        super()._record(inputs, arrays, outputs)
        (node,), (x,) = self.inputs, arrays
        is_large = type(x) is np.ndarray and x.size >= LEAST_TO_DEFER
        is_kept = node.recipe is None or not node.recipe.is_redoable
        follows_relu = is_large and type(node.creator_node) is ReLU and is_kept
        self.after_relu = (x, outputs[0]._form) if follows_relu else None

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        if self.after_relu and not config.enable_backprop and may_defer():
            x, y = self.after_relu
            return (wrap(postponed_scatter(x, y, grads[0]._array, self.taps, self.window)),)
        return PoolScatter(self.window, self.taps).apply(grads)


class PoolScatter(FunctionNode):
    """Sends each value to the element of its window that ``taps`` names."""

    def __init__(self, window: Window, taps: Array) -> None:
        self.window, self.taps = window, taps

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.pool_scatter(inputs[0], self.taps, self.window),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return PoolGather(self.window, self.taps).apply(grads)


class PoolGather(FunctionNode):
    """Reads the element of each window that ``taps`` names."""

    def __init__(self, window: Window, taps: Array) -> None:
        self.window, self.taps = window, taps

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.pool_gather(inputs[0], self.taps, self.window),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return PoolScatter(self.window, self.taps).apply(grads)


class SumPooling(FunctionNode):
    """Each window's sum times ``scale``, which is 1 / taps for average pooling."""

    def __init__(self, window: Window, scale: float) -> None:
        self.window, self.scale = window, scale

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.sum_pool(inputs[0], self.window, self.scale),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Unpooling(self.window, self.scale).apply(grads)


class Unpooling(FunctionNode):
    """Adds each value, times ``scale``, to every element of its window."""

    def __init__(self, window: Window, scale: float) -> None:
        self.window, self.scale = window, scale

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.sum_unpool(inputs[0], self.window, self.scale),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return SumPooling(self.window, self.scale).apply(grads)


@memoized
def _window(
    op: str,
    rank: int | None,
    shape: Shape,
    ksize: Sizes,
    stride: Sizes | None,
    pad: Padding,
    cover_all: bool,
) -> Window:
    spatial_rank(op, shape, rank)
    stride = ksize if stride is None else stride
    return _indexable(op, Window.for_pooling(op, shape[2:], ksize, stride, pad, cover_all))


@memoized
def _unpooling_window(
    op: str,
    rank: int | None,
    shape: Shape,
    ksize: Sizes,
    stride: Sizes | None,
    pad: Padding,
    outsize: OutSize,
    cover_all: bool,
) -> Window:
    spatial_rank(op, shape, rank)
    stride = ksize if stride is None else stride
    return _indexable(op, backward_window(op, shape[2:], ksize, stride, pad, 1, outsize, cover_all))


def _indexable(op: str, window: Window) -> Window:
    if window.taps >= 2**31:  # an element's index in its window has 32 bits
        raise ValueError(
            f"{op}: ksize {window.ksize} has over 2**31 elements. Use a smaller window."
        )
    return window


def _max_pool(op: str, rank: int | None, x: Operand, return_indices: bool, *sizes: Any) -> Any:
    return_indices = flag(op, "return_indices", return_indices)
    x = floating(op, "x", x)
    pooling = MaxPooling(_window(op, rank, x.shape, *sizes))
    (y,) = pooling.apply((x,))
    if not return_indices:
        return y
    with on_device_of(pooling.taps):
        return y, pooling.taps.astype(np.int64)


def _average_pool(
    op: str, rank: int | None, x: Operand, pad_value: int | None, *sizes: Any
) -> Variable:
    x = floating(op, "x", x)
    choice(op, "pad_value", pad_value, (0, None), "None leaves the padding out.")
    window = _window(op, rank, x.shape, *sizes)
    (y,) = SumPooling(window, 1 / window.taps).apply((x,))
    if pad_value is None and window.is_padded:
        with on_device_of(x._array):
            ones = array_module(x._array).ones((1, 1, *window.in_size), wide_dtype(x.dtype))
            (counts,) = SumPooling(window, 1.0).apply((ones,))  # an op, so that a trace sees it
            return y * (window.taps / counts.array)
    return y


def _unpool(op: str, rank: int | None, x: Operand, *sizes: Any) -> Variable:
    x = floating(op, "x", x)
    return Unpooling(_unpooling_window(op, rank, x.shape, *sizes), 1.0).apply((x,))[0]


def max_pooling_nd(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Padding = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """Takes the largest value in each position of a window, over any number of spatial axes.

    Padding never wins. NaN does, and among equal values the first gets the gradient.

    Args:
        x: (N, C, *size).
        ksize: The window's size. Like ``stride`` and ``pad``, it is one integer or one for each
            spatial axis.
        stride: The step between positions, by default ``ksize``.
        pad: How far the window may reach outside ``x`` on each side, or "same" for an ``out`` of
            ``ceil(size / stride)``.
        cover_all: Whether to round the output size up, so that every input element is reached.
        return_indices: Whether to return also an array of each maximum's flat index in its window.

    Returns:
        (N, C, *out), where ``out = (size + 2 * pad - ksize) / stride + 1``, rounded.

    >>> y, indices = F.max_pooling_nd(np.array([[[1.0, 4, 3, 2, 5]]]), 2, return_indices=True)
    >>> y.array.tolist(), indices.tolist()
    ([[[4.0, 3.0, 5.0]]], [[[1, 0, 0]]])
    """
    return _max_pool("max_pooling_nd", None, x, return_indices, ksize, stride, pad, cover_all)


def max_pooling_1d(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Padding = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """``max_pooling_nd`` for ``x`` of shape (N, C, L)."""
    return _max_pool("max_pooling_1d", 1, x, return_indices, ksize, stride, pad, cover_all)


def max_pooling_2d(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Padding = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """``max_pooling_nd`` for ``x`` of shape (N, C, H, W)."""
    return _max_pool("max_pooling_2d", 2, x, return_indices, ksize, stride, pad, cover_all)


def max_pooling_3d(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Padding = 0,
    cover_all: bool = True,
    return_indices: bool = False,
) -> Any:
    """``max_pooling_nd`` for ``x`` of shape (N, C, D, H, W)."""
    return _max_pool("max_pooling_3d", 3, x, return_indices, ksize, stride, pad, cover_all)


def average_pooling_nd(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Padding = 0,
    pad_value: int | None = 0,
) -> Variable:
    """Takes the mean in each position of a window, over any number of spatial axes.

    Shapes and arguments are those of ``max_pooling_nd``, but the output size is rounded down.
    Padding counts as zeros, or with ``pad_value=None`` is left out of the mean.

    >>> F.average_pooling_nd(np.array([[[2.0, 4.0]]]), 2, 1, pad=1, pad_value=None).array.tolist()
    [[[2.0, 3.0, 4.0]]]
    """
    return _average_pool("average_pooling_nd", None, x, pad_value, ksize, stride, pad, False)


def average_pooling_1d(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Padding = 0,
    pad_value: int | None = 0,
) -> Variable:
    """``average_pooling_nd`` for ``x`` of shape (N, C, L)."""
    return _average_pool("average_pooling_1d", 1, x, pad_value, ksize, stride, pad, False)


def average_pooling_2d(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Padding = 0,
    pad_value: int | None = 0,
) -> Variable:
    """``average_pooling_nd`` for ``x`` of shape (N, C, H, W)."""
    return _average_pool("average_pooling_2d", 2, x, pad_value, ksize, stride, pad, False)


def average_pooling_3d(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Padding = 0,
    pad_value: int | None = 0,
) -> Variable:
    """``average_pooling_nd`` for ``x`` of shape (N, C, D, H, W)."""
    return _average_pool("average_pooling_3d", 3, x, pad_value, ksize, stride, pad, False)


def spatial_pyramid_pooling_2d(
    x: Operand, pyramid_height: int, pooling: str | None = None
) -> Variable:
    """Max-pools images in grids of 1, 4, 16... bins, so that any size gives as many features.

    A grid with ``n`` bins along an axis has windows of ``ceil(size / n)`` elements, centered on the
    image. A size that leaves a bin empty is refused.

    Args:
        x: (N, C, H, W).
        pyramid_height: The number of grids.
        pooling: Must be "max".

    Returns:
        (N, C * (4 ** pyramid_height - 1) / 3, 1, 1): each grid flattened, the coarsest first.

    >>> F.spatial_pyramid_pooling_2d(np.ones((8, 2, 13, 16)), 3, "max").shape
    (8, 42, 1, 1)
    """
    op = "spatial_pyramid_pooling_2d"
    x = floating(op, "x", x)
    spatial_rank(op, x.shape, 2)
    choice(op, "pooling", pooling, ("max",))
    (batch, channels), size, levels = x.shape[:2], x.shape[2:], []
    for level in range(integer(op, "pyramid_height", pyramid_height, minimum=1)):
        bins = 2**level
        ksize = tuple(-(-n // bins) for n in size)
        excess = [k * bins - n for k, n in zip(ksize, size)]
        if any((extra + 1) // 2 >= k for extra, k in zip(excess, ksize)):
            raise ValueError(
                f"{op}: images of size {size} leave some of {bins} x {bins} bins empty. Use a "
                f"lower pyramid_height, or resize them to a multiple of {bins}."
            )
        y = _max_pool(op, 2, x, False, ksize, None, tuple(extra // 2 for extra in excess), True)
        levels.append(reshape(y, (batch, channels * bins * bins, 1, 1)))
    return concat(levels)


def unpooling_nd(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Padding = 0,
    outsize: OutSize = None,
    cover_all: bool = True,
) -> Variable:
    """Runs a pooling backwards: each element is copied all over its window, and overlaps add up.

    ``ksize``, ``stride``, ``pad`` and ``cover_all`` are that pooling's. To upsample images by a
    whole factor, pass ``cover_all=False``.

    Args:
        x: (N, C, *size).
        outsize: The output's spatial size. By default it is
            ``stride * (size - 1) + ksize - 2 * pad``, less ``stride - 1`` with ``cover_all``.

    Returns:
        (N, C, *outsize).

    >>> F.unpooling_nd(np.array([[[1.0, 2.0]]]), 2, cover_all=False).array.tolist()
    [[[1.0, 1.0, 2.0, 2.0]]]
    """
    return _unpool("unpooling_nd", None, x, ksize, stride, pad, outsize, cover_all)


def unpooling_1d(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Padding = 0,
    outsize: OutSize = None,
    cover_all: bool = True,
) -> Variable:
    """``unpooling_nd`` for ``x`` of shape (N, C, L)."""
    return _unpool("unpooling_1d", 1, x, ksize, stride, pad, outsize, cover_all)


def unpooling_2d(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Padding = 0,
    outsize: OutSize = None,
    cover_all: bool = True,
) -> Variable:
    """``unpooling_nd`` for ``x`` of shape (N, C, H, W)."""
    return _unpool("unpooling_2d", 2, x, ksize, stride, pad, outsize, cover_all)


def unpooling_3d(
    x: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Padding = 0,
    outsize: OutSize = None,
    cover_all: bool = True,
) -> Variable:
    """``unpooling_nd`` for ``x`` of shape (N, C, D, H, W)."""
    return _unpool("unpooling_3d", 3, x, ksize, stride, pad, outsize, cover_all)


def upsampling_2d(
    x: Operand,
    indexes: Operand,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Padding = 0,
    outsize: OutSize = None,
    cover_all: bool = True,
) -> Variable:
    """Puts each element of ``x`` back where a max pooling found its maximum, with zeros elsewhere.

    ``x`` and ``indexes`` are (N, C, H, W), and ``indexes`` is what ``max_pooling_2d`` gives with
    ``return_indices``. The other arguments and the result's shape are those of ``unpooling_nd``.

    >>> y, indexes = F.max_pooling_2d(np.array([[[[1.0, 4], [3, 2]]]]), 2, return_indices=True)
    >>> F.upsampling_2d(y, indexes, 2, outsize=(2, 2)).array.tolist()
    [[[[0.0, 4.0], [0.0, 0.0]]]]
    """
    op = "upsampling_2d"
    x, taps = floating(op, "x", x), variable(op, "indexes", indexes).array
    window = _unpooling_window(op, 2, x.shape, ksize, stride, pad, outsize, cover_all)
    fix = "Pass those of max_pooling_2d(..., return_indices=True), with the same ksize."
    if taps.dtype.kind not in "iu":
        raise kind_error(op, "indexes", taps.dtype, "integers", fix)
    if taps.shape != x.shape:
        raise ValueError(f"{op}: indexes has shape {taps.shape}, but x has {x.shape}. {fix}")
    check_device(op, "indexes", taps, "x", device_of(x._array))
    with on_device_of(taps):
        low, high = (int(taps.min()), int(taps.max())) if taps.size else (0, 0)
        if low < 0 or high >= window.taps:
            raise ValueError(
                f"{op}: indexes holds {low if low < 0 else high}, but a window of size "
                f"{window.ksize} has elements 0 to {window.taps - 1}. {fix}"
            )
        return PoolScatter(window, taps.astype(tap_dtype(window))).apply((x,))[0]
