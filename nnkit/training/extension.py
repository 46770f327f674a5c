"""What a trainer calls between updates."""

from collections.abc import Callable
from types import TracebackType
from typing import Any

from nnkit.core.serializer import AbstractSerializer
from nnkit.training._entry import EVERY_ITERATION, PRIORITY_EDITOR, PRIORITY_READER, PRIORITY_WRITER
from nnkit.training.trainer import Trainer

__all__ = ["PRIORITY_EDITOR", "PRIORITY_READER", "PRIORITY_WRITER", "Extension", "make_extension"]


class Extension:
    """The base of extensions. A subclass overrides ``__call__``, and the rest as it needs.

    Attributes:
        trigger: When it runs, unless ``Trainer.extend`` is told otherwise.
        priority: Higher ones run first.
        name: Its name in the trainer, which ``Trainer.extend`` sets.
    """

    trigger: Any = EVERY_ITERATION
    priority: int = PRIORITY_READER
    name: str | None = None
    _leader_only = False  # whether, of several processes that have it, only the first runs it

    # Not read-only, so that a subclass or an instance can simply assign to it.
    class _ClassName:
        def __get__(self, obj: Any, owner: type) -> str:
            return owner.__name__

    default_name: Any = _ClassName()

    def __call__(self, trainer: Trainer) -> Any:
        """Does the work, after an update."""
        raise NotImplementedError(f"{type(self).__name__} does not define __call__.")

    def initialize(self, trainer: Trainer) -> None:
        """Is called before the first update of a run, a resumed one too."""

    def on_error(self, trainer: Trainer, exc: Exception, tb: TracebackType | None) -> None:
        """Is called when an update or an extension has raised ``exc``."""

    def finalize(self) -> None:
        """Is called when the run ends, however it does."""

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads what a resumed run needs."""


def make_extension(
    trigger: Any = None,
    default_name: str | None = None,
    priority: int | None = None,
    finalizer: Callable[[], None] | None = None,
    initializer: Callable[[Trainer], None] | None = None,
    on_error: Callable[..., None] | None = None,
) -> Callable[[Any], Any]:
    """Returns a decorator that gives a function of the trainer the attributes of an ``Extension``.

    >>> @nnkit.training.make_extension(trigger=(1, "epoch"))
    ... def announce(trainer):
    ...     print(trainer.updater.epoch)
    >>> announce.default_name
    'announce'
    """

    def decorate(function: Any) -> Any:
        function.trigger = Extension.trigger if trigger is None else trigger
        function.default_name = default_name or function.__name__
        function.priority = Extension.priority if priority is None else priority
        function.finalize, function.initialize, function.on_error = finalizer, initializer, on_error
        return function

    return decorate
