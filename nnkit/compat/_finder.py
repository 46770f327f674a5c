"""The importer of ``chainer``, whose modules are views that leave nnkit's own untouched."""

import dis
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any

from nnkit.compat import _names


def _is_importing_from(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_FROM"


class View(ModuleType):
    """A module that looks each name up at its first use."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return _names.public_names(self.__name__)
        value = _names.lookup(self.__name__, name)
        if value is _names.MISSING:
            if name.startswith("__"):
                raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
            message = f"{_names.describe_missing(self.__name__, name)}. {_names.GUIDE}"
            # ``from ... import`` would replace an AttributeError's message with its own.
            if _is_importing_from(sys._getframe(1)):
                raise ImportError(message, name=self.__name__)
            raise AttributeError(message)
        if isinstance(value, _names.Module):
            value = importlib.import_module(value.name)
        if callable(value) or isinstance(value, ModuleType):  # a flag may yet change
            vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a submodule binds it in its parent, where it must not replace a function.
        is_submodule = isinstance(value, View) and value.__name__ == f"{self.__name__}.{name}"
        if not (is_submodule and callable(_names.lookup(self.__name__, name))):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *self.__all__})


class Finder:
    """Finds and loads every module below the names in ``ROOTS``."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in _names.ROOTS:
            return None
        if not _names.find_module(name):
            # Only ``importlib.util.find_spec`` asks without importing, and it expects None.
            if sys._getframe(2).f_globals.get("__name__") == "importlib.util":
                return None
            parent, _, last = name.rpartition(".")
            message = f"{_names.describe_missing(parent, last)}. {_names.GUIDE}"
            raise ModuleNotFoundError(message, name=name)
        return ModuleSpec(name, self, origin="nnkit", is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return View(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        first_name = _names.find_module(module.__name__)
        if first_name and first_name != module.__name__:
            sys.modules[module.__name__] = importlib.import_module(first_name)
