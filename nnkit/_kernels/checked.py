"""Convolution and pooling on bare NumPy or CuPy arrays, with no graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, Shape, can_write
from nnkit._base.checks import check_alike, check_device, plain_array
from nnkit._base.devices import device_of, is_array, on_device_of
from nnkit._base.numbers import integer
from nnkit._kernels.reference.pooling import tap_dtype
from nnkit._kernels.window import Sizes, Window, per_axis

__all__ = [
    "average_pool",
    "average_pool_grad",
    "col2im",
    "conv_forward",
    "conv_grad_input",
    "conv_grad_weight",
    "im2col",
    "max_pool",
    "max_pool_grad",
]


def _image(op: str, name: str, value: Any) -> Array:
    array = plain_array(op, value)
    if array.dtype.char not in "efd":
        raise TypeError(
            f"{op}: {name} must hold floats, got {array.dtype}. Use {name}.astype(np.float32)."
        )
    if array.ndim < 3:
        raise ValueError(
            f"{op}: {name} must have a batch axis, a channel axis and spatial axes, got shape "
            f"{array.shape}. Add a missing one with {name}[None] or {name}[:, None]."
        )
    return array


def _partner(op: str, name: str, value: Any, shape: Shape, other: str, like: Array) -> Array:
    """Returns an argument that must have ``shape``, and the dtype and device of ``like``."""
    array = plain_array(op, value)
    check_device(op, name, array, other, device_of(like))
    if array.dtype != like.dtype:
        raise TypeError(
            f"{op}: {name} is {array.dtype} but {other} is {like.dtype}. Use "
            f"{name}.astype(np.{like.dtype})."
        )
    if array.shape != shape:
        raise ValueError(
            f"{op}: {name} has shape {array.shape}, but {other} of shape {like.shape} and the "
            f"other arguments need {shape}. Check the channels, groups and window."
        )
    return array


def _groups(op: str, groups: Any, *channels: int) -> int:
    groups = integer(op, "groups", groups)
    if groups < 1 or any(count % groups for count in channels):
        raise ValueError(f"{op}: groups must divide the channel counts {channels}, got {groups}.")
    return groups


def _run(kernel: Callable[..., Any], first: Array, *rest: Any) -> Any:
    with on_device_of(first):
        return kernel(first, *rest)


def _deliver(op: str, result: Array, out: Array | None) -> Array:
    if out is None:
        return result
    if not is_array(out):
        raise TypeError(f"{op}: out must be an array, got {type(out).__name__}.")
    check_alike(op, "out", out, result)
    if not can_write(out):
        raise ValueError(f"{op}: out is read-only. Pass a writable array, or none.")
    with on_device_of(out):
        out[...] = result
    return out


def im2col(
    x: Array,
    ksize: Sizes,
    stride: Sizes = 1,
    pad: Sizes = 0,
    *,
    dilate: Sizes = 1,
    cover_all: bool = False,
    fill: float = 0.0,
    out: Array | None = None,
) -> Array:
    """Returns the elements that a window sees: (N, C, *size) -> (N, C, *ksize, *positions).

    Padding is ``fill``. ``cover_all`` rounds the number of positions up.

    >>> nnkit.ops.im2col(np.arange(4.0).reshape(1, 1, 4), 2)[0, 0].tolist()
    [[0.0, 1.0, 2.0], [1.0, 2.0, 3.0]]
    """
    x = _image("im2col", "x", x)
    window = Window.over("im2col", x.shape[2:], ksize, stride, pad, dilate, cover_all)
    return _deliver("im2col", _run(_kernels.im2col, x, window, float(fill)), out)


def col2im(
    col: Array,
    size: Sizes | None = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    *,
    dilate: Sizes = 1,
    out: Array | None = None,
) -> Array:
    """The adjoint of ``im2col``: (N, C, *ksize, *positions) -> (N, C, *size), adding overlaps.

    ``size`` defaults to the smallest that holds every position of the window.
    """
    col = _image("col2im", "col", col)
    if col.ndim % 2:
        raise ValueError(
            f"col2im: col must have shape (N, C, *ksize, *positions), as im2col returns it, got "
            f"{col.shape}."
        )
    middle = col.ndim // 2 + 1
    window = Window.producing(
        "col2im", col.shape[middle:], col.shape[2:middle], stride, pad, dilate, size
    )
    return _deliver("col2im", _run(_kernels.col2im, col, window), out)


def _pooling_window(
    op: str, size: Shape, ksize: Sizes, stride: Sizes | None, pad: Sizes, cover_all: bool
) -> Window:
    return Window.for_pooling(op, size, ksize, ksize if stride is None else stride, pad, cover_all)


def _unpooling_window(
    op: str, gy: Array, size: Sizes, ksize: Sizes, stride: Sizes | None, pad: Sizes
) -> Window:
    size = per_axis(op, "size", size, gy.ndim - 2, 1)
    return Window.producing(
        op, gy.shape[2:], ksize, ksize if stride is None else stride, pad, 1, size
    )


def max_pool(
    x: Array,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Sizes = 0,
    *,
    cover_all: bool = True,
    out: Array | None = None,
) -> tuple[Array, Array]:
    """Returns each window's maximum, (N, C, *positions), and its flat index within the window.

    ``stride`` defaults to ``ksize``. The indices are int32, and ``out`` takes the maxima.

    >>> y, indices = nnkit.ops.max_pool(np.array([[[1.0, 5.0, 7.0, 2.0]]]), 2)
    >>> y.tolist(), indices.tolist()
    ([[[5.0, 7.0]]], [[[1, 0]]])
    """
    x = _image("max_pool", "x", x)
    window = _pooling_window("max_pool", x.shape[2:], ksize, stride, pad, cover_all)
    with on_device_of(x):
        y, taps = _kernels.max_pool(x, window)
        return _deliver("max_pool", y, out), taps.astype(np.int32)


def max_pool_grad(
    gy: Array,
    indices: Array,
    size: Sizes,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Sizes = 0,
    *,
    out: Array | None = None,
) -> Array:
    """Adds ``gy``, (N, C, *positions), to the elements that ``indices`` name in (N, C, *size)."""
    op = "max_pool_grad"
    gy, indices = _image(op, "gy", gy), plain_array(op, indices)
    window = _unpooling_window(op, gy, size, ksize, stride, pad)
    check_device(op, "indices", indices, "gy", device_of(gy))
    if indices.dtype.kind not in "iu":
        raise TypeError(f"{op}: indices must be max_pool's integers, got {indices.dtype}.")
    if indices.shape != gy.shape:
        raise ValueError(f"{op}: indices has shape {indices.shape}, but gy has {gy.shape}.")
    with on_device_of(gy):
        for index in (int(indices.min()), int(indices.max())) if indices.size else ():
            if not 0 <= index < window.taps:
                raise ValueError(
                    f"{op}: indices holds {index}, but a window of size {window.ksize} has "
                    f"{window.taps} elements. Pass the ksize that max_pool was given."
                )
        gx = _kernels.pool_scatter(gy, indices.astype(tap_dtype(window)), window)
    return _deliver(op, gx, out)


def average_pool(
    x: Array, ksize: Sizes, stride: Sizes | None = None, pad: Sizes = 0, *, out: Array | None = None
) -> Array:
    """Returns each window's mean, (N, C, *positions). Padding counts as zeros."""
    x = _image("average_pool", "x", x)
    window = _pooling_window("average_pool", x.shape[2:], ksize, stride, pad, False)
    return _deliver("average_pool", _run(_kernels.sum_pool, x, window, 1 / window.taps), out)


