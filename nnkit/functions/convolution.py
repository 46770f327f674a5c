"""Convolution and deconvolution, in any number of dimensions.

Three ops close under differentiation: the gradients of each are made of the other two.
"""

from collections.abc import Sequence
from typing import Any

from nnkit import _kernels
from nnkit._base.arrays import Array, Shape
from nnkit._base.configuration import config
from nnkit._base.numbers import integer
from nnkit._kernels import background
from nnkit._kernels.fusion import Layer
from nnkit._kernels.window import Padding, Sizes, Window
from nnkit.core.background import in_background, may_run_beside
from nnkit.core.deferral import Deferred, defer_layer, forced
from nnkit.core.fused_readers import as_clipped_norm
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import matching
from nnkit.functions._channels import bias_gradient
from nnkit.functions._images import layout_advice
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Product, Variables, gradient_by
from nnkit.functions._shapes import memoized
from nnkit.functions.array import reshape, transpose

__all__ = [
    "convolution_1d",
    "convolution_2d",
    "convolution_3d",
    "convolution_nd",
    "deconvolution_1d",
    "deconvolution_2d",
    "deconvolution_3d",
    "deconvolution_nd",
    "depthwise_convolution_2d",
    "dilated_convolution_2d",
]

OutSize = int | Sequence[int | None] | None


class ConvolutionPass(Product):
    def __init__(self, window: Window, groups: int) -> None:
        self.window, self.groups = window, groups

    def run(self, op: type["ConvolutionPass"], first: Variable, second: Variable) -> Variable:
        """Applies another pass of the same convolution."""
        return gradient_by(op(self.window, self.groups), first, second)

    def norm_before(self, x: Any, W_shape: Shape) -> tuple[Array, Any] | None:
        """If the kernels can compute a deferred input as they read it, returns its parts."""
        if self.groups == 1 or type(x) is not Deferred or x.known() is not None:
            return None
        suits = _kernels.takes_norm(self.window, len(x), W_shape, self.groups)
        return as_clipped_norm(x) if suits else None

    def weight_gradient(self, x: Variable, gy: Variable) -> Any:
        """Returns it, or the work that will give it."""
        if config.enable_backprop:
            return self.run(ConvolutionGradWeight, x, gy)
        image, norm = self.norm_before(x._form, self.inputs[1].shape) or (x._array, None)
        operands = image, gy._array, self.window, self.groups
        if may_run_beside() and (work := background.conv_grad_weight(*operands, norm)):
            return work
        if norm is None:
            return wrap(_kernels.conv_grad_weight(*operands))
        return wrap(_kernels.conv_grad_weight_of_norm(*operands, norm))

    def layer_gradients(self, indexes: Indexes, g: Variable, transposed: bool) -> Gradients:
        """``backward`` of a convolution or a deconvolution.

        The weights go first, so a recomputed input is gone before its gradient takes room, and the
        next op finds that in cache. With threads to spare they go last, and fill idle time.
        """
        (x, W), gx, gW = self.factors(), None, None
        gb = bias_gradient(g) if 2 in indexes else None
        if 1 in indexes:
            gW = self.weight_gradient(g, x) if transposed else self.weight_gradient(x, g)
            del x
        if 0 in indexes:
            gx = self.run(Convolution if transposed else Deconvolution, g, W)
        if type(gW) is background.Work:
            gW = wrap(in_background(gW, g.dtype))
        return (gx, gW, gb)[: len(self.inputs)]


