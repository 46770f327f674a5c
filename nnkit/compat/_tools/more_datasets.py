"""Images in zip files, Kuzushiji-MNIST and SVHN."""

import io
import os
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nnkit import get_dtype
from nnkit._base.optional import require
from nnkit.compat._registry import provides
from nnkit.datasets import ConcatenatedDataset, TupleDataset
from nnkit.datasets._sources import Source, scaled
from nnkit.datasets.containers import DatasetMixin
from nnkit.datasets.mnist import IDX_FILES, load_images

_UNCHECKED: Any = (None, None)  # neither the size nor the hash is known
_KUZUSHIJI = Source(
    "kuzushiji-mnist",
    "http://codh.rois.ac.jp/kmnist/dataset/kmnist/",
    dict.fromkeys(IDX_FILES, _UNCHECKED),
)
_SVHN_URL = "http://ufldl.stanford.edu/housenumbers/"


@provides("datasets.ZippedImageDataset")
class ZippedImageDataset(DatasetMixin):
    """The images of a zip file as (channels, height, width), by number or by name."""

    def __init__(self, zipfilename: Any, dtype: Any = None) -> None:
        self._zipfilename, self._dtype = os.path.abspath(zipfilename), get_dtype(dtype)
        self._opened: dict[int, zipfile.ZipFile] = {}  # by process, as forks share a position
        self._paths = [name for name in self._archive().namelist() if not name.endswith("/")]

    def _archive(self) -> zipfile.ZipFile:
        if os.getpid() not in self._opened:
            self._opened[os.getpid()] = zipfile.ZipFile(self._zipfilename)
        return self._opened[os.getpid()]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": {}}

    def __len__(self) -> int:
        return len(self._paths)

    def get_example(self, i_or_filename: Any) -> np.ndarray:
        name = i_or_filename if isinstance(i_or_filename, str) else self._paths[i_or_filename]
        pillow = require("PIL.Image", "Reading images")
        with pillow.open(io.BytesIO(self._archive().read(name))) as image:
            return np.atleast_3d(np.array(image, self._dtype)).transpose(2, 0, 1)


@provides("datasets.MultiZippedImageDataset")
class MultiZippedImageDataset(ConcatenatedDataset):
    def __init__(self, zipfilenames: Sequence[Any], dtype: Any = None) -> None:
        super().__init__(*(ZippedImageDataset(name, dtype) for name in zipfilenames))


@provides("datasets.LabeledZippedImageDataset")
class LabeledZippedImageDataset(DatasetMixin):
    """Pairs of an image and a label. Each line of the label file has a name and a number."""

    def __init__(
        self, zipfilename: Any, labelfilename: Any, dtype: Any = None, label_dtype: Any = np.int32
    ) -> None:
        self._pairs = []
        for number, line in enumerate(Path(labelfilename).read_text().splitlines(), 1):
            if len(fields := line.split()) != 2:
                raise ValueError(f"{labelfilename}, line {number}: expected a name and a label.")
            self._pairs.append((fields[0], int(fields[1])))
        self._images, self._label_dtype = ZippedImageDataset(zipfilename, dtype), label_dtype

    def __len__(self) -> int:
        return len(self._pairs)

    def get_example(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        name, label = self._pairs[i]
        return self._images.get_example(name), np.array(label, self._label_dtype)


@provides("datasets.get_kuzushiji_mnist")
def get_kuzushiji_mnist(
    withlabel: bool = True,
    ndim: int = 1,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    rgb_format: bool = False,
) -> tuple:
    """Like ``get_mnist``, for ten cursive Japanese characters."""
    return load_images(_KUZUSHIJI, None, withlabel, ndim, scale, dtype, label_dtype, rgb_format)


@provides("datasets.get_kuzushiji_mnist_labels")
def get_kuzushiji_mnist_labels() -> list[tuple[str, str]]:
    sounds = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]
    return list(zip(sounds, "おきすつなはまやれを"))


@provides("datasets.get_svhn")
def get_svhn(
    withlabel: bool = True,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    add_extra: bool = False,
) -> tuple:
    """Returns the training, test and perhaps extra sets of house numbers, in colour."""
    read = require("scipy.io", "get_svhn").loadmat
    names = [f"{part}_32x32.mat" for part in ["train", "test"] + ["extra"] * bool(add_extra)]
    source = Source("svhn", _SVHN_URL, dict.fromkeys(names, _UNCHECKED))

    def part(path: Path) -> Any:
        content = read(path)
        images = scaled(content["X"].transpose(3, 2, 0, 1), scale, dtype)
        labels = (content["y"].ravel() % 10).astype(label_dtype)  # the files call a zero 10
        return TupleDataset(images, labels) if withlabel else images

    return tuple(map(part, source.paths(None, _existing)))


def _existing(folder: Path, name: str) -> Path | None:
    return folder / name if (folder / name).is_file() else None
