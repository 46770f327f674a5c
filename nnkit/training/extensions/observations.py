"""Extensions that add to the observation."""

import math
from collections.abc import Callable
from typing import Any

from nnkit._base.devices import on_device_of
from nnkit.core import as_array
from nnkit.core.serializer import AbstractSerializer
from nnkit.core.statistics import as_float64
from nnkit.training._state import has, serialize_part
from nnkit.training.extension import PRIORITY_EDITOR, PRIORITY_WRITER, Extension, make_extension
from nnkit.training.trainer import Trainer
from nnkit.training.trigger import get_trigger, once_per_iteration


def observe_value(observation_key: str, target_func: Callable[[Trainer], Any]) -> Any:
    """Returns an extension that reports ``target_func(trainer)``, by default once an epoch."""

    @make_extension(trigger=(1, "epoch"), priority=PRIORITY_WRITER)
    def _observe_value(trainer: Trainer) -> None:  # snapshots have this name in their keys
        trainer.observation[observation_key] = target_func(trainer)

    return _observe_value


def observe_lr(optimizer_name: str = "main", observation_key: str = "lr") -> Any:
    """Returns an extension that reports an optimizer's ``lr``, by default once an epoch."""
    return observe_value(
        observation_key, lambda trainer: trainer.updater.get_optimizer(optimizer_name).lr
    )


class MicroAverage(Extension):
    """Reports the ratio of two sums, such as right answers to questions, or NaN for no questions.

    Args:
        numerator_key: The name of a reported number.
        denominator_key: The name of another.
        result_key: The name for the ratio.
        trigger: When the ratio is reported and the sums start again.
    """

    priority = PRIORITY_EDITOR

    def __init__(
        self,
        numerator_key: str,
        denominator_key: str,
        result_key: str,
        trigger: Any = (1, "epoch"),
    ) -> None:
        self._keys, self._result_key = (numerator_key, denominator_key), result_key
        self._trigger = get_trigger(trigger)
        self._numerator: Any = 0.0
        self._denominator: Any = 0.0

    @once_per_iteration
    def _accumulate_from(self, trainer: Trainer) -> None:
        if all(key in trainer.observation for key in self._keys):
            above, below = (as_float64(key, trainer.observation[key]) for key in self._keys)
            self._numerator = _add(self._numerator, above)
            self._denominator = _add(self._denominator, below)

    def __call__(self, trainer: Trainer) -> None:
        self._accumulate_from(trainer)
        if self._trigger(trainer):
            above, below = float(self._numerator), float(self._denominator)
            trainer.observation[self._result_key] = above / below if below else math.nan
            self._numerator = self._denominator = 0.0

    def serialize(self, serializer: AbstractSerializer) -> None:
        self._numerator = float(serializer("_numerator", float(self._numerator)))
        self._denominator = float(serializer("_denominator", float(self._denominator)))
        if has(serializer, "_has_trigger"):
            serializer("_has_trigger", True)
            serialize_part(serializer, "_trigger", self._trigger)


def _add(total: Any, value: Any) -> Any:
    with on_device_of(as_array(value)):
        return total + value
