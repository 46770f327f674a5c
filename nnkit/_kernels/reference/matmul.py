"""The matrix product."""

import functools

from nnkit._base.arrays import Array, widen
from nnkit._kernels.registry import kernel
from nnkit._kernels.window import Window


@kernel
def matmul(a: Array, b: Array, bias: Array | None) -> Array:
    """(..., M, K) @ (..., K, N) + (N,) -> (..., M, N), C-contiguous.

    Both operands have the same leading axes, if any. Pass a transposed view to transpose.
    """
    product = widen(a) @ widen(b)
    return (product if bias is None else product + bias).astype(a.dtype, order="C", copy=False)


def as_image(rows: Array) -> Array:
    """(M, C) -> (1, C, M), a view."""
    return rows.T[None]


def as_convolution(rows: Array, W: Array) -> tuple[Array, Array, Window]:
    """Returns the input, weights and window of the convolution that is ``rows @ W.T``."""
    return as_image(rows), W[..., None], pointwise_window(len(rows))


@functools.lru_cache(maxsize=1024)
def pointwise_window(size: int) -> Window:
    return Window((size,), (1,), (1,), (0,), (1,), (size,))
