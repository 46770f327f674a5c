"""Matrix products, by cuBLAS's strided batched call, which reads its operands where they lie."""

import functools
from typing import NamedTuple

import cupy
import numpy as np
from cupy_backends.cuda.libs import cublas

from nnkit._base.arrays import FLOAT16, FLOAT32, FLOAT64, Array, Shape
from nnkit._base.configuration import config
from nnkit._kernels.gpu.batching import Map
from nnkit._kernels.gpu.geometry import merged
from nnkit._kernels.gpu.handles import Handles
from nnkit._kernels.gpu.map import assign, contiguous
from nnkit._kernels.registry import override

_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2}  # cudaDataType
_NO_FLOAT16_SUMS = 16  # CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
_ZERO_AND_ONE = {dtype: np.array([0, 1], dtype) for dtype in (FLOAT32, FLOAT64)}
_ADDRESSES = {dtype: (x.ctypes.data, x[1:].ctypes.data) for dtype, x in _ZERO_AND_ONE.items()}
_LARGEST_PITCH = 2**31 - 1


def _create_handle() -> int:
    """One of our own, since CuPy's would pass its math mode on to the user's products."""
    cublas.setMathMode(handle := cublas.create(), _NO_FLOAT16_SUMS)
    return handle


_handles = Handles(_create_handle, cublas.destroy)


class _Placement(NamedTuple):
    """Where the matrices of a stack lie, in elements."""

    by_columns: int
    pitch: int
    step: int


@functools.lru_cache(maxsize=4096)
def _placement(shape: Shape, strides: Shape, itemsize: int) -> _Placement | None:
    steps = tuple([stride // itemsize for stride in strides])
    stack = merged(range(len(shape) - 2), shape, [steps])
    if len(stack.sizes) > 1 or (step := stack.steps[0][0]) < 0:
        return None
    for by_columns, (outer, inner) in enumerate([(-2, -1), (-1, -2)]):
        pitch = steps[outer] if shape[outer] > 1 else shape[inner]
        if (steps[inner] == 1 or shape[inner] == 1) and shape[inner] <= pitch <= _LARGEST_PITCH:
            return _Placement(by_columns, pitch, step)
    return None


def _placed(x: Array) -> tuple[Array, _Placement]:
    placement = _placement(x.shape, x.strides, x.itemsize)
    return _placed(contiguous(x)) if placement is None else (x, placement)


def gemm(a: Array, b: Array, c: Array, adds: bool = False, tf32: bool = False) -> None:
    """Writes or ``adds`` ``a @ b`` to ``c``, whose rows are dense. It may be wider than float16.

    The three are matrices, or stacks of one shape. float16 is summed in float32.
    """
    if not (a.size and b.size):
        if not adds:
            c.fill(0)
        return
    (a, (flip_a, a_pitch, a_step)), (b, (flip_b, b_pitch, b_step)) = _placed(a), _placed(b)
    (target, (flip_c, c_pitch, c_step)), dtype = _placed(c), a.dtype
    assert target is c and not flip_c
    if dtype == FLOAT64:
        precision, scalars = cublas.CUBLAS_COMPUTE_64F, _ADDRESSES[FLOAT64]
    elif dtype == FLOAT32 and (tf32 or config.use_tf32 == "always"):
        precision, scalars = cublas.CUBLAS_COMPUTE_32F_FAST_TF32, _ADDRESSES[FLOAT32]
    else:
        precision, scalars = cublas.CUBLAS_COMPUTE_32F, _ADDRESSES[FLOAT32]
    # cuBLAS counts by columns, so to it this is the transposed product.
    (rows, columns), code = c.shape[-2:], _TYPES[dtype]
    head = _handles.of(c.data.device_id), flip_b, flip_a, columns, rows, a.shape[-1], scalars[1]
    left, right = (b.data.ptr, code, b_pitch), (a.data.ptr, code, a_pitch)
    result = scalars[adds], c.data.ptr, _TYPES[c.dtype], c_pitch
    count, tail = c.size // (rows * columns), (precision, cublas.CUBLAS_GEMM_DEFAULT)
    if count == 1:
        cublas.gemmEx(*head, *left, *right, *result, *tail)
    else:
        cublas.gemmStridedBatchedEx(
            *head, *left, b_step, *right, a_step, *result, c_step, count, *tail
        )


@override("gpu")
def matmul(a: Array, b: Array, bias: Array | None) -> Array:
    c = cupy.empty((*a.shape[:-1], b.shape[-1]), a.dtype)
    if bias is not None:
        assign(c, bias)
    gemm(a, b, c, adds=bias is not None)
    return c


CLEARED_DOT = """
template <typename A, typename B>
__device__ W cleared_dot(const A* a, long long a_step, const B* b, long long b_step, long long n) {
    W sum = 0;
    #pragma unroll 1
    for (; n > 0; --n, a += a_step, b += b_step)
        if (W(*a) != 0 && W(*b) != 0) sum += W(*a) * W(*b);
    return sum;
}
"""

# A product is right wherever it is finite. The rare other elements are summed again.
_REPAIR = Map(
    "repair",
    "product, raw row, raw column, row_step, column_step, depth, scale, adds, clears",
    "y",
    """
    const W value = isfinite(product) || !clears ? product
        : cleared_dot(row, row_step, column, column_step, depth);
    y = value * scale + (adds ? W(y) : W(0));
    """,
    CLEARED_DOT,
)


def repair(
    product: Array, a: Array, b: Array, y: Array, scale: float, adds: bool, clears: bool
) -> None:
    """Writes or ``adds`` ``product * scale``, as if zeros had cleared NaNs if ``clears``."""
    steps = a.strides[-1] // a.itemsize, b.strides[-2] // b.itemsize
    _REPAIR(product, a[..., :1], b[..., :1, :], *steps, a.shape[-1], scale, adds, clears, y)


@override("gpu")
def clearing_matmul(a: Array, b: Array) -> Array:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (cupy.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    product = matmul(a, b, None)
    if not (a.size and b.size):
        return product
    repair(product, a, b, y := cupy.empty_like(product), 1.0, False, True)
    return y
