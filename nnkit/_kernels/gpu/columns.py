"""im2col and col2im. Columns are (N, C, *ksize, *out_size), with any strides."""

import cupy

from nnkit._base.arrays import Array
from nnkit._kernels.gpu.cuda_source import Indexed
from nnkit._kernels.reference.columns import column_shape
from nnkit._kernels.registry import override
from nnkit._kernels.window import Window

UNFOLD = Indexed(
    "im2col",
    "raw T x, W fill",
    "T col",
    """
    const I sample = COORDINATE(0), channel = COORDINATE(1), rank = x.ndim - 2;
    bool inside = true;
    const I tap$ = COORDINATE(2 + $), position$ = COORDINATE(2 + rank + $);
    const I element$ = position$ * stride$ + tap$ * dilate$ - pad$;
    inside = inside && 0 <= element$ && element$ < size$;
    col = inside ? W(at(x, sample, channel, element...)) : fill;
    """,
)

# Each element gathers from the windows that saw it. Scattering would need atomic additions,
# whose order, and so whose rounding, changes from run to run.
FOLD = Indexed(
    "col2im",
    "raw T col, W initial",
    "U x",
    """
    const I sample = COORDINATE(0), channel = COORDINATE(1);
    const I element$ = COORDINATE(2 + $);
    W total = 0;
    FOR_EACH_POSITION_SEEING {
        total += at(col, sample, channel, tap..., position...);
    }
    x = initial + total;
    """,
)


@override("gpu")
def im2col(x: Array, window: Window, fill: float) -> Array:
    UNFOLD(x, fill, col := cupy.empty(column_shape(x, window), x.dtype), window=window)
    return col


@override("gpu")
def col2im(col: Array, window: Window) -> Array:
    FOLD(col, 0.0, x := cupy.empty((*col.shape[:2], *window.in_size), col.dtype), window=window)
    return x
