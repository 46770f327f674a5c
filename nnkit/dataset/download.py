"""The folder where data sets are kept, and downloads into it."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nnkit._files import PathLike, replacing

TIMEOUT = 30.0  # seconds of silence from a server
_CHUNK = 1 << 16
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
    # The name is kept because np.savez and its like go by the suffix.
    with tempfile.TemporaryDirectory(prefix=".part", dir=path.parent) as folder:
        made = Path(folder, path.name)
        content = creator(str(made))
        if made.is_dir():
            shutil.move(made, path)
        elif made.exists():
            with replacing(path) as draft:
                os.replace(made, draft)
        else:
            raise FileNotFoundError(
                f"cache_or_load_file: the creator must write {made.name} at the path that it is "
                f"given, but wrote {os.listdir(folder) or 'nothing'} there."
            )
    return content


def fetch(url: str, path: Path, sha256: str | None = None, size: int | None = None) -> None:
    """Downloads ``url`` to ``path``, whole and checked or not at all. Any fault is an OSError."""
    import http.client
    import urllib.error
    import urllib.request

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with urllib.request.urlopen(url, timeout=TIMEOUT) as response, replacing(path) as draft:
            digest = _receive(response, draft, url.rpartition("/")[2], size)
            if sha256 is not None and digest != sha256.lower():
                raise OSError(f"its SHA-256 is {digest}, but should be {sha256}")
    except (OSError, ValueError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
        raise OSError(f"Could not download {url} ({error}).") from error


def _receive(response: Any, path: Path, name: str, size: int | None) -> str:
    """Writes the body of ``response`` to ``path`` and returns its SHA-256."""
    from tqdm import tqdm

    announced = response.headers.get("Content-Length", "")
    if size is None and announced.isdecimal():
        size = int(announced)
    digest = hashlib.sha256()
    bar = tqdm(desc=name, total=size, unit="B", unit_scale=True, disable=None)
    with bar, path.open("wb") as file:
        while chunk := response.read(_CHUNK):
            if size is not None and file.tell() + len(chunk) > size:
                raise OSError(f"it is larger than the expected {size} bytes")
            file.write(chunk)
            digest.update(chunk)
            bar.update(len(chunk))
        if size is not None and file.tell() < size:
            raise OSError(f"it ended after {file.tell()} of {size} bytes")
    return digest.hexdigest()
