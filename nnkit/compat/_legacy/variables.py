"""Volatile variables, which record no graph, and other habits of Chainer's Variable."""

import enum
from collections.abc import Iterable
from typing import Any

from nnkit._base.arrays import Array
from nnkit.compat._members import add
from nnkit.compat._registry import patches, provides, removes
from nnkit.core import Parameter, Variable


@provides("Flag", "flag.Flag")
class Flag(enum.Enum):
    """On, off, or left to the other inputs. Each equals its name, and True, False or None."""

    ON = True
    OFF = False
    AUTO = None

    @classmethod
    def _missing_(cls, value: object) -> "Flag":
        if isinstance(value, str) and value.upper() in cls.__members__:
            return cls[value.upper()]
        raise ValueError(f"volatile must be 'on', 'off', 'auto', True or False, got {value!r}.")

    def __bool__(self) -> bool:
        if self.value is None:
            raise ValueError("AUTO is neither true nor false. Compare it with 'on' or 'off'.")
        return self.value

    def __eq__(self, other: object) -> bool:
        try:
            return self is Flag(other)
        except ValueError:
            return False

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


ON = Flag.ON
for _flag in Flag:
    provides(_flag.name, f"flag.{_flag.name}")(_flag)


@provides("flag.aggregate_flags")
def aggregate_flags(flags: Iterable[Any]) -> Flag:
    """Returns the flag of a result whose inputs have ``flags``."""
    given = set(map(Flag, flags))
    return next((flag for flag in (ON, Flag.OFF) if flag in given), Flag.AUTO)


def _set_volatile(self: Any, value: Any) -> None:
    self._volatile = Flag(value)
    self._is_unusual |= self._volatile is ON


# To Chainer's programs a Variable is an object, so that np.sum([loss1, loss2]) keeps the graph.
removes(Variable, "__array__", "__array_function__", "__array_wrap__")
add(Parameter, _volatile=Flag.AUTO)
add(
    Variable,
    _volatile=Flag.OFF,
    volatile=property(lambda self: self._volatile, _set_volatile),
    _is_unusual=False,  # volatile, or integers that need a gradient: ``apply`` then looks closer
)


@patches(Variable, "__init__")
def _taking_volatile(original: Any) -> Any:
    def __init__(
        self: Any,
        data: Array = None,
        volatile: Any = Flag.OFF,
        name: str | None = None,
        grad: Array = None,
        *,
        requires_grad: bool = True,
    ) -> None:
        original(self, data, name=name, grad=grad, requires_grad=requires_grad)
        if requires_grad and not self.requires_grad:
            self.requires_grad = self._is_unusual = True
        if volatile is not Flag.OFF:
            self.volatile = volatile

    return __init__
