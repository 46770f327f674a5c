"""Resizing and rotating arrays of shape (C, H, W)."""

import math
from collections.abc import Callable

import numpy as np


def _triangle(distance: np.ndarray) -> np.ndarray:
    return np.maximum(1 - distance, 0)


def _cubic(d: np.ndarray) -> np.ndarray:
    """Keys' cubic, with a = -1/2."""
    near, far = (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
    return np.where(d < 1, near, np.where(d < 2, far, 0))


def _lanczos(distance: np.ndarray) -> np.ndarray:
    return np.where(distance < 3, np.sinc(distance) * np.sinc(distance / 3), 0)


# A pixel's weight by its distance, and the distance at which it ends.
_FILTERS: dict[str, tuple[Callable[[np.ndarray], np.ndarray], int]] = {
    "bilinear": (_triangle, 1),
    "bicubic": (_cubic, 2),
    "lanczos": (_lanczos, 3),
}
RESIZE_INTERPOLATIONS = ("nearest", *_FILTERS)
ROTATE_INTERPOLATIONS = ("nearest", "bilinear")

_BAND = 32  # Output rows in one matrix product; more would multiply mostly by zeros.
_PIXELS_AT_ONCE = 2**15  # Keeps a rotation's temporary arrays in the cache.


def resize(image: np.ndarray, size: tuple[int, int], interpolation: str) -> np.ndarray:
    if interpolation == "nearest":
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new)
            for old, new in zip(image.shape[1:], size, strict=True)
        )
        return image.take(rows, axis=1).take(columns, axis=2)
    if image.shape[1:] == size:
        return image.copy()
    low, high = image.min(), image.max()
    if not (np.isfinite(low) and np.isfinite(high)):  # One would spoil a whole band of pixels.
        raise ValueError(
            "Cannot interpolate an image that holds NaN or infinity. Replace them with "
            '`np.nan_to_num`, or pass interpolation="nearest".'
        )
    work = image.astype(np.promote_types(image.dtype, np.float32), copy=False)
    work = _resize_rows(work, size[0], interpolation)
    work = _resize_rows(work.swapaxes(1, 2), size[1], interpolation).swapaxes(1, 2)
    # Negative weights overshoot at edges, and rounding does so slightly with any weights.
    work = work.clip(low, high, out=work)
    return np.ascontiguousarray(work, image.dtype)


def _resize_rows(image: np.ndarray, height: int, interpolation: str) -> np.ndarray:
    """Each new row is a weighted mean of the old rows near it."""
    channels, old_height, width = image.shape
    if height == old_height:
        return image
    weight_at, reach = _FILTERS[interpolation]
    step = old_height / height
    blur = max(step, 1)  # Widening the filter when shrinking is what prevents aliasing.
    out = np.empty((channels, height, width), image.dtype)
    for start in range(0, height, _BAND):
        centers = (np.arange(start, min(start + _BAND, height)) + 0.5) * step
        low = max(math.floor(centers[0] - reach * blur), 0)
        high = min(math.ceil(centers[-1] + reach * blur), old_height)
        weights = weight_at(abs(np.arange(low, high) + 0.5 - centers[:, None]) / blur)
        weights /= weights.sum(axis=1, keepdims=True)
        rows = image[:, low:high]
        if image.itemsize not in rows.strides[1:]:  # BLAS needs one contiguous axis.
            rows = np.ascontiguousarray(rows)
        np.matmul(weights.astype(image.dtype), rows, out=out[:, start : start + _BAND])
    return out


def rotate(image: np.ndarray, degrees: float, interpolation: str, fill: float) -> np.ndarray:
    """Looks up, for each pixel of the result, the point of ``image`` that turns onto it."""
    channels, height, width = image.shape
    if degrees % 180 == 0 or (degrees % 90 == 0 and height == width):
        return np.rot90(image, int(degrees // 90), axes=(1, 2)).copy()
    cos, sin = (round(f(math.radians(degrees)), 15) for f in (math.cos, math.sin))
    pixels = np.ascontiguousarray(image).reshape(channels, height * width)
    out = np.empty(image.shape, image.dtype)
    across = np.arange(width) + 0.5 - width / 2
    band = max(_PIXELS_AT_ONCE // width, 1)
    for start in range(0, height, band):
        down = np.arange(start, min(start + band, height))[:, None] + 0.5 - height / 2
        x = (cos * across + width / 2) - sin * down
        y = (sin * across + height / 2) + cos * down
        if interpolation == "nearest":
            places = y.astype(np.intp) * width + x.astype(np.intp)
            values = pixels.take(places, axis=1, mode="clip")
        else:
            values = _bilinear(pixels, height, width, y, x)
        outside = (x < 0) | (x >= width) | (y < 0) | (y >= height)
        np.copyto(values, values.dtype.type(fill), where=outside)
        out[:, start : start + band] = values
    return out


def _bilinear(
    pixels: np.ndarray, height: int, width: int, y: np.ndarray, x: np.ndarray
) -> np.ndarray:
    dtype = np.promote_types(pixels.dtype, np.float32)
    y, x = (y - 0.5).clip(0, height - 1), (x - 0.5).clip(0, width - 1)
    top, left = y.astype(np.intp), x.astype(np.intp)
    down, across = (y - top).astype(dtype), (x - left).astype(dtype)
    corner, to_right = top * width + left, left < width - 1

    def along_row(places: np.ndarray) -> np.ndarray:
        first = pixels.take(places, axis=1).astype(dtype, copy=False)
        return first + across * (pixels.take(places + to_right, axis=1) - first)

    upper, lower = along_row(corner), along_row(corner + width * (top < height - 1))
    return upper + down * (lower - upper)
