"""The Python objects that a model is made of: whose code they are, and what each one holds."""

import dis
import enum
import functools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, TypeVar

import numpy as np

from nnkit._base.devices import is_array
from nnkit.core import FunctionHook, Link, LinkHook, Variable

Result = TypeVar("Result")

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
SEQUENCES = list, tuple, set, frozenset, deque
METHODS = MethodType, BuiltinMethodType, MethodWrapperType

_LIBRARIES = sys.stdlib_module_names | {"nnkit", "numpy", "cupy", "cupyx", "cupy_backends"}
# nnkit's objects that are part of a model, unlike an optimizer, an iterator or an initializer.
_MODEL_PARTS = "nnkit.links", "nnkit.functions", "nnkit.core.function", "nnkit.utils"
_RECORDS = Link, LinkHook, FunctionHook, SimpleNamespace


def _by_type(function: Callable[[type], Result]) -> Callable[[type], Result]:
    return functools.lru_cache(maxsize=1024)(function)


def is_users(module: Any) -> bool:
    """Tells whether the module of this name is neither nnkit, NumPy, CuPy nor part of Python."""
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names:  # a user's module may have such a name
        path = getattr(sys.modules.get(package), "__file__", None)
        return bool(path) and not str(path).startswith((sys.base_prefix, sys.base_exec_prefix))
    return package not in _LIBRARIES and not package.startswith("namedtuple_")  # generated code


def is_named(kind: type, module: str, name: str) -> bool:
    """``issubclass``, for a class whose module is slow to import."""
    return module in sys.modules and issubclass(kind, getattr(sys.modules[module], name))


@_by_type
def is_record(kind: type) -> bool:
    """Tells whether an object of this type is worth entering, attribute by attribute."""
    if issubclass(kind, type | ModuleType | enum.Enum | Variable | np.ndarray):
        return False
    module = str(kind.__module__)
    return (
        issubclass(kind, _RECORDS)
        or is_named(kind, "argparse", "Namespace")
        or module.startswith(_MODEL_PARTS)
        or is_users(module)
    )


@_by_type
def _slots(kind: type) -> list[str]:
    members = [x for base in kind.__mro__ if "__slots__" in vars(base) for x in vars(base).values()]
    return [x.__name__ for x in members if isinstance(x, MemberDescriptorType)]


def attributes(obj: Any) -> dict[str, Any]:
    """Returns an object's own attributes, its slots included. Do not change the result."""
    found = getattr(obj, "__dict__", {})
    if slots := _slots(type(obj)):
        return found | {name: getattr(obj, name) for name in slots if hasattr(obj, name)}
    return found


def codes_in(code: CodeType) -> Iterator[CodeType]:
    """Yields this code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


@functools.lru_cache(maxsize=1024)
def instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def line_of(code: CodeType, instruction: dis.Instruction) -> str:
    line = instruction.positions and instruction.positions.lineno
    return f"{code.co_filename}:{line or code.co_firstlineno}"


def global_names(code: CodeType) -> list[str]:
    """Lists the globals that this code, or code inside it, reads or writes."""
    steps = [step for each in codes_in(code) for step in instructions(each)]
    return list(dict.fromkeys(step.argval for step in steps if step.opname.endswith("_GLOBAL")))


class Globals(dict):
    """The globals of a copied function: a few of its own, and for the rest those of its module."""

    def __init__(self, module: dict[str, Any]) -> None:
        super().__init__({name: x for name, x in module.items() if name.startswith("__")})
        self.module = module

    def __missing__(self, name: str) -> Any:
        return self.module[name]


def looked_up(namespace: Any, names: list[str]) -> dict[str, Any]:
    """Returns those of the names that a module or a class defines, with their values."""
    module = namespace.module if type(namespace) is Globals else namespace
    return {name: namespace[name] for name in names if name in namespace or name in module}


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def parts(obj: Any) -> list[Any]:
    """Lists the objects that a call of ``obj``, or a look into it, reaches at first hand."""
    kind = type(obj)
    found: list[Any] = []
    if kind is FunctionType:
        found += *(obj.__closure__ or ()), obj.__defaults__, obj.__kwdefaults__
        if is_users(obj.__globals__.get("__name__")):
            found += looked_up(obj.__globals__, global_names(obj.__code__)).values()
    elif kind is CellType:
        found.append(cell_value(obj))
    elif kind in METHODS:
        found.append(obj.__self__)
    elif issubclass(kind, functools.partial):
        found += obj.func, obj.args, obj.keywords
    elif issubclass(kind, (dict, *SEQUENCES)):
        items = obj.values() if issubclass(kind, dict) else obj
        found += () if ATOMS.issuperset(map(type, items)) else items  # a vocabulary may be long
    return found + list(attributes(obj).values()) if is_record(kind) else found


def reaches_weights(root: Any) -> bool:
    """Tells whether there is a link, a Variable or an array in ``root``, however deep."""
    unvisited, seen = [root], set()
    while unvisited:
        obj = unvisited.pop()
        if type(obj) not in ATOMS and id(obj) not in seen:
            if isinstance(obj, Link | Variable) or is_array(obj):
                return True
            seen.add(id(obj))
            unvisited += parts(obj)
    return False
