"""The matrix product."""

import numpy as np

from nnkit._ext import gemm
from nnkit._kernels.cpu.layout import contiguous, native


@native()
def matmul(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    c = gemm.matmul(a, b, bias)
    if c is None:
        c = gemm.matmul(contiguous(a), contiguous(b), contiguous(bias))
    return c
