"""Transforms that move pixels."""

import math
import numbers
from typing import Any

import numpy as np

from nnkit._random import get_rng
from nnkit.transforms import _resample
from nnkit.transforms._base import Resampling, Size, Transform, is_real_pair

__all__ = [
    "CenterCrop",
    "Pad",
    "RandomCrop",
    "RandomFlip",
    "RandomResizedCrop",
    "RandomRotate",
    "Resize",
    "Rotate",
]

_PAD_MODES = ("constant", "edge", "reflect", "symmetric")


class Resize(Resampling):
    """Resizes (C, H, W) to ``size``: ``(height, width)``, or an int for the shorter side.

    ``interpolation`` is "bilinear", "bicubic" or "lanczos", all antialiased as Pillow's are, or
    "nearest", which suits masks and takes integers too. Values stay within the input's range.
    """

    def __init__(self, size: Size, interpolation: str = "bilinear") -> None:
        pair = self._pair("size", size)
        self.size: Size = pair if np.iterable(size) else pair[0]
        self._set_interpolation(interpolation, _resample.RESIZE_INTERPOLATIONS)

    def _apply(self, image: np.ndarray) -> np.ndarray:
        size = self.size
        if isinstance(size, int):
            _, height, width = image.shape
            shorter = min(height, width)
            size = height * size // shorter, width * size // shorter
        return _resample.resize(image, size, self.interpolation)


class Pad(Transform):
    """Adds ``padding`` pixels on each side of (C, H, W): an int, or ``(rows, columns)``.

    ``mode`` is "constant", which pads with ``fill``, or NumPy's "edge", "reflect" or "symmetric".
    """

    def __init__(self, padding: Size, fill: float = 0, mode: str = "constant") -> None:
        self.padding = self._pair("padding", padding, least=0)
        if mode not in _PAD_MODES:
            raise self._fail("mode", f"one of {list(_PAD_MODES)}", mode)
        self.fill = self._number("fill", fill)
        self.mode = mode

    def _apply(self, image: np.ndarray) -> np.ndarray:
        if self.mode == "constant":
            self._check_fill(self.fill, image)
        return _pad(image, self.padding, self.fill, self.mode)


