"""Pooling and its gradients."""

import functools
import math
import operator

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._ext import pooling, unpooling
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.clipped_norm import Factors
from nnkit._kernels.cpu.layout import (
    C_ORDER,
    CHANNELS_LAST,
    contiguous,
    in_order,
    native,
    new_image,
    sweep,
    up_to_rank_3,
)
from nnkit._kernels.cpu.map import program_of
from nnkit._kernels.cpu.reduction import scaled_sum
from nnkit._kernels.formula import multiply
from nnkit._kernels.reference.pooling import tap_dtype
from nnkit._kernels.window import Window

# A pass through memory costs about as much as so many more taps.
_SUM_PASS_TAPS, _MAX_PASS_TAPS = 16, 4
_MOST_SPREAD_TAPS = 64  # the stores to a larger window would be too many streams
_LEAST_TAPS_BY_ELEMENTS = 16  # testing fewer in vectors is quicker than following each id
_FEW_CHANNELS = 7
_LEAST_TILES = 16  # in a row, for vectors along it to pay


def _operands(source: np.ndarray, window: Window, backward: bool) -> tuple:
    """The sweep, the source and a new target."""
    target = new_image(source, source.shape[1], window.in_size if backward else window.out_size)
    return sweep(window, backward), in_order(source, CHANNELS_LAST), target


@native()
@up_to_rank_3
def max_pool(x: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
    inner, inner_taps = None, 1
    for factor in max_factors(window):
        forward, source, x = _operands(x, factor, False)
        taps = empty(x.shape, tap_dtype(window), CHANNELS_LAST)
        pooling.maximum(forward, source, x, taps, None, None, inner, inner_taps)
        inner, inner_taps = taps, inner_taps * factor.taps
    return x, taps


def pools_norm(window: Window) -> bool:
    """Tells whether it pays to normalize an element each time that a window reads it."""
    has_kernel = window.rank <= 3 and tap_dtype(window) == np.uint8
    return has_kernel and window.taps <= 4 * math.prod(window.stride)


def max_pool_of_norm(x: np.ndarray, norm: Factors, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """``max_pool`` of ``clipped_norm.forward``, which is never written out."""
    forward, x, y = _operands(x, window, False)
    taps = empty(y.shape, tap_dtype(window), CHANNELS_LAST)
    pooling.maximum(forward, x, y, taps, None, norm)
    return y, taps


@native()
@up_to_rank_3
def pool_scatter(y: np.ndarray, taps: np.ndarray, window: Window) -> np.ndarray:
    taps = in_order(taps, CHANNELS_LAST)
    if _goes_by_elements(window, y.shape[1]):
        x = new_image(y, y.shape[1], window.in_size)
        unpooling.scatter(window, in_order(y, CHANNELS_LAST), taps, x)
        return x
    if _tiles(window):
        return _spread(y, window, 1.0, taps)
    backward, y, x = _operands(y, window, True)
    pooling.move_chosen(backward, y, x, taps)
    return x


def _goes_by_elements(window: Window, channels: int) -> bool:
    if window.taps > math.prod(window.in_size) * 2**window.rank:  # mostly padding, and may be huge
        return False
    if channels <= _FEW_CHANNELS and window.stride[-1] > 1:  # so no pixels share a vector
        return True
    return window.taps >= _LEAST_TAPS_BY_ELEMENTS and not _tiles(window)


@native()
@up_to_rank_3
def pool_gather(x: np.ndarray, taps: np.ndarray, window: Window) -> np.ndarray:
    forward, x, y = _operands(x, window, False)
    pooling.move_chosen(forward, x, y, in_order(taps, CHANNELS_LAST))
    return y


@native()
@up_to_rank_3
def sum_pool(x: np.ndarray, window: Window, scale: float) -> np.ndarray:
    if x.shape[1] == 1 and (tiled := _as_tiles(window)):
        tiles = contiguous(x).reshape(len(x), *tiled)
        y = scaled_sum(tiles, tuple(range(2, tiles.ndim, 2)), scale)
        return y.reshape(len(x), 1, *window.out_size)
    return _sum(x, sum_factors(window), False, scale)


@native()
@up_to_rank_3
def sum_unpool(y: np.ndarray, window: Window, scale: float) -> np.ndarray:
    if y.shape[1] == 1 and (tiled := _as_tiles(window)):
        x = empty((len(y), *tiled), y.dtype, C_ORDER)
        values = y.reshape(len(y), *[1 if axis % 2 else n for axis, n in enumerate(tiled)])
        program_of(multiply).evaluate_into(x, (values, scale))
        return x.reshape(len(y), 1, *window.in_size)
    if _tiles(window):
        return _spread(y, window, scale, None)
    return _sum(y, sum_factors(window)[::-1], True, scale)


def _spread(y: np.ndarray, window: Window, scale: float, taps: np.ndarray | None) -> np.ndarray:
    x = new_image(y, y.shape[1], window.in_size)
    pooling.spread(sweep(window, False), in_order(y, CHANNELS_LAST), x, scale, taps)
    return x


@functools.lru_cache(maxsize=1024)
def _tiles(window: Window) -> bool:
    """Tells whether windows are small, and each element of the input lies in exactly one."""
    is_tiled = window.ksize == window.stride and max(window.dilate) == 1
    axes = zip(window.in_size, window.stride, window.pad, window.out_size)
    is_covered = all(0 <= pad <= count * step - size for size, step, pad, count in axes)
    return is_tiled and is_covered and window.taps <= _MOST_SPREAD_TAPS


@functools.lru_cache(maxsize=1024)
def _as_tiles(window: Window) -> Shape | None:
    """If many whole windows tile the image, returns its shape with each axis as (windows, taps).

    A sweep would take one channel a pixel at a time.
    """
    sizes = tuple(map(operator.mul, window.out_size, window.ksize))
    is_tiled = window.ksize == window.stride and sizes == window.in_size and not any(window.pad)
    if not is_tiled or max(window.dilate) > 1 or window.out_size[-1] < _LEAST_TILES:
        return None
    return sum(zip(window.out_size, window.ksize), ())


@functools.lru_cache(maxsize=1024)
def _factors(window: Window, order: tuple[int, ...], pass_taps: int) -> tuple[Window, ...]:
    """Returns windows that, in turn, pool as this one does: one for each axis, if that pays."""
    axes, sizes, factors = list(zip(*window)), list(window.in_size), []
    for axis in order:
        each = [axes[axis] if i == axis else (n, 1, 1, 0, 1, n) for i, n in enumerate(sizes)]
        factors.append(Window(*zip(*each)))
        sizes[axis] = window.out_size[axis]
    *apart, whole = [math.prod(w.out_size) * (w.taps + pass_taps) for w in (*factors, window)]
    return tuple(factors) if sum(apart) < whole else (window,)


def max_factors(window: Window) -> tuple[Window, ...]:
    """The last axis comes first, so that of equal elements the first in the window wins."""
    return _factors(window, tuple(range(window.rank))[::-1], _MAX_PASS_TAPS)


def sum_factors(window: Window) -> tuple[Window, ...]:
    return _factors(window, tuple(range(window.rank)), _SUM_PASS_TAPS)


def _sum(x: np.ndarray, windows: tuple[Window, ...], backward: bool, scale: float) -> np.ndarray:
    for window in windows:
        walk, source, x = _operands(x, window, backward)
        pooling.scaled_sum(walk, source, x, scale if window is windows[-1] else 1.0)
    return x
