"""Keeps a resumed run from replacing the best file so far with a worse one.

A snapshot knows the best value up to its own time, but a better file may have been written between
then and the kill. So the folder has a record of the values that its files stand for.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnkit._base import files
from nnkit.core.serializer import parsed_json
from nnkit.training.triggers import BestValueTrigger

if TYPE_CHECKING:
    from nnkit.training.trainer import Trainer

RECORD = ".best"


class BestFiles:
    """The best values of the extensions that have a ``BestValueTrigger`` and write files."""

    def __init__(self) -> None:
        self._values: dict[str, float] = {}

    def resume(self, trainer: Trainer) -> None:
        """Tells the triggers what they have to reach."""
        if (path := Path(trainer.out, RECORD)).exists():
            self._values = parsed_json(str(path), path.read_text(encoding="utf-8"))
        for entry in trainer._extensions.values():
            if entry.best is not None and (name := _name(entry)) in self._values:
                entry.best._value_on_disk = self._values[name]

    def run(self, entry: Any, trainer: Trainer) -> None:
        """Calls the extension. One that writes nothing is left to repeat the unbroken run."""
        name, extension = _name(entry), entry.extension
        if name in self._values or hasattr(extension, "_saves_trainer"):
            extension(trainer)
        elif not _writes(extension, trainer):
            return
        self._values[name] = entry.best._best_value
        with files.replacing(Path(trainer.out, RECORD)) as draft:
            draft.write_text(json.dumps(self._values), encoding="utf-8")


def best_of(trigger: Any) -> BestValueTrigger | None:
    return trigger if isinstance(trigger, BestValueTrigger) else None


def _name(entry: Any) -> str:
    return f"{entry.name} {type(entry.best).__name__} {entry.best._key}"


def _writes(extension: Callable[[Trainer], Any], trainer: Trainer) -> bool:
    """Calls it, and tells whether it saved anything or changed the trainer's folder."""

    def state() -> tuple:
        times = {f.name: f.stat(follow_symlinks=False).st_mtime_ns for f in os.scandir(trainer.out)}
        return files.files_written, times

    before = state()
    extension(trainer)
    return state() != before
