"""Short ways to add a member to one of nnkit's classes or modules."""

from collections.abc import Callable
from typing import Any

from nnkit.compat._registry import patches


def add(owner: Any, **values: Any) -> None:
    """Gives ``owner`` these attributes."""

    def constant(value: Any) -> Callable[[Any], Any]:
        return lambda _: value

    for name, value in values.items():
        patches(owner, name)(constant(value))


def method_of(*owners: type) -> Callable[[Any], Any]:
    """Gives the classes a function as a method of the same name."""

    def register(function: Any) -> Any:
        for owner in owners:
            add(owner, **{function.__name__: function})
        return function

    return register


class Computed:
    """A property that yields to an attribute of its name, since a subclass may set its own."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute

    def __get__(self, obj: Any, owner: type | None = None) -> Any:
        return self if obj is None else self.compute(obj)