class CenterCrop(Transform):
    """Cuts the middle of (C, H, W). ``size`` is ``(height, width)``, or an int for a square."""

    def __init__(self, size: Size) -> None:
        self.size = self._pair("size", size)

    def _apply(self, image: np.ndarray) -> np.ndarray:
        rows, columns = _spare(self, image, self.size)
        return _window(image, rows // 2, columns // 2, self.size).copy()


class RandomCrop(Transform):
    """Pads (C, H, W) with ``padding`` zeros on each side, and cuts ``size`` at a random place."""

    def __init__(self, size: Size, padding: Size = 0) -> None:
        self.size = self._pair("size", size)
        self.padding = self._pair("padding", padding, least=0)

    def _apply(self, image: np.ndarray) -> np.ndarray:
        if any(self.padding):
            image = _pad(image, self.padding, 0, "constant")
        return _random_window(image, _spare(self, image, self.size), self.size).copy()


class RandomResizedCrop(Resampling):
    """Cuts a random part of (C, H, W) and resizes it to ``size``; an int means a square.

    The part's share of the area lies in ``scale``, and its width over its height in ``ratio``.
    If ten tries find no such part, it is the largest one whose shape is allowed.
    """

    def __init__(
        self,
        size: Size,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
    ) -> None:
        self.size = self._pair("size", size)
        if not (is_real_pair(scale) and 0 < scale[0] <= scale[1] <= 1):
            raise self._fail("scale", "(low, high) with 0 < low <= high <= 1", scale)
        if not (is_real_pair(ratio) and 0 < ratio[0] <= ratio[1]):
            raise self._fail("ratio", "(low, high) with 0 < low <= high", ratio)
        self.scale, self.ratio = scale, ratio
        self._set_interpolation(interpolation, _resample.RESIZE_INTERPOLATIONS)

    def _apply(self, image: np.ndarray) -> np.ndarray:
        part = self._draw_part(*image.shape[1:])
        window = _random_window(image, _spare(self, image, part), part)
        return _resample.resize(window, self.size, self.interpolation)

    def _draw_part(self, height: int, width: int) -> tuple[int, int]:
        rng, (narrowest, widest) = get_rng(), self.ratio
        for _ in range(10):
            area = height * width * rng.uniform(*self.scale)
            ratio = math.exp(rng.uniform(math.log(narrowest), math.log(widest)))
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                return rows, columns
        return min(height, math.ceil(width / narrowest)), min(width, math.ceil(height * widest))


class RandomFlip(Transform):
    """Mirrors (C, H, W) in each of the chosen directions, with probability one half."""

    def __init__(self, horizontal: bool = True, vertical: bool = False) -> None:
        for setting, value in ("horizontal", horizontal), ("vertical", vertical):
            if value not in (True, False):
                raise self._fail(setting, "True or False", value)
        self.horizontal, self.vertical = horizontal, vertical

    def _apply(self, image: np.ndarray) -> np.ndarray:
        rng = get_rng()
        if self.horizontal and rng.random() < 0.5:
            image = image[:, :, ::-1]
        if self.vertical and rng.random() < 0.5:
            image = image[:, ::-1]
        return image.copy()


class _Rotation(Resampling):
    def __init__(self, interpolation: str, fill: float) -> None:
        self._set_interpolation(interpolation, _resample.ROTATE_INTERPOLATIONS)
        self.fill = self._number("fill", fill)

    def _rotate(self, image: np.ndarray, degrees: float) -> np.ndarray:
        self._check_fill(self.fill, image)
        return _resample.rotate(image, degrees, self.interpolation, self.fill)


class Rotate(_Rotation):
    """Turns (C, H, W) counterclockwise about its centre. The shape stays.

    Corners that come into view hold ``fill``. ``interpolation`` is "bilinear" or "nearest".
    """

    def __init__(self, degrees: float, interpolation: str = "bilinear", fill: float = 0) -> None:
        if not (isinstance(degrees, numbers.Real) and math.isfinite(degrees)):
            raise self._fail("degrees", "a finite number", degrees)
        self.degrees: float = float(degrees)
        super().__init__(interpolation, fill)

    def _apply(self, image: np.ndarray) -> np.ndarray:
        return self._rotate(image, self.degrees)


class RandomRotate(_Rotation):
    """A ``Rotate`` by a uniform angle in ``(-degrees, degrees)``, or in a given ``(low, high)``."""

    def __init__(
        self, degrees: float | tuple[float, float], interpolation: str = "bilinear", fill: float = 0
    ) -> None:
        self.degrees = self._interval("degrees", degrees, 0, (-math.inf, math.inf))
        super().__init__(interpolation, fill)

    def _apply(self, image: np.ndarray) -> np.ndarray:
        return self._rotate(image, get_rng().uniform(*self.degrees))


def _pad(image: np.ndarray, padding: tuple[int, int], fill: float, mode: Any) -> np.ndarray:
    (channels, height, width), (rows, columns) = image.shape, padding
    if mode != "constant":
        return np.pad(image, [(0, 0), (rows, rows), (columns, columns)], mode)
    # Several times as fast as np.pad on a small image.
    out = np.full((channels, height + 2 * rows, width + 2 * columns), fill, image.dtype)
    _window(out, rows, columns, (height, width))[...] = image
    return out


def _spare(crop: Transform, image: np.ndarray, size: tuple[int, int]) -> tuple[int, int]:
    """Returns how many rows and columns a crop of ``size`` leaves out."""
    rows, columns = image.shape[1] - size[0], image.shape[2] - size[1]
    if rows < 0 or columns < 0:
        raise ValueError(
            f"{type(crop).__name__}: cannot cut {size} from an image of {image.shape[1:]} pixels, "
            f"padding included. Put Resize({max(size)}) or Pad before it."
        )
    return rows, columns


def _window(image: np.ndarray, top: int, left: int, size: tuple[int, int]) -> np.ndarray:
    return image[:, top : top + size[0], left : left + size[1]]


def _random_window(image: np.ndarray, spare: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
    rng = get_rng()
    return _window(image, rng.randint(spare[0] + 1), rng.randint(spare[1] + 1), size)
