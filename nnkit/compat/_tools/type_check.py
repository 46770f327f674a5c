"""The rest of ``utils.type_check``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit._base.arrays import is_gpu_array
from nnkit.compat._registry import patches, provides
from nnkit.core.type_check import Comparison, Expr, InputTypes, expect

provides("utils.type_check.Testable")(Comparison)
patches(Comparison, "expect")(lambda _: lambda self: expect(self))


@provides("utils.type_check.Variable")
class Variable(Expr):
    """A value that messages call ``name``."""

    def __init__(self, value: Any, name: str) -> None:
        super().__init__(name, lambda: value)
        self.value, self.name = value, name


@provides("utils.type_check.Constant")
class Constant(Variable):
    def __init__(self, value: Any) -> None:
        super().__init__(value, str(value))


@provides("utils.type_check.TypeInfoTuple")
class TypeInfoTuple(InputTypes):
    name = "in_types"

    def size(self) -> Variable:
        return Variable(len(self), f"{self.name}.size()")


@provides("utils.type_check.get_types")
def get_types(data: Sequence[Any], name: str, accept_none: bool) -> TypeInfoTuple:
    """Returns what ``check_type_forward`` takes, for a test that calls it."""
    if not accept_none and any(x is None for x in data):
        raise TypeError(f"get_types: {name} holds None, but accept_none is False.")
    types = TypeInfoTuple(Variable(x, f"{name}[{i}]") for i, x in enumerate(data))
    types.name = name
    return types


@provides("utils.type_check.same_types")
def same_types(*arrays: Any) -> bool:
    """Tells whether all are NumPy's arrays, or all CuPy's."""
    return all(isinstance(x, np.ndarray) for x in arrays) or all(map(is_gpu_array, arrays))
