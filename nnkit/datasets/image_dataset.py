"""Datasets of the image files in a list."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from nnkit._files import PathLike
from nnkit.configuration import get_dtype
from nnkit.dataset import DatasetMixin
from nnkit.datasets._lists import read_pairs, read_paths
from nnkit.datasets.images import decode


class ImageDataset(DatasetMixin):
    """Image files, each read when it is asked for, as an array (C, H, W) from 0 to 255.

    Args:
        paths: The files, or a text file that has one on each line.
        root: The folder from which relative paths start.
        dtype: That of the images, by default ``config.dtype``.
        mode: None keeps the file's channels: 1 for grey, 3 for colour, and one more for alpha.
            ``"rgb"`` always gives 3. ``"raw"`` gives the stored values, such as a mask's palette
            indices, unscaled.
    """

    def __init__(
        self,
        paths: PathLike | Iterable[PathLike],
        root: PathLike = ".",
        dtype: Any = None,
        *,
        mode: str | None = None,
    ) -> None:
        if mode not in (None, "rgb", "raw"):
            raise ValueError(f'mode must be None, "rgb" or "raw", got {mode!r}.')
        self._root, self._dtype, self._mode = os.path.expanduser(root), get_dtype(dtype), mode
        if isinstance(paths, str | os.PathLike):
            paths = read_paths(paths, self._root)
        self._paths = list(paths)

    def __len__(self) -> int:
        return len(self._paths)

    def get_example(self, i: int) -> np.ndarray:
        return decode(os.path.join(self._root, self._paths[i]), self._mode, self._dtype)


def _is_whole(label: Any, low: int, high: int) -> bool:
    """Tells whether a label, or each of its numbers, is a whole number within the limits."""
    if isinstance(label, int | np.integer):
        return low <= int(label) <= high
    values = np.asarray(label, np.float64)
    return bool(np.all((values == np.floor(values)) & (low <= values) & (values <= high)))


class LabeledImageDataset(DatasetMixin):
    """Pairs of an image, as ``ImageDataset`` reads it, and its label.

    Args:
        pairs: (path, label) pairs, or a text file that has a path and an integer on each line.
        root: The folder from which relative paths start.
        dtype: That of the images, by default ``config.dtype``.
        label_dtype: That of the labels.
        mode: As in ``ImageDataset``.
    """

    def __init__(
        self,
        pairs: PathLike | Iterable[tuple[PathLike, Any]],
        root: PathLike = ".",
        dtype: Any = None,
        label_dtype: Any = np.int32,
        *,
        mode: str | None = None,
    ) -> None:
        if isinstance(pairs, str | os.PathLike):
            pairs = read_pairs(pairs, os.path.expanduser(root))
        self._pairs, self._label_dtype = list(pairs), label_dtype
        self._images = ImageDataset([path for path, _ in self._pairs], root, dtype, mode=mode)
        if np.dtype(label_dtype).kind in "iu":
            low, high = np.iinfo(label_dtype).min, np.iinfo(label_dtype).max
            for path, label in self._pairs:
                if not _is_whole(label, low, high):
                    raise ValueError(
                        f"The label of {path}, {label}, does not fit {np.dtype(label_dtype)}. "
                        f"Correct it, or choose another label_dtype."
                    )

    def __len__(self) -> int:
        return len(self._pairs)

    def get_example(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        return self._images[i], np.array(self._pairs[i][1], self._label_dtype)
