"""Unfolding an image into the patches that a window sees."""

from nnkit import _kernels
from nnkit._kernels.window import Sizes, Window
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._op import (
    Arrays,
    Gradients,
    Indexes,
    Operand,
    Variables,
    floating,
    spatial_rank,
)
from nnkit.functions.array import reshape

__all__ = ["im2col"]


class Im2Col(FunctionNode):
    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.im2col(inputs[0], self.window, 0.0),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Col2Im(self.window).apply(grads)


class Col2Im(FunctionNode):
    def __init__(self, window: Window) -> None:
        self.window = window

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.col2im(inputs[0], self.window),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Im2Col(self.window).apply(grads)


def im2col(
    x: Operand,
    ksize: Sizes,
    stride: Sizes = 1,
    pad: Sizes = 0,
    cover_all: bool = False,
    dilate: Sizes = 1,
) -> Variable:
    """Gathers each patch that ``convolution_2d`` would see into the channels of one pixel.

    (N, C, H, W) -> (N, C * kh * kw, out_h, out_w), with zeros for padding.

    >>> F.im2col(np.ones((8, 3, 5, 5)), 2).shape
    (8, 12, 4, 4)
    """
    x = floating("im2col", "x", x)
    spatial_rank("im2col", x.shape, 2)
    window = Window.over("im2col", x.shape[2:], ksize, stride, pad, dilate, cover_all)
    (columns,) = Im2Col(window).apply((x,))
    return reshape(columns, (x.shape[0], x.shape[1] * window.taps, *window.out_size))
