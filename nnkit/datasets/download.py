"""The folder where data sets are kept, and downloads into it."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nnkit._base.files import PathLike, replacing
from nnkit.datasets._partial import Partial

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


class _WrongFileError(OSError):
    """What has arrived is not the start of the file, and so cannot be continued."""


def fetch(url: str, path: Path, sha256: str | None = None, size: int | None = None) -> None:
    """Downloads ``url`` to ``path``, whole and checked or not at all. Any fault is an OSError."""
    import http.client

    faults = OSError, ValueError, http.client.HTTPException
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with Partial(path) as partial:
            reached, may_restart = partial.size, True
            while True:  # for as long as each try gets further than those before
                start = partial.size
                try:
                    _continue(url, partial, sha256, size)
                    return partial.finish()
                except _WrongFileError:
                    partial.restart()
                    if not (start and may_restart):  # else the kept part may have been at fault
                        raise
                    reached, may_restart = 0, False
                except faults:
                    if partial.version is None or partial.size <= reached:
                        raise
                    reached = partial.size
    except faults as error:
        raise OSError(f"Could not download {url} ({error}).") from error


def _continue(url: str, partial: Partial, sha256: str | None, size: int | None) -> None:
    """Adds the rest of the file to ``partial``, and checks the whole."""
    import urllib.error
    import urllib.request

    wanted = {"Range": f"bytes={partial.size}-"} if partial.size else {}
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, None, wanted), None, TIMEOUT)
    except urllib.error.HTTPError as error:
        error.close()
        if error.code == 416:
            raise _WrongFileError("it has become shorter") from error
        raise
    with response:
        start, total = _extent(response)
        version = _version(response.headers, total, sha256)
        if response.status != 206:  # if a range was asked for, this server cannot resume
            partial.restart(None if wanted else version)
        elif (start, version) != (partial.size, partial.version):
            raise _WrongFileError("it changed during the download")
        _receive(response, partial, url.rpartition("/")[2], total if size is None else size)
    if sha256 is not None:
        partial.file.seek(0)
        digest = hashlib.file_digest(partial.file, "sha256").hexdigest()
        if digest != sha256.lower():
            raise _WrongFileError(f"its SHA-256 is {digest}, but should be {sha256}")


def _extent(response: Any) -> tuple[int, int | None]:
    """Returns where in the file the body starts, and the file's size if that is announced."""
    if response.status != 206:
        length = response.headers.get("Content-Length", "")
        return 0, int(length) if length.isdecimal() else None
    found = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
    if found is None:
        raise _WrongFileError("the server sent a part of it without saying which")
    return int(found[1]), int(found[2])


def _version(headers: Any, total: int | None, sha256: str | None) -> str | None:
    """Returns a name that changes whenever the file does, or None if nothing vouches for that."""
    from email.utils import parsedate

    etag = headers.get("ETag")
    modified, now = (parsedate(headers.get(name)) for name in ("Last-Modified", "Date"))
    if sha256 is not None:
        proof = sha256.lower()
    elif etag and not etag.startswith("W/"):  # a weak one may stay while the bytes change
        proof = etag
    elif modified and now and modified < now:  # it could change again within the same second
        proof = f"{modified} {total} {etag}"
    else:
        return None
    return hashlib.sha256(proof.encode()).hexdigest()[:32]


def _receive(response: Any, partial: Partial, name: str, size: int | None) -> None:
    from tqdm import tqdm

    bar = tqdm(desc=name, initial=partial.size, total=size, unit="B", unit_scale=True, disable=None)
    with bar:
        while chunk := response.read1(_CHUNK):  # ``read`` would lose its bytes in a timeout
            if size is not None and partial.size + len(chunk) > size:
                raise _WrongFileError(f"it is larger than the expected {size} bytes")
            partial.file.write(chunk)
            partial.file.flush()
            bar.update(len(chunk))
    if size is not None and partial.size < size:
        raise OSError(f"it ended after {partial.size} of {size} bytes")
