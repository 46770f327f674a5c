"""Small things: a bare parameter as a link, `mul`, dropconnect, and unshared filters."""

from typing import Any

from nnkit import core
from nnkit import functions as F
from nnkit._base.arrays import Array, Shape
from nnkit._kernels.window import Sizes, per_axis
from nnkit.compat._functions.noise import simplified_dropconnect
from nnkit.compat._registry import ADDED, provides
from nnkit.functions._arguments import matching, variable
from nnkit.functions._images import spatial_rank
from nnkit.functions._op import Operand
from nnkit.functions.linear_algebra import split_batch
from nnkit.links._inferring import inferring
from nnkit.links._weighted import WeightedLink


@provides("links.Parameter", "functions.Parameter")
class Parameter(core.Link):
    """Holds ``array`` as ``W``, and returns it when called."""

    def __init__(self, array: Array) -> None:
        super().__init__()
        with self.init_scope():
            self.W = core.Parameter(array)

    def forward(self, volatile: Any = "off") -> core.Variable:
        return F.identity(self.W)


@provides("links.SimplifiedDropconnect")
class SimplifiedDropconnect(WeightedLink):
    """A linear layer that drops the share ``ratio`` of its weights, (out_size, in_size)."""

    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        ratio: float = 0.5,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        shape = None if in_size is None else (out_size, in_size)
        super().__init__(out_size, nobias, initialW, initial_bias, shape)
        self.out_size, self.ratio = out_size, ratio

    def _initialize_params(self, in_size: int) -> None:
        self.W.initialize((self.out_size, in_size))

    def forward(
        self, x: Operand, train: bool = True, mask: Any = None, use_batchwise_mask: bool = True
    ) -> core.Variable:
        """(N, ...) -> (N, out_size). A ``mask`` has the shape of ``W``, or one for each sample."""
        op = type(self).__name__
        if mask is not None and "mask" not in vars(self):
            self.add_persistent("mask", core.as_array(mask))  # Chainer's files hold the first one
        _, features = split_batch(op, variable(op, "x", x).shape, 1)
        with inferring([(self.W, (self.out_size, features))]):
            return simplified_dropconnect(
                x, self.W, self.b, self.ratio, train, mask, use_batchwise_mask
            )


@provides("links.LocalConvolution2D")
class LocalConvolution2D(WeightedLink):
    """``local_convolution_2d`` with its own filters and bias, for images of ``in_size``."""

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        in_size: Sizes | None = None,
        ksize: Any = None,
        stride: Sizes = 1,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__(None, nobias, initialW, initial_bias)
        op = type(self).__name__
        self.out_channels, self.ksize, self.nobias = out_channels, ksize, nobias
        self.stride = per_axis(op, "stride", stride, 2, 1)
        if in_channels is not None and in_size is not None:
            for param, shape in self._shapes(in_channels, *per_axis(op, "in_size", in_size, 2, 1)):
                param.initialize(shape)

    def _shapes(self, channels: int, *size: int) -> list[tuple[core.Parameter, Shape]]:
        ksize = per_axis(type(self).__name__, "ksize", self.ksize, 2, 1)
        out = self.out_channels, *((n - k) // s + 1 for n, k, s in zip(size, ksize, self.stride))
        return [(self.W, (*out, channels, *ksize)), *([] if self.b is None else [(self.b, out)])]

    def forward(self, x: Operand) -> core.Variable:
        """(N, in_channels, H, W) -> (N, out_channels, out_h, out_w)."""
        shape = variable(type(self).__name__, "x", x).shape
        spatial_rank(type(self).__name__, shape, 2)
        with inferring(self._shapes(*shape[1:])):
            # Under this name it also takes mixed dtypes.
            return ADDED["functions.local_convolution_2d"](x, self.W, self.b, self.stride)


@provides("functions.local_convolution_2d")
def local_convolution_2d(
    x: Operand, W: Operand, b: Operand | None = None, stride: Sizes = 1
) -> core.Variable:
    """(N, C, H, W) -> (N, K, h, w), with filters (K, h, w, C, kh, kw) and a bias (K, h, w)."""
    x, W, *bias = matching("local_convolution_2d", x, W, b)
    columns = F.im2col(x, W.shape[4:], stride) if W.ndim == 6 else None
    if columns is None or (*columns.shape[2:], x.shape[1]) != W.shape[1:4]:
        raise ValueError(
            f"local_convolution_2d: W must be (K, out_h, out_w, C, kh, kw), but {W.shape} does "
            f"not suit x of shape {x.shape} with stride {stride}."
        )
    if bias and bias[0].shape != W.shape[:3]:
        raise ValueError(f"local_convolution_2d: b must be {W.shape[:3]}, got {bias[0].shape}.")
    y = F.einsum("nchw,khwc->nkhw", columns, F.reshape(W, (*W.shape[:3], -1)))
    return y + bias[0] if bias else y


@provides("functions.math.basic_math.mul")
def mul(lhs: Operand, rhs: Any) -> core.Variable:
    """``lhs * rhs``."""
    return variable("mul", "lhs", lhs) * rhs
