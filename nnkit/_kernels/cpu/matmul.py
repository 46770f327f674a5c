"""The matrix product."""

import numpy as np

from nnkit._ext import gemm
from nnkit._kernels.cpu.convolution import conv_forward
from nnkit._kernels.cpu.frozen import is_frozen
from nnkit._kernels.cpu.layout import contiguous, native
from nnkit._kernels.reference.matmul import as_convolution


@native()
def matmul(a: np.ndarray, b: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    if not b.flags.writeable and a.ndim == 2 and a.size and is_frozen(b):
        # The convolution's drivers can use weights that are packed already.
        x, W, window = as_convolution(a, b.T)
        return conv_forward(x, W, bias, window, 1)[0].T
    c = gemm.matmul(a, b, bias)
    if c is None:
        c = gemm.matmul(contiguous(a), contiguous(b), contiguous(bias))
    return c
