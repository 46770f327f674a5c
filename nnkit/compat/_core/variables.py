"""Descriptions of a variable, and its other rare members."""

from typing import Any

from nnkit._base.devices import HOST
from nnkit.compat._members import add, method_of
from nnkit.compat._registry import patches, provides
from nnkit.core import Variable, as_variable


class NoArrayError(AttributeError, ValueError):
    """To Chainer's programs a variable without an array has no ``shape``."""


@patches(Variable, "_initialized_array")
def _as_a_missing_attribute(original: Any) -> Any:
    def _initialized_array(self: Variable) -> Any:
        try:
            return original(self)
        except ValueError as error:
            raise NoArrayError(*error.args) from None

    return _initialized_array


@method_of(Variable)
def summary(self: Variable) -> str:
    return f"<variable {self.name or f'at {id(self):#x}'}>"


def _statistics(array: Any) -> str:
    return f"mean={float(array.mean()):.8f}, std={float(array.std()):.8f}"


@method_of(Variable)
def debug_print(self: Any) -> str:
    """Returns a description of the array and the gradient."""
    facts = dict.fromkeys(["device", "backend", "shape", "dtype", "statistics", "grad"])
    if (array := self.array) is not None:
        facts["device"] = "CPU" if self.device == HOST else array.device
        facts.update(backend=type(array), shape=array.shape, dtype=array.dtype)
        facts["statistics"] = _statistics(array)
    if (grad := self.grad) is not None:
        facts["grad"] = _statistics(grad) if grad.any() else 0
    return "\n- ".join([summary(self), *(f"{name}: {fact}" for name, fact in facts.items())])


@patches(Variable, "__str__")
def _without_an_empty_shape(original: Any) -> Any:
    def __str__(self: Variable) -> str:
        is_empty = self._form is not None and self.size == 0
        return f"{original(self).rpartition('([]')[0]}([])" if is_empty else original(self)

    return __str__


@provides("as_variable", "variable.as_variable")
def as_variable_or_empty(obj: Any) -> Variable:
    return Variable(requires_grad=False) if obj is None else as_variable(obj)


provides("variable.variable_repr")(repr)
provides("variable.variable_str")(str)
add(
    Variable,
    __div__=lambda x, other: x / other,
    __rdiv__=lambda x, other: other / x,
    _has_chainerx_array=False,
)
if not hasattr(Variable, "__pos__"):
    add(Variable, __pos__=lambda x: x)
