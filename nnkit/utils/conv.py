"""The sizes that convolution and pooling give."""

from nnkit._base.numbers import flag, real
from nnkit._kernels.window import input_length, output_length

__all__ = ["get_conv_outsize", "get_deconv_outsize"]


def get_conv_outsize(size: int, k: int, s: int, p: int, cover_all: bool = False, d: int = 1) -> int:
    """Returns the length of an axis of ``size`` after a convolution or pooling.

    ``k``, ``s``, ``p`` and ``d`` are the window's size, stride, padding and dilation, and
    ``cover_all`` rounds up. The result is zero or less if the window does not fit.

    >>> nnkit.utils.get_conv_outsize(32, k=3, s=2, p=1)
    16
    """
    _check_window("get_conv_outsize", k, s, p, d)
    return output_length(size, k, s, p, flag("get_conv_outsize", "cover_all", cover_all), d)


def get_deconv_outsize(
    size: int, k: int, s: int, p: int, cover_all: bool = False, d: int = 1
) -> int:
    """Returns the length of an axis of ``size`` after a deconvolution or unpooling.

    It is the shortest one that ``get_conv_outsize`` turns into ``size``.

    >>> nnkit.utils.get_deconv_outsize(16, k=3, s=2, p=1)
    31
    """
    _check_window("get_deconv_outsize", k, s, p, d)
    return input_length(size, k, s, p, flag("get_deconv_outsize", "cover_all", cover_all), d)


def _check_window(op: str, k: int, s: int, p: int, d: int) -> None:
    for name, value, least in ("k", k, 1), ("s", s, 1), ("p", p, 0), ("d", d, 1):
        real(op, name, value, minimum=least)
