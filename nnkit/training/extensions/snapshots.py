"""Saves a trainer or a model as training goes, and finds the latest file again."""

import os
import re
import string
from collections.abc import Callable
from glob import escape, iglob
from pathlib import Path
from types import TracebackType
from typing import Any, BinaryIO

from nnkit import serializers
from nnkit._base.files import replacing
from nnkit._base.numbers import integer
from nnkit.serializers._mismatch import MismatchError
from nnkit.serializers._saving import npz_arrays_of
from nnkit.serializers._stored import reading
from nnkit.training._divergence import Divergence, as_diverged, links_in
from nnkit.training._entry import PRIORITY_SNAPSHOT
from nnkit.training._team import ALONE, TeamSizeError
from nnkit.training.extension import Extension
from nnkit.training.extensions._output import claim, make_way, output_path
from nnkit.training.trainer import Trainer

# Fields of a file name that grow as training goes, and so put the files in order.
_PROGRESS = re.compile(r"\.(iteration|epoch|epoch_detail|elapsed_time)$")
_SECONDS_TO_COPY = 2  # a copy of the folder dates its files in any order
_NUMBER = r" *-?\d+(?:\.\d+)?(?:e[-+]\d+)?"


class Snapshot(Extension):
    default_name = "_Snapshot"  # snapshots have it in their keys
    trigger: Any = (1, "epoch")
    priority = PRIORITY_SNAPSHOT
    _team = ALONE  # the processes that have this extension

    def __init__(
        self,
        savefun: Callable[[str, Any], None] | None,
        filename: Any,
        target: Any,
        condition: Callable[[], bool] | None,
        writer: Callable[[str, str, dict[str, Any]], None] | None,
        snapshot_on_error: bool,
        n_retains: int,
        autoload: bool,
    ) -> None:
        if savefun is not None and not callable(savefun):
            raise TypeError(f"snapshot: savefun must be a function. Pass filename={savefun!r}.")
        if savefun is not None and writer is not None:
            raise TypeError("snapshot: pass either savefun or writer, not both.")
        if n_retains != -1:
            integer("snapshot", "n_retains", n_retains, minimum=1, hint="Or -1 keeps all.")
        if callable(filename) and (autoload or n_retains > 0):
            raise ValueError("snapshot: autoload and n_retains need a string as the filename.")
        self.filename = filename if callable(filename) else os.fspath(filename)
        self.condition, self.writer = condition, writer
        self.n_retains, self.autoload = n_retains, autoload
        self._savefun, self._target = savefun or serializers.save_npz, target
        self._saves_trainer = target is None or isinstance(target, Trainer)
        self._snapshot_on_error = snapshot_on_error
        self._saved_at = -1
        self._divergence = Divergence()

    def __call__(self, trainer: Trainer) -> None:
        if self.condition is not None and not self._team.ask_leader(self.condition):
            return
        target = self._target_in(trainer)
        if self._saves_trainer:
            target = self._team.collect(target)
        if self._team.rank == 0:
            path = self._save(trainer, target)
            if self.n_retains > 0 and path.exists():  # a writer may not have finished
                self._remove_older_than(path, trainer)
        self._saved_at = trainer.updater.iteration

    def on_error(self, trainer: Trainer, exc: Exception, tb: TracebackType | None) -> None:
        # A half-made update must not replace the clean snapshot of the same iteration.
        if self._snapshot_on_error and self._saved_at != trainer.updater.iteration:
            # The other processes cannot be asked now, and a part must not pass for the whole.
            suffix = f".rank{self._team.rank}" if self._team.size > 1 else ""
            self._save(trainer, self._target_in(trainer), suffix)

    def finalize(self) -> None:
        if hasattr(self.writer, "finalize"):
            self.writer.finalize()  # type: ignore[union-attr]

    def _target_in(self, trainer: Trainer) -> Any:
        return trainer if self._target is None else self._target

    def _links(self, trainer: Trainer) -> dict[str, Any]:
        return links_in(self._target_in(trainer)) or links_in(trainer)

    def _save(self, trainer: Trainer, target: Any, suffix: str = "") -> Path:
        name = self.filename(trainer) if callable(self.filename) else self.filename.format(trainer)
        name = os.fspath(name) + suffix
        is_at_stake = self.autoload or self.n_retains > 0 or Path(trainer.out, name).exists()
        if is_at_stake and (key := self._divergence.find(self._links(trainer))):
            path = self._write(trainer, target, as_diverged(name))
            self._divergence.note_saved(path, key)
            return path
        return self._write(trainer, target, name)

    def _write(self, trainer: Trainer, target: Any, name: str) -> Path:
        make_way(trainer, Path(trainer.out, name))
        if self.writer is not None:
            self.writer(name, os.fspath(trainer.out), npz_arrays_of(target))
        else:
            save_by(self._savefun, output_path(trainer, name), target)
        return Path(trainer.out, name)

    def _files(self, trainer: Trainer) -> list[Path]:
        """Returns the files that ``filename`` can stand for, oldest first."""
        pattern, glob = "", ""
        for text, field, _, _ in string.Formatter().parse(self.filename):
            pattern += re.escape(text)
            glob += escape(text)
            if field is not None:
                pattern += (
                    f"({_NUMBER})" if _PROGRESS.search(field) else _pattern_of(field, trainer)
                )
                glob += "" if glob.endswith("*") else "*"
        found = []
        for name in iglob(glob, root_dir=trainer.out):
            path, match = Path(trainer.out, name), re.fullmatch(pattern, name)
            if match and path.is_file():
                found.append(([*map(float, match.groups())], path.stat().st_mtime_ns, path))
        return [path for _, _, path in sorted(found)]

    def _remove_older_than(self, newest: Path, trainer: Trainer) -> None:
        """Files that are further on, from some other run, are neither counted nor removed."""
        files = self._files(trainer)
        if newest in files:
            for path in files[: files.index(newest) + 1][: -self.n_retains]:
                make_way(trainer, path)
                path.unlink(missing_ok=True)

    def _files_of_one_run(self, trainer: Trainer) -> list[Path]:
        if not (files := self._files(trainer)):
            return files
        latest = max(files, key=lambda path: path.stat().st_mtime)
        if latest.stat().st_mtime > files[-1].stat().st_mtime + _SECONDS_TO_COPY:
            raise RuntimeError(
                f"autoload: {files[-1]} is the furthest on, but {latest.name} was written later, "
                f"so the folder holds two runs. Move one's files away, or `touch` the first."
            )
        return files

    def _check_name(self, trainer: Trainer) -> None:
        for other in (entry.extension for entry in trainer._extensions.values()):
            if (
                isinstance(other, Snapshot)
                and (other.filename, other.writer) == (self.filename, self.writer)
                and other._target_in(trainer) is not self._target_in(trainer)
            ):
                raise ValueError(
                    f"Two snapshots of different objects would replace each other as "
                    f"{self.filename!r}. Give each a filename of its own."
                )

    def _autoload(self, trainer: Trainer) -> None:
        self._check_name(trainer)
        self._divergence.start(self._links(trainer))  # first: the file may have diverged
        files = self.autoload and self._team.ask_leader(lambda: self._files_of_one_run(trainer))
        if not files:
            return
        try:
            self._team.load(_load, files[-1], self._target_in(trainer))
        except TeamSizeError:
            raise
        except MismatchError as error:
            error.add_note(
                f"autoload cannot use {files[-1]}. Build the trainer as it was then, or load that "
                f"file yourself with strict=False. To start afresh, choose another `out`."
            )
            raise
        except Exception as error:
            instead = f"resume from {files[-2].name}" if files[1:] else "start afresh"
            error.add_note(f"autoload cannot use {files[-1]}. Move it away to {instead}.")
            raise
        self._saved_at = trainer.updater.iteration
        claim(trainer, files[-1])  # even if it holds only a model, this run goes on from it


