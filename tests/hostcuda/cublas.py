"""The cuBLAS calls behind CuPy's matrix products, on column-major matrices at raw pointers."""

import ctypes
import functools
import sys
import types

import numpy as np

from tests import hostcuda
from tests.hostcuda import stats
from tests.hostcuda.runtime import current, memory, returning

DTYPES = {0: np.dtype(np.float32), 1: np.dtype(np.float64), 2: np.dtype(np.float16)}
CONSTANTS = {
    "CUBLAS_OP_N": 0,
    "CUBLAS_OP_T": 1,
    "CUBLAS_GEMM_DEFAULT": -1,
    "CUBLAS_GEMM_DEFAULT_TENSOR_OP": 99,
    "CUBLAS_COMPUTE_32F": 68,
    "CUBLAS_COMPUTE_32F_PEDANTIC": 69,
    "CUBLAS_COMPUTE_64F": 70,
    "CUBLAS_COMPUTE_64F_PEDANTIC": 71,
    "CUBLAS_COMPUTE_32F_FAST_TF32": 77,
}


def _bytes_at(pointer, size):
    return (ctypes.c_char * size).from_address(pointer)


def _matrix(pointer, dtype, rows, columns, pitch, transposed=False):
    if transposed:
        return _matrix(pointer, dtype, columns, rows, pitch).T
    if pitch < max(rows, 1):
        raise ValueError(f"cuBLAS: a leading dimension of {pitch} for {rows} rows")
    if rows * columns == 0:
        return np.empty((rows, columns), dtype)
    size = ((columns - 1) * pitch + rows) * dtype.itemsize
    if (device := memory.device_of(pointer, size)) != current.device:
        raise ValueError(f"cuBLAS on device {current.device} was given memory of device {device}")
    strides = dtype.itemsize, pitch * dtype.itemsize
    return np.ndarray((rows, columns), dtype, _bytes_at(pointer, size), strides=strides)


def _gemm(dtypes, flip_a, flip_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
    """``c = alpha * a @ b + beta * c``, with sums in float32 at least. ``c`` has its own dtype."""
    dtype, result_dtype = dtypes
    wide = np.promote_types(dtype, np.float32)
    alpha, beta = (np.frombuffer(_bytes_at(p, wide.itemsize), wide)[0] for p in (alpha, beta))
    a, b = _matrix(a, dtype, m, k, lda, flip_a), _matrix(b, dtype, k, n, ldb, flip_b)
    c = _matrix(c, result_dtype, m, n, ldc)
    with np.errstate(all="ignore"):
        c[...] = alpha * np.matmul(a, b, dtype=wide) + (beta * c if beta else 0)


def _gemm_ex(handle, *args):
    *head, a, code, lda, b, _, ldb, beta, c, c_code, ldc, precision, _ = args
    _gemm_strided(
        handle, *head, a, code, lda, 0, b, code, ldb, 0, beta, c, c_code, ldc, 0, 1, precision, 0
    )


def _gemm_strided(handle, *args):
    *head, a, code, lda, a_step, b, _, ldb, b_step, beta, c, c_code, ldc, c_step, count = args[:-2]
    dtypes, (m, n, k) = (DTYPES[code], DTYPES[c_code]), head[2:5]
    size, c_size = (dtype.itemsize for dtype in dtypes)
    read = m * k * (count if a_step else 1) + k * n * (count if b_step else 1)
    stats.update(products=1, read_bytes=read * size, written_bytes=count * m * n * c_size)
    stats["tf32_products"] += args[-2] == CONSTANTS["CUBLAS_COMPUTE_32F_FAST_TF32"]
    for i in range(0 if hostcuda.only_counts else count):
        operands = a + i * a_step * size, lda, b + i * b_step * size, ldb
        _gemm(dtypes, *head, *operands, beta, c + i * c_step * c_size, ldc)


def _gemm_batched(dtype, handle, *args):
    *head, a_table, lda, b_table, ldb, beta, c_table, ldc, count = args
    stats["products"] += 1
    tables = [(ctypes.c_size_t * count).from_address(p) for p in (a_table, b_table, c_table)]
    for a, b, c in zip(*tables):
        _gemm((dtype, dtype), *head, a, lda, b, ldb, beta, c, ldc)


def install():
    from cupy_backends.cuda import libs

    module = types.ModuleType(f"{libs.__name__}.cublas")
    vars(module).update(
        CONSTANTS,
        create=returning(1),
        destroy=returning(None),
        setMathMode=returning(None),
        gemmEx=_gemm_ex,
        gemmStridedBatchedEx=_gemm_strided,
        sgemmBatched=functools.partial(_gemm_batched, DTYPES[0]),
        dgemmBatched=functools.partial(_gemm_batched, DTYPES[1]),
    )
    # A handle may be destroyed while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(module.destroy))
    sys.modules[module.__name__] = libs.cublas = module
