"""Sends a data set to a new process that does not run the main script.

A fork cannot use the CUDA that its parent has started. A process that starts afresh can, but it
inherits nothing, so the script's functions, and the settings that they read, travel by value.
"""

import contextlib
import importlib
import io
import pickle
import sys
import types
from collections.abc import Iterator
from typing import Any

import cloudpickle
import numpy as np

from nnkit._base.configuration import config, global_config
from nnkit.datasets._reachable import holds_open_file, is_own_code, reachable, variables_of

MAX_BYTES = 2**28  # Each worker gets a copy, where forks would share the memory.
_PILLOW_SETTINGS = [("PIL.Image", "MAX_IMAGE_PIXELS"), ("PIL.ImageFile", "LOAD_TRUNCATED_IMAGES")]


class _TooLarge(Exception):
    pass


class _Buffer(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_BYTES:
            raise _TooLarge
        return super().write(data)


class _Pickler(cloudpickle.Pickler):
    """Notes the classes of the main script, by whose names the worker will pickle its items."""

    def __init__(self, file: _Buffer) -> None:
        super().__init__(file)
        self.classes: list[type] = []
        self.modules: set[str] = set()  # which the worker may have to import

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, np.ndarray) and thing.nbytes > MAX_BYTES:  # before a memmap is read
            raise _TooLarge
        if isinstance(thing, type | types.FunctionType):
            self.modules.add(thing.__module__)
        if isinstance(thing, types.ModuleType) and sys.modules.get(thing.__name__) is thing:
            self.modules.add(thing.__name__)
            return importlib.import_module, (thing.__name__,)  # cloudpickle knows no subclasses
        if isinstance(thing, type) and thing.__module__ == "__main__":
            self.classes.append(thing)
        return super().reducer_override(thing)


def pack(dataset: Any) -> bytes:
    """Returns a pickle that loads as the data set, or nothing if only a fork can have it."""
    if holds_open_file(dataset):  # cloudpickle would send a text file as a string
        return b""
    pickler = _Pickler(buffer := _Buffer())
    try:
        pickler.dump((dataset, _variables(dataset), _settings()))
        pickler.dump(list(pickler.classes))
    except Exception:  # It is too large, or holds such as a lock. Picklers raise all kinds.
        return b""
    packages = {name.partition(".")[0] for name in pickler.modules & sys.modules.keys()}
    if not all(map(_can_be_imported_anew, packages - {"__main__"})):
        return b""
    return pickle.dumps(_Parcel(buffer.getvalue()))


def _can_be_imported_anew(name: str) -> bool:
    """A name does not lead to a module that was loaded by its path, as settings often are."""
    spec = next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)
    module = sys.modules.get(name)
    if spec is None or module is None:
        return False
    return not is_own_code(module) or spec.origin == module.__file__


@contextlib.contextmanager
def main_script_hidden() -> Iterator[None]:
    """A process that is spawned in here does not run the script, which may have no guard."""
    main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _variables(dataset: Any) -> list[tuple[Any, str, Any]]:
    """Returns what the script may have set in its other modules, which the worker imports anew."""
    found = [variable for thing in reachable(dataset) for variable in variables_of(thing)]
    return [
        (owner, name, value)
        for owner, name, value in found
        if owner is not None
        and "__main__" not in (owner.__name__, getattr(owner, "__module__", None))
        and not name.startswith(("__", "_abc_"))
        and not (isinstance(owner, type) and hasattr(type(value), "__get__"))  # such as a method
    ]


def _settings() -> tuple[dict[str, Any], list[tuple[str, str, Any]]]:
    names = {*vars(type(config)), *vars(config)}
    values = {name: getattr(config, name) for name in names if not name.startswith("_")}
    values.pop("show", None)  # a method, under compat
    pillows = [
        (module, name, getattr(sys.modules[module], name))
        for module, name in _PILLOW_SETTINGS
        if module in sys.modules
    ]
    return values, pillows


class _Parcel:
    def __init__(self, data: bytes) -> None:
        self._data = data

    def __reduce__(self) -> tuple:
        return _unpack, (self._data,)


def _unpack(data: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    dataset, variables, (settings, pillows) = unpickler.load()
    for kind in unpickler.load():
        setattr(sys.modules["__main__"], kind.__qualname__, kind)
    for owner, name, value in variables:
        if vars(owner).get(name) is not value:  # an enum refuses even its own members
            setattr(owner, name, value)
    for name, value in settings.items():
        setattr(global_config, name, value)
    for module, name, value in pillows:
        setattr(importlib.import_module(module), name, value)
    return dataset
