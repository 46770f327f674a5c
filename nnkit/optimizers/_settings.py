"""Checks on the hyperparameters of the built-in optimizers, at each assignment."""

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

from nnkit._base.checks import flag
from nnkit.optimizers._hyperparameter import Hyperparameter


class Range(NamedTuple):
    """The values that a number may take. ``condition`` has ``{}`` for the number's name."""

    condition: str
    holds: Callable[[float], bool]


NOT_NEGATIVE = Range("{} >= 0", lambda value: value >= 0)
POSITIVE = Range("{} > 0", lambda value: value > 0)
UP_TO_ONE = Range("0 <= {} <= 1", lambda value: 0 <= value <= 1)
BELOW_ONE = Range("0 <= {} < 1", lambda value: 0 <= value < 1)
SWITCH = None

_OF_RULES = "enabled", "initial_alpha", "t"  # as class attributes, they would be slower to read


class Settings(Hyperparameter):
    """Hyperparameters that are held to ``_ranges`` of ``owner``, an optimizer's or rule's class."""

    __slots__ = ("_owner",)

    def __init__(self, parent: Hyperparameter | None, owner: type) -> None:
        super().__init__(parent)
        object.__setattr__(self, "_owner", owner)

    def _checked(self, name: str, value: Any) -> Any:
        op, ranges = self._owner.__name__, self._owner._ranges
        if name not in ranges:
            if name not in self.__dict__:
                self._check_new_name(name)
            return super()._checked(name, value)
        if getattr(value, "shape", None) == ():
            value = value.item()
        if ranges[name] is SWITCH:
            return flag(op, name, value)
        if not isinstance(value, numbers.Real):
            raise TypeError(
                f"{op}: {name} must be a number, got {type(value).__name__}. The model goes to "
                f"setup(model)."
            )
        if not math.isfinite(value):
            raise ValueError(f"{op}: {name} must be finite, got {value}.")
        self._check_range(name, float(value))
        return value

    def _check_range(self, name: str, value: float) -> None:
        condition, holds = self._owner._ranges.get(name, NOT_NEGATIVE)  # a subclass may add an lr
        if not holds(value):
            op = self._owner.__name__
            raise ValueError(f"{op}: {name} must satisfy {condition.format(name)}, got {value}.")

    def _check_new_name(self, name: str) -> None:
        # A user's subclass may have hyperparameters of its own.
        if self._owner.__module__.startswith("nnkit."):
            raise AttributeError(
                f"{self._owner.__name__} has no hyperparameter {name!r}, so setting it would "
                f"change nothing. Set one of {', '.join(self._owner._ranges)}."
            )

    def __reduce__(self) -> tuple:
        kind, arguments, state = super().__reduce__()
        return kind, (*arguments, self._owner), state


class RefusesStraySettings:
    """Refuses a number under a new name, such as ``optimizer.learning_rate = 0.1``."""

    hyperparam: Any

    def __setattr__(self, name: str, value: Any) -> None:
        is_known = name.startswith("_") or name in _OF_RULES or hasattr(type(self), name)
        if not is_known and isinstance(value, numbers.Number):
            settings = getattr(self, "hyperparam", None)
            if isinstance(settings, Settings):
                settings._check_new_name(name)
        super().__setattr__(name, value)
