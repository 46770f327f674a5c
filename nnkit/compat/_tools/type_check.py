"""The functions of ``utils.type_check``. A check runs on plain values, and again to explain."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from nnkit._base.arrays import is_gpu_array
from nnkit.compat._members import add
from nnkit.compat._registry import provides
from nnkit.compat._tools.expressions import Testable, Variable, public, state
from nnkit.core import function_node
from nnkit.core import type_check as core
from nnkit.core.type_check import InputTypes, InvalidType

provides("utils.type_check.LightTypeInfoTuple")(InputTypes)


@public
class TypeInfo:
    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype = shape, dtype
        self.ndim, self.size = len(shape), math.prod(shape)


@public
class TypeInfoTuple(InputTypes):
    name = "in_types"

    def size(self) -> Any:
        return Variable(len(self), f"{self.name}.size")


def _type_of(x: Any, shape: Any) -> TypeInfo:
    return (
        TypeInfo((), None) if x is None else TypeInfo(x.shape if shape is None else shape, x.dtype)
    )


@public
def get_types(
    data: Sequence[Any], name: str, accept_none: bool, *, shapes: Any = None
) -> TypeInfoTuple:
    """Returns what ``check_type_forward`` takes, for a test that calls it."""
    if not accept_none and any(x is None for x in data):
        raise TypeError(f"get_types: {name} holds None, but accept_none is False.")
    infos = map(_type_of, data, shapes or [None] * len(data))
    types = TypeInfoTuple(Variable(info, f"{name}[{i}]") for i, info in enumerate(infos))
    types.name = name
    return types


@public
def get_light_types(data: Sequence[Any], *, shapes: Any = None) -> InputTypes:
    return InputTypes(data if shapes is None else map(_type_of, data, shapes))


@public
class LightMode:
    def __enter__(self) -> None:
        state.is_light = True

    def __exit__(self, *exception: Any) -> None:
        state.is_light = False


light_mode = provides("utils.type_check.light_mode")(LightMode())


@public
def in_light_mode() -> bool:
    return state.is_light


@public
@contextmanager
def get_function_check_context(f: Any) -> Iterator[None]:
    """Names ``f``, a function object or its label, in the errors of a ``with`` block."""
    outer, state.function = state.function, f
    try:
        yield
    except InvalidType as error:
        message = f"{getattr(f, 'label', f)}: the inputs fail check_type_forward.\n{error}"
        raise InvalidType(error.expect, error.actual, message) from None
    finally:
        state.function = outer


@public
def make_variable(value: Any, name: str) -> Any:
    return value if state.is_light else Variable(value, name)


@public
def prod(xs: Any) -> Any:
    return math.prod(core.eval(xs)) if state.is_light else Variable(math.prod, "prod")(xs)


@public
def expect(*bool_exprs: Any) -> None:
    for condition in bool_exprs:
        if isinstance(condition, Testable):
            condition.expect()
        else:
            core.expect(condition)


@public
def same_types(*arrays: Any) -> bool:
    """Tells whether all are NumPy's arrays, or all CuPy's."""
    return all(isinstance(x, np.ndarray) for x in arrays) or all(map(is_gpu_array, arrays))


def _run_check(op: str, check: Callable[[Any], None], arrays: Sequence[Any]) -> None:
    # Version 1's checks call eval() on sizes, which only the second run has.
    with suppress(InvalidType, IndexError, AttributeError), light_mode:
        return check(InputTypes(arrays))
    with get_function_check_context(op):
        check(get_types(arrays, "in_types", True))


add(function_node, run_check=_run_check)
