"""What a format's reader hands to the loader: arrays that are described, but not yet read."""

import math
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from nnkit._base.arrays import Shape
from nnkit.serializers._mismatch import LONGEST_QUOTE
from nnkit.serializers._saving import is_path
from nnkit.serializers._tree import CHECKSUM_KEY, NewerFormatError

DEFLATE_RATIO = 1032  # the most that deflate can shrink anything by


class Stored(NamedTuple):
    """An array in a file. ``read`` returns a new, writable copy."""

    shape: Shape
    dtype: np.dtype
    read: Callable[[], np.ndarray]

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        return cls(array.shape, array.dtype, array.copy)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


Contents = dict[str, Stored | None]


def check_room(key: str, nbytes: int, room: int) -> None:
    """Refuses an array that its bytes in the file, or this machine, could not hold."""
    if nbytes > room:
        raise ValueError(f"{key} claims {nbytes} bytes, more than the file holds")
    if nbytes > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise ValueError(f"{key} claims {nbytes} bytes, more than this machine's memory")


def checksum(array: np.ndarray) -> int:
    """The CRC-32 of an array's dtype, shape and values, whatever its layout in memory."""
    array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
    header = zlib.crc32(f"{array.dtype.str}{array.shape}".encode())
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, header)


def verify(array: np.ndarray, expected: int | None, place: str) -> None:
    """``place`` says where the file keeps the checksum. One from another program has none."""
    if expected is not None and expected != checksum(array):
        raise ValueError(
            f"its checksum is wrong (after changing it on purpose, delete {CHECKSUM_KEY} from "
            f"{place})"
        )


@contextmanager
def naming(file: Any) -> Iterator[None]:
    """Puts the file's name before the text of a ValueError that lacks it."""
    try:
        yield
    except ValueError as error:
        name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", "")
        if error.args == (str(error),) and str(name) not in str(error):
            error.args = (f"{name}: {error}",)
        raise


@contextmanager
def reading(file: Any) -> Iterator[BinaryIO]:
    if is_path(file, "read"):
        with open(file, "rb") as stream:
            yield stream
    else:
        yield file


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Turns the many errors of a parser that meets a damaged file into one ValueError."""
    try:
        yield
    except (NewerFormatError, MemoryError):
        raise
    except Exception as error:
        reason = str(error)[:LONGEST_QUOTE].rstrip(".") or type(error).__name__
        raise ValueError(
            f"Cannot read {what}: {reason}. The file is cut short, damaged or of another format. "
            f"Use another copy, or its format's loader."
        ) from error
