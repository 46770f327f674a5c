"""The matrix product."""

import functools

import numpy as np

from nnkit._base.arrays import Array, array_module, widen
from nnkit._kernels.registry import kernel
from nnkit._kernels.window import Window


@kernel
def matmul(a: Array, b: Array, bias: Array | None) -> Array:
    """(..., M, K) @ (..., K, N) + (N,) -> (..., M, N), C-contiguous.

    Both operands have the same leading axes, if any. Pass a transposed view to transpose.
    """
    product = widen(a) @ widen(b)
    return (product if bias is None else product + bias).astype(a.dtype, order="C", copy=False)


@kernel
def clearing_matmul(a: Array, b: Array) -> Array:
    """``a @ b`` for stacks that broadcast, in which a zero clears a NaN or an infinity."""
    dtype, a, b = a.dtype, widen(a), widen(b)
    xp, number = array_module(a), a.dtype.type

    def parts(x: Array) -> tuple[Array, Array, Array]:
        is_finite = xp.isfinite(x)
        signs = (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)
        return xp.where(is_finite, x, number(0)), (~is_finite).astype(x.dtype), signs

    (finite_a, wild_a, signs_a), (finite_b, wild_b, signs_b) = parts(a), parts(b)
    # The terms that are not finite are counted, and so are their signs. A NaN has none.
    count = wild_a @ (b != 0).astype(b.dtype) + (a != 0).astype(a.dtype) @ wild_b
    signs = (wild_a * signs_a) @ signs_b + signs_a @ (wild_b * signs_b)
    wild = xp.where(abs(signs) == count, signs * number(np.inf), number(np.nan))
    return xp.where(count == 0, finite_a @ finite_b, wild).astype(dtype, copy=False)


def as_image(rows: Array) -> Array:
    """(M, C) -> (1, C, M), a view."""
    return rows.T[None]


def as_convolution(rows: Array, W: Array) -> tuple[Array, Array, Window]:
    """Returns the input, weights and window of the convolution that is ``rows @ W.T``."""
    return as_image(rows), W[..., None], pointwise_window(len(rows))


@functools.lru_cache(maxsize=1024)
def pointwise_window(size: int) -> Window:
    return Window((size,), (1,), (1,), (0,), (1,), (size,))
