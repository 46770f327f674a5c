"""Pooling and its gradients. A gradient gathers, so that no two threads write to one element."""

from nnkit._base.arrays import Array
from nnkit._kernels.gpu import layout
from nnkit._kernels.gpu.cuda_source import Indexed
from nnkit._kernels.reference.pooling import tap_dtype
from nnkit._kernels.registry import override
from nnkit._kernels.window import Window

_MAX_POOL = Indexed(
    "max_pool",
    "raw T x",
    "T y, U chosen",
    """
    const I sample = COORDINATE(0), channel = COORDINATE(1);
    const I position$ = COORDINATE(2 + $);
    W best = 0;
    I best_tap = -1;
    FOR_EACH_ELEMENT_SEEN {
        const W value = at(x, sample, channel, element...);
        if (best_tap < 0 || value > best || (isnan(value) && !isnan(best))) {
            best = value;
            best_tap = 0;
            best_tap = best_tap * ksize$ + tap$;
        }
    }
    y = best;
    chosen = best_tap;
    """,
)

_POOL_SCATTER = Indexed(
    "pool_scatter",
    "raw T y, raw U chosen",
    "T x",
    """
    const I sample = COORDINATE(0), channel = COORDINATE(1);
    const I element$ = COORDINATE(2 + $);
    W total = 0;
    FOR_EACH_POSITION_SEEING {
        I flat_tap = 0;
        flat_tap = flat_tap * ksize$ + tap$;
        if (flat_tap == at(chosen, sample, channel, position...))
            total += at(y, sample, channel, position...);
    }
    x = total;
    """,
)

_POOL_GATHER = Indexed(
    "pool_gather",
    "raw T x, U chosen",
    "T y",
    """
    const I sample = COORDINATE(0), channel = COORDINATE(1);
    const I position$ = COORDINATE(2 + $);
    W value = 0;
    FOR_EACH_ELEMENT_SEEN {
        I flat_tap = 0;
        flat_tap = flat_tap * ksize$ + tap$;
        if (flat_tap == chosen) value = at(x, sample, channel, element...);
    }
    y = value;
    """,
)

_SUM_POOL = Indexed(
    "sum_pool",
    "raw T x, W scale",
    "T y",
    """
    const I sample = COORDINATE(0), channel = COORDINATE(1);
    const I position$ = COORDINATE(2 + $);
    W total = 0;
    FOR_EACH_ELEMENT_SEEN {
        total += at(x, sample, channel, element...);
    }
    y = total * scale;
    """,
)

_SUM_UNPOOL = Indexed(
    "sum_unpool",
    "raw T y, W scale",
    "T x",
    """
    const I sample = COORDINATE(0), channel = COORDINATE(1);
    const I element$ = COORDINATE(2 + $);
    W total = 0;
    FOR_EACH_POSITION_SEEING {
        total += at(y, sample, channel, position...);
    }
    x = total * scale;
    """,
)


def _resized(x: Array, size: tuple[int, ...]) -> Array:
    return layout.like(x, shape=(*x.shape[:2], *size))


@override("gpu")
def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    y = _resized(x, window.out_size)
    _MAX_POOL(x, y, taps := layout.like(y, tap_dtype(window)), window=window)
    return y, taps


@override("gpu")
def pool_scatter(y: Array, taps: Array, window: Window) -> Array:
    x = layout.like(taps, y.dtype, (*y.shape[:2], *window.in_size))  # as the forward pass had it
    _POOL_SCATTER(y, taps, x, window=window)
    return x


@override("gpu")
def pool_gather(x: Array, taps: Array, window: Window) -> Array:
    _POOL_GATHER(x, taps, y := _resized(x, window.out_size), window=window)
    return y


@override("gpu")
def sum_pool(x: Array, window: Window, scale: float) -> Array:
    _SUM_POOL(x, scale, y := _resized(x, window.out_size), window=window)
    return y


@override("gpu")
def sum_unpool(y: Array, window: Window, scale: float) -> Array:
    _SUM_UNPOOL(y, scale, x := _resized(y, window.in_size), window=window)
    return x
