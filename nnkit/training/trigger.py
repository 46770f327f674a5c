"""A trigger is a function of the trainer that tells whether it is time to act.

The trainer is built on those here, so they ask it for no more than its ``updater``.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

from nnkit._base.numbers import choice, real
from nnkit.core.serializer import AbstractSerializer
from nnkit.training._state import has

__all__ = ["IntervalTrigger", "get_trigger"]

Method = TypeVar("Method", bound=Callable[..., Any])


def once_per_iteration(method: Method) -> Method:
    """Makes later calls repeat the first one's answer, so that several can share the object."""
    memory = f"_answer_of_{method.__name__}"

    @functools.wraps(method)
    def wrapper(self: Any, trainer: Any) -> Any:
        moment, latest = getattr(trainer, "_moment", None), getattr(self, memory, (None, None))
        if type(moment) is not object or latest[0] is not moment:  # a mock trainer has none
            setattr(self, memory, latest := (moment, method(self, trainer)))
        return latest[1]

    return wrapper  # type: ignore[return-value]


class ProgressTrigger:
    """Compares the progress of training with what it was at the previous call."""

    def __init__(self, unit: str) -> None:
        self.unit = choice(type(self).__name__, "unit", unit, ("epoch", "iteration"))
        self._previous_iteration = 0
        self._previous_epoch_detail = 0.0

    def _advance(self, trainer: Any) -> tuple[float, float]:
        """Returns the progress then and now."""
        updater = trainer.updater
        iterations = self._previous_iteration, updater.iteration
        self._previous_iteration = updater.iteration
        if self.unit == "iteration":  # the iterator need not know of epochs
            return iterations
        epochs = self._previous_epoch_detail, updater.epoch_detail
        self._previous_epoch_detail = float(epochs[1])
        return epochs

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the progress at the previous call."""
        if not has(serializer, "previous_iteration"):  # its extension is new since the snapshot
            return
        self._previous_iteration = serializer("previous_iteration", self._previous_iteration)
        self._previous_epoch_detail = serializer(
            "previous_epoch_detail", self._previous_epoch_detail
        )


class IntervalTrigger(ProgressTrigger):
    """Fires at each update that reaches or passes a multiple of ``period``.

    Args:
        period: A positive number, which may be a fraction.
        unit: ``"epoch"`` or ``"iteration"``.
    """

    def __init__(self, period: float, unit: str) -> None:
        super().__init__(unit)
        real("IntervalTrigger", "period", period, above=0)
        self.period = period

    @once_per_iteration
    def __call__(self, trainer: Any) -> bool:
        before, now = self._advance(trainer)
        return self._periods_in(before) != self._periods_in(now)

    def _periods_in(self, progress: float) -> int:
        return math.floor(progress / self.period * (1 + 1e-14))  # 0.3 / 0.1 falls just short of 3

    def get_training_length(self) -> tuple[float, str]:
        """Returns ``(period, unit)``: the length of a run that this trigger stops."""
        return self.period, self.unit

    def _is_over(self, trainer: Any) -> bool:
        return progress(trainer, self.unit) >= self.period


def progress(trainer: Any, unit: str) -> float:
    return trainer.updater.epoch_detail if unit == "epoch" else trainer.updater.iteration


def should_stop(trigger: Callable[[Any], bool], trainer: Any) -> bool:
    """A length of training stays reached: a finished run that is resumed does not go on."""
    fired = trigger(trainer)
    is_plain = "_is_over" in vars(type(trigger))  # a subclass decides for itself
    return trigger._is_over(trainer) if is_plain else fired  # type: ignore[attr-defined]


def _never(trainer: Any) -> bool:
    return False


def get_trigger(trigger: Any) -> Callable[[Any], bool]:
    """Returns a trigger: ``(period, unit)`` is an ``IntervalTrigger``, and None never fires."""
    if callable(trigger):
        return trigger
    if trigger is None:
        return _never
    if not (isinstance(trigger, tuple | list) and len(trigger) == 2):
        raise TypeError(
            f"A trigger is a pair such as (1, 'epoch'), a function of the trainer or None, got "
            f"{trigger!r}."
        )
    return IntervalTrigger(*trigger)