def _pattern_of(field: str, trainer: Trainer) -> str:
    """A field that is text, such as a run's name, matches only its present value."""
    try:
        value, _ = string.Formatter().get_field(
            field if field[:1] == "0" else f"0{field}", [trainer], {}
        )
    except KeyError:  # a value that has not been reported yet
        value = 0
    return re.escape(value) if isinstance(value, str) else f"(?:{_NUMBER})"


def save_by(savefun: Callable[[str, Any], None], path: Path, target: Any) -> None:
    """Makes the one file that ``savefun`` writes take the place of ``path``."""
    with replacing(path) as draft:
        savefun(os.fspath(draft), target)
        if len(written := os.listdir(draft.parent)) != 1:
            raise RuntimeError(f"snapshot: savefun must write one file, but wrote {written}.")
        draft.with_name(written[0]).replace(draft)  # it may have added a suffix


def _load(file: Path | BinaryIO, target: Any) -> None:
    with reading(file) as stream:
        is_hdf5 = stream.read(4) == b"\x89HDF"
        stream.seek(0)
    (serializers.load_hdf5 if is_hdf5 else serializers.load_npz)(file, target)


def snapshot(
    savefun: Callable[[str, Any], None] | None = None,
    filename: Any = "snapshot_iter_{.updater.iteration}",
    *,
    target: Any = None,
    condition: Callable[[], bool] | None = None,
    writer: Callable[[str, str, dict[str, Any]], None] | None = None,
    snapshot_on_error: bool = False,
    n_retains: int = -1,
    autoload: bool = False,
) -> Extension:
    """Returns an extension that saves the trainer after all the others, by default once an epoch.

    Weights that have become NaN or infinite never replace or remove a file, and ``autoload`` never
    takes them: they are saved with a warning, under a name that starts with ``diverged_``.

    Args:
        savefun: ``savefun(path, target)``, by default ``save_npz``. Its file takes the real name
            only when it is whole.
        filename: A string that is formatted with the trainer, or a function of the trainer.
        target: What to save in place of the trainer.
        condition: Nothing is saved when ``condition()`` is false.
        writer: ``writer(filename, folder, arrays)`` does the writing in place of ``savefun``, and
            is itself in charge of doing so safely. ``np.savez(file, **arrays)`` makes a snapshot.
        snapshot_on_error: Whether to save after an error too, which may be in mid-update.
        n_retains: How many of the files that match ``filename`` to keep. -1 keeps all.
        autoload: Whether ``run`` first loads the latest such file, npz or HDF5. That is the one
            with the highest iteration or epoch in its name, or else the last one written.
    """
    return Snapshot(
        savefun, filename, target, condition, writer, snapshot_on_error, n_retains, autoload
    )


def snapshot_object(
    target: Any, filename: Any, savefun: Callable[[str, Any], None] | None = None, **kwargs: Any
) -> Extension:
    """``snapshot`` of ``target``, usually the model."""
    return snapshot(savefun, filename, target=target, **kwargs)
