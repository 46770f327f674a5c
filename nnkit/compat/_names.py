"""What a name such as ``chainer.links.Linear`` means, for the importer and ``check``."""

import difflib
import functools
import importlib
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NoReturn

from nnkit.compat import _chainermn
from nnkit.compat._advice import instead_of
from nnkit.compat._modules import MODULES
from nnkit.compat._registry import ADDED
from nnkit.core import Link

MISSING = object()
GUIDE = "See docs/chainer.md in nnkit's repository"


@dataclass(frozen=True)
class Module:
    """Stands for a module, so that names resolve without the importer."""

    name: str


class ndarray:
    """ChainerX's array type, for ``isinstance``. It has no instances."""

    def __new__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError("ChainerX is not available: use NumPy or CuPy arrays")


# The top-level packages that the importer answers for, and their fixed names.
ROOTS: dict[str, dict[str, Any]] = {
    "chainer": {"__version__": "7.8.1"},
    "chainermn": {},
    "chainerx": {"is_available": lambda: False, "ndarray": ndarray},
}

# Second names of a module.
_ALIASES = {
    "chainer.backends.cuda": "chainer.cuda",
    "chainer.backend.cuda": "chainer.cuda",
    "chainer.backend.intel64": "chainer.backends.intel64",
    "chainer.array": "chainer.functions.array",
    "chainer.basic_math": "chainer.functions.math.basic_math",
}

# More places to look for a module's names, where its parent packages do not export them.
_HOMES = {
    "_backend": ["backend"],
    "backends._cpu": ["backend"],
    "configuration": ["_base.configuration"],
    "function": ["core.function"],
    "functions.activation": ["functions.softmax"],
    "initializer": ["core.initializers"],
    "link": ["core.link"],
    "optimizer": ["optimizer_hooks"],
    "optimizer_hooks": ["optimizers.hooks"],
    "optimizers": ["optimizers.adaptive", "optimizers.momentum_sgd"],
    "training.trigger": ["training.triggers"],
    "training.updater": ["training.updaters"],
    "training.util": ["training.trigger"],
    "variable": ["core.variable", "core.graph"],
}

# Functions that hide the module of the same path.
_HIDDEN_MODULES = {"dataset.tabular.from_data", "utils.experimental", "utils.nondeterministic"}


def load_providers() -> None:
    for package in "_legacy", "_functions", "_layers", "_tools", "_core", "_calls":
        importlib.import_module(f"nnkit.compat.{package}")


def find_module(dotted: str) -> str | None:
    """Returns the first name of the module ``dotted``, or None if there is no such module."""
    dotted = _ALIASES.get(dotted, dotted)
    root, _, path = dotted.partition(".")
    if root == "chainermn":
        return dotted if path in _chainermn.MODULES else None
    if root != "chainer":
        return dotted if dotted in ROOTS else None
    prefix = f"{path}."
    exists = path in MODULES or any(added.startswith(prefix) for added in ADDED)
    return dotted if exists else None


def _join(path: str, name: str) -> str:
    return f"{path}.{name}".strip(".")


@functools.cache
def _counterpart(path: str) -> ModuleType | None:
    """nnkit's module of the same path."""
    if path:
        parent = _counterpart(path.rpartition(".")[0])
        if not hasattr(parent, "__path__") or not importlib.util.find_spec(f"nnkit.{path}"):
            return None
    return importlib.import_module(_join("nnkit", path))


def _places(path: str, name: str) -> Iterator[str]:
    """Yields where to look for ``name`` of the module ``path``, the nearest first."""
    yield path
    yield from _HOMES.get(path, [])
    if name in MODULES.get(path, []):
        parent = path.rpartition(".")[0]
        while parent:
            yield parent
            yield from _HOMES.get(parent, [])
            parent = parent.rpartition(".")[0]
        if "." not in path:  # or links.Parameter could turn into chainer.Parameter
            yield ""


def _own(path: str, name: str, is_asked: bool) -> Any:
    if _join(path, name) in ADDED:
        return ADDED[_join(path, name)]
    module = _counterpart(path)
    value = getattr(module, name, MISSING) if module else MISSING
    if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "nnkit":
        return MISSING
    if is_asked or name in getattr(module, "__all__", []):
        return value
    # A search elsewhere must not find what that module merely imports.
    return value if getattr(value, "__module__", None) == f"nnkit.{path}" else MISSING


