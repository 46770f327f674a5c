"""A chain of transforms."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

__all__ = ["Compose"]


class Compose:
    """Applies ``transforms`` in turn. Each gets the whole item: an image, or a tuple."""

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        if not np.iterable(transforms):
            raise TypeError(f"Compose takes a list of transforms, got {transforms!r}.")
        self.transforms = list(transforms)
        for transform in self.transforms:
            if isinstance(transform, type) or not callable(transform):
                raise TypeError(
                    f"Compose takes transforms such as `RandomFlip()`, got {transform!r}."
                )

    def __call__(self, item: Any) -> Any:
        """Returns what the last transform returns."""
        for transform in self.transforms:
            item = transform(item)
        return item

    def __repr__(self) -> str:
        return f"Compose({self.transforms})"
