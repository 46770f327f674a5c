"""Dropout, rotary positions and resizing: maps that need to know where an element is."""

import functools

import cupy
import numpy as np

from nnkit._base.arrays import Array, wide_dtype
from nnkit._base.devices import HOST
from nnkit._kernels.gpu import layout
from nnkit._kernels.gpu.batching import Map
from nnkit._kernels.gpu.lines import c_steps
from nnkit._kernels.reference.pointwise import drop_threshold
from nnkit._kernels.registry import override

DROPPING = """
__device__ unsigned mix(unsigned bits) {
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
    return bits ^ (bits >> 16);
}
#define IS_KEPT(index) \\
    (mix(mix(unsigned(index) + unsigned(key_low)) ^ unsigned(key_high)) >= unsigned(threshold))
"""

_DROPOUT = Map(
    "dropout",
    "x, index i, key_low, key_high, threshold, scale",
    "y",
    "y = IS_KEPT(i) ? x * scale : W(0);",
    DROPPING,
)


def dropout_numbers(key: int, ratio: float) -> tuple[int, int, int, float]:
    return key & 0xFFFFFFFF, key >> 32, drop_threshold(ratio), 1 / (1 - ratio)


@override("gpu")
def dropout(x: Array, key: int, ratio: float) -> Array:
    _DROPOUT(x, c_steps(x.shape), *dropout_numbers(key, ratio), y := layout.like(x))
    return y


_ROTARY = Map(
    "rotary", "x, partner, cosine, sine, sign", "y", "y = x * cosine + partner * sine * sign;"
)


@override("gpu")
def rotary(x: Array, turns: Array, interleaved: bool, inverse: bool) -> Array:
    y, width = layout.like(x), x.shape[-1]
    sizes = (width // 2, 2) if interleaved else (2, width // 2)
    pairs, cosines, sines, results = (
        rows.reshape(*rows.shape[:-1], *sizes)
        for rows in (x, turns[..., :width], turns[..., width:], y)
    )
    partners = pairs[..., ::-1] if interleaved else pairs[..., ::-1, :]
    _ROTARY(pairs, partners, cosines, sines, -1.0 if inverse else 1.0, results)
    return y


# Each table's pointer is that of the output's row or column, and ``image`` that of its plane.
_RESIZE = Map(
    "resize",
    "raw image, raw rows, raw row_weights, raw columns, raw column_weights, "
    "row_taps, column_taps, row_step, column_step",
    "y",
    """
    W sum = 0;
    for (int j = 0; j < column_taps && column_weights[j] != 0; ++j) {
        W blend = 0;
        for (int i = 0; i < row_taps && row_weights[i] != 0; ++i)
            blend += W(image[rows[i] * row_step + columns[j] * column_step]) * row_weights[i];
        sum += blend * column_weights[j];
    }
    y = sum;
    """,
)


@functools.lru_cache(maxsize=256)
def _table_on(device: int, values: bytes, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    return cupy.asarray(np.frombuffer(values, dtype).reshape(shape))


def _table(values: Array, dtype: np.dtype, device: int) -> Array:
    """A layer's tables are the same in every step, so they are sent once."""
    values = HOST.send_array(values).astype(dtype)
    return _table_on(device, values.tobytes(), values.shape, dtype)


@override("gpu")
def resize(
    x: Array, rows: Array, row_weights: Array, columns: Array, column_weights: Array
) -> Array:
    y = layout.like(x, shape=(*x.shape[:2], len(rows), len(columns)))
    device, dtypes = x.data.device_id, (np.dtype(np.int64), wide_dtype(x.dtype))
    vertical = [_table(*pair, device)[:, :1] for pair in zip((rows, row_weights), dtypes)]
    horizontal = [_table(*pair, device)[:, 0] for pair in zip((columns, column_weights), dtypes)]
    steps = [stride // x.itemsize for stride in x.strides[2:]]
    _RESIZE(x[:, :, :1, :1], *vertical, *horizontal, rows.shape[1], columns.shape[1], *steps, y)
    return y
