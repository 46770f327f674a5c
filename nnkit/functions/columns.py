"""Unfolding an image into the patches that a window sees, and folding them back."""

from nnkit import _kernels
from nnkit._kernels.window import Sizes, Window
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating
from nnkit.functions._images import spatial_rank
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions.array import reshape

__all__ = ["col2im", "im2col"]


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


def col2im(
    x: Operand,
    ksize: Sizes,
    stride: Sizes = 1,
    pad: Sizes = 0,
    cover_all: bool = False,
    dilate: Sizes = 1,
    outsize: Sizes | None = None,
) -> Variable:
    """Puts the patches of ``im2col`` back in their places, and adds them where they overlap.

    (N, C * kh * kw, out_h, out_w) -> (N, C, H, W). With a stride, several sizes (H, W) give as
    many patches: ``outsize`` chooses one, and the default is the smallest.

    >>> F.col2im(np.ones((1, 2, 1, 2)), (1, 2)).array.tolist()
    [[[[1.0, 2.0, 1.0]]]]
    """
    x = floating("col2im", "x", x)
    spatial_rank("col2im", x.shape, 2)
    window = Window.producing("col2im", x.shape[2:], ksize, stride, pad, dilate, outsize, cover_all)
    channels, rest = divmod(x.shape[1], window.taps)
    if rest:
        raise ValueError(
            f"col2im: x has shape {x.shape}, but for a window of size {window.ksize} axis 1 must "
            f"be a multiple of {window.taps}. Pass the ksize that im2col had."
        )
    columns = reshape(x, (x.shape[0], channels, *window.ksize, *window.out_size))
    return Col2Im(window).apply((columns,))[0]
