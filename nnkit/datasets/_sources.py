"""What the ready-made data sets share: finding their files, and scaling their pixels."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnkit._base.configuration import get_dtype
from nnkit._base.files import PathLike
from nnkit.datasets._download import fetch
from nnkit.datasets.cache import get_dataset_directory

SYSTEM_FOLDER = Path("/usr/share/datasets")  # where Debian's dataset-* packages install

Finder = Callable[[Path, str], Path | None]


@dataclass(frozen=True)
class Source:
    """A published data set. ``files`` maps each name under ``url`` to its size and SHA-256."""

    name: str
    url: str
    files: Mapping[str, tuple[int, str]]

    def paths(self, root: PathLike | None, find: Finder) -> list[Path]:
        """Returns a local path for each file. ``find(folder, name)`` looks for one."""
        cache = Path(get_dataset_directory(self.name, create_directory=False))
        folders = [cache, SYSTEM_FOLDER / self.name] if root is None else [Path(root).expanduser()]
        for folder in folders:
            found = {name: path for name in self.files if (path := find(folder, name))}
            if len(found) == len(self.files):
                return list(found.values())
        if root is not None:
            missing = ", ".join(name for name in self.files if name not in found)
            fault = f"lacks {missing}" if folder.is_dir() else "is not a folder"
            raise FileNotFoundError(
                f"{folder} {fault}. root= must name the folder that holds the files from "
                f"{self.url}, packed or unpacked. Without root=, they are downloaded."
            )
        self._download([name for name in self.files if not find(cache, name)], cache)
        return [find(cache, name) or cache / name for name in self.files]

    def _download(self, names: list[str], folder: Path) -> None:
        mirror = os.environ.get("NNKIT_DATASET_MIRROR")
        url = f"{mirror.rstrip('/')}/{self.name}/" if mirror else self.url
        for i, name in enumerate(names):
            size, sha256 = self.files[name]
            try:
                fetch(url + name, folder / name, sha256, size)
            except OSError as error:
                wanted = "".join(f"\n  {self.url}{left}" for left in names[i:])
                raise OSError(
                    f"{error}\nTo work offline, put these files in {folder}:{wanted}\n"
                    f"Or pass root= a folder that holds them, or set NNKIT_DATASET_MIRROR."
                ) from error


def scaled(pixels: np.ndarray, scale: float, dtype: Any) -> np.ndarray:
    """Returns a copy of uint8 ``pixels`` that runs from 0 to ``scale``."""
    dtype = get_dtype(dtype)
    if dtype.kind != "f" and (scale != 255 or not np.can_cast(np.uint8, dtype)):
        raise ValueError(
            f"Pixels from 0 to {scale} do not fit {dtype}. Use a float dtype, or uint8 with "
            f"scale=255."
        )
    images = pixels.astype(dtype, order="C")
    if scale != 255:
        images *= float(scale) / 255
    return images
