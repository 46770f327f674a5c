"""An extension as a trainer holds it: with a name, a trigger and a priority."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

PRIORITY_WRITER = 300
"""The priority of an extension that adds to the observation. Higher ones run first."""
PRIORITY_EDITOR = 200
"""The priority of an extension that changes the observation."""
PRIORITY_READER = 100
"""The priority of an extension that only reads the observation, and the default."""
PRIORITY_SNAPSHOT = -100

EVERY_ITERATION = (1, "iteration")


@dataclass
class ExtensionEntry:
    name: str
    extension: Any
    trigger: Callable[[Any], bool]
    priority: int
    call_before_training: bool
    best: Any  # the trigger, if it is a ``BestValueTrigger``
    accumulate: Callable[[Any], None] | None  # sees the iterations at which it does not run

    def hook(self, name: str) -> Callable[..., None]:
        """Returns one of the methods that an extension may leave out."""
        return getattr(self.extension, name, None) or (lambda *args: None)
