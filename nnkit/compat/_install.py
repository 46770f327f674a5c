"""Turns the compatibility layer on and off, here and in worker processes."""

import multiprocessing
import sys
from collections.abc import Callable
from multiprocessing import spawn
from pathlib import Path
from typing import Any

from nnkit.compat import _names, _registry
from nnkit.compat._finder import Finder, View

_finder = Finder()
_get_preparation_data = spawn.get_preparation_data


def install() -> None:
    """Makes ``import chainer`` give nnkit, in this process and its ``multiprocessing`` workers.

    Call it before the first ``import chainer``. It also adds the arguments and methods of
    Chainer's older versions to nnkit's classes. A second call does nothing.

    Raises:
        RuntimeError: If another ``chainer`` is already imported.
    """
    for root in _names.ROOTS:
        module = sys.modules.get(root)
        if module is not None and not isinstance(module, View):
            raise RuntimeError(
                f"{module!r} is already imported: restart Python, and call "
                f"nnkit.compat.install() before the first import of {root}"
            )
    _names.load_providers()
    _registry.apply_patches()
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
        call_in_workers(install)


def uninstall() -> None:
    """Undoes `install`, for the tests."""
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)
    for name, module in list(sys.modules.items()):
        if type(module) is View:
            del sys.modules[name]
    _registry.undo_patches()
    spawn.get_preparation_data = _get_preparation_data


class _CallOnArrival:
    """Calls a function of nnkit's in the process that unpickles it."""

    def __init__(self, function: Callable[[], None]) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        # The worker has yet to receive its parent's sys.path, which then replaces this one.
        home, name = str(Path(__file__).parents[2]), self.function.__name__
        code = f"import sys; sys.path.append({home!r}); "
        return exec, (code + f"from {self.function.__module__} import {name}; {name}()", {})


def call_in_workers(function: Callable[[], None]) -> None:
    """Has each worker that is not a fork call ``function`` before it imports the main module."""

    def get_preparation_data(name: str) -> dict[str, Any]:
        return {**_get_preparation_data(name), "nnkit": _CallOnArrival(function)}

    spawn.get_preparation_data = get_preparation_data
    if "forkserver" in multiprocessing.get_all_start_methods():
        from multiprocessing import forkserver

        # The server gets no such call, so it must leave the main module to the workers.
        preload = getattr(forkserver._forkserver, "_preload_modules", [])
        forkserver.set_forkserver_preload([name for name in preload if name != "__main__"])
