"""NumPy's npz format: a zip archive with one array for each key."""

import io
import os
import re
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib import format as npy

from nnkit.serializers._loading import Loader, Names
from nnkit.serializers._numbering import Numbering
from nnkit.serializers._saving import File, npz_arrays_of, writing
from nnkit.serializers._stored import (
    DEFLATE_RATIO,
    Contents,
    Stored,
    check_room,
    naming,
    parsing,
    reading,
)
from nnkit.serializers._tree import NONE_KEY, VERSION_KEY, check_version

__all__ = ["NpzDeserializer", "load_npz", "save_npz"]

_LONGEST_HEADER = 10_000
_CHUNK = 1 << 18  # stays in the cache between being read, checked and copied
# How the pickle of ``np.asarray(None)`` ends: its list of elements is [None].
_PICKLED_NONE = re.compile(rb"\](q.|\x94)?Nat(q.|\x94)?b\.\Z", re.DOTALL)


def save_npz(file: File, obj: Any, compression: bool = True) -> None:
    """Saves an object in npz format. A kill or a full disk leaves the previous file whole.

    Args:
        file: A name, which is used as given, or a binary file.
        obj: Anything with a ``serialize`` method, or a dict of such objects by name.
        compression: Whether to deflate. Weights shrink little, and it takes far longer.
    """
    arrays = npz_arrays_of(obj)
    method = zipfile.ZIP_DEFLATED if compression else zipfile.ZIP_STORED
    with writing(file) as stream, zipfile.ZipFile(stream, "w", method, compresslevel=1) as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)


def load_npz(
    file: File,
    obj: Any,
    path: str = "",
    strict: bool = True,
    ignore_names: Names = None,
    *,
    numbering: Numbering = None,
) -> None:
    """Loads an npz file into an object, wholly or not at all. It never unpickles.

    Args:
        file: A name or a binary file.
        obj: Anything with a ``serialize`` method, or a dict of such objects by name.
        path: The branch of the file to load, such as ``"updater/model:main/"``.
        strict: Whether a key that only the file or only the object has is an error. That they
            have none in common always is.
        ignore_names: What to leave out: a key or a branch, such as ``"/3/W"`` or ``"head"``; a
            function that tells from a key, ``path`` included, whether to; or a list of these.
        numbering: How a file that nnkit did not save numbers the links of a ``Sequential``:
            ``"chainer"`` as Chainer's Sequential does, or ``"position"``. It is needed only
            where the shapes cannot tell, and an error then asks for it.
    """
    with naming(file), reading(file) as stream:
        with parsing(f"{file} as npz"):
            archive = zipfile.ZipFile(stream)
            contents, has_version, numbering = _decoded(contents_of(archive), numbering)
        Loader(contents, path, strict, ignore_names, numbering, has_version).load(obj)


class NpzDeserializer(Loader):
    """Loads from what ``numpy.load`` returns, or from a dict of arrays.

    The other arguments are those of ``load_npz``.
    """

    def __init__(
        self,
        npz: Mapping[str, Any],
        path: str = "",
        strict: bool = True,
        ignore_names: Names = None,
        *,
        numbering: Numbering = None,
    ) -> None:
        self.npz = npz
        with parsing("the npz file"):
            if isinstance(npz, np.lib.npyio.NpzFile):  # indexing it might unpickle
                contents = contents_of(npz.zip)
            else:
                contents = {key: _in_memory(value) for key, value in npz.items()}
            contents, has_version, numbering = _decoded(contents, numbering)
        super().__init__(contents, path, strict, ignore_names, numbering, has_version)


def _in_memory(value: Any) -> Stored | None:
    array = np.asarray(value)
    return None if array.shape == () and array[()] is None else Stored.of(array)


def contents_of(archive: Any) -> Contents:
    """Describes the arrays of an open zip file, from their headers."""
    members = [member for member in archive.infolist() if not member.is_dir()]
    if sum(member.compress_size for member in members) > archive.fp.seek(0, os.SEEK_END):
        raise ValueError("its arrays claim more bytes than the file holds")
    return {m.filename.removesuffix(".npy"): _described(archive, m) for m in members}


def _decoded(contents: Contents, numbering: Numbering) -> tuple[Contents, bool, Numbering]:
    """Takes out the keys that describe the file, and tells whether there was a version."""
    if version := contents.pop(VERSION_KEY, None):
        check_version(version.read().tolist())
    if nones := contents.pop(NONE_KEY, None):
        contents |= dict.fromkeys(map(str, nones.read()))
    if any(key.startswith("/") for key in contents):  # namedparams' style, never Chainer's
        contents = {key.lstrip("/"): stored for key, stored in contents.items()}
        numbering = numbering or "position"
    return contents, version is not None, numbering


def _described(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Stored | None:
    ratios = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: DEFLATE_RATIO}
    if member.compress_type not in ratios:
        raise ValueError(f"{member.filename} is compressed in a way that NumPy never uses")
    with archive.open(member) as stream:
        head = io.BytesIO(stream.read(_LONGEST_HEADER))
    if (version := npy.read_magic(head)) not in [(1, 0), (2, 0), (3, 0)]:
        raise ValueError(f"{member.filename} has the unknown .npy version {version}")
    is_short = version == (1, 0)
    read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(head)
    start = head.tell()
    if dtype.hasobject and shape == () and _PICKLED_NONE.search(head.read()):
        return None

    def read() -> np.ndarray:
        array = np.frombuffer(_bytes_of(archive, member, start), dtype)
        array = array.reshape(shape, order="F" if fortran else "C")
        return array.astype(dtype.newbyteorder("="), order="C", copy=False)

    stored = Stored(shape, dtype, read)
    if min(shape, default=0) < 0 or dtype.itemsize == 0:
        raise ValueError(f"{member.filename} claims to be {dtype} of shape {shape}")
    if not dtype.hasobject:
        room = min(member.file_size, member.compress_size * ratios[member.compress_type])
        check_room(member.filename, stored.nbytes, room - start)
        if start + stored.nbytes != member.file_size:
            raise ValueError(f"{member.filename} is longer than its header says")
    return stored


def _bytes_of(archive: zipfile.ZipFile, member: zipfile.ZipInfo, start: int) -> bytearray:
    """NumPy's own reader would allocate all that the header claims, before it has read any."""
    data = bytearray()  # at the end, zipfile checks the CRC
    with archive.open(member) as stream:
        stream.read(start)
        while chunk := stream.read(_CHUNK):
            data += chunk
    return data
