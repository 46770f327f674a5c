"""The matrix product."""

from nnkit._base.arrays import Array, widen
from nnkit._kernels.registry import kernel


@kernel
def matmul(a: Array, b: Array, bias: Array | None) -> Array:
    """(..., M, K) @ (..., K, N) + (N,) -> (..., M, N), C-contiguous.

    Both operands have the same leading axes, if any. Pass a transposed view to transpose.
    """
    product = widen(a) @ widen(b)
    return (product if bias is None else product + bias).astype(a.dtype, order="C", copy=False)
