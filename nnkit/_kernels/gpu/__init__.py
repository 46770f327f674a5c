"""The GPU versions of the kernels, on CuPy. The arrays' device must be the current one.

The design is Chainer's: ``ElementwiseKernel``s with one thread for each output element, and
convolution as im2col and a matrix product. ``cuda_source`` explains the notation of the kernels.
``add``, ``reshape`` and ``matmul`` run their references, which are CuPy calls already.
"""

from nnkit._kernels.gpu import (
    columns,
    convolution,
    loss,
    map,
    normalization,
    pointwise,
    pooling,
    recurrent,
    reduction,
    scatter,
    update,
)
