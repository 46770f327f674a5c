"""The CPU versions of the kernels: layout, allocation and choice of algorithm."""

try:
    from nnkit._ext import runtime as _compiled
except ImportError as error:
    raise ImportError(
        "nnkit's compiled kernels are missing, or were built for another platform. In the "
        "source folder, run `make build` or `pip install .`; both need a C++ compiler."
    ) from error

from nnkit._kernels.cpu import (
    alignment,
    along,
    attention,
    columns,
    convolution,
    gather,
    isa,
    map,
    matmul,
    normalization,
    pointwise,
    pooling,
    recurrent,
    reduction,
    rotary,
    sample_normalization,
    sampling,
    softmax,
    threads,
    update,
)
