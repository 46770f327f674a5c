"""The part of a download that has arrived, in a hidden file that a later call can go on with."""

import fcntl
import glob
import os
import secrets
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from nnkit._base.files import replacing


class Partial:
    """A locked file beside ``target``, so that no two processes write to the same one.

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
                file = stack.enter_context(open(path, "r+b"))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.stat()  # its last writer may have finished it since the listing
                stack.pop_all()
                self._path, self.version = path, path.suffixes[-2][1:]
                self.file = file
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
        # ``replacing`` clears away a ".part" that a kill has left.
        end = "part" if self.version is None else f"{self.version}.resume"
        return self._target.with_name(f"{self._stem}.{secrets.token_hex(4)}.{end}")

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
