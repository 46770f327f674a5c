"""The HDF5 format, through h5py: a group for each branch and a dataset for each value."""

import functools
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnkit._base.optional import require
from nnkit.serializers._loading import Loader, Names
from nnkit.serializers._numbering import Numbering
from nnkit.serializers._saving import File, Saver, as_saved, writing
from nnkit.serializers._stored import (
    DEFLATE_RATIO,
    Stored,
    check_room,
    checksum,
    naming,
    parsing,
    reading,
    verify,
)
from nnkit.serializers._tree import (
    CHECKSUM_KEY,
    VERSION,
    VERSION_KEY,
    as_prefix,
    check_version,
)

__all__ = ["HDF5Deserializer", "HDF5Serializer", "load_hdf5", "save_hdf5"]


def _h5py() -> Any:
    return require("h5py", "The HDF5 format")


def save_hdf5(filename: File, obj: Any, compression: int | None = 4) -> None:
    """``save_npz`` for HDF5. ``compression`` is a gzip level from 0 to 9, or None."""
    image = io.BytesIO()  # the HDF5 library does not recover well from a failed write
    # From HDF5 1.10 on, the file's own structure has checksums.
    with _h5py().File(image, "w", libver=("v110", "v110")) as root:
        HDF5Serializer(root, compression).save(obj)
    with writing(filename) as stream:
        stream.write(image.getbuffer())


def load_hdf5(
    filename: File,
    obj: Any,
    path: str = "",
    strict: bool = True,
    ignore_names: Names = None,
    *,
    numbering: Numbering = None,
) -> None:
    """``load_npz`` for HDF5. A file that refers to other files is refused."""
    h5py = _h5py()
    with naming(filename), reading(filename) as stream:
        with parsing(f"{filename} as HDF5"):
            root = h5py.File(stream, "r")
        with root:
            HDF5Deserializer(
                root, strict, path=path, ignore_names=ignore_names, numbering=numbering
            ).load(obj)


class HDF5Serializer(Saver):
    """Saves into an open ``h5py.Group``. ``compression`` is as in ``save_hdf5``."""

    _has_version = True

    def __init__(self, group: Any, compression: int | None = 4) -> None:
        self.group, self.compression = group, compression
        group.attrs[VERSION_KEY] = VERSION

    def __call__(self, key: str, value: Any) -> Any:
        h5py, key = _h5py(), self._full(key)
        array = as_saved(key, value)
        if array.dtype.kind == "U":  # of fixed length: other strings lie where no checksum reaches
            array = np.char.encode(array, "utf-8").astype(bytes)
            array = array.astype(h5py.string_dtype("utf-8", array.itemsize))
        self._make_room(key)
        if value is None:
            self.group.create_dataset(key, data=h5py.Empty("f"))
        else:
            compression = self.compression if array.size > 1 else None
            dataset = self.group.create_dataset(key, data=array, compression=compression)
            dataset.attrs[CHECKSUM_KEY] = checksum(array)
        return value

    def _make_room(self, key: str) -> None:
        parts = key.split("/")
        for name in ("/".join(parts[: i + 1]) for i in range(len(parts))):
            if name in self.group and isinstance(self.group[name], _h5py().Group) == (name == key):
                raise ValueError(
                    f"Cannot save {key}: in HDF5, {name} cannot name both a value and a branch. "
                    f"Rename one of them, or use save_npz."
                )
        if key in self.group:
            del self.group[key]


class HDF5Deserializer(Loader):
    """Loads from an open ``h5py.Group``. The other arguments are those of ``load_npz``."""

    def __init__(
        self,
        group: Any,
        strict: bool = True,
        *,
        path: str = "",
        ignore_names: Names = None,
        numbering: Numbering = None,
    ) -> None:
        self.group, prefix = group, as_prefix(path)
        with parsing("the HDF5 file"):
            items = dict(_items(group, "", set()))
            groups = {key: item for key, item in items.items() if key == as_prefix(key)}
            contents = {k: _described(k, item) for k, item in items.items() if k not in groups}
            holders = [g for k, g in groups.items() if k.startswith(prefix) or prefix.startswith(k)]
            while group.name != "/":
                holders.append(group := group.parent)
            versions = [each.attrs[VERSION_KEY] for each in holders if VERSION_KEY in each.attrs]
            for version in versions:
                check_version(np.asarray(version).tolist())
        super().__init__(contents, path, strict, ignore_names, numbering, bool(versions))


def _items(group: Any, path: str, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """Yields the datasets by their keys, and the groups by their prefixes."""
    h5py = _h5py()
    if group.id in seen:
        raise ValueError(f"the group {path} appears twice")
    seen.add(group.id)
    yield path, group
    for name in group:
        if not isinstance(group.get(name, getlink=True), h5py.HardLink):
            raise ValueError(f"{path}{name} is a link, which could lead to another file")
        if isinstance(item := group[name], h5py.Group):
            yield from _items(item, f"{path}{name}/", seen)
        else:
            yield path + name, item


def _described(key: str, dataset: Any) -> Stored | None:
    if dataset.external or dataset.is_virtual:
        raise ValueError(f"{key} keeps its values in another file")
    if dataset.shape is None:
        return None
    room = min(dataset.id.get_storage_size(), dataset.file.id.get_filesize())
    room *= DEFLATE_RATIO if dataset.compression else 1
    check_room(key, dataset.nbytes, room)
    if dataset.chunks:  # a chunk is unpacked whole, and may be larger than the dataset
        check_room(key, int(np.prod(dataset.chunks)) * dataset.dtype.itemsize * bool(room), room)
    text = _h5py().check_string_dtype(dataset.dtype)
    is_text = text and (dataset.dtype.hasobject or text.encoding == "utf-8")
    dtype = np.dtype(str) if is_text else dataset.dtype.newbyteorder("=")
    return Stored(dataset.shape, dtype, functools.partial(_read, dataset, dtype))


def _read(dataset: Any, dtype: np.dtype) -> np.ndarray:
    if dataset.dtype.hasobject and dtype.kind == "U":
        return np.asarray(dataset.asstr()[()], dtype)
    array = dataset[...]
    verify(array, dataset.attrs.get(CHECKSUM_KEY), "its attributes")
    return np.asarray(np.char.decode(array, "utf-8") if dtype.kind == "U" else array, dtype)
