"""im2col and col2im. Columns are (N, C, *ksize, *out_size), with any strides."""

import cupy

from nnkit._base.arrays import Array
from nnkit._kernels.gpu.cuda_source import Indexed
from nnkit._kernels.reference.columns import column_shape
from nnkit._kernels.registry import override
from nnkit._kernels.window import Window

# The columns have a type of their own, U, so that a convolution can widen as it unfolds.
UNFOLD = Indexed(
    "im2col",
    "raw T x, W fill",
    "U col",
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
    "T x",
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


def new_image(like: Array, size: tuple[int, ...]) -> Array:
    """Returns an uninitialised image with the batch size, channels and dtype of ``like``."""
    return cupy.empty((*like.shape[:2], *size), like.dtype)


@override("gpu")
def im2col(x: Array, window: Window, fill: float) -> Array:
    return UNFOLD(x, fill, cupy.empty(column_shape(x, window), x.dtype), window=window)


@override("gpu")
def col2im(col: Array, window: Window) -> Array:
    return FOLD(col, 0.0, new_image(col, window.in_size), window=window)
