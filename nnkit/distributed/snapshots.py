"""Saves a whole job in one file, which only rank 0 writes and reads."""

import os
import re
from pathlib import Path
from typing import Any

from nnkit._base.files import PathLike
from nnkit._base.numbers import integer
from nnkit.core.serializer import AbstractSerializer
from nnkit.distributed._team import Ranks
from nnkit.distributed.communicator import Communicator
from nnkit.serializers import GlobalRandomState, load_npz, save_npz
from nnkit.serializers._tree import visit
from nnkit.training._divergence import Divergence, as_diverged, links_in
from nnkit.training._entry import PRIORITY_SNAPSHOT
from nnkit.training.extension import Extension
from nnkit.training.extensions.snapshots import Snapshot
from nnkit.training.trainer import Trainer

__all__ = ["create_multi_node_checkpointer", "multi_node_snapshot"]


def multi_node_snapshot(comm: Communicator, snapshot: Any, replica_sets: Any = None) -> Extension:
    """Makes an ``extensions.snapshot`` save and load every rank's trainer. Add it on every rank.

    A trainer that has a multi-node optimizer does this by itself.

    Args:
        comm: The communicator.
        snapshot: What ``extensions.snapshot`` returned. It is changed, and returned.
        replica_sets: Accepted and not needed: what the ranks have in common is stored once.
    """
    if not isinstance(snapshot, Snapshot):
        raise TypeError(
            f"multi_node_snapshot: needs the communicator and then what extensions.snapshot() "
            f"returns, got {type(snapshot).__name__}."
        )
    snapshot._team = Ranks(comm)
    return snapshot


class _WithRandomState:
    """One rank's state, and the random state that a trainer would have saved by itself."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def serialize(self, serializer: AbstractSerializer) -> None:
        visit(self._target, serializer)
        if not isinstance(self._target, Trainer):
            GlobalRandomState().serialize(serializer["_random"])


class _Checkpointer(Extension):
    default_name = "checkpointer"
    trigger: Any = (1, "epoch")
    priority = PRIORITY_SNAPSHOT
    _saves_trainer = True

    def __init__(self, name: str, comm: Communicator, keep: int, path: PathLike | None) -> None:
        self._stem, self._team, self._keep, self._path = name, Ranks(comm), keep, path
        self._divergence = Divergence()

    def initialize(self, trainer: Trainer) -> None:
        self._divergence.start(links_in(trainer))

    def __call__(self, trainer: Trainer) -> None:
        self.save(trainer, trainer.updater.iteration)

    def save(self, target: Any, iteration: int) -> None:
        """Saves every rank's ``target``, as ``<name>.<iteration>``."""
        job = self._team.collect(_WithRandomState(target))
        if self._team.rank == 0:
            folder = self._folder(target)
            folder.mkdir(parents=True, exist_ok=True)
            name = f"{self._stem}.{int(iteration)}"
            if key := self._divergence.find(links_in(target)):
                save_npz(folder / as_diverged(name), job)
                return self._divergence.note_saved(folder / as_diverged(name), key)
            save_npz(folder / name, job)
            older = [path for at, path in self._files(folder) if at <= iteration]
            for path in older[: -self._keep]:
                path.unlink(missing_ok=True)

    def maybe_load(self, target: Any, optimizer: Any = None, path: PathLike | None = None) -> Any:
        """Loads the latest file into ``target``, and returns its iteration, or else None."""
        self._divergence.start(links_in(target))
        self._path = self._path if path is None else path
        files = self._team.ask_leader(lambda: self._files(self._folder(target)))
        if not files:
            return None
        iteration, file = files[-1]
        try:
            self._team.load(load_npz, file, _WithRandomState(target))
        except ValueError as error:
            error.add_note(f"Raised while loading {file}.")
            raise
        return iteration

    def _folder(self, target: Any) -> Path:
        default = target.out if isinstance(target, Trainer) else "result"
        return Path(default if self._path is None else self._path)

    def _files(self, folder: Path) -> list[tuple[int, Path]]:
        pattern = re.compile(rf"{re.escape(self._stem)}\.(\d+)")
        matches = map(pattern.fullmatch, os.listdir(folder) if folder.exists() else ())
        return sorted((int(match[1]), folder / match[0]) for match in matches if match)


def create_multi_node_checkpointer(
    name: str,
    comm: Communicator,
    cp_interval: int = 5,
    gc_interval: int = 5,
    path: PathLike | None = None,
) -> Any:
    """Returns an extension that saves the whole job. A plain loop can use it too.

    Every rank calls its two methods. ``save(target, iteration)`` writes ``<name>.<iteration>``.
    ``maybe_load(target)`` loads the latest such file and returns its iteration, or None if there
    is none. A target is a trainer with all its extensions added, or a dict such as
    ``{"model": model, "optimizer": optimizer, "iterator": iterator}``. Each rank's random state is
    saved with it. Weights that have diverged are saved apart, as ``extensions.snapshot`` does.

    Args:
        name: How the files' names start.
        comm: The communicator.
        cp_interval: How many files to keep.
        gc_interval: Accepted and not needed: old files go as soon as a new one is whole.
        path: The folder, on rank 0. The default is the trainer's, or else ``result``.
    """
    op = "create_multi_node_checkpointer"
    if not isinstance(name, str) or not name or os.sep in name:
        raise ValueError(f"{op}: name must be a file's name, got {name!r}. Give a folder as path.")
    return _Checkpointer(name, comm, integer(op, "cp_interval", cp_interval, minimum=1), path)
