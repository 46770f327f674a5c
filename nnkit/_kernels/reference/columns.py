"""Unfolding an image into the elements that a window sees, and folding them back."""

from collections.abc import Iterator

import numpy as np

from nnkit._base.arrays import Array, Shape, array_module, wide_dtype
from nnkit._kernels.registry import kernel
from nnkit._kernels.window import Window


def tap_slices(window: Window) -> Iterator[tuple[tuple, tuple]]:
    """Yields, for each tap, an index into the columns and the image elements that it sees."""
    for tap in np.ndindex(*window.ksize):
        positions, elements = [], []
        for t, size, _, s, p, d, count in zip(tap, *window):
            offset = t * d - p
            first = max(0, -(offset // s))
            stop = min(count, (size - 1 - offset) // s + 1)
            if first >= stop:
                break
            positions.append(slice(first, stop))
            elements.append(slice(first * s + offset, (stop - 1) * s + offset + 1, s))
        else:
            yield (..., *tap, *positions), (..., *elements)


def column_shape(x: Array, window: Window) -> Shape:
    return (*x.shape[:2], *window.ksize, *window.out_size)


def unfold(x: Array, window: Window, fill: float) -> Array:
    """``im2col`` without dispatch, so that other references never run an override."""
    col = array_module(x).full(column_shape(x, window), fill, x.dtype)
    for in_columns, in_image in tap_slices(window):
        col[in_columns] = x[in_image]
    return col


def fold(col: Array, window: Window) -> Array:
    """``col2im`` without dispatch."""
    x = array_module(col).zeros((*col.shape[:2], *window.in_size), wide_dtype(col.dtype))
    for in_columns, in_image in tap_slices(window):
        x[in_image] += col[in_columns]
    return x.astype(col.dtype, copy=False)


@kernel
def im2col(x: Array, window: Window, fill: float) -> Array:
    """(N, C, *in_size) -> (N, C, *ksize, *out_size), with ``fill`` for padding."""
    return unfold(x, window, fill)


@kernel
def col2im(col: Array, window: Window) -> Array:
    """(N, C, *ksize, *out_size) -> (N, C, *in_size), adding where windows overlap."""
    return fold(col, window)
