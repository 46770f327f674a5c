"""The GPU versions of the kernels, on CuPy. The arrays' device must be the current one.

Windows follow Chainer's design: ``ElementwiseKernel``s with one thread for each output element, and
convolution as im2col and a matrix product. ``cuda_source`` explains their notation. Maps, sums,
norms and softmax are texts for the one general kernel in ``lines``.
"""

from nnkit._kernels.gpu import (
    attention,
    bounds,
    columns,
    convolution,
    map,
    matmul,
    normalization,
    pointwise,
    pooling,
    recurrent,
    reduction,
    sample_normalization,
    scatter,
    softmax,
    update,
)
