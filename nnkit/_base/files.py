"""Writes a file so that a kill or a full disk leaves the previous one whole."""

import fcntl
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PathLike = str | os.PathLike[str]

files_written = 0  # by this process; it tells whether a call has saved anything


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a hidden, empty file beside ``path``, which takes its place if the block succeeds."""
    global files_written
    target = Path(os.path.realpath(path))  # a link stays a link
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Make it first.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file in it.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a device or a pipe. Name an ordinary file.")
    stem = f".{target.name[:50]}"
    _remove_abandoned_drafts(target.parent, stem)
    draft = target.with_name(f"{stem}.{secrets.token_hex(4)}.part")
    with open(draft, "xb") as held:
        try:
            with suppress(OSError):  # some file systems have no locks
                fcntl.flock(held, fcntl.LOCK_EX)
            yield draft
            _sync(draft)
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            os.replace(draft, target)
            files_written += 1
        finally:
            draft.unlink(missing_ok=True)
    with suppress(OSError):  # some file systems cannot sync a folder
        _sync(target.parent)


def _remove_abandoned_drafts(folder: Path, stem: str) -> None:
    """A writer locks its draft before it fills it, and a kill releases the lock."""
    for draft in folder.glob(f"{glob.escape(stem)}.{'[0-9a-f]' * 8}.part"):
        with suppress(OSError), open(draft, "r+b") as stream:
            if os.fstat(stream.fileno()).st_size:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                draft.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
