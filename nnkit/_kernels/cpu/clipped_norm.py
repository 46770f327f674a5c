"""Batch normalization's passes with a sum and a clip, such as ReLU, done in their registers.

With ``z = (x - center) * scale + shift``, the gradient counts only where ``low < z < high``. That
is found again from ``x``, so no mask is stored. The factors have C elements.
"""

from typing import TypeAlias

import numpy as np

from nnkit._ext import norm
from nnkit._ext.tensor import empty, memory_order
from nnkit._kernels.cpu.layout import CHANNELS_LAST, in_order

# The center, the scale, the shift, low and high.
Factors: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray, float, float]

_LEAST_CHANNELS = 8  # fewer would leave most of a vector idle in the layers that read a norm


def takes(x: np.ndarray) -> bool:
    """Tells whether an input lies as these kernels need it to."""
    return bool(memory_order(x) & CHANNELS_LAST) and x.shape[1] >= _LEAST_CHANNELS


def forward(
    x: np.ndarray,
    center: np.ndarray,
    scale: np.ndarray,
    shift: np.ndarray,
    residual: np.ndarray | None,
    low: float,
    high: float,
) -> np.ndarray:
    """Returns ``clip(z + residual, low, high)``."""
    y = empty(x.shape, x.dtype, CHANNELS_LAST)
    residual = None if residual is None else in_order(residual, CHANNELS_LAST)
    tail = None, None, residual, low, high
    norm.affine(x, center.ravel(), scale.ravel(), shift.ravel(), None, None, y, tail)
    return y


class Gradient:
    """``channel_grad_sums`` and ``batch_norm_grad`` for the gradient of a clipped result."""

    def __init__(self, scale: np.ndarray, shift: np.ndarray, low: float, high: float) -> None:
        # The kernels test for z <= high, which an infinite z must pass if there is no limit.
        below = high if high == np.inf else np.nextafter(scale.dtype.type(high), -np.inf)
        self.mask = scale, shift, None, low, float(below)

    def channel_grad_sums(self, x: np.ndarray, gy: np.ndarray, center: np.ndarray) -> tuple:
        sums = np.empty_like(center), np.empty_like(center)
        norm.grad_sums(x, in_order(gy, CHANNELS_LAST), center, *sums, self.mask)
        return sums

    def batch_norm_grad(
        self,
        x: np.ndarray,
        gy: np.ndarray,
        center: np.ndarray,
        x_scale: np.ndarray,
        shift: np.ndarray,
        gy_scale: np.ndarray,
        overwrite_gy: bool,
    ) -> np.ndarray:
        gy = in_order(gy, CHANNELS_LAST)
        gx = gy if overwrite_gy else empty(x.shape, x.dtype, CHANNELS_LAST)
        norm.affine(x, center, x_scale, shift, gy, gy_scale, gx, self.mask)
        return gx
