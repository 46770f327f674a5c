"""What the added functions share: their registration, and the check of their inputs' shapes."""

from collections.abc import Callable
from typing import Any, TypeVar

from nnkit.compat._registry import provides
from nnkit.core import Variable
from nnkit.core.type_check import InvalidType

Function = TypeVar("Function", bound=Callable[..., Any])


class InvalidInput(InvalidType, ValueError):
    """A built-in function's complaint about a shape or dtype, in nnkit's words."""

    def __init__(self, message: str) -> None:
        super().__init__("", "", message)
        self.args = (message,)

    def __str__(self) -> str:
        return str(self.args[0])


def public(function: Function) -> Function:
    """Makes a function one of ``chainer.functions``."""
    function.__module__ = "chainer.functions"  # where pickle finds this very object
    return provides(f"functions.{function.__name__}")(function)


def need(op: str, is_met: bool, shapes: str, **inputs: Variable) -> None:
    """Raises an `InvalidInput` that sets the inputs against the ``shapes`` that they need."""
    if not is_met:
        found = ", ".join(f"{name} {x.shape}" for name, x in inputs.items())
        raise InvalidInput(f"{op}: needs {shapes}, got {found}.")


def noting(y: Variable, **values: Any) -> Variable:
    """Leaves values on the creator of ``y``, where a program may look for them."""
    if y.creator_node is not None:
        vars(y.creator_node).update(values)
    return y
