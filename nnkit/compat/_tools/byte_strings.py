"""Lets text be loaded from bytes, which is how Python 2 saved a trainer's log."""

from typing import Any

import numpy as np

from nnkit.compat._registry import patches
from nnkit.serializers import _loading


def _is_old_text(stored: Any, like: Any) -> bool:
    return isinstance(like, str) and stored.dtype.kind == "S" and stored.shape == ()


@patches(_loading, "_misfit")
def _misfit(misfit: Any) -> Any:
    return lambda stored, like: None if _is_old_text(stored, like) else misfit(stored, like)


@patches(_loading, "_converted")
def _converted(converted: Any) -> Any:
    def wrapper(array: np.ndarray, like: Any) -> Any:
        return array.item().decode() if _is_old_text(array, like) else converted(array, like)

    return wrapper
