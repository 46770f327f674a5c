"""A data set of images that are sorted into one folder for each class."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nnkit._base.files import PathLike
from nnkit.datasets.containers import DatasetMixin
from nnkit.datasets.images._classes import SPLIT, composed, settle_classes, some
from nnkit.datasets.images.decoding import (
    IMAGE_SUFFIXES,
    PILLOW_SUFFIXES,
    read_image,
    suffix_of,
    why_unsupported,
)

_SYSTEM_FOLDERS = {
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
}
_LEFTOVERS = ("~", ".bak", ".orig", "_original", ".tmp", ".part", ".crdownload")
# How JPEG, PNG, GIF, WebP, HEIC and AVIF files begin.
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|....ftyp(hei|avif)", re.S)


class ImageFolder(DatasetMixin):
    """Images in a folder for each class, as in ``root/cat/1.jpg`` and ``root/dog/old/2.png``.

    An example is (image, int32 label). The image is ``read_image``'s: float32 RGB from 0 to 1, of
    shape (3, H, W). Hidden files and files that are not images are skipped.

    Args:
        root: The folder that holds the class folders.
        transform: A function to apply to each image.
        classes: The class names, in the order of their labels. By default they are those of the
            folders, sorted, and a ``val`` or ``test`` folder takes those of the ``train`` beside
            it. Labels that would disagree with those of another data set are an error.

    Attributes:
        classes: The class names, in the order of their labels.
        paths: Each example's file.
        labels: Each example's label, in an int32 array.
    """

    def __init__(
        self,
        root: PathLike,
        transform: Callable[[np.ndarray], Any] | None = None,
        *,
        classes: Iterable[str] | None = None,
    ) -> None:
        root = Path(root).expanduser().absolute()
        images = _images_by_folder(root)
        names = sorted(name for name in images if images[name])
        if classes is None:
            _check_level(root, images, names)
        self.classes = settle_classes(self, root, names, classes, _class_names)
        if classes is None and (empty := [name for name in images if name not in self.classes]):
            warnings.warn(
                f"These folders of {root} hold no image and get no label: {some(empty)}.",
                stacklevel=2,
            )
        groups = [images.get(name, []) for name in self.classes]
        self.paths = [str(path) for group in groups for path in group]
        self.labels = np.arange(len(groups), dtype=np.int32).repeat([len(g) for g in groups])
        self.transform = transform
        _check_files(root, self.paths)

    def __len__(self) -> int:
        return len(self.paths)

    def get_example(self, i: int) -> tuple[Any, np.int32]:
        image = read_image(self.paths[i])
        return image if self.transform is None else self.transform(image), self.labels[i]


def _list(folder: Path) -> tuple[list[Path], list[Path]]:
    """Returns the visible subfolders and images of ``folder``, sorted."""
    with os.scandir(folder) as listing:
        entries = [e for e in listing if e.name[0] != "." and e.name not in _SYSTEM_FOLDERS]
    folders, files = [], []
    for entry in sorted(entries, key=lambda entry: composed(entry.name)):
        path = folder / entry.name
        if entry.is_symlink() and not os.path.exists(path):
            if suffix_of(path) in {"", *IMAGE_SUFFIXES}:
                raise FileNotFoundError(
                    f"{path} is a link to {os.readlink(path)}, which cannot be found. Mend or "
                    f"remove the link."
                )
        elif entry.is_dir():
            folders.append(path)
        elif entry.is_file() and _is_image(entry):
            files.append(path)
    # Cameras save a raw file beside its JPEG, and people convert HEIC files in place.
    readable = {path.stem for path in files if suffix_of(path) in PILLOW_SUFFIXES}
    originals = IMAGE_SUFFIXES - PILLOW_SUFFIXES
    return folders, [p for p in files if not (suffix_of(p) in originals and p.stem in readable)]


def _is_image(entry: os.DirEntry[str]) -> bool:
    if suffix_of(entry.name) in IMAGE_SUFFIXES:
        return True
    if entry.name.lower().endswith(_LEFTOVERS):
        return False
    with open(entry, "rb") as file:  # downloads often have no suffix, or one like .jpg_large
        return bool(_SIGNATURE.match(file.read(12)))


def _images_under(top: Path, outside: Iterable[Path]) -> Iterator[Path]:
    """Follows links, but enters no folder twice and none of ``outside``, so loops end."""
    seen, pending = set(outside), [top]
    while pending:
        folder = pending.pop()
        if (real := folder.resolve()) not in seen:
            seen.add(real)
            folders, files = _list(folder)
            yield from files
            pending += reversed(folders)


def _images_by_folder(root: Path) -> dict[str, list[Path]]:
    if not root.is_dir():
        if root.exists():
            raise NotADirectoryError(f"{root} is not a folder. If it is an archive, unpack it.")
        raise FileNotFoundError(f"The image folder {root} does not exist.")
    folders, loose = _list(root)
    outside = [root.resolve(), *root.resolve().parents]
    images: dict[str, list[Path]] = {}
    for folder in folders:
        if folder.resolve() not in outside:
            images.setdefault(composed(folder.name), []).extend(_images_under(folder, outside))
    if not any(images.values()):
        found = f"has images ({some(p.name for p in loose)}) but none" if loose else "has no image"
        raise ValueError(
            f"{root} {found} in a subfolder. ImageFolder needs a folder for each class, as in "
            f"{root / 'cat' / '1.jpg'}. For images without labels, use ImageDataset."
        )
    if loose:
        warnings.warn(
            f"Left out of {root}, as they are in no class folder: {some(p.name for p in loose)}.",
            stacklevel=3,
        )
    return images


def _class_names(root: Path) -> list[str]:
    """Returns the classes of another folder, of which one image each is enough to see."""
    if not root.is_dir():
        return []
    outside = [root.resolve(), *root.resolve().parents]
    folders = [folder for folder in _list(root)[0] if any(_images_under(folder, outside))]
    return sorted({composed(folder.name) for folder in folders})


def _check_level(root: Path, images: dict[str, list[Path]], classes: list[str]) -> None:
    splits = {match["part"].lower(): name for name in classes if (match := SPLIT.fullmatch(name))}
    is_wrapper = len(classes) == 1 and all(p.parent.parent != root for p in images[classes[0]])
    if len(splits) > 1 or is_wrapper:
        inner = splits.get("train", classes[0])
        raise ValueError(
            f"{root} holds {some(classes)}, which seems to be one level above the classes. Name "
            f"the folder that holds the class folders, such as {root / inner}. If these are the "
            f"classes, list them in classes=."
        )


def _check_files(root: Path, paths: list[str]) -> None:
    """Reports now, and not deep in an epoch, the faults that show without decoding."""
    advice = {suffix: why_unsupported(suffix) for suffix in set(map(suffix_of, paths))}
    faults = [
        f"\n  {path}: {advice[suffix_of(path)] or 'it is empty; replace or remove it'}"
        for path in paths
        if advice[suffix_of(path)] or os.path.getsize(path) == 0
    ]
    if faults:
        raise ValueError(
            f"Cannot read {len(faults)} of the images in {root}:{''.join(faults[:10])}"
        )
