"""Writes a file so that a kill or a full disk leaves the previous one whole."""

import fcntl
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PathLike = str | os.PathLike[str]

files_written = 0  # by this process; it tells whether a call has saved anything


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yields a draft: what the block writes there takes the place of ``path``, if it succeeds.

    The draft has the same name, since writers such as ``np.savez`` go by the suffix. It is alone in
    a hidden folder, so that a writer's own temporary files are cleared away with it.
    """
    global files_written
    target = Path(os.path.realpath(path))  # a link stays a link
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Make it first.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file in it.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a device or a pipe. Name an ordinary file.")
    prefix = f".{target.name[:50]}."
    _remove_abandoned_drafts(target.parent, prefix)
    with (
        tempfile.TemporaryDirectory(".part", prefix, target.parent) as folder,
        open(Path(folder, "lock"), "xb") as lock,
    ):
        with suppress(OSError):  # some file systems have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        (draft := Path(folder, "draft", Path(path).name)).parent.mkdir()
        yield draft
        _sync(draft)
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        if not (draft.is_dir() and target.is_dir()):  # else another process has made it first
            os.replace(draft, target)
        files_written += 1
    with suppress(OSError):  # some file systems cannot sync a folder
        _sync(target.parent)


def _remove_abandoned_drafts(parent: Path, prefix: str) -> None:
    """A writer takes the lock before it makes its draft's folder, and a kill releases it."""
    for draft in parent.glob(f"{glob.escape(prefix)}*.part/draft"):
        with suppress(OSError), open(draft.with_name("lock"), "r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(draft.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
