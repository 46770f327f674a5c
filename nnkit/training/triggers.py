"""Triggers that follow the progress, the clock or a reported value."""

import math
import operator
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from nnkit._base.numbers import choice, real
from nnkit.core.reporter import DictSummary
from nnkit.core.serializer import AbstractSerializer
from nnkit.training._best import KeepsBest
from nnkit.training._state import has, serialize_float, serialize_part
from nnkit.training.trainer import Trainer
from nnkit.training.trigger import (
    IntervalTrigger,
    ProgressTrigger,
    get_trigger,
    once_per_iteration,
    should_stop,
)

__all__ = [
    "BestValueTrigger",
    "EarlyStoppingTrigger",
    "IntervalTrigger",
    "ManualScheduleTrigger",
    "MaxValueTrigger",
    "MinValueTrigger",
    "OnceTrigger",
    "TimeTrigger",
]

_SCORES = re.compile(
    r"(?<![a-z])(acc|ap|auc|auroc|bleu|dice|f1|iou|map|miou|precision|psnr|r2|recall|reward|ssim)"
    r"(?![a-z])"
)


class ManualScheduleTrigger(ProgressTrigger):
    """Fires at each update that reaches or passes one of ``points``.

    Args:
        points: A number, or several.
        unit: ``"epoch"`` or ``"iteration"``.

    Attributes:
        finished: Whether the last point has been reached.
    """

    def __init__(self, points: float | Iterable[float], unit: str) -> None:
        super().__init__(unit)
        self.points = list(points) if isinstance(points, Iterable) else [points]
        self.finished = False

    @once_per_iteration
    def __call__(self, trainer: Trainer) -> bool:
        before, now = self._advance(trainer)
        self.finished = all(point <= now for point in self.points)
        return any(before < point <= now for point in self.points)

    def serialize(self, serializer: AbstractSerializer) -> None:
        super().serialize(serializer)
        self.finished = serializer("finished", self.finished)


class OnceTrigger:
    """Fires at its first call, and with ``call_on_resume`` at the first of each resumed run."""

    def __init__(self, call_on_resume: bool = False) -> None:
        self._call_on_resume = call_on_resume
        self._flag_first = True
        self._called_in_this_run = False

    @property
    def finished(self) -> bool:
        """Whether it will fire no more."""
        return not (self._flag_first or (self._call_on_resume and not self._called_in_this_run))

    @once_per_iteration
    def __call__(self, trainer: Trainer) -> bool:
        fire = not self.finished
        self._flag_first, self._called_in_this_run = False, True
        return fire

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads whether it has fired."""
        self._flag_first = serializer("_flag_first", self._flag_first)


class TimeTrigger:
    """Fires whenever ``trainer.elapsed_time`` passes a multiple of ``period`` seconds."""

    def __init__(self, period: float) -> None:
        self._period = self._next_time = real("TimeTrigger", "period", period, above=0)

    @once_per_iteration
    def __call__(self, trainer: Trainer) -> bool:
        now = trainer.elapsed_time
        if now <= self._next_time:
            return False
        self._next_time = (now // self._period + 1) * self._period
        return True

    def _is_over(self, trainer: Trainer) -> bool:
        return trainer.elapsed_time > self._period

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the time at which it fires next."""
        self._next_time = serializer("next_time", self._next_time)


