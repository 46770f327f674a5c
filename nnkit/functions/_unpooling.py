"""The gradient of max pooling after a ReLU, which is masked while it is still small.

A window's maximum is the element that gets its gradient, so the pooled result has the ReLU's mask.
"""

from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._kernels.window import Window
from nnkit.core.deferral import Deferred, Postponed
from nnkit.core.exposure import is_sealed


class _Scatter(Postponed):
    x: np.ndarray
    pooled: np.ndarray


def postponed_scatter(
    x: np.ndarray, pooled: np.ndarray, gy: np.ndarray, taps: np.ndarray, window: Window
) -> Deferred:
    """Returns the gradient of ``x``, for a backward pass that is neither recorded nor watched."""
    scatter = _Scatter(_kernels.pool_scatter, gy, taps, window)
    scatter.x, scatter.pooled = x, pooled
    return Deferred(scatter, x.shape, x.dtype)


def through_pooling(y: Any, gy: Any) -> np.ndarray | None:
    """Returns a ReLU's gradient, if ``gy`` is the postponed one of pooling its result ``y``."""
    if type(gy) is not Deferred or type(scatter := gy.formula) is not _Scatter:
        return None
    y = y.known() if type(y) is Deferred else y
    if y is not scatter.x or not (is_sealed(y) and is_sealed(scatter.pooled)):
        return None
    pooled_gy, *geometry = scatter.args
    return _kernels.pool_scatter(_kernels.relu_grad(scatter.pooled, pooled_gy), *geometry)