def average_pool_grad(
    gy: Array,
    size: Sizes,
    ksize: Sizes,
    stride: Sizes | None = None,
    pad: Sizes = 0,
    *,
    out: Array | None = None,
) -> Array:
    """Spreads ``gy``, (N, C, *positions), evenly over its windows in (N, C, *size)."""
    op = "average_pool_grad"
    gy = _image(op, "gy", gy)
    window = _unpooling_window(op, gy, size, ksize, stride, pad)
    return _deliver(op, _run(_kernels.sum_unpool, gy, window, 1 / window.taps), out)


def _filters(op: str, W: Any, image: Array, name: str) -> Array:
    W = plain_array(op, W)
    if W.ndim != image.ndim:
        raise ValueError(
            f"{op}: W has shape {W.shape}, but {name} of shape {image.shape} needs "
            f"(K, C / groups) and then {image.ndim - 2} window sizes."
        )
    return W


def conv_forward(
    x: Array,
    W: Array,
    b: Array | None = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    *,
    dilate: Sizes = 1,
    groups: int = 1,
    cover_all: bool = False,
    out: Array | None = None,
) -> Array:
    """Convolves ``x``, (N, C, *size), with ``W``, (K, C / groups, *ksize), and adds ``b``, (K,).

    Returns (N, K, *positions), as ``F.convolution_nd`` does.

    >>> nnkit.ops.conv_forward(np.ones((1, 1, 4)), np.array([[[1.0, 2.0, 3.0]]])).tolist()
    [[[6.0, 6.0]]]
    """
    op = "conv_forward"
    x = _image(op, "x", x)
    W = _filters(op, W, x, "x")
    groups = _groups(op, groups, x.shape[1], len(W))
    W = _partner(op, "W", W, (len(W), x.shape[1] // groups, *W.shape[2:]), "x", x)
    b = None if b is None else _partner(op, "b", b, (len(W),), "W", W)
    window = Window.over(op, x.shape[2:], W.shape[2:], stride, pad, dilate, cover_all)
    return _deliver(op, _run(_kernels.conv_forward, x, W, b, window, groups), out)


def conv_grad_input(
    gy: Array,
    W: Array,
    size: Sizes | None = None,
    stride: Sizes = 1,
    pad: Sizes = 0,
    *,
    dilate: Sizes = 1,
    groups: int = 1,
    out: Array | None = None,
) -> Array:
    """Returns the gradient of ``conv_forward``'s input, (N, C, *size), from that of its result.

    ``gy`` is (N, K, *positions). ``size`` defaults to the smallest that holds every position.
    """
    op = "conv_grad_input"
    gy = _image(op, "gy", gy)
    W = _filters(op, W, gy, "gy")
    W = _partner(op, "W", W, (gy.shape[1], *W.shape[1:]), "gy", gy)
    groups = _groups(op, groups, len(W))
    window = Window.producing(op, gy.shape[2:], W.shape[2:], stride, pad, dilate, size)
    return _deliver(op, _run(_kernels.conv_grad_input, gy, W, None, window, groups), out)


def conv_grad_weight(
    x: Array,
    gy: Array,
    ksize: Sizes,
    stride: Sizes = 1,
    pad: Sizes = 0,
    *,
    dilate: Sizes = 1,
    groups: int = 1,
    cover_all: bool = False,
    out: Array | None = None,
) -> Array:
    """Returns the gradient of ``conv_forward``'s weights, (K, C / groups, *ksize).

    ``x`` is (N, C, *size) and ``gy`` is (N, K, *positions).
    """
    op = "conv_grad_weight"
    x, gy = _image(op, "x", x), _image(op, "gy", gy)
    window = Window.over(op, x.shape[2:], ksize, stride, pad, dilate, cover_all)
    gy = _partner(op, "gy", gy, (len(x), gy.shape[1], *window.out_size), "x", x)
    groups = _groups(op, groups, x.shape[1], gy.shape[1])
    return _deliver(op, _run(_kernels.conv_grad_weight, x, gy, window, groups), out)
