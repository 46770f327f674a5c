"""The gradient of max pooling, which is masked and summed while it is still small.

A window's maximum is the element that gets its gradient, so the pooled result has a ReLU's mask.
"""

from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._kernels.window import Window
from nnkit.core.deferral import Deferred, Postponed
from nnkit.core.exposure import is_sealed


class _Scatter(Postponed):
    x: np.ndarray | None = None
    pooled: np.ndarray


def postponed_scatter(
    x: np.ndarray, pooled: np.ndarray, gy: np.ndarray, taps: np.ndarray, window: Window
) -> Deferred:
    """Returns the gradient of ``x``, for a backward pass that is neither recorded nor watched."""
    scatter = _Scatter(_kernels.pool_scatter, gy, taps, window)
    scatter.x, scatter.pooled = x, pooled
    return Deferred(scatter, x.shape, x.dtype)


def through_pooling(y: Any, gy: Any) -> Deferred | None:
    """Returns a ReLU's gradient, if ``gy`` is the postponed one of pooling its result ``y``."""
    if type(gy) is not Deferred or type(scatter := gy.formula) is not _Scatter:
        return None
    y = y.known() if type(y) is Deferred else y
    if y is None or y is not scatter.x or not (is_sealed(y) and is_sealed(scatter.pooled)):
        return None
    pooled_gy, *geometry = scatter.args
    masked = _kernels.relu_grad(scatter.pooled, pooled_gy)
    return Deferred(_Scatter(scatter.func, masked, *geometry), gy.shape, gy.dtype)


def before_scatter(gy: Deferred) -> np.ndarray | None:
    """Returns the pooled gradient that ``gy`` is yet to spread out, if any. It has the same sum."""
    return scatter.args[0] if type(scatter := gy.formula) is _Scatter else None
