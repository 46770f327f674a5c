"""Variations on the two-dimensional convolution layer."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from nnkit._base.arrays import Shape
from nnkit._base.numbers import integer, integers
from nnkit._kernels.window import Padding, Sizes, padding, per_axis
from nnkit.core import Chain, ChainList, Parameter, Variable
from nnkit.functions._arguments import variable
from nnkit.functions._images import spatial_rank
from nnkit.functions._op import Operand
from nnkit.functions.activation import relu
from nnkit.functions.convolution import depthwise_convolution_2d
from nnkit.functions.sampling import deformable_convolution_2d_sampler
from nnkit.links._inferring import inferring
from nnkit.links._weighted import WeightedLink
from nnkit.links.convolution import Convolution2D
from nnkit.links.normalization import initializer_or

__all__ = [
    "DeformableConvolution2D",
    "DepthwiseConvolution2D",
    "DilatedConvolution2D",
    "MLPConvolution2D",
]


class DilatedConvolution2D(Convolution2D):
    """``Convolution2D`` with ``dilate`` as its sixth argument: (N, C, H, W) -> (N, K, *out)."""

    def __init__(
        self,
        in_channels: int | None,
        out_channels: Sizes,
        ksize: Sizes | None = None,
        stride: Sizes = 1,
        pad: Padding = 0,
        dilate: Sizes = 1,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        sizes = in_channels, out_channels, ksize, stride, pad
        super().__init__(*sizes, nobias, initialW, initial_bias, dilate=dilate)


class DepthwiseConvolution2D(WeightedLink):
    """``F.depthwise_convolution_2d`` with its own filters and bias.

    ``channel_multiplier`` is the number of filters for each input channel. The other arguments
    are those of ``ConvolutionND``.

    Attributes:
        W: (channel_multiplier, in_channels, kh, kw).
        b: (in_channels * channel_multiplier,), or None.

    >>> L.DepthwiseConvolution2D(None, 2, 3)(np.ones((8, 3, 5, 5), np.float32)).shape
    (8, 6, 3, 3)
    """

    def __init__(
        self,
        in_channels: int | None,
        channel_multiplier: int,
        ksize: Sizes,
        stride: Sizes = 1,
        pad: Padding = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__(None, nobias, initialW, initial_bias)
        op = type(self).__name__
        self.channel_multiplier = integer(op, "channel_multiplier", channel_multiplier, minimum=1)
        self.ksize = per_axis(op, "ksize", ksize, 2, 1)
        self.stride = per_axis(op, "stride", stride, 2, 1)
        self.pad = padding(op, pad, 2)
        if in_channels is not None:
            for param, shape in self._shapes(integer(op, "in_channels", in_channels, minimum=1)):
                param.initialize(shape)

    def _shapes(self, channels: int) -> list[tuple[Parameter, Shape]]:
        weights = (self.W, (self.channel_multiplier, channels, *self.ksize))
        bias = [] if self.b is None else [(self.b, (channels * self.channel_multiplier,))]
        return [weights, *bias]

    def _can_infer(self, name: str, shape: Shape) -> bool:
        if name == "W":
            return len(shape) == 4 and shape == self._shapes(shape[1])[0][1]
        return name != "b" or self.W.array is None or shape == self._shapes(self.W.shape[1])[1][1]

    def forward(self, x: Operand) -> Variable:
        """(N, C, H, W) -> (N, C * channel_multiplier, out_h, out_w)."""
        shape = variable(type(self).__name__, "x", x).shape
        spatial_rank(type(self).__name__, shape, 2)
        with inferring(self._shapes(shape[1])):
            return depthwise_convolution_2d(x, self.W, self.b, self.stride, self.pad)


class DeformableSampler(Convolution2D):
    """The filters of a deformable convolution, which read the image where ``offset`` says."""

    def forward(self, x: Operand, offset: Operand) -> Variable:  # type: ignore[override]
        with inferring([(self.W, self._weight_shape(x.shape[1]))]):
            return deformable_convolution_2d_sampler(
                x, offset, self.W, self.b, self.stride, self.pad
            )


class DeformableConvolution2D(Chain):
    """A convolution that learns where to look: a second one computes its windows' offsets.

    The arguments are those of ``ConvolutionND``, with a prefix for those that the two do not
    share. The filters of ``deform_conv`` start at 0, unless ``deform_initialW`` is given.

    Attributes:
        offset_conv: The ``Convolution2D`` that computes the offsets.
        deform_conv: Holds ``W`` and ``b`` for ``F.deformable_convolution_2d_sampler``.

    >>> L.DeformableConvolution2D(3, 4, 3, pad=1)(np.ones((8, 3, 5, 5), np.float32)).shape
    (8, 4, 5, 5)
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        ksize: Sizes,
        stride: Sizes = 1,
        pad: Padding = 0,
        offset_nobias: bool = False,
        offset_initialW: Any = None,
        offset_initial_bias: Any = None,
        deform_nobias: bool = False,
        deform_initialW: Any = None,
        deform_initial_bias: Any = None,
    ) -> None:
        super().__init__()
        taps = math.prod(per_axis(type(self).__name__, "ksize", ksize, 2, 1))
        deform_initialW = initializer_or(deform_initialW, 0)
        offset = ksize, stride, pad, offset_nobias, offset_initialW, offset_initial_bias
        deform = ksize, stride, pad, deform_nobias, deform_initialW, deform_initial_bias
        with self.init_scope():
            self.offset_conv = Convolution2D(in_channels, 2 * taps, *offset)
            self.deform_conv = DeformableSampler(in_channels, out_channels, *deform)

    def forward(self, x: Operand) -> Variable:
        """(N, in_channels, H, W) -> (N, out_channels, out_h, out_w)."""
        return self.deform_conv(x, self.offset_conv(x))


class MLPConvolution2D(ChainList):
    """The block of Network in Network: a convolution, and then 1 x 1 convolutions.

    Args:
        out_channels: The output channels of each convolution.
        activation: Applied between the convolutions, but not after the last.
        conv_init: An initializer or number for all the filters.
        bias_init: The same for the biases.

    The other arguments are the first convolution's, as in ``ConvolutionND``.

    >>> L.MLPConvolution2D(3, (8, 8, 4), 3)(np.ones((2, 3, 5, 5), np.float32)).shape
    (2, 4, 3, 3)
    """

    def __init__(
        self,
        in_channels: Any,
        out_channels: Sequence[int] | Sizes,
        ksize: Sizes | None = None,
        stride: Sizes = 1,
        pad: Padding = 0,
        activation: Callable[[Variable], Variable] = relu,
        *,
        conv_init: Any = None,
        bias_init: Any = None,
    ) -> None:
        op = type(self).__name__
        if ksize is None:
            in_channels, out_channels, ksize = None, in_channels, out_channels
        widths = integers(op, "out_channels", out_channels)
        if not widths:
            raise ValueError(f"{op}: out_channels is empty. Give a size for each convolution.")
        initial = {"initialW": conv_init, "initial_bias": bias_init}
        super().__init__(
            Convolution2D(in_channels, widths[0], ksize, stride, pad, **initial),
            *[Convolution2D(a, b, 1, **initial) for a, b in itertools.pairwise(widths)],
        )
        self.activation = activation

    def forward(self, x: Operand) -> Variable:
        """(N, in_channels, H, W) -> (N, out_channels[-1], out_h, out_w)."""
        first, *others = self
        y = first(x)
        for layer in others:
            y = layer(self.activation(y))
        return y
