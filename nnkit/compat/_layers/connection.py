"""Small things: a bare parameter as a link, `mul`, and the convolution with unshared filters."""

from typing import Any

from nnkit import core
from nnkit import functions as F
from nnkit._base.arrays import Array
from nnkit._kernels.window import Sizes
from nnkit.compat._registry import provides
from nnkit.functions._arguments import matching, variable
from nnkit.functions._op import Operand


@provides("links.Parameter")
class Parameter(core.Link):
    """Holds ``array`` as ``W``, and returns it when called."""

    def __init__(self, array: Array) -> None:
        super().__init__()
        with self.init_scope():
            self.W = core.Parameter(array)

    def forward(self, volatile: Any = "off") -> core.Variable:
        return F.identity(self.W)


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
    y = F.einsum("nchw,khwc->nkhw", columns, F.reshape(W, (*W.shape[:3], -1)))
    return y + bias[0] if bias else y


@provides("functions.math.basic_math.mul")
def mul(lhs: Operand, rhs: Any) -> core.Variable:
    """``lhs * rhs``."""
    return variable("mul", "lhs", lhs) * rhs
