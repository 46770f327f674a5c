"""Volatile variables, which record no graph, and other habits of Chainer's Variable."""

import enum
from collections.abc import Iterable
from typing import Any

from nnkit._base.arrays import Array
from nnkit._base.configuration import config
from nnkit.compat._members import add
from nnkit.compat._registry import patches, provides, removes
from nnkit.core import FunctionAdapter, FunctionNode, Parameter, Variable, no_backprop_mode
from nnkit.core.graph import VariableNode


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


def _creator(self: Variable) -> Any:
    node = self.creator_node
    return node.function if isinstance(node, FunctionAdapter) else node


# To Chainer's programs a Variable is an object, so that np.sum([loss1, loss2]) keeps the graph.
removes(Variable, "__array__", "__array_function__", "__array_wrap__")
add(Parameter, _volatile=Flag.AUTO)
add(
    Variable,
    _volatile=Flag.OFF,
    volatile=property(lambda self: self._volatile, _set_volatile),
    creator=property(_creator),
    raw_array=property(lambda self: self.array),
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
        if volatile is not Flag.OFF:
            self.volatile = volatile

    return __init__


@patches(FunctionNode, "apply")
def _passing_volatile_on(original: Any) -> Any:
    def apply(self: FunctionNode, inputs: Any) -> Any:
        if type(inputs) is not tuple:
            inputs = self._as_tuple(inputs)
        for x in inputs:
            if getattr(x, "_volatile", None) is ON:
                break
        else:
            return original(self, inputs)
        if config.enable_backprop:
            with no_backprop_mode():
                outputs = original(self, inputs)
        else:
            outputs = original(self, inputs)
        for y in outputs:
            y._volatile = ON
        return outputs

    return apply


@patches(Parameter, "initialize")
def _with_a_gradient(original: Any) -> Any:
    """Programs write into a new parameter's ``grad``. Chainer's holds NaN; zeros do no harm."""

    def initialize(self: Parameter, shape: Any) -> None:
        original(self, shape)
        self.zerograd()

    return initialize


def _variable_at(node: VariableNode) -> Variable:
    variable = node.get_variable_or_none()
    return Variable() if variable is None else variable


add(VariableNode, get_variable=_variable_at, data=property(lambda node: _variable_at(node).array))
