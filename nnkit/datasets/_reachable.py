"""Finds what a data set holds, through any wrappers: its splits, generators and open files."""

import collections
import contextlib
import functools
import inspect
import io
import itertools
import logging
import mmap
import site
import sys
import sysconfig
import threading
import types
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

_ENTRIES = 1000  # A longer container holds examples, and its first ones stand for the rest.
_PLAIN = str, bytes, int, float, np.ndarray, np.generic, types.NoneType
# These hold nothing of a data set's, or guard their files against threads by themselves.
_CLOSED = types.ModuleType, logging.Logger, threading.local, zipfile.ZipFile, np.lib.npyio.NpzFile
_LIBRARIES = sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()


def reachable(root: Any, through_code: bool = True) -> Iterator[Any]:
    """Yields ``root`` and each object that it leads to, once and in a repeatable order.

    ``through_code`` also follows the program's own classes, and the globals that its code names.
    """
    seen, pending = {}, [root]
    while pending:
        thing = pending.pop()
        if id(thing) not in seen:
            seen[id(thing)] = thing  # kept, or its id could come again
            yield thing
            parts = [*_parts(thing), *(_used_by_code(thing) if through_code else ())]
            # By type, as isinstance would wake a proxy.
            pending += [part for part in reversed(parts) if not issubclass(type(part), _PLAIN)]


def holds_open_file(dataset: Any) -> bool:
    """Tells whether it leads to a file whose position two readers would have to share."""
    for thing in reachable(dataset):
        with contextlib.suppress(ValueError, OSError):  # closed
            if issubclass(type(thing), io.IOBase) and thing.readable() and thing.seekable():
                return True
        if type(thing) is mmap.mmap:
            return True
    return False


def is_own_code(thing: Any) -> bool:
    """Tells whether a module, class or function is the program's, and not a library's."""
    name = thing.__name__ if isinstance(thing, types.ModuleType) else thing.__module__
    if name == "__main__" or (module := sys.modules.get(name)) is None:
        return True
    file = vars(module).get("__file__")
    return bool(file) and not str(file).startswith(_LIBRARIES) and name.split(".")[0] != "nnkit"


def variables_of(code: Any) -> Iterator[tuple[Any, str, Any]]:
    """Yields (module or class, name, value) for what the program's class holds or function names.

    The module is None where it is not in ``sys.modules``.
    """
    if not issubclass(type(code), type | types.FunctionType) or not is_own_code(code):
        return
    if isinstance(code, type):
        yield from ((code, name, value) for name, value in vars(code).items())
        return
    names = sorted(_names_in(code.__code__))
    scopes = [(sys.modules.get(code.__globals__.get("__name__", "")), code.__globals__)]
    for module, scope in scopes:  # which grows, to follow ``settings.rng``
        for name in filter(scope.__contains__, names):
            value = scope[name]
            yield module, name, value
            is_module = type(value) is types.ModuleType and is_own_code(value)
            if is_module and all(value is not known for known, _ in scopes):
                scopes.append((value, vars(value)))


def _names_in(code: types.CodeType) -> set[str]:
    inner = [_names_in(part) for part in code.co_consts if isinstance(part, types.CodeType)]
    return set(code.co_names).union(*inner)


def _used_by_code(thing: Any) -> list[Any]:
    classes = thing.__mro__ if issubclass(type(thing), type) else [type(thing)]
    return [*classes, *(value for _, _, value in variables_of(thing))]


def _parts(thing: Any) -> Iterable[Any]:
    kind: Any = type(thing)
    if issubclass(kind, (*_PLAIN, *_CLOSED, type)):
        return
    if issubclass(kind, dict):
        yield from list(itertools.islice(dict.values(thing), _ENTRIES))
    for base in list, tuple, collections.deque:
        if issubclass(kind, base):  # not by a subclass's __iter__, which may load examples
            yield from list(itertools.islice(base.__iter__(thing), _ENTRIES))
    if kind is types.FunctionType:
        yield from (thing.__closure__, thing.__defaults__, thing.__kwdefaults__)
    elif kind is types.CellType:
        with contextlib.suppress(ValueError):  # empty
            yield thing.cell_contents
    elif kind is types.BuiltinMethodType:
        yield thing.__self__
    elif kind not in (dict, list, tuple):
        for slot in _slots(kind):
            with contextlib.suppress(AttributeError):  # unset
                yield slot.__get__(thing)
        with contextlib.suppress(AttributeError):
            yield object.__getattribute__(thing, "__dict__")


@functools.lru_cache(1024)
def _slots(kind: type) -> list[Any]:
    """Methods, properties and partials also keep their parts in slots."""
    members = (value for base in kind.__mro__ for value in vars(base).values())
    return list(filter(inspect.ismemberdescriptor, members))
