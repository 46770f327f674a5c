"""Keeps a resumed run from replacing the best file so far with a worse one.

A snapshot knows the best value up to its own time, but a better file may have been written between
then and the kill. So the folder has a record of the values that its files stand for.
"""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from nnkit._base import files
from nnkit.core.serializer import parsed_json
from nnkit.training._entry import ExtensionEntry

RECORD = ".best"


class KeepsBest:
    """The part of a ``BestValueTrigger`` that the record is about."""

    _key: str
    _best_value: float | None = None
    _value_on_disk: float | None = None  # of a file that is newer than the snapshot


class BestFiles:
    """The best values of the extensions that have a ``BestValueTrigger`` and write files."""

    def __init__(self) -> None:
        self._values: dict[str, float] = {}

    def resume(self, folder: files.PathLike, entries: Iterable[ExtensionEntry]) -> None:
        """Tells the triggers what they have to reach."""
        if (path := Path(folder, RECORD)).exists():
            self._values = parsed_json(str(path), path.read_text(encoding="utf-8"))
        for entry in entries:
            if entry.best is not None and (name := _name(entry)) in self._values:
                entry.best._value_on_disk = self._values[name]

    def run(self, folder: files.PathLike, entry: ExtensionEntry, call: Callable[[], Any]) -> None:
        """Calls the extension. One that writes nothing is left to repeat the unbroken run."""
        name = _name(entry)
        if name in self._values or hasattr(entry.extension, "_saves_trainer"):
            call()
        elif not _writes(call, folder):
            return
        self._values[name] = entry.best._best_value
        with files.replacing(Path(folder, RECORD)) as draft:
            draft.write_text(json.dumps(self._values), encoding="utf-8")


def _name(entry: ExtensionEntry) -> str:
    return f"{entry.name} {type(entry.best).__name__} {entry.best._key}"


def _writes(call: Callable[[], Any], folder: files.PathLike) -> bool:
    """Calls it, and tells whether it saved anything or changed the trainer's folder."""

    def state() -> tuple:
        times = {f.name: f.stat(follow_symlinks=False).st_mtime_ns for f in os.scandir(folder)}
        return files.files_written, times

    before = state()
    call()
    return state() != before
