"""Convolution and deconvolution layers, in any number of dimensions."""

import inspect
from typing import Any

from nnkit._base.arrays import Shape
from nnkit._base.numbers import integer
from nnkit._kernels.window import Padding, Sizes, padding, per_axis
from nnkit.core import Variable
from nnkit.functions._arguments import variable
from nnkit.functions._images import spatial_rank
from nnkit.functions._op import Operand
from nnkit.functions.convolution import OutSize, convolve, deconvolve
from nnkit.links._inferring import inferring
from nnkit.links._weighted import WeightedLink

__all__ = [
    "Convolution1D",
    "Convolution2D",
    "Convolution3D",
    "ConvolutionND",
    "Deconvolution1D",
    "Deconvolution2D",
    "Deconvolution3D",
    "DeconvolutionND",
]


class SlidingLayer(WeightedLink):
    """What the two kinds share. A subclass gives the shape of ``W`` and the function."""

    def __init__(
        self,
        ndim: int,
        in_channels: int | None,
        out_channels: Any,
        window: tuple[Sizes | None, Sizes, Padding, Sizes],
        groups: int,
        weights: tuple[bool, Any, Any],
    ) -> None:
        """``weights`` are the arguments of ``WeightedLink``, after the size."""
        op, (ksize, stride, pad, dilate) = type(self).__name__, window
        if ksize is None:
            in_channels, out_channels, ksize = None, in_channels, out_channels
        self.ndim = ndim = integer(op, "ndim", ndim, minimum=1)
        self.groups = integer(op, "groups", groups, minimum=1)
        self.in_channels = in_channels
        self.out_channels = self._grouped("out_channels", out_channels)
        self.ksize = per_axis(op, "ksize", ksize, ndim, 1)
        self.stride = per_axis(op, "stride", stride, ndim, 1)
        self.pad = padding(op, pad, ndim)
        self.dilate = per_axis(op, "dilate", dilate, ndim, 1)
        shape = None
        if in_channels is not None:
            shape = self._weight_shape(self._grouped("in_channels", in_channels))
        super().__init__(self.out_channels, *weights, shape)

    def _grouped(self, name: str, channels: Any) -> int:
        op = type(self).__name__
        channels = integer(op, name, channels, minimum=1)
        if channels % self.groups:
            raise ValueError(
                f"{op}: {name} is {channels}, which does not split into groups={self.groups}. "
                f"Use a multiple of {self.groups}."
            )
        return channels

    def forward(self, x: Operand) -> Variable:
        """(N, in_channels, *size) -> (N, out_channels, *out)."""
        op = type(self).__name__
        if self.W._array is not None:
            return self._slide(op, x)
        shape = variable(op, "x", x).shape
        spatial_rank(op, shape, self.ndim)
        channels = self._grouped(f"axis 1 of x, of shape {shape},", shape[1])
        with inferring([(self.W, self._weight_shape(channels))]):
            return self._slide(op, x)

    def _can_infer(self, name: str, shape: Shape) -> bool:
        channels = (size * factor for size in shape[:2] for factor in (1, self.groups))
        return name != "W" or any(shape == self._weight_shape(count) for count in channels)

    def _weight_shape(self, in_channels: int) -> Shape:
        raise NotImplementedError

    def _slide(self, op: str, x: Operand) -> Variable:
        raise NotImplementedError


