"""What saving and loading share: keys that are paths, dicts of objects, and the format version."""

import copy
from collections.abc import Mapping
from typing import Any, Self

from nnkit.core.serializer import AbstractSerializer

VERSION = 2
VERSION_KEY = "__nnkit_format__"
NONE_KEY = "__nnkit_none__"  # lists the keys whose value is None
CHECKSUM_KEY = "__nnkit_crc32__"  # in the formats that have no checksums of their own


class Branching(AbstractSerializer):
    """A serializer whose branches are shallow copies of it with a longer ``path``."""

    path = ""

    def __getitem__(self, key: str) -> Self:
        branch = copy.copy(self)
        branch.path = as_prefix(self._full(key))
        return branch

    def _full(self, key: str) -> str:
        return self.path + key.strip("/")


def as_prefix(path: str) -> str:
    """``"a/b"``, ``"/a/b"`` and ``"a/b/"`` all become ``"a/b/"``."""
    return f"{path.strip('/')}/".lstrip("/")


def visit(obj: Any, serializer: AbstractSerializer) -> None:
    """Calls ``obj.serialize``, or for a dict that of each value, on the branch of its name."""
    if hasattr(obj, "serialize"):
        obj.serialize(serializer)
    elif isinstance(obj, Mapping):
        for name, part in obj.items():
            visit(part, serializer[str(name)])
    else:
        place = f" at {path!r}" if (path := getattr(serializer, "path", "")) else ""
        raise TypeError(
            f"Cannot save or load the {type(obj).__name__}{place}: it has no serialize method. "
            f"Pass the file, then a link, optimizer, iterator, trainer or a dict of these."
        )


def check_version(version: Any) -> None:
    if not isinstance(version, int) or version < 1:
        raise ValueError(f"its format version is {version!r}, not a positive integer")
    if version > VERSION:
        raise NewerFormatError(
            f"The file has format version {version}, but this nnkit reads only up to version "
            f"{VERSION}. Load it with a newer nnkit."
        )


class NewerFormatError(ValueError):
    """A sound file that this version cannot read."""
