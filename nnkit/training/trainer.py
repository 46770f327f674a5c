"""The training loop."""

import os
import random
import time
import traceback
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np

from nnkit._base.faults import raise_found
from nnkit._base.files import PathLike
from nnkit.core.reporter import DictSummary, Reporter
from nnkit.core.serializer import AbstractSerializer, Deserializer
from nnkit.serializers import GlobalRandomState
from nnkit.training._best import BestFiles, KeepsBest
from nnkit.training._entry import (
    EVERY_ITERATION,
    PRIORITY_READER,
    PRIORITY_SNAPSHOT,
    ExtensionEntry,
)
from nnkit.training._parts import observe
from nnkit.training._settings import Settings
from nnkit.training._state import has, serialize_json, serialize_part
from nnkit.training._team import team_of
from nnkit.training.trigger import get_trigger, should_stop

__all__ = ["Trainer"]


class Trainer:
    """Calls an updater until it is time to stop, and the extensions that are due after each update.

    Args:
        updater: Takes one step, usually a ``StandardUpdater``.
        stop_trigger: A length such as ``(20, "epoch")``, or any trigger. None never stops.
        out: The folder for the extensions' files. ``run`` makes it.
        extensions: Extensions to add with their own defaults.

    Attributes:
        observation: What was reported in the latest iteration, by names such as ``main/loss``.
        reporter: Knows each optimizer's model, and the links in it, by the optimizer's name.
    """

    def __init__(
        self,
        updater: Any,
        stop_trigger: Any = None,
        out: PathLike = "result",
        extensions: Iterable[Any] | None = None,
    ) -> None:
        self.updater, self.stop_trigger, self.out = updater, get_trigger(stop_trigger), out
        self.observation: dict[str, Any] = {}
        self.reporter = Reporter()
        self._settings: dict[str, Settings] = {}
        for name, optimizer in updater.get_all_optimizers().items():
            self._settings[name] = Settings(optimizer)
            observe(self.reporter, name, optimizer.target)
        self._extensions: dict[str, ExtensionEntry] = {}
        self._team = team_of(updater)
        self._done = False
        self._has_begun = False  # also in an earlier run
        self._is_fresh = False  # whether it runs, and not from a snapshot
        self._moment: object = None  # another after each update
        self._schedules: dict[tuple[int, str], list] = {}  # by their optimizer's id and attribute
        self._best_files = BestFiles()
        self._claimed: set[Path] = set()  # the files that it has written
        self._earlier: Path | None = None  # the folder to which it moves an earlier run's
        self._seconds_before = 0.0
        self._started_at: float | None = None
        updater.connect_trainer(self)
        for extension in extensions or ():
            self.extend(extension)

    @property
    def is_before_training(self) -> bool:
        """Whether no update has been made yet."""
        return self.updater.iteration == 0

    @property
    def elapsed_time(self) -> float:
        """The seconds spent in ``run``, with those before a resumed snapshot."""
        if self._started_at is None:
            return self._seconds_before
        return self._seconds_before + time.perf_counter() - self._started_at

    def extend(
        self,
        extension: Any,
        name: str | None = None,
        trigger: Any = None,
        priority: int | None = None,
        *,
        call_before_training: bool = False,
    ) -> None:
        """Adds an ``Extension``, or any function of the trainer.

        Args:
            extension: Its attributes are the defaults of the next three arguments.
            name: Its key in snapshots. One that is taken gets ``_1``, ``_2`` and so on.
            trigger: When it runs. The last resort is every iteration.
            priority: Higher ones run first, and equal ones in the order of adding.
            call_before_training: Whether it also runs once before the first update.
        """
        if isinstance(extension, type) or not callable(extension):
            raise TypeError(
                f"Trainer.extend: needs an extension such as LogReport(), or a function of the "
                f"trainer, got {extension!r}."
            )
        names = (getattr(extension, key, None) for key in ("name", "default_name", "__name__"))
        name = stem = name or next(filter(None, names), type(extension).__name__)
        copies = 0
        while name in self._extensions:
            copies += 1
            name = f"{stem}_{copies}"
        if trigger is None:
            trigger = getattr(extension, "trigger", EVERY_ITERATION)
        if priority is None:
            priority = getattr(extension, "priority", PRIORITY_READER)
        trigger, accumulate = get_trigger(trigger), getattr(extension, "_accumulate_from", None)
        best = trigger if isinstance(trigger, KeepsBest) else None
        self._extensions[name] = ExtensionEntry(
            name, extension, trigger, priority, call_before_training, best, accumulate
        )
        with suppress(AttributeError):  # a bound method takes no attributes
            extension.name = name

    def get_extension(self, name: str) -> Any:
        """Returns the extension called ``name``."""
        if name not in self._extensions:
            raise ValueError(
                f"The trainer has no extension named {name!r}, only {list(self._extensions)}. Add "
                f"it with trainer.extend."
            )
        return self._extensions[name].extension

    def run(self, show_loop_exception_msg: bool = True) -> None:
        """Trains. However that ends, the extensions and the updater are finalized.

        Args:
            show_loop_exception_msg: Whether an error gets a note that gives the iteration.
        """
        if self._done:
            raise RuntimeError(
                "Trainer.run: a trainer runs once. To go on, load a snapshot into a new one."
            )
        os.makedirs(self.out, exist_ok=True)
        entries = sorted(
            self._team.assign(self._extensions.values(), self.stop_trigger),
            key=lambda entry: (-entry.priority, getattr(entry.extension, "_saves_trainer", False)),
        )
        self._done, self._started_at = True, time.perf_counter()
        with ExitStack() as cleanup:  # runs backwards, and goes on after a failure
            cleanup.callback(self._finish)
            cleanup.callback(self.updater.finalize)
            for entry in reversed(entries):
                cleanup.callback(entry.hook("finalize"))
            self._initialize(entries)
            try:
                self._loop(entries)
                raise_found()
            except Exception as error:
                if show_loop_exception_msg:
                    error.add_note(f"Training stopped after {self.updater.iteration} updates.")
                self._tell_of(error, entries)
                raise

    def _initialize(self, entries: list[ExtensionEntry]) -> None:
        for entry in entries:  # first, since the others start from what is loaded
            entry.hook("_autoload")(self)
        self._team.check_start(self.updater.iteration)
        for settings in self._settings.values():
            settings.prepare(is_resumed=self._has_begun or not self.is_before_training)
        for entry in entries:
            iteration, states = self.updater.iteration, (np.random.get_state(), random.getstate())
            entry.hook("initialize")(self)
            if (self._has_begun or iteration > 0) and self.updater.iteration == iteration:
                # The run that is being resumed has already made these draws.
                np.random.set_state(states[0])
                random.setstate(states[1])
        for settings in self._settings.values():
            settings.start({attr for key, attr in self._schedules if key == id(settings.optimizer)})

    def _loop(self, entries: list[ExtensionEntry]) -> None:
        self._is_fresh, self._has_begun = self.is_before_training and not self._has_begun, True
        if not self._is_fresh and self._team.rank == 0:
            self._best_files.resume(self.out, self._extensions.values())
        if self._is_fresh:
            with self.reporter.scope(self.observation):
                for entry in entries:
                    if entry.call_before_training:
                        entry.extension(self)

        early = [entry for entry in entries if entry.priority > PRIORITY_SNAPSHOT]
        late = entries[len(early) :]
        while not self._team.should_stop(should_stop(self.stop_trigger, self)):
            self.observation = {}
            with self.reporter.scope(self.observation):
                try:
                    self.updater.update()
                except StopIteration as error:
                    raise RuntimeError(
                        "The iterator ran out before the stop trigger fired. Make it with "
                        "repeat=True."
                    ) from error
                self._moment = object()
                for entry in early:
                    if entry.trigger(self):
                        self._call(entry)
                    elif entry.accumulate is not None:
                        entry.accumulate(self)
                # All these triggers are asked first, so that a snapshot holds their new state.
                for entry, is_due in [(entry, entry.trigger(self)) for entry in late]:
                    if is_due:
                        self._call(entry)
                    elif entry.accumulate is not None:
                        entry.accumulate(self)

    def _call(self, entry: ExtensionEntry) -> None:
        if entry.best is None or self._team.rank > 0:
            entry.extension(self)
        else:
            self._best_files.run(self.out, entry, lambda: entry.extension(self))

    def _tell_of(self, error: Exception, entries: list[ExtensionEntry]) -> None:
        for entry in entries:
            try:
                entry.hook("on_error")(self, error, error.__traceback__)
            except Exception as second:  # must not hide the first
                error.add_note(f"on_error failed too: {traceback.format_exception_only(second)[0]}")

    def _finish(self) -> None:
        self._seconds_before, self._started_at, self._moment = self.elapsed_time, None, None
        for settings in self._settings.values():
            settings.finish()

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the updater, the extensions, the triggers and the random state."""
        serializer = self._team.own_part(serializer)
        self.updater.serialize(serializer["updater"])
        for name, settings in self._settings.items():
            settings.serialize(serializer["settings"][name])
        serialize_part(serializer, "stop_trigger", self.stop_trigger)
        for name, entry in self._extensions.items():
            serialize_part(serializer["extensions"], name, entry.extension)
            serialize_part(serializer["extension_triggers"], name, entry.trigger)
        elapsed = self.elapsed_time
        self._seconds_before += serializer("_snapshot_elapsed_time", elapsed) - elapsed

        if has(serializer, "_observation"):
            # The stop trigger reads the observation after the snapshot has been taken.
            numbers = _numbers_in(self.observation)
            loaded = serialize_json(serializer, "_observation", numbers)
            if isinstance(serializer, Deserializer):
                self.observation = {
                    key: tuple(value) if isinstance(value, list) else value
                    for key, value in loaded.items()
                }
            self._has_begun = serializer("_has_begun", self._has_begun)
            GlobalRandomState().serialize(serializer["random"])  # last: loading the rest may draw


def _numbers_in(observation: dict[str, Any]) -> dict[str, Any]:
    """Returns the entries that a ``DictSummary`` would take."""
    summary = DictSummary()
    summary.add(observation)
    return {key: observation[key] for key in summary._summaries}