class ConvolutionND(SlidingLayer):
    """A convolution layer: ``F.convolution_nd`` with its own filters and bias.

    Args:
        ndim: The number of spatial axes.
        in_channels: The input's channels, or None to take them from the first input. With
            ``ksize`` left out, this and the next argument are ``out_channels`` and ``ksize``.
        out_channels: The output's channels.
        ksize: The size of a filter: one integer, or one for each spatial axis.
        nobias: Whether to leave out the bias.
        initialW: An initializer, number or array. The default is ``LeCunNormal``.
        initial_bias: The same for the bias. The default is 0.

    The other arguments are the function's.

    Attributes:
        W: (out_channels, in_channels / groups, *ksize).
        b: (out_channels,), or None.
    """

    def __init__(
        self,
        ndim: int,
        in_channels: int | None,
        out_channels: Sizes,
        ksize: Sizes | None = None,
        stride: Sizes = 1,
        pad: Padding = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
        cover_all: bool = False,
        dilate: Sizes = 1,
        groups: int = 1,
    ) -> None:
        window, weights = (ksize, stride, pad, dilate), (nobias, initialW, initial_bias)
        super().__init__(ndim, in_channels, out_channels, window, groups, weights)
        self.cover_all = cover_all

    def _weight_shape(self, in_channels: int) -> Shape:
        return (self.out_channels, in_channels // self.groups, *self.ksize)

    def _slide(self, op: str, x: Operand) -> Variable:
        sizes = self.stride, self.pad, self.cover_all, self.dilate, self.groups
        return convolve(op, self.ndim, x, self.W, self.b, *sizes)


class DeconvolutionND(SlidingLayer):
    """A deconvolution layer: ``F.deconvolution_nd`` with its own filters and bias.

    ``outsize`` is the function's, and the other arguments are those of ``ConvolutionND``.

    Attributes:
        W: (in_channels, out_channels / groups, *ksize).
        b: (out_channels,), or None.
    """

    def __init__(
        self,
        ndim: int,
        in_channels: int | None,
        out_channels: Sizes,
        ksize: Sizes | None = None,
        stride: Sizes = 1,
        pad: Padding = 0,
        nobias: bool = False,
        outsize: OutSize = None,
        initialW: Any = None,
        initial_bias: Any = None,
        dilate: Sizes = 1,
        groups: int = 1,
    ) -> None:
        window, weights = (ksize, stride, pad, dilate), (nobias, initialW, initial_bias)
        super().__init__(ndim, in_channels, out_channels, window, groups, weights)
        self.outsize = outsize

    def _weight_shape(self, in_channels: int) -> Shape:
        return (in_channels, self.out_channels // self.groups, *self.ksize)

    def _slide(self, op: str, x: Operand) -> Variable:
        sizes = self.stride, self.pad, self.outsize, self.dilate, self.groups
        return deconvolve(op, self.ndim, x, self.W, self.b, *sizes)


def _init_with_ndim(base: type[SlidingLayer], ndim: int) -> Any:
    """Returns the ``__init__`` of ``base`` with ``ndim`` filled in, and a signature to match."""

    def __init__(self: SlidingLayer, *args: Any, **kwargs: Any) -> None:
        base.__init__(self, ndim, *args, **kwargs)

    signature = inspect.signature(base.__init__)
    others = [parameter for name, parameter in signature.parameters.items() if name != "ndim"]
    vars(__init__)["__signature__"] = signature.replace(parameters=others)
    return __init__


class Convolution1D(ConvolutionND):
    """``ConvolutionND`` for inputs of shape (N, C, L), without the argument ``ndim``."""

    __init__ = _init_with_ndim(ConvolutionND, 1)


class Convolution2D(ConvolutionND):
    """``ConvolutionND`` for inputs of shape (N, C, H, W), without the argument ``ndim``.

    >>> layer = L.Convolution2D(None, 16, 3, stride=2, pad=1)
    >>> layer(np.ones((8, 3, 32, 32), np.float32)).shape, layer.W.shape
    ((8, 16, 16, 16), (16, 3, 3, 3))
    """

    __init__ = _init_with_ndim(ConvolutionND, 2)


class Convolution3D(ConvolutionND):
    """``ConvolutionND`` for inputs of shape (N, C, D, H, W), without the argument ``ndim``."""

    __init__ = _init_with_ndim(ConvolutionND, 3)


class Deconvolution1D(DeconvolutionND):
    """``DeconvolutionND`` for inputs of shape (N, C, L), without the argument ``ndim``."""

    __init__ = _init_with_ndim(DeconvolutionND, 1)


class Deconvolution2D(DeconvolutionND):
    """``DeconvolutionND`` for inputs of shape (N, C, H, W), without the argument ``ndim``.

    >>> L.Deconvolution2D(6, 3, 4, stride=2, pad=1)(np.ones((8, 6, 4, 4), np.float32)).shape
    (8, 3, 8, 8)
    """

    __init__ = _init_with_ndim(DeconvolutionND, 2)


class Deconvolution3D(DeconvolutionND):
    """``DeconvolutionND`` for inputs of shape (N, C, D, H, W), without the argument ``ndim``."""

    __init__ = _init_with_ndim(DeconvolutionND, 3)
