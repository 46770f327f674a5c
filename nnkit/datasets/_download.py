"""Downloads a file, checks it, and goes on where an earlier try stopped.

No library does all three. Pooch starts again from the first byte, and urllib3 gives up once the
body has begun. huggingface_hub resumes, but joins the halves of a file that has changed meanwhile,
and would add nine dependencies to a plain install.
"""

import fcntl
import glob
import hashlib
import os
import re
import secrets
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from nnkit._base.files import replacing

TIMEOUT = 30.0  # seconds of silence from a server
_CHUNK = 1 << 16


class Partial:
    """What has arrived, in a hidden file beside ``target`` that one process at a time locks.

    Attributes:
        version: Tells which version of the source the bytes are from. It is in the file's name.
            Without one, they cannot be continued and are not kept.
    """

    def __init__(self, target: Path) -> None:
        self._target, self._stem = target, f".{target.name[:50]}"
        self.version: str | None = None

    def __enter__(self) -> Self:
        for path in self._target.parent.glob(f"{glob.escape(self._stem)}.*.resume"):
            with suppress(OSError), ExitStack() as stack:
                version = path.name.split(".")[-2] or None
                if version is None and not path.stat().st_size:
                    continue  # it is new, and its writer may be about to lock it
                file = stack.enter_context(open(path, "r+b"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.stat()  # its last writer may have finished it since the listing
                stack.pop_all()
                self._path, self.version, self.file = path, version, file
                if version is None:  # a kill has left it
                    file.truncate()
                file.seek(0, os.SEEK_END)
                return self
        self._path = self._new_path()
        self.file = open(self._path, "x+b")
        with suppress(OSError):  # without locks, no other call takes the file up either
            fcntl.flock(self.file, fcntl.LOCK_EX)
        return self

    def __exit__(self, *error: object) -> None:
        with self.file:
            if self.version is None or not self.size:
                self._path.unlink(missing_ok=True)

    def _new_path(self) -> Path:
        name = f"{self._stem}.{secrets.token_hex(4)}.{self.version or ''}.resume"
        return self._target.with_name(name)

    @property
    def size(self) -> int:
        return self.file.tell()

    def restart(self, version: str | None = None) -> None:
        """Empties the file, for the bytes of ``version``."""
        self.file.seek(0)
        self.file.truncate()
        self.version = version
        self._path = self._path.rename(self._new_path())

    def finish(self) -> None:
        """Makes the file the target."""
        self.file.flush()
        with replacing(self._target) as draft:
            os.replace(self._path, draft)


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
