"""Acting on a module once it is there, without paying for its import."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Waiting:
    """An import hook that leaves the finding to the others, and then adds a last step."""

    def __init__(self, name: str, callback: Callable[[Any], None]) -> None:
        self.name, self.callback, self.is_finding = name, callback, False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != self.name or self.is_finding:
            return None
        self.is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_finding = False
        self.loader, spec.loader = spec.loader, self
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.name = ""
        self.callback(module)


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Calls back with a Python module: now, if it has been imported, and else when it is."""
    if name in sys.modules:
        callback(importlib.import_module(name))  # which waits if another thread is importing it
    else:
        sys.meta_path.insert(0, _Waiting(name, callback))
