"""The three passes of a convolution.

``x`` is (N, C, *in_size), ``W`` is (K, C / groups, *ksize) and ``y`` is (N, K, *out_size), all of
one dtype. A bias has one value per channel of the result, or is None.
"""

import math

from nnkit._base.arrays import Array, widen
from nnkit._kernels.epilogue import Epilogue
from nnkit._kernels.reference.columns import fold, unfold
from nnkit._kernels.reference.normalization import along_channels
from nnkit._kernels.registry import kernel
from nnkit._kernels.window import Window


def _as_matrices(array: Array, window: Window, groups: int) -> Array:
    """Columns or outputs as (N, groups, rows, positions)."""
    rows = math.prod(array.shape[1 : -window.rank]) // groups
    return widen(array).reshape(len(array), groups, rows, math.prod(window.out_size))


def _filter_matrices(W: Array, groups: int) -> Array:
    return widen(W).reshape(groups, len(W) // groups, math.prod(W.shape[1:]))


def _with_bias(y: Array, bias: Array | None) -> Array:
    return y if bias is None else y + along_channels(bias, y)


@kernel
def conv_forward(x: Array, W: Array, bias: Array | None, window: Window, groups: int) -> Array:
    """Returns ``y``."""
    y = _filter_matrices(W, groups) @ _as_matrices(unfold(x, window, 0), window, groups)
    return _with_bias(y.reshape(len(x), len(W), *window.out_size), bias).astype(x.dtype)


@kernel
def conv_fused(
    x: Array, W: Array, bias: Array | None, window: Window, groups: int, epilogue: Epilogue
) -> Array:
    """Returns ``y`` after its epilogue."""
    bias = None if bias is None else widen(bias)
    return epilogue.of(conv_forward(widen(x), widen(W), bias, window, groups)).astype(x.dtype)


@kernel
def conv_grad_input(gy: Array, W: Array, bias: Array | None, window: Window, groups: int) -> Array:
    """Returns the gradient of ``x``. With a bias, this is a deconvolution layer."""
    col = _filter_matrices(W, groups).swapaxes(1, 2) @ _as_matrices(gy, window, groups)
    col = col.reshape(len(gy), W.shape[1] * groups, *window.ksize, *window.out_size)
    return _with_bias(fold(col, window), bias).astype(gy.dtype)


@kernel
def conv_grad_weight(x: Array, gy: Array, window: Window, groups: int) -> Array:
    """Returns the gradient of ``W``, C-contiguous."""
    col = _as_matrices(unfold(x, window, 0), window, groups)
    gW = (_as_matrices(gy, window, groups) @ col.swapaxes(2, 3)).sum(axis=0)
    return gW.reshape(gy.shape[1], x.shape[1] // groups, *window.ksize).astype(x.dtype, order="C")