class _MeanWatcher:
    """Averages one reported value over each interval."""

    def __init__(self, trigger: Any) -> None:
        self._interval_trigger = get_trigger(trigger)
        self._summary = DictSummary()

    def _interval_is_over(self, trainer: Trainer, key: str) -> bool:
        if key in trainer.observation:
            self._summary.add({key: trainer.observation[key]})
        return self._interval_trigger(trainer)

    def _take_mean(self, key: str) -> float | None:
        means, self._summary = self._summary.compute_mean(), DictSummary()
        return float(means[key]) if key in means else None

    def _describe_absence(self, trainer: Trainer, key: str) -> str:
        return (
            f"{type(self).__name__}: {key!r} was not reported since the last check. The latest "
            f"observation has {sorted(trainer.observation)}."
        )

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the best value and the unfinished interval."""
        serialize_part(serializer, "interval_trigger", self._interval_trigger)
        serialize_part(serializer, "summary", self._summary)


class BestValueTrigger(_MeanWatcher, KeepsBest):
    """Fires when the mean of a reported value over an interval is the best so far. NaN never is.

    Args:
        key: The value's name, such as ``"validation/main/loss"``.
        compare: ``compare(best, new)`` tells whether ``new`` is better.
        trigger: The end of an interval.
    """

    def __init__(
        self, key: str, compare: Callable[[float, float], bool], trigger: Any = (1, "epoch")
    ) -> None:
        super().__init__(trigger)
        self._key, self._compare = key, compare

    @once_per_iteration
    def __call__(self, trainer: Trainer) -> bool:
        if not self._interval_is_over(trainer, self._key):
            return False
        value, best = self._take_mean(self._key), self._best_value
        if value is None:
            raise KeyError(self._describe_absence(trainer, self._key))
        if math.isnan(value) or not (best is None or self._compare(best, value)):
            return False
        self._best_value, saved = value, self._value_on_disk
        return saved is None or value == saved or self._compare(saved, value)

    def serialize(self, serializer: AbstractSerializer) -> None:
        super().serialize(serializer)
        self._best_value = serialize_float(serializer, "best_value", self._best_value)


class MaxValueTrigger(BestValueTrigger):
    """A ``BestValueTrigger`` for which higher is better."""

    def __init__(self, key: str, trigger: Any = (1, "epoch")) -> None:
        super().__init__(key, operator.lt, trigger)


class MinValueTrigger(BestValueTrigger):
    """A ``BestValueTrigger`` for which lower is better."""

    def __init__(self, key: str, trigger: Any = (1, "epoch")) -> None:
        super().__init__(key, operator.gt, trigger)


class EarlyStoppingTrigger(_MeanWatcher):
    """A stop trigger that fires when a reported value no longer improves.

    Args:
        check_trigger: When the value's mean since the last check is compared with the best.
        monitor: The value's name.
        patience: The number of checks in a row without improvement that stop the run; 3 if None.
        mode: ``"min"``, ``"max"``, or ``"auto"``: max if ``monitor`` names a usual score, such
            as ``accuracy``, ``acc``, ``auc``, ``f1``, ``iou`` or ``reward``, and else min.
        verbose: Whether to print a line on stopping early.
        max_trigger: When to stop at the latest.
        patients: An old spelling of ``patience``.
    """

    def __init__(
        self,
        check_trigger: Any = (1, "epoch"),
        monitor: str = "main/loss",
        patience: int | None = None,
        mode: str = "auto",
        verbose: bool = False,
        max_trigger: Any = (100, "epoch"),
        *,
        patients: int | None = None,
    ) -> None:
        choice("EarlyStoppingTrigger", "mode", mode, ("auto", "min", "max"))
        if patience is not None and patients is not None:
            raise TypeError("EarlyStoppingTrigger: patients is another name for patience. Drop it.")
        super().__init__(check_trigger)
        self.patience = next(n for n in (patience, patients, 3) if n is not None)
        self.monitor, self.verbose = monitor, verbose
        maximize = mode == "max" or (mode == "auto" and _is_score(monitor))
        self._compare = operator.gt if maximize else operator.lt
        self.best = -math.inf if maximize else math.inf
        self.count = 0
        self._max_trigger = get_trigger(max_trigger)
        self._seen_iteration = -1

    @once_per_iteration
    def __call__(self, trainer: Trainer) -> bool:
        if trainer.updater.iteration == self._seen_iteration:  # a finished run was resumed
            gave_up = self.count >= max(self.patience, 1)
        else:
            self._seen_iteration = trainer.updater.iteration
            gave_up = self._interval_is_over(trainer, self.monitor) and self._check(trainer)
        if gave_up and self.verbose:
            print(f"Stopping early at epoch {trainer.updater.epoch}: best {self.best:g}.")
        return should_stop(self._max_trigger, trainer) or gave_up

    def _check(self, trainer: Trainer) -> bool:
        value = self._take_mean(self.monitor)
        if value is None:
            warnings.warn(self._describe_absence(trainer, self.monitor), stacklevel=2)
            return False
        if self._compare(value, self.best):
            self.best, self.count = value, 0
            return False
        self.count += 1
        return self.count >= self.patience

    def get_training_length(self) -> tuple[float, str]:
        """Returns the length of ``max_trigger``."""
        return self._max_trigger.get_training_length()  # type: ignore[attr-defined]

    def serialize(self, serializer: AbstractSerializer) -> None:
        if has(serializer, "best"):
            super().serialize(serializer)
            serialize_part(serializer, "max_trigger", self._max_trigger)
            self.best = float(serializer("best", float(self.best)))
            self.count = serializer("count", self.count)
            self._seen_iteration = serializer("seen_iteration", self._seen_iteration)


def _is_score(key: str) -> bool:
    name = key.lower().rpartition("/")[2]
    is_loss = any(word in name for word in ("loss", "err", "cost"))  # such as dice_loss
    return not is_loss and ("accuracy" in key.lower() or _SCORES.search(name) is not None)
