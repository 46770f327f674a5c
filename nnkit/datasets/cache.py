"""The folder where data sets are kept, and the files that are cached in it."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nnkit._base.files import PathLike, replacing
from nnkit.datasets._download import fetch

_root: str | None = None


def get_dataset_root() -> str:
    """Returns the folder of cached data sets: ``NNKIT_DATASET_ROOT``, else ``~/.cache/nnkit``."""
    return os.path.expanduser(_root or os.environ.get("NNKIT_DATASET_ROOT") or "~/.cache/nnkit")


def set_dataset_root(path: PathLike) -> None:
    """Sets the folder of cached data sets for this process, whatever the environment says."""
    global _root
    _root = os.fspath(path)


def get_dataset_directory(dataset_name: str, create_directory: bool = True) -> str:
    """Returns the folder ``dataset_name`` under the root, and by default makes it."""
    path = os.path.join(get_dataset_root(), dataset_name)
    if create_directory:
        os.makedirs(path, exist_ok=True)
    return path


def cached_download(url: str, *, sha256: str | None = None) -> str:
    """Returns the path of a local copy of ``url``, which only the first call downloads.

    A download that stalls or breaks off goes on where it stopped, in this call or the next, if
    ``sha256`` or the server can vouch that the file is still the same.

    Args:
        url: The address of a file.
        sha256: Its checksum in hexadecimal. A file with another one is not kept.
    """
    key = url if sha256 is None else f"{url} {sha256.lower()}"
    path = Path(get_dataset_directory("_dl_cache"), hashlib.sha256(key.encode()).hexdigest()[:32])
    if not path.exists():
        try:
            fetch(url, path, sha256)
        except OSError as error:
            raise OSError(f"{error} To work offline, save that file as {path}.") from error
    return str(path)


def cache_or_load_file(
    path: PathLike, creator: Callable[[str], Any], loader: Callable[[str], Any]
) -> Any:
    """Returns ``loader(path)`` if the file exists, and else what ``creator`` returns.

    ``creator`` gets a temporary path of the same name. What it writes there moves to ``path``
    once it has returned, so a half-written file is never loaded.
    """
    path = Path(path)
    if path.exists():
        return loader(str(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        content = creator(str(draft))
        if not draft.exists():
            raise FileNotFoundError(
                f"cache_or_load_file: the creator must write {path.name} at the path that it is "
                f"given, but wrote {os.listdir(draft.parent) or 'nothing'} there."
            )
    return content