class Convolution(ConvolutionPass):
    """(x, W[, b]) -> y."""

    def _defer(self, inputs: list) -> Any:
        if self._takes_deferred and (found := as_clipped_norm(inputs[0])):
            W, b = forced(inputs[1]), forced(inputs[2]) if len(inputs) == 3 else None
            return _kernels.conv_of_norm(*found, W, b, self.window)
        if len(inputs) == 2 and config.train:  # a norm follows, which needs all of the result
            return None
        shape = (len(inputs[0]), len(inputs[1]), *self.window.out_size)
        return defer_layer(Layer(shape, self.window, self.groups, config.winograd), inputs)

    def forward(self, inputs: Arrays) -> Arrays:
        b = inputs[2] if len(inputs) == 3 else None
        return (_kernels.conv_forward(inputs[0], inputs[1], b, self.window, self.groups),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return self.layer_gradients(indexes, grads[0], False)


class Deconvolution(ConvolutionPass):
    """(gy, W[, b]) -> the gradient of x."""

    def forward(self, inputs: Arrays) -> Arrays:
        b = inputs[2] if len(inputs) == 3 else None
        return (_kernels.conv_grad_input(inputs[0], inputs[1], b, self.window, self.groups),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return self.layer_gradients(indexes, grads[0], True)


class ConvolutionGradWeight(ConvolutionPass):
    """(x, gy) -> the gradient of W."""

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.conv_grad_weight(inputs[0], inputs[1], self.window, self.groups),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (x, gy), (g,) = self.factors(), grads
        gx = self.run(Deconvolution, gy, g) if 0 in indexes else None
        return gx, self.run(Convolution, x, g) if 1 in indexes else None


def _check_shapes(
    op: str, rank: int | None, shapes: tuple[Shape, ...], groups: int, transposed: bool
) -> int:
    """Checks the shapes of x, W and any b against each other, and returns ``groups``."""
    x, W, *b = shapes
    groups = integer(op, "groups", groups, minimum=1)
    rank = rank or max(len(W) - 2, 1)
    if len(W) != rank + 2 or 0 in W or W[0] % groups:
        layout = "in_channels, out_channels" if transposed else "out_channels, in_channels"
        raise ValueError(
            f"{op}: W must have shape ({layout} / groups) and then {rank} window sizes, none of "
            f"them 0 and the first divisible by groups={groups}, got {W} for x of shape {x}."
        )
    in_channels, out_channels = (W[0], W[1] * groups) if transposed else (W[1] * groups, W[0])
    if len(x) != len(W) or x[1] != in_channels:
        raise ValueError(
            f"{op}: x has shape {x}, but W of shape {W} with groups={groups} needs a batch axis, "
            f"{in_channels} channels and {rank} spatial axes. {layout_advice(x, rank, in_channels)}"
        )
    if b and b[0] != (out_channels,):
        raise ValueError(
            f"{op}: b has shape {b[0]}, but W of shape {W} with groups={groups} needs "
            f"({out_channels},). Give one bias for each output channel."
        )
    return groups


@memoized
def convolution_geometry(
    op: str,
    rank: int | None,
    shapes: tuple[Shape, ...],
    stride: Sizes,
    pad: Padding,
    cover_all: bool,
    dilate: Sizes,
    groups: int,
) -> tuple[Window, int]:
    groups = _check_shapes(op, rank, shapes, groups, transposed=False)
    return Window.over(op, shapes[0][2:], shapes[1][2:], stride, pad, dilate, cover_all), groups


@memoized
def _deconvolution_geometry(
    op: str,
    rank: int | None,
    shapes: tuple[Shape, ...],
    stride: Sizes,
    pad: Padding,
    outsize: Any,
    dilate: Sizes,
    groups: int,
) -> tuple[Window, int]:
    groups = _check_shapes(op, rank, shapes, groups, transposed=True)
    return backward_window(op, shapes[0][2:], shapes[1][2:], stride, pad, dilate, outsize), groups


def backward_window(
    op: str,
    size: Shape,
    ksize: Sizes,
    stride: Sizes,
    pad: Padding,
    dilate: Sizes,
    outsize: Any,
    cover_all: bool = False,
) -> Window:
    """``Window.producing``, for an ``outsize`` that may leave some axes to their default."""
    sizes = op, size, ksize, stride, pad, dilate
    if isinstance(outsize, tuple | list) and len(outsize) == len(size) and None in outsize:
        default = Window.producing(*sizes, None, cover_all).in_size
        outsize = [shortest if n is None else n for n, shortest in zip(outsize, default)]
    return Window.producing(*sizes, outsize, cover_all)


def convolve(
    op: str, rank: int | None, x: Operand, W: Operand, b: Operand, *sizes: Any
) -> Variable:
    inputs = matching(op, x, W, b)
    shapes = tuple([v._form.shape for v in inputs])
    convolution = Convolution(*convolution_geometry(op, rank, shapes, *sizes))
    if convolution.norm_before(inputs[0]._form, shapes[1]):
        convolution._takes_deferred = True
    return convolution.apply(inputs)[0]


def deconvolve(
    op: str, rank: int | None, x: Operand, W: Operand, b: Operand, *sizes: Any
) -> Variable:
    inputs = matching(op, x, W, b)
    geometry = _deconvolution_geometry(op, rank, tuple([v._array.shape for v in inputs]), *sizes)
    return Deconvolution(*geometry).apply(inputs)[0]


def convolution_nd(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Padding = 0,
    cover_all: bool = False,
    dilate: Sizes = 1,
    groups: int = 1,
) -> Variable:
    """Slides filters over a batch of images with any number of spatial axes.

    ``y[n, k, o] = b[k] + sum(W[k, c, t] * x[n, c, o * stride + t * dilate - pad])`` over the
    channels ``c`` and the window's elements ``t``, with zeros outside ``x``.

    Args:
        x: (N, C, *size).
        W: (K, C / groups, *ksize).
        b: (K,), or None.
        stride: The step between positions. Like ``pad`` and ``dilate``, it is one integer or
            one for each spatial axis.
        pad: How many zeros to add on each side. "same" adds what makes ``out`` equal
            ``ceil(size / stride)``, with an odd one at the end, as TensorFlow does.
        cover_all: Whether to round the output size up, so that every input element is reached.
        dilate: The step between the window's elements.
        groups: Into how many independent convolutions the channels are split.

    Returns:
        (N, K, *out), where ``out = (size + 2 * pad - dilate * (ksize - 1) - 1) // stride + 1``.

    >>> F.convolution_nd(np.ones((8, 3, 32, 32)), np.ones((16, 3, 3, 3)), stride=2, pad=1).shape
    (8, 16, 16, 16)
    """
    return convolve("convolution_nd", None, x, W, b, stride, pad, cover_all, dilate, groups)


def convolution_1d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Padding = 0,
    cover_all: bool = False,
    dilate: Sizes = 1,
    groups: int = 1,
) -> Variable:
    """``convolution_nd`` for ``x`` of shape (N, C, L)."""
    return convolve("convolution_1d", 1, x, W, b, stride, pad, cover_all, dilate, groups)


def convolution_2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Padding = 0,
    cover_all: bool = False,
    dilate: Sizes = 1,
    groups: int = 1,
) -> Variable:
    """``convolution_nd`` for ``x`` of shape (N, C, H, W)."""
    return convolve("convolution_2d", 2, x, W, b, stride, pad, cover_all, dilate, groups)


