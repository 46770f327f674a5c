"""CIFAR-10 and CIFAR-100, from their binary archives. The "python version" would need pickle."""

import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnkit._base.files import PathLike
from nnkit._base.numbers import choice
from nnkit.datasets._sources import Source, scaled
from nnkit.datasets._unpack import reading
from nnkit.datasets.containers import TupleDataset

_URL = "https://www.cs.toronto.edu/~kriz/"
_PIXELS = 3 * 32 * 32
_MAX_MEMBERS = 1000


@dataclass(frozen=True)
class _Cifar:
    """The layout of one of the two sets. A record is its label bytes, then an image in CHW."""

    source: Source
    folder: str  # the one inside the archive
    batches: tuple[str, ...]  # the last is the test set
    label_bytes: int  # the last is the class
    classes: int

    def find(self, folder: Path, archive: str) -> Path | None:
        for unpacked in folder, folder / self.folder:
            if all((unpacked / name).is_file() for name in self.batches):
                return unpacked
        archives = [folder / archive, folder / archive.removesuffix(".gz")]
        return next(filter(Path.is_file, archives), None)

    def load(
        self, root: PathLike | None, withlabel: bool, ndim: int, scale: float, dtype: Any
    ) -> tuple[Any, Any]:
        choice(self.source.name, "ndim", ndim, (1, 3))

        def part(names: tuple[str, ...]) -> Any:
            records = np.concatenate([self.records(path / n, contents.pop(n)) for n in names])
            images = scaled(records[:, self.label_bytes :], scale, dtype)
            images = images.reshape(-1, 3, 32, 32) if ndim == 3 else images
            labels = records[:, self.label_bytes - 1].astype(np.int32)
            return TupleDataset(images, labels) if withlabel else images

        (path,) = self.source.paths(root, self.find)
        contents: dict[str, Any]
        if path.is_dir():
            contents = {name: (path / name).read_bytes() for name in self.batches}
        else:
            contents = _read_tar(path, self.batches)
        return part(self.batches[:-1]), part(self.batches[-1:])

    def records(self, path: Path, data: bytes) -> np.ndarray:
        size = self.label_bytes + _PIXELS
        if not data or len(data) % size:
            raise ValueError(
                f"{path} is damaged: its {len(data)} bytes are not one or more records of {size}. "
                f"Download it again."
            )
        records = np.frombuffer(data, np.uint8).reshape(-1, size)
        if (label := records[:, self.label_bytes - 1].max()) >= self.classes:
            raise ValueError(f"{path} has the label {label}; the last is {self.classes - 1}.")
        return records


def _read_tar(path: Path, names: tuple[str, ...]) -> dict[str, bytearray]:
    """Returns the members called ``names``, in whichever folder. Nothing is written to disk."""
    # TarFile would act on extended headers and sparse files, whose sizes nothing limits.
    contents = {}
    with reading(path) as reader:
        for _ in range(_MAX_MEMBERS):
            if not any(header := reader.read(tarfile.BLOCKSIZE)):
                break
            try:
                member = tarfile.TarInfo.frombuf(bytes(header), "utf-8", "replace")
            except tarfile.HeaderError as error:
                raise reader.damaged(f"not a tar archive: {error}") from None
            if member.size < 0:
                raise reader.damaged(f"{member.name!r} has a negative size")
            data = reader.read(member.size)
            reader.read(-member.size % tarfile.BLOCKSIZE)
            name = member.name.rpartition("/")[2]
            if member.type in (tarfile.REGTYPE, tarfile.AREGTYPE) and name in names:
                contents[name] = data
        else:
            raise reader.damaged(f"it has {_MAX_MEMBERS} members or more")
        reader.skip_rest()
    if missing := [name for name in names if name not in contents]:
        raise ValueError(f"{path} lacks {', '.join(missing)}. Get the binary version from {_URL}.")
    return contents


_CHECK_10 = (170_052_171, "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd")
_CHECK_100 = (168_513_733, "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec")
_CIFAR10 = _Cifar(
    Source("cifar-10", _URL, {"cifar-10-binary.tar.gz": _CHECK_10}),
    folder="cifar-10-batches-bin",
    batches=(*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin"),
    label_bytes=1,
    classes=10,
)
_CIFAR100 = _Cifar(
    Source("cifar-100", _URL, {"cifar-100-binary.tar.gz": _CHECK_100}),
    folder="cifar-100-binary",
    batches=("train.bin", "test.bin"),
    label_bytes=2,
    classes=100,
)


def get_cifar10(
    withlabel: bool = True,
    ndim: int = 3,
    scale: float = 1.0,
    dtype: Any = None,
    *,
    root: PathLike | None = None,
) -> tuple[Any, Any]:
    """Returns CIFAR-10's 50,000 training and 10,000 test photos, downloading them if need be.

    Args:
        withlabel: Whether each part is a ``TupleDataset`` of (image, int32 label) or an array of
            images.
        ndim: 3 for RGB images of shape (3, 32, 32), or 1 for (3072,).
        scale: Pixels run from 0 to this.
        dtype: That of the images, by default ``config.dtype``.
        root: A folder that holds the binary archive, packed or unpacked. Nothing is downloaded
            then.
    """
    return _CIFAR10.load(root, withlabel, ndim, scale, dtype)


def get_cifar100(
    withlabel: bool = True,
    ndim: int = 3,
    scale: float = 1.0,
    dtype: Any = None,
    *,
    root: PathLike | None = None,
) -> tuple[Any, Any]:
    """Returns CIFAR-100, with its 100 fine labels. Sizes and arguments are ``get_cifar10``'s."""
    return _CIFAR100.load(root, withlabel, ndim, scale, dtype)
