"""The matrix product."""

import numpy as np

from nnkit._ext import gemm
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import C_ORDER, contiguous, native


@native()
def matmul(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    c = empty(a.shape[:-1] + b.shape[-1:], a.dtype, C_ORDER)
    bias = contiguous(bias)
    if not gemm.matmul(a, b, bias, c):
        gemm.matmul(contiguous(a), contiguous(b), bias, c)
    return c