def convolution_3d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Padding = 0,
    cover_all: bool = False,
    dilate: Sizes = 1,
    groups: int = 1,
) -> Variable:
    """``convolution_nd`` for ``x`` of shape (N, C, D, H, W)."""
    return convolve("convolution_3d", 3, x, W, b, stride, pad, cover_all, dilate, groups)


def dilated_convolution_2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Padding = 0,
    dilate: Sizes = 1,
    cover_all: bool = False,
) -> Variable:
    """``convolution_2d`` with ``dilate`` before ``cover_all``: (N, C, H, W) -> (N, K, *out)."""
    return convolve("dilated_convolution_2d", 2, x, W, b, stride, pad, cover_all, dilate, 1)


def depthwise_convolution_2d(
    x: Operand, W: Operand, b: Operand | None = None, stride: Sizes = 1, pad: Padding = 0
) -> Variable:
    """Slides ``M`` filters over each channel alone: ``convolution_2d`` with a group per channel.

    Args:
        x: (N, C, H, W).
        W: (M, C, kh, kw). Filter ``W[m, c]`` makes output channel ``c * M + m``.
        b: (C * M,), or None.

    Returns:
        (N, C * M, out_h, out_w).

    >>> F.depthwise_convolution_2d(np.ones((8, 3, 5, 5)), np.ones((2, 3, 3, 3))).shape
    (8, 6, 3, 3)
    """
    op = "depthwise_convolution_2d"
    x, W, *_ = matching(op, x, W, b)
    if W.ndim != 4 or 0 in W.shape:
        raise ValueError(
            f"{op}: W must have shape (channel_multiplier, in_channels, kh, kw), none of them 0, "
            f"got {W.shape} for x of shape {x.shape}."
        )
    multiplier, channels, *ksize = W.shape
    if x.ndim != 4 or x.shape[1] != channels:
        raise ValueError(
            f"{op}: x has shape {x.shape}, but W of shape {W.shape} needs a batch axis, "
            f"{channels} channels and 2 spatial axes. {layout_advice(x.shape, 2, channels)}"
        )
    filters = reshape(transpose(W, (1, 0, 2, 3)), (channels * multiplier, 1, *ksize))
    return convolve(op, 2, x, filters, b, stride, pad, False, 1, channels)


