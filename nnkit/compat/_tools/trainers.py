"""What Chainer's trainer, updater and extensions accept, refuse and warn of."""

import functools
import warnings
from types import SimpleNamespace
from typing import Any

from nnkit.compat._members import add, method_of
from nnkit.compat._registry import patches
from nnkit.iterators._epochs import EpochIterator
from nnkit.training import StandardUpdater, Trainer, extensions
from nnkit.training import trainer as trainer_module
from nnkit.training._entry import ExtensionEntry
from nnkit.training._settings import Settings
from nnkit.training._team import ALONE
from nnkit.training.extensions.snapshots import Snapshot
from nnkit.training.trigger import IntervalTrigger


def _after(owner: type, name: str) -> Any:
    """Registers a function of ``self`` that follows each call of a method."""

    def register(then: Any) -> Any:
        @patches(owner, name)
        def followed(method: Any) -> Any:
            @functools.wraps(method)
            def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
                method(self, *args, **kwargs)
                then(self)

            return wrapper

        return then

    return register


@patches(Trainer, "elapsed_time")
def _only_once_started(original: Any) -> property:
    def elapsed_time(self: Any) -> float:
        if not (self._done or self._started_at is not None or self._is_serializing):
            raise RuntimeError("Trainer.elapsed_time: the training has not started.")
        return original.fget(self)

    return property(elapsed_time)


@patches(Trainer, "serialize")
def _also_before_the_start(serialize: Any) -> Any:
    @functools.wraps(serialize)
    def wrapper(self: Any, serializer: Any) -> None:
        self._is_serializing = True
        try:
            serialize(self, serializer)
        finally:
            self._is_serializing = False

    return wrapper


add(Trainer, _is_serializing=False)


@_after(Trainer, "extend")
def _check_the_entry(self: Trainer) -> None:
    name, entry = next(reversed(self._extensions.items()))
    if name == "training":
        del self._extensions[name]
        raise ValueError("Trainer.extend: the name 'training' is reserved.")
    if not hasattr(type(entry.extension), "_accumulate_from"):  # a mock has every attribute
        entry.accumulate = None


@patches(ExtensionEntry, "hook")
def _private_hooks_of_classes_only(hook: Any) -> Any:
    def wrapper(self: ExtensionEntry, name: str) -> Any:
        is_made_up = name.startswith("_") and not hasattr(type(self.extension), name)
        return (lambda *args: None) if is_made_up else hook(self, name)

    return wrapper


@patches(trainer_module, "team_of")
def _mocks_work_alone(team_of: Any) -> Any:
    def wrapper(updater: Any) -> Any:
        optimizers = updater.get_all_optimizers().values()
        return (
            team_of(updater) if any(hasattr(type(o), "_make_team") for o in optimizers) else ALONE
        )

    return wrapper


@patches(Settings, "_holders")
def _mocks_have_no_settings(holders: Any) -> Any:
    def wrapper(self: Settings) -> Any:
        return holders(self) if isinstance(getattr(self.optimizer, "_hooks", {}), dict) else ()

    return wrapper


@method_of(Snapshot)
def initialize(self: Snapshot, trainer: Any) -> None:
    """Loads, for a program that calls this itself. A running trainer has done so already."""
    if self.autoload and getattr(trainer, "_started_at", None) is None:
        self._autoload(trainer)


@_after(StandardUpdater, "__init__")
def _take_over_the_epochs(self: StandardUpdater) -> None:
    if self.auto_new_epoch:
        for optimizer in self._optimizers.values():
            optimizer.use_auto_new_epoch = True


@method_of(StandardUpdater)
def _begin_epoch(self: StandardUpdater, optimizer: Any) -> None:
    optimizer.use_auto_new_epoch = True  # a subclass may have skipped __init__
    optimizer.new_epoch(auto=True)


@_after(extensions.Evaluator, "__init__")
def _warn_of_repeating(self: Any) -> None:
    for name, iterator in self._iterators.items():
        if isinstance(iterator, EpochIterator) and getattr(iterator, "repeat", False):
            message = f"Evaluator: the iterator {name!r} repeats. Make it with repeat=False."
            warnings.warn(message, stacklevel=3)


@_after(extensions.PrintReport, "__init__")
def _without_flush(self: Any) -> None:
    if self._out is not None and not hasattr(self._out, "flush"):
        self._out = SimpleNamespace(write=self._out.write, flush=lambda: None)


add(IntervalTrigger, __str__=lambda self: f"{type(self).__name__}({self.period}, {self.unit!r})")
