"""Checks on the hyperparameters of the built-in optimizers, at each assignment."""

import numbers
from typing import Any, TypeAlias

from nnkit._base.numbers import flag, real
from nnkit.optimizers._hyperparameter import Hyperparameter

Range: TypeAlias = dict[str, Any]  # the bounds to pass to ``real``

NOT_NEGATIVE: Range = {"minimum": 0}
POSITIVE: Range = {"above": 0}
UP_TO_ONE: Range = {"minimum": 0, "maximum": 1}
BELOW_ONE: Range = {"minimum": 0, "below": 1}
SWITCH = None

_OF_RULES = "enabled", "initial_alpha", "t"  # as class attributes, they would be slower to read


class Settings(Hyperparameter):
    """Hyperparameters that are held to ``_ranges`` of ``owner``, an optimizer's or rule's class."""

    __slots__ = ("_has_decay", "_owner")

    # Defaults for a rule whose parent is a user's, with only the names that Chainer has.
    weight_decay = 0
    corrected_eps = False

    def __init__(self, parent: Hyperparameter | None, owner: type) -> None:
        super().__init__(parent)
        object.__setattr__(self, "_owner", owner)
        object.__setattr__(self, "_has_decay", False)  # ever, here or below: else no step looks

    def _checked(self, name: str, value: Any) -> Any:
        op, ranges = self._owner.__name__, self._owner._ranges
        if name == "weight_decay":
            for each in self, self._parent:
                if isinstance(each, Settings):
                    object.__setattr__(each, "_has_decay", True)
        if name not in ranges:
            if name not in self.__dict__:
                self._check_new_name(name)
            return super()._checked(name, value)
        if getattr(value, "shape", None) == ():
            value = value.item()
        if ranges[name] is SWITCH:
            return flag(op, name, value)
        hint = "" if isinstance(value, numbers.Real) else "The model goes to setup(model)."
        self._check_range(name, real(op, name, value, finite=True, hint=hint))
        return value

    def _check_range(self, name: str, value: float) -> None:
        bounds = self._owner._ranges.get(name, NOT_NEGATIVE)  # a subclass may add an lr
        real(self._owner.__name__, name, value, **bounds)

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
