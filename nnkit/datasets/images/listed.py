"""Data sets of the image files in a list."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nnkit._base.configuration import get_dtype
from nnkit._base.files import PathLike
from nnkit._base.numbers import choice
from nnkit.datasets.containers import DatasetMixin
from nnkit.datasets.images._classes import composed, settle_classes
from nnkit.datasets.images._labels import read_pairs, whole_number
from nnkit.datasets.images._lists import locate, read_paths
from nnkit.datasets.images.decoding import decode


class ImageDataset(DatasetMixin):
    """Image files, each read when it is asked for, as an array (C, H, W) from 0 to 255.

    Args:
        paths: The files, or a text file or CSV table that has one on each line.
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
        choice(type(self).__name__, "mode", mode, (None, "rgb", "raw"))
        self._root, self._dtype, self._mode = os.path.expanduser(root), get_dtype(dtype), mode
        if isinstance(paths, str | os.PathLike):
            paths = read_paths(paths, self._root)
        self._paths = list(paths)

    def __len__(self) -> int:
        return len(self._paths)

    def get_example(self, i: int) -> np.ndarray:
        return decode(locate(self._root, self._paths[i]), self._mode, self._dtype)


def _is_whole(label: Any, low: int, high: int) -> bool:
    """Tells whether a label, or each of its numbers, is a whole number within the limits."""
    if isinstance(label, int | np.integer):
        return low <= int(label) <= high
    values = np.asarray(label, np.float64)
    return bool(np.all((values == np.floor(values)) & (low <= values) & (values <= high)))


def _names(pairs: list[tuple[Any, Any]], classes: list[str] | None = None) -> list[str]:
    """Returns the sorted class names, or none if the labels are numbers."""
    texts = {label for _, label in pairs if isinstance(label, str)}
    if not texts or (classes is None and all(whole_number(text) is not None for text in texts)):
        return []
    for path, label in pairs:
        if not isinstance(label, str):  # such as the NaN that pandas has for an empty field
            raise ValueError(f"The label of {path} is {label}, but others are names. Correct it.")
    return sorted({composed(str(text)) for text in texts})


def _names_in(file: Path, root: str, column: str | int | None) -> list[str]:
    try:
        return _names(read_pairs(file, root, column)) if file.is_file() else []
    except ValueError as error:
        error.add_note("It was read for the classes of the training set. Or pass classes=.")
        raise


class LabeledImageDataset(DatasetMixin):
    """Pairs of an image, as ``ImageDataset`` reads it, and its label.

    Args:
        pairs: (path, label) pairs, or a text file or CSV table that has one on each line. The
            labels are numbers or class names.
        root: The folder from which relative paths start.
        dtype: That of the images, by default ``config.dtype``.
        label_dtype: That of the labels.
        mode: As in ``ImageDataset``.
        classes: The class names, in the order of their labels. By default they are those that
            occur, sorted, and a ``val.csv`` or ``test.csv`` takes those of the ``train.csv`` beside
            it. Labels that would disagree with those of another data set are an error.
        label_column: The heading of the labels' column, or its number from 0, for a table that
            leaves this open.

    Attributes:
        classes: The class names, in the order of their labels. None if the labels are numbers.
    """

    def __init__(
        self,
        pairs: PathLike | Iterable[tuple[PathLike, Any]],
        root: PathLike = ".",
        dtype: Any = None,
        label_dtype: Any = np.int32,
        *,
        mode: str | None = None,
        classes: Iterable[str] | None = None,
        label_column: str | int | None = None,
    ) -> None:
        root, file = os.path.expanduser(root), None
        self.classes = None if classes is None else [composed(str(name)) for name in classes]
        if isinstance(pairs, str | os.PathLike):
            file = Path(pairs).absolute()
            pairs = read_pairs(pairs, root, label_column, self.classes)
        self._pairs, self._label_dtype = list(pairs), label_dtype
        if np.dtype(label_dtype).kind in "biuf" and (names := _names(self._pairs, self.classes)):
            self.classes = settle_classes(
                self, file, names, self.classes, lambda other: _names_in(other, root, label_column)
            )
            numbers = {name: number for number, name in enumerate(self.classes)}
            self._pairs = [(path, numbers[composed(str(name))]) for path, name in self._pairs]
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
