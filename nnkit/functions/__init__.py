"""Differentiable functions. Each takes Variables or arrays, and returns Variables."""

from nnkit.functions import _operators  # noqa: F401
from nnkit.functions.activation import log_softmax, relu, softmax
from nnkit.functions.arithmetic import absolute, add
from nnkit.functions.array import broadcast_to, cast, copy, get_item, reshape, sum_to, transpose
from nnkit.functions.columns import im2col
from nnkit.functions.convolution import (
    convolution_1d,
    convolution_2d,
    convolution_3d,
    convolution_nd,
    deconvolution_1d,
    deconvolution_2d,
    deconvolution_3d,
    deconvolution_nd,
)
from nnkit.functions.exponential import exp, log, rsqrt, sqrt
from nnkit.functions.linear_algebra import linear, matmul
from nnkit.functions.loss import accuracy, softmax_cross_entropy
from nnkit.functions.noise import dropout
from nnkit.functions.normalization import batch_normalization, fixed_batch_normalization
from nnkit.functions.pooling import (
    average_pooling_1d,
    average_pooling_2d,
    average_pooling_3d,
    average_pooling_nd,
    max_pooling_1d,
    max_pooling_2d,
    max_pooling_3d,
    max_pooling_nd,
)
from nnkit.functions.reduction import average, mean, sum

__all__ = [
    "absolute",
    "accuracy",
    "add",
    "average",
    "average_pooling_1d",
    "average_pooling_2d",
    "average_pooling_3d",
    "average_pooling_nd",
    "batch_normalization",
    "broadcast_to",
    "cast",
    "convolution_1d",
    "convolution_2d",
    "convolution_3d",
    "convolution_nd",
    "copy",
    "deconvolution_1d",
    "deconvolution_2d",
    "deconvolution_3d",
    "deconvolution_nd",
    "dropout",
    "exp",
    "fixed_batch_normalization",
    "get_item",
    "im2col",
    "linear",
    "log",
    "log_softmax",
    "matmul",
    "max_pooling_1d",
    "max_pooling_2d",
    "max_pooling_3d",
    "max_pooling_nd",
    "mean",
    "relu",
    "reshape",
    "rsqrt",
    "softmax",
    "softmax_cross_entropy",
    "sqrt",
    "sum",
    "sum_to",
    "transpose",
]
