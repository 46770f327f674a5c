"""Images to windows and back, on either device: (N, C, *size) and (N, C, *window, *places)."""

from typing import Any

import numpy as np

from nnkit._base.arrays import Array
from nnkit._base.devices import on_device_of
from nnkit._kernels.reference.columns import fold, unfold
from nnkit._kernels.window import Window
from nnkit.compat._registry import provides
from nnkit.utils import get_conv_outsize

provides("utils.conv_nd.get_conv_outsize")(get_conv_outsize)


class _WindowError(ValueError, AssertionError):
    """Chainer asserts here."""


@provides("utils.conv_nd.as_tuple")
def as_tuple(x: Any, n: int) -> tuple:
    values = tuple(x) if np.ndim(x) else (x,) * n
    if len(values) != n:
        raise _WindowError(f"Expected one value or {n}, got {x!r}.")
    return values


def _im2col(img: Array, window: tuple, pval: Any, cover_all: bool, outs: Any = None) -> Array:
    dims = img.shape[2:]
    ksize, stride, pad, dilate = (as_tuple(each, len(dims)) for each in window)
    outs = tuple(
        get_conv_outsize(size, k, s, p, cover_all, d) if n is None else n
        for n, size, k, s, p, d in zip(outs or [None] * len(dims), dims, ksize, stride, pad, dilate)
    )
    if min(outs) < 1:
        raise _WindowError(f"im2col: a window of {ksize} does not fit {dims} padded by {pad}.")
    with on_device_of(img):
        return unfold(img, Window(dims, ksize, stride, pad, dilate, outs), pval)


@provides("utils.conv_nd.im2col_nd_cpu")
def im2col_nd_cpu(
    img: Array,
    ksize: Any,
    stride: Any,
    pad: Any,
    pval: Any = 0,
    cover_all: bool = False,
    dilate: Any = 1,
) -> Array:
    return _im2col(img, (ksize, stride, pad, dilate), pval, cover_all)


@provides("utils.conv_nd.im2col_nd", "utils.conv_nd.im2col_nd_gpu")
def im2col_nd(
    img: Array, ksize: Any, stride: Any, pad: Any, cover_all: bool = False, dilate: Any = 1
) -> Array:
    return _im2col(img, (ksize, stride, pad, dilate), 0, cover_all)


@provides(*(f"utils.conv_nd.col2im_nd{device}" for device in ("", "_cpu", "_gpu")))
def col2im_nd(col: Array, stride: Any, pad: Any, dims: Any, dilate: Any = 1) -> Array:
    n = len(dims)
    ksize, outs = col.shape[2 : 2 + n], col.shape[2 + n :]
    stride, pad, dilate = (as_tuple(each, n) for each in (stride, pad, dilate))
    with on_device_of(col):
        return fold(col, Window(tuple(dims), ksize, stride, pad, dilate, outs))


@provides("utils.conv.im2col_cpu")
def im2col_cpu(
    img: Array,
    kh: int,
    kw: int,
    sy: int,
    sx: int,
    ph: int,
    pw: int,
    pval: Any = 0,
    cover_all: bool = False,
    dy: int = 1,
    dx: int = 1,
    out_h: int | None = None,
    out_w: int | None = None,
) -> Array:
    return _im2col(img, ((kh, kw), (sy, sx), (ph, pw), (dy, dx)), pval, cover_all, (out_h, out_w))


@provides("utils.conv.im2col", "utils.conv.im2col_gpu")
def im2col(
    img: Array,
    kh: int,
    kw: int,
    sy: int,
    sx: int,
    ph: int,
    pw: int,
    cover_all: bool = False,
    dy: int = 1,
    dx: int = 1,
    out_h: int | None = None,
    out_w: int | None = None,
) -> Array:
    return im2col_cpu(img, kh, kw, sy, sx, ph, pw, 0, cover_all, dy, dx, out_h, out_w)


@provides("utils.conv.col2im", "utils.conv.col2im_cpu", "utils.conv.col2im_gpu")
def col2im(
    col: Array, sy: int, sx: int, ph: int, pw: int, h: int, w: int, dy: int = 1, dx: int = 1
) -> Array:
    return col2im_nd(col, (sy, sx), (ph, pw), (h, w), (dy, dx))
