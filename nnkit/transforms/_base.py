"""What all transforms share: the item, and the checks of images and settings."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

Size = int | tuple[int, int]


class Transform:
    """Changes an image of shape (C, H, W), or the first entry of a tuple."""

    _needs_floats = False

    def __call__(self, item: Any) -> Any:
        """Returns a new image, or for ``(image, label, ...)`` a tuple with a new image."""
        if isinstance(item, tuple) and item:
            entries = (self(item[0]), *item[1:])
            return item._make(entries) if hasattr(item, "_make") else entries
        self._check(item)
        return self._apply(item)

    def __repr__(self) -> str:
        settings = (f"{k}={v!r}" for k, v in vars(self).items() if not k.startswith("_"))
        return f"{type(self).__name__}({', '.join(settings)})"

    def _apply(self, image: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _check(self, image: Any) -> None:
        name = type(self).__name__
        if type(image).__module__.startswith("PIL."):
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
        return ValueError(f"{type(self).__name__}: {setting} must be {rule}, got {value!r}.")

    def _number(self, setting: str, value: float) -> float:
        if not isinstance(value, numbers.Real):
            raise self._fail(setting, "a number", value)
        return value

    def _check_fill(self, fill: float, image: np.ndarray) -> None:
        if image.dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                if np.array(fill).astype(image.dtype) != np.array(fill):
                    raise self._fail("fill", f"a value that {image.dtype} can hold", fill)

    def _pair(self, setting: str, value: Any, least: int = 1) -> tuple[int, int]:
        pair = tuple(value) if np.iterable(value) else (value, value)
        if len(pair) != 2 or not all(isinstance(n, int | np.integer) and n >= least for n in pair):
            raise self._fail(setting, f"an integer from {least} up, or (height, width)", value)
        return int(pair[0]), int(pair[1])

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


class Resampling(Transform):
    """A transform that reads between pixels."""

    def _set_interpolation(self, value: str, choices: Iterable[str]) -> None:
        if value not in choices:
            raise self._fail("interpolation", f"one of {list(choices)}", value)
        self.interpolation = value
        self._needs_floats = value != "nearest"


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
