"""What all transforms share: the item, and the checks of images and settings."""

import math
import numbers
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from nnkit._base.numbers import choice, must_be, real
from nnkit._kernels.window import per_axis

Size = int | tuple[int, int]
Move = Callable[[np.ndarray, bool], np.ndarray]  # takes (C, H, W), and whether that is a mask

_SCALARS = np.generic, int, float, str


class Transform:
    """Changes an image of shape (C, H, W), or the first entry of a tuple."""

    _needs_floats = False

    def __call__(self, item: Any) -> Any:
        """Returns a new image, or for ``(image, label, ...)`` a tuple with a new image."""
        if isinstance(item, tuple) and item:
            return _like(item, [self(item[0]), *item[1:]])
        self._check(item)
        return self._apply(item)

    def __repr__(self) -> str:
        settings = (f"{k}={v!r}" for k, v in vars(self).items() if not k.startswith("_"))
        return f"{type(self).__name__}({', '.join(settings)})"

    def _apply(self, image: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _check(self, image: Any) -> None:
        name = type(self).__name__
        if _is_pil(image):
            raise TypeError(
                f"{name} takes an array of shape (C, H, W), got a PIL image. Convert it with "
                '`np.asarray(image.convert("RGB"), np.float32).transpose(2, 0, 1) / 255`.'
            )
        if not isinstance(image, np.ndarray) or image.dtype.kind not in "fiub":
            kind = getattr(image, "dtype", None) if isinstance(image, np.ndarray) else None
            raise TypeError(
                f"{name} takes a NumPy array of real numbers, or a tuple that starts with one, "
                f"got {kind or type(image).__name__}."
            )
        if hint := _layout_hint(image.shape):
            raise ValueError(f"{name} takes an image of shape (C, H, W), got {image.shape}. {hint}")
        if self._needs_floats and image.dtype.kind != "f":
            raise TypeError(
                f"{name} takes an image of floats, got {image.dtype}. Convert it with "
                "`image.astype(np.float32) / 255`"
                + (_MASK_HINT if isinstance(self, Resampling) else ".")
            )

    def _fail(self, setting: str, rule: str, value: Any) -> ValueError:
        return ValueError(must_be(type(self).__name__, setting, rule, value))

    def _number(self, setting: str, value: float) -> float:
        real(type(self).__name__, setting, value)
        return value  # as given, since a float cannot hold every integer label

    def _pair(self, setting: str, value: Any, least: int = 1) -> tuple[int, int]:
        height, width = per_axis(type(self).__name__, setting, value, 2, least)
        return height, width

    def _interval(
        self, setting: str, value: Any, center: float, limits: tuple[float, float]
    ) -> tuple[float, float]:
        """Reads ``(low, high)``, or a distance from ``center``."""
        ends = value
        if isinstance(value, numbers.Real):
            ends = max(center - float(value), limits[0]), center + float(value)
        if not (is_real_pair(ends) and limits[0] <= ends[0] <= ends[1] <= limits[1]):
            rule = f"a number from 0 up, or (low, high), that stays within {limits}"
            raise self._fail(setting, rule, value)
        return float(ends[0]), float(ends[1])


class Geometric(Transform):
    """Moves the pixels of an image, and in the same way those of the masks beside it."""

    def __call__(self, item: Any) -> Any:
        """Returns a new image, or for ``(image, mask, label, ...)`` a tuple with new arrays."""
        image = item
        while isinstance(image, tuple) and image:
            image = image[0]
        self._check(image)
        size = image.shape[1:]
        return self._with_image_moved(item, self._draw(*size), size)

    def _draw(self, height: int, width: int) -> Move:
        """Makes the random choices for one item."""
        raise NotImplementedError

    def _with_image_moved(self, item: Any, move: Move, size: tuple[int, ...]) -> Any:
        if not isinstance(item, tuple):
            return move(item, False)
        entries = [self._with_image_moved(item[0], move, size)]
        for entry in item[1:]:
            is_label = isinstance(entry, _SCALARS)
            entries.append(entry if is_label else self._with_masks_moved(entry, move, size))
        return _like(item, entries)

    def _with_masks_moved(self, entry: Any, move: Move, size: tuple[int, ...]) -> Any:
        if isinstance(entry, tuple | list | dict):
            old = list(entry.values()) if isinstance(entry, dict) else entry
            new = [self._with_masks_moved(value, move, size) for value in old]
            return entry if all(map(operator.is_, old, new)) else _like(entry, new)
        if getattr(entry, "ndim", 0) < 2 and not _is_pil(entry):
            return entry
        if not isinstance(entry, np.ndarray) or entry.shape[-2:] != size:
            found = f"shape {entry.shape}" if isinstance(entry, np.ndarray) else type(entry)
            raise ValueError(
                f"{type(self).__name__} cannot move an array of {found} with an image of {size} "
                f"pixels. A mask must be a NumPy array of shape (H, W) or (C, H, W), of that "
                f"size. For boxes, points or a label that is to stay as it is, write a function "
                f"that gives the transform the image alone."
            )
        moved = move(entry.reshape(math.prod(entry.shape[:-2]), *size), True)
        return moved.reshape(*entry.shape[:-2], *moved.shape[1:])

    def _fill_for(self, array: np.ndarray, is_mask: bool) -> float:
        """Returns the value of ``fill`` or ``mask_fill``, which must fit the array."""
        setting = "mask_fill" if is_mask else "fill"
        fill = getattr(self, setting)
        if array.dtype.kind != "f" and fill != 0:
            with np.errstate(invalid="ignore"):
                if np.array(fill).astype(array.dtype) != np.array(fill):
                    raise self._fail(setting, f"a value that {array.dtype} can hold", fill)
        return fill


class Resampling(Geometric):
    """A transform that reads between pixels. A mask takes the nearest, to keep its values."""

    def _set_interpolation(self, value: str, choices: Collection[str]) -> None:
        self.interpolation = choice(type(self).__name__, "interpolation", value, choices)
        self._needs_floats = value != "nearest"

    def _interpolation_for(self, is_mask: bool) -> str:
        return "nearest" if is_mask else self.interpolation


def _is_pil(value: Any) -> bool:
    return type(value).__module__.startswith("PIL.")


def _like(container: Any, values: list[Any]) -> Any:
    if isinstance(container, tuple):
        return container._make(values) if hasattr(container, "_make") else tuple(values)
    return dict(zip(container, values)) if isinstance(container, dict) else values


_MASK_HINT = ', or pass interpolation="nearest" for a mask.'


def is_real_pair(value: Any) -> bool:
    return (
        isinstance(value, tuple | list | np.ndarray)
        and len(value) == 2
        and all(isinstance(end, numbers.Real) and np.isfinite(float(end)) for end in value)
    )


def _layout_hint(shape: tuple[int, ...]) -> str:
    if len(shape) == 2:
        return "Add the channel axis with `image[None]`."
    if len(shape) != 3:
        return "It works on one image at a time."
    if 0 in shape:
        return "The image is empty."
    # A tiny image of many channels is let through, unless its width alone looks like channels.
    if shape[2] in (1, 3, 4) and min(shape[:2]) > 4:
        return "If it is (H, W, C), use `image.transpose(2, 0, 1)`."
    return ""