def deconvolution_nd(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Padding = 0,
    outsize: OutSize = None,
    dilate: Sizes = 1,
    groups: int = 1,
) -> Variable:
    """Runs a convolution backwards: each input element adds a scaled filter to the output.

    This transposed convolution is the gradient of ``convolution_nd`` with respect to its input,
    and ``stride``, ``pad``, ``dilate`` and ``groups`` are that convolution's.

    Args:
        x: (N, C, *size).
        W: (C, K / groups, *ksize).
        b: (K,), or None.
        outsize: The output's spatial size, since a stride maps several sizes to one. By default
            it is ``stride * (size - 1) + dilate * (ksize - 1) + 1 - 2 * pad``, or
            ``stride * size`` with ``pad="same"``.

    Returns:
        (N, K, *outsize).

    >>> F.deconvolution_nd(np.ones((8, 6, 4, 4)), np.ones((6, 3, 4, 4)), stride=2, pad=1).shape
    (8, 3, 8, 8)
    """
    return deconvolve("deconvolution_nd", None, x, W, b, stride, pad, outsize, dilate, groups)


def deconvolution_1d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Padding = 0,
    outsize: OutSize = None,
    dilate: Sizes = 1,
    groups: int = 1,
) -> Variable:
    """``deconvolution_nd`` for ``x`` of shape (N, C, L)."""
    return deconvolve("deconvolution_1d", 1, x, W, b, stride, pad, outsize, dilate, groups)


def deconvolution_2d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Padding = 0,
    outsize: OutSize = None,
    dilate: Sizes = 1,
    groups: int = 1,
) -> Variable:
    """``deconvolution_nd`` for ``x`` of shape (N, C, H, W)."""
    return deconvolve("deconvolution_2d", 2, x, W, b, stride, pad, outsize, dilate, groups)


def deconvolution_3d(
    x: Operand,
    W: Operand,
    b: Operand | None = None,
    stride: Sizes = 1,
    pad: Padding = 0,
    outsize: OutSize = None,
    dilate: Sizes = 1,
    groups: int = 1,
) -> Variable:
    """``deconvolution_nd`` for ``x`` of shape (N, C, D, H, W)."""
    return deconvolve("deconvolution_3d", 3, x, W, b, stride, pad, outsize, dilate, groups)
