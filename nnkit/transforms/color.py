"""Transforms that change the values of pixels."""

import math
from collections.abc import Sequence

import numpy as np

from nnkit._base.seeding import get_rng
from nnkit.transforms._base import Transform

__all__ = ["ColorJitter", "Normalize"]

Spread = float | tuple[float, float]

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601
_PIXELS_AT_ONCE = 2**15  # Keeps the temporary arrays in the cache.
_ROUNDING = 1e-3  # How far outside 0 to 1 a pixel may be.


class Normalize(Transform):
    """Computes ``(image - mean) / std`` on (C, H, W). Each is a number, or one for each channel."""

    _needs_floats = True

    def __init__(self, mean: float | Sequence[float], std: float | Sequence[float]) -> None:
        self.mean, self.std = np.array(mean, float).squeeze(), np.array(std, float).squeeze()
        if self.mean.ndim > 1 or not np.isfinite(self.mean).all():
            raise self._fail("mean", "a finite number, or one for each channel", mean)
        if self.std.ndim > 1 or not (np.isfinite(self.std) & (self.std > 0)).all():
            raise self._fail("std", "a positive number, or one for each channel", std)

    def _apply(self, image: np.ndarray) -> np.ndarray:
        for setting, values in ("mean", self.mean), ("std", self.std):
            if values.size not in (1, len(image)):
                rule = f"one number, or {len(image)} for an image of shape {image.shape}"
                raise self._fail(setting, rule, values.tolist())
        out = np.subtract(image, self.mean.astype(image.dtype).reshape(-1, 1, 1), order="C")
        out /= self.std.astype(image.dtype).reshape(-1, 1, 1)
        return out


class ColorJitter(Transform):
    """Changes the colours of a grey (1, H, W) or RGB (3, H, W) image with values from 0 to 1.

    ``brightness``, ``contrast`` and ``saturation`` are each scaled, in that order, by a uniform
    factor from ``1 - value`` to ``1 + value``. Then the hue turns by up to ``hue`` of the colour
    circle, at most 0.5, in either direction. Each also takes ``(low, high)``.
    """

    _needs_floats = True

    def __init__(
        self, brightness: Spread = 0, contrast: Spread = 0, saturation: Spread = 0, hue: Spread = 0
    ) -> None:
        self.brightness = self._interval("brightness", brightness, 1, (0, math.inf))
        self.contrast = self._interval("contrast", contrast, 1, (0, math.inf))
        self.saturation = self._interval("saturation", saturation, 1, (0, math.inf))
        self.hue = self._interval("hue", hue, 0, (-0.5, 0.5))

    def _apply(self, image: np.ndarray) -> np.ndarray:
        if len(image) not in (1, 3):
            raise ValueError(f"ColorJitter takes 1 or 3 channels, got the shape {image.shape}.")
        low, high = image.min(), image.max()
        if not -_ROUNDING <= low <= high <= 1 + _ROUNDING:
            raise ValueError(
                f"ColorJitter takes values from 0 to 1, got {low:g} to {high:g}. "
                "Divide by 255 first, and put Normalize after it."
            )
        rng = get_rng()
        brightness, contrast, saturation, hue = (
            rng.uniform(*ends)
            for ends in (self.brightness, self.contrast, self.saturation, self.hue)
        )
        out = image.astype(np.promote_types(image.dtype, np.float32), order="C")
        pixels = out.reshape(len(out), -1)
        _scale_from(0.0, pixels, brightness)
        if contrast != 1:
            _scale_from(_grey(pixels.mean(axis=1)), pixels, contrast)
        if len(pixels) == 3:
            for start in range(0, pixels.shape[1], _PIXELS_AT_ONCE):
                part = pixels[:, start : start + _PIXELS_AT_ONCE]
                if saturation != 1:
                    _scale_from(_grey(part), part, saturation)
                if hue != 0:
                    _turn_hue(part, hue)
        return out.astype(image.dtype, copy=False)


def _grey(pixels: np.ndarray) -> np.ndarray:
    if len(pixels) == 1:
        return pixels[0]
    return _LUMA[0] * pixels[0] + _LUMA[1] * pixels[1] + _LUMA[2] * pixels[2]


def _scale_from(origin: np.ndarray | float, pixels: np.ndarray, factor: float) -> None:
    """Multiplies each pixel's distance from ``origin`` by ``factor``, in place."""
    pixels *= factor
    pixels += (1 - factor) * origin
    pixels.clip(0, 1, out=pixels)


def _turn_hue(pixels: np.ndarray, turn: float) -> None:
    """Adds ``turn`` to the H of HSV, in place. The largest and smallest channel values stay."""
    red, green, blue = pixels
    top = pixels.max(axis=0)
    chroma = top - pixels.min(axis=0)
    # In sixths of the circle: red is at 0, green at 2 and blue at 4.
    hue = np.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = np.where(top == red, green - blue, hue) / np.maximum(chroma, np.finfo(top.dtype).tiny)
    for channel, own_hue in zip(pixels, (0, 2, 4), strict=True):
        distance = hue + (6 * turn - own_hue)
        distance -= 6 * np.rint(distance / 6)
        channel[...] = top - chroma * (abs(distance) - 1).clip(0, 1)