def lookup(module: str, name: str) -> Any:
    """Returns an attribute of ``module``: a value, a `Module` or ``MISSING``."""
    root, _, path = module.partition(".")
    if not path and name in ROOTS[root]:
        return ROOTS[root][name]
    if root == "chainermn":
        if name in _chainermn.MODULES[path]:
            return _chainermn.value_of(name)
        return Module(f"{module}.{name}") if _join(path, name) in _chainermn.MODULES else MISSING
    if root != "chainer" or name.startswith("__"):
        return MISSING
    full = _join(path, name)
    is_hidden = full in _HIDDEN_MODULES or (full in ADDED and full not in MODULES)
    if not is_hidden and (submodule := find_module(f"{module}.{name}")):
        return Module(submodule)
    # What a provider adds comes first, so that a deep path gives its wrapper too.
    for place in sorted(_places(path, name), key=lambda place: _join(place, name) not in ADDED):
        value = _own(place, name, is_asked=place == path)
        # F.BatchNormalization was a link in v1, but its namesake further down is a function.
        is_namesake = place == "functions" != path and _is_link_class(value)
        if value is not MISSING and not is_namesake:
            return value
    return MISSING


def _is_link_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, Link)


def public_names(module: str) -> list[str]:
    """What a star import of ``module`` binds."""
    root, _, path = module.partition(".")
    names = set() if path else set(ROOTS[root])
    if root == "chainer":
        prefix = f"{path}." if path else ""
        below = (each for each in [*MODULES, *ADDED] if each.startswith(prefix))
        names |= {each.removeprefix(prefix).partition(".")[0] for each in below}
        names |= {*MODULES.get(path, []), *getattr(_counterpart(path), "__all__", [])}
    elif root == "chainermn":
        names |= {each.rpartition(".")[2] for each in _chainermn.MODULES}
        names |= set(_chainermn.MODULES[path])
    return sorted(name for name in names if name[:1] not in "_" and _has(module, name))


def _has(module: str, name: str) -> bool:
    return _needs_cupy(module, name) or lookup(module, name) is not MISSING


def _needs_cupy(module: str, name: str) -> bool:
    """Such a name always exists, and looking it up would import CuPy."""
    return module == "chainer.cuda" and name in ("available", "cupy", "cupyx", "Device", "ndarray")


def chainer_defines(module: str, name: str) -> bool:
    """Whether Chainer defines ``name`` in ``module`` or, for a subpackage, anywhere below it."""
    root, _, path = module.partition(".")
    return root == "chainer" and any(
        name in names and (f"{each}.".startswith(f"{path}.") if path else "." not in each)
        for each, names in MODULES.items()
    )


def fault_of(dotted: str) -> str | None:
    """Says why a program cannot use ``dotted``. Attributes of objects are taken on trust."""
    module, *names = dotted.split(".")
    if module not in ROOTS:
        return describe_missing("", module)
    for name in names:
        if _needs_cupy(module, name):
            break
        value = lookup(module, name)
        if value is MISSING:
            return describe_missing(module, name)
        if isinstance(advice := getattr(value, "_unsupported", None), str):
            return f"nnkit does not support {module}.{name}: {advice}"
        if not isinstance(value, Module):
            break
        module = value.name
    return None


def describe_missing(module: str, name: str) -> str:
    """Says that nnkit lacks ``name`` of ``module``, and what to use instead."""
    dotted = _join(module, name)
    advice = instead_of(dotted)
    # A name that Chainer has is no misspelling, and a similar one would compute something else.
    if advice is None and module and not chainer_defines(module, name):
        names = {each.lower(): each for each in public_names(module)}
        for near in difflib.get_close_matches(name.lower(), names, 1, cutoff=0.8):
            advice = f"the nearest name is {module}.{names[near]}"
    elif advice is None and module.startswith("chainer.functions."):
        function = module.rpartition(".")[2]
        if callable(lookup("chainer.functions", function)) and name[0].isupper():
            advice = f"call chainer.functions.{function}"
    return f"nnkit lacks {dotted}" + (f": {advice}" if advice else "")
