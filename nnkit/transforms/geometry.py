"""Transforms that move the pixels of an image and of its masks."""

import math
from typing import Any

import numpy as np

from nnkit._base.numbers import choice, flag, real
from nnkit._base.seeding import get_rng
from nnkit.transforms import _resample
from nnkit.transforms._base import Geometric, Move, Resampling, Size, is_real_pair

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
    "nearest", which takes integers too, and which masks always get. Values stay within the input's
    range.
    """

    def __init__(self, size: Size, interpolation: str = "bilinear") -> None:
        pair = self._pair("size", size)
        self.size: Size = pair if np.iterable(size) else pair[0]
        self._set_interpolation(interpolation, _resample.RESIZE_INTERPOLATIONS)

    def _draw(self, height: int, width: int) -> Move:
        size = self.size
        if isinstance(size, int):
            shorter = min(height, width)
            size = height * size // shorter, width * size // shorter
        return lambda array, is_mask: _resample.resize(
            array, size, self._interpolation_for(is_mask)
        )


class Pad(Geometric):
    """Adds ``padding`` pixels on each side of (C, H, W): an int, or ``(rows, columns)``.

    ``mode`` is "constant", which pads an image with ``fill`` and its masks with ``mask_fill``, or
    NumPy's "edge", "reflect" or "symmetric".
    """

    def __init__(
        self, padding: Size, fill: float = 0, mode: str = "constant", *, mask_fill: float = 0
    ) -> None:
        self.padding = self._pair("padding", padding, least=0)
        self.fill = self._number("fill", fill)
        self.mode = choice(type(self).__name__, "mode", mode, _PAD_MODES)
        self.mask_fill = self._number("mask_fill", mask_fill)

    def _draw(self, height: int, width: int) -> Move:
        def move(array: np.ndarray, is_mask: bool) -> np.ndarray:
            fill = self._fill_for(array, is_mask) if self.mode == "constant" else 0
            return _pad(array, self.padding, fill, self.mode)

        return move


class CenterCrop(Geometric):
    """Cuts the middle of (C, H, W). ``size`` is ``(height, width)``, or an int for a square."""

    def __init__(self, size: Size) -> None:
        self.size = self._pair("size", size)

    def _draw(self, height: int, width: int) -> Move:
        rows, columns = _margins(self, (height, width), self.size)
        return lambda array, is_mask: _window(array, rows // 2, columns // 2, self.size).copy()


class RandomCrop(Geometric):
    """Pads (C, H, W) with ``padding`` zeros on each side, and cuts ``size`` at a random place.

    Masks are padded with ``mask_fill``.
    """

    def __init__(self, size: Size, padding: Size = 0, *, mask_fill: float = 0) -> None:
        self.size = self._pair("size", size)
        self.padding = self._pair("padding", padding, least=0)
        self.mask_fill = self._number("mask_fill", mask_fill)

    def _draw(self, height: int, width: int) -> Move:
        padded = height + 2 * self.padding[0], width + 2 * self.padding[1]
        top, left = _random_corner(_margins(self, padded, self.size))

        def move(array: np.ndarray, is_mask: bool) -> np.ndarray:
            if any(self.padding):
                fill = self._fill_for(array, is_mask) if is_mask else 0
                array = _pad(array, self.padding, fill, "constant")
            return _window(array, top, left, self.size).copy()

        return move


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

    def _draw(self, height: int, width: int) -> Move:
        part = self._draw_part(height, width)
        top, left = _random_corner(_margins(self, (height, width), part))
        return lambda array, is_mask: _resample.resize(
            _window(array, top, left, part), self.size, self._interpolation_for(is_mask)
        )

    def _draw_part(self, height: int, width: int) -> tuple[int, int]:
        rng, (narrowest, widest) = get_rng(), self.ratio
        for _ in range(10):
            area = height * width * rng.uniform(*self.scale)
            ratio = math.exp(rng.uniform(math.log(narrowest), math.log(widest)))
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                return rows, columns
        return min(height, math.ceil(width / narrowest)), min(width, math.ceil(height * widest))


class RandomFlip(Geometric):
    """Mirrors (C, H, W) in each of the chosen directions, with probability one half."""

    def __init__(self, horizontal: bool = True, vertical: bool = False) -> None:
        self.horizontal = flag(type(self).__name__, "horizontal", horizontal)
        self.vertical = flag(type(self).__name__, "vertical", vertical)

    def _draw(self, height: int, width: int) -> Move:
        rng = get_rng()
        across = -1 if self.horizontal and rng.random() < 0.5 else 1
        down = -1 if self.vertical and rng.random() < 0.5 else 1
        return lambda array, is_mask: array[:, ::down, ::across].copy()


class _Rotation(Resampling):
    def __init__(self, interpolation: str, fill: float, mask_fill: float) -> None:
        self._set_interpolation(interpolation, _resample.ROTATE_INTERPOLATIONS)
        self.fill = self._number("fill", fill)
        self.mask_fill = self._number("mask_fill", mask_fill)

    def _turn(self, degrees: float) -> Move:
        return lambda array, is_mask: _resample.rotate(
            array, degrees, self._interpolation_for(is_mask), self._fill_for(array, is_mask)
        )


class Rotate(_Rotation):
    """Turns (C, H, W) counterclockwise about its centre. The shape stays.

    Corners that come into view hold ``fill``, and in masks ``mask_fill``. ``interpolation`` is
    "bilinear" or "nearest".
    """

    def __init__(
        self,
        degrees: float,
        interpolation: str = "bilinear",
        fill: float = 0,
        *,
        mask_fill: float = 0,
    ) -> None:
        self.degrees = real(type(self).__name__, "degrees", degrees, finite=True)
        super().__init__(interpolation, fill, mask_fill)

    def _draw(self, height: int, width: int) -> Move:
        return self._turn(self.degrees)


class RandomRotate(_Rotation):
    """A ``Rotate`` by a uniform angle in ``(-degrees, degrees)``, or in a given ``(low, high)``."""

    def __init__(
        self,
        degrees: float | tuple[float, float],
        interpolation: str = "bilinear",
        fill: float = 0,
        *,
        mask_fill: float = 0,
    ) -> None:
        self.degrees = self._interval("degrees", degrees, 0, (-math.inf, math.inf))
        super().__init__(interpolation, fill, mask_fill)

    def _draw(self, height: int, width: int) -> Move:
        return self._turn(get_rng().uniform(*self.degrees))


def _pad(image: np.ndarray, padding: tuple[int, int], fill: float, mode: Any) -> np.ndarray:
    (channels, height, width), (rows, columns) = image.shape, padding
    if mode != "constant":
        return np.pad(image, [(0, 0), (rows, rows), (columns, columns)], mode)
    # Several times as fast as np.pad on a small image.
    out = np.full((channels, height + 2 * rows, width + 2 * columns), fill, image.dtype)
    _window(out, rows, columns, (height, width))[...] = image
    return out


def _margins(crop: Geometric, whole: tuple[int, int], size: tuple[int, int]) -> tuple[int, int]:
    """Returns how many rows and columns a crop of ``size`` leaves out."""
    rows, columns = whole[0] - size[0], whole[1] - size[1]
    if rows < 0 or columns < 0:
        raise ValueError(
            f"{type(crop).__name__}: cannot cut {size} from an image of {whole} pixels, "
            f"padding included. Put Resize({max(size)}) or Pad before it."
        )
    return rows, columns


def _window(image: np.ndarray, top: int, left: int, size: tuple[int, int]) -> np.ndarray:
    return image[:, top : top + size[0], left : left + size[1]]


def _random_corner(margins: tuple[int, int]) -> tuple[int, int]:
    rng = get_rng()
    return rng.randint(margins[0] + 1), rng.randint(margins[1] + 1)
