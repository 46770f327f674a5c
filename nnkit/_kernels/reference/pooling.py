"""Pooling between ``x``, (N, C, *in_size), and ``y``, (N, C, *out_size).

``taps`` has the shape of ``y`` and the dtype ``tap_dtype(window)``.
It holds, for each window, the flat index of one of its elements.
"""

import numpy as np

from nnkit._base.arrays import Array, array_module, widen
from nnkit._kernels.reference.columns import column_shape, fold, unfold
from nnkit._kernels.registry import kernel
from nnkit._kernels.window import Window


def tap_dtype(window: Window) -> np.dtype:
    """The dtype of ``taps``, which backward keeps alive: a byte wherever that is enough."""
    return np.dtype(np.uint8 if window.taps <= 256 else np.int32)


def _elements(x: Array, window: Window, fill: float) -> Array:
    """(N, C, elements of a window, *out_size)."""
    return unfold(x, window, fill).reshape(*x.shape[:2], window.taps, *window.out_size)


def _is_chosen(taps: Array, window: Window) -> Array:
    every_tap = array_module(taps).arange(window.taps).reshape(-1, *[1] * window.rank)
    return taps[:, :, None] == every_tap


@kernel
def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    """Returns ``y`` and ``taps``. The first NaN wins, else the first maximum; never padding."""
    xp = array_module(x)
    elements = _elements(x, window, -np.inf)
    y = elements.max(axis=2)
    is_input = _elements(xp.ones((1, 1, *window.in_size), x.dtype), window, 0) > 0
    wins = ((elements == y[:, :, None]) & is_input) | xp.isnan(elements)
    return y, wins.argmax(axis=2).astype(tap_dtype(window))


@kernel
def pool_scatter(y: Array, taps: Array, window: Window) -> Array:
    """Adds each value of ``y`` to the element that ``taps`` names: max pooling's gradient."""
    elements = array_module(y).where(_is_chosen(taps, window), y[:, :, None], y.dtype.type(0))
    return fold(elements.reshape(column_shape(y, window)), window)


@kernel
def pool_gather(x: Array, taps: Array, window: Window) -> Array:
    """Reads the element that ``taps`` names from each window: the adjoint of ``pool_scatter``."""
    elements = array_module(x).where(
        _is_chosen(taps, window), _elements(x, window, 0), x.dtype.type(0)
    )
    return elements.sum(axis=2)


@kernel
def sum_pool(x: Array, window: Window, scale: float) -> Array:
    """Returns each window's sum times ``scale``, which is 1 / taps for average pooling."""
    return (_elements(widen(x), window, 0).sum(axis=2) * scale).astype(x.dtype)


@kernel
def sum_unpool(y: Array, window: Window, scale: float) -> Array:
    """Adds ``y * scale`` to every element of its window: the adjoint of ``sum_pool``."""
    shared = (widen(y) * scale).reshape(*y.shape[:2], *[1] * window.rank, *window.out_size)
    elements = array_module(y).broadcast_to(shared, column_shape(y, window))
    return fold(elements, window).astype(y.dtype)
