"""Sets of settings of a program's own, ``mixed16``, and Chainer's environment variables."""

import abc
import functools
import os
import sys
import threading
from collections.abc import Iterable
from contextlib import ContextDecorator
from typing import Any, TextIO

import numpy as np

from nnkit._base import configuration
from nnkit._base.configuration import config, using_config
from nnkit.compat._deprecation import deprecated
from nnkit.compat._members import method_of
from nnkit.compat._registry import patches, provides
from nnkit.core import function_node


def _show(settings: Any, names: Iterable[str], file: TextIO | None) -> None:
    names = sorted({name for name in names if name[0] != "_" and name != "show"})
    for name in names:
        value = getattr(settings, name)
        print(name.ljust(max(map(len, names))), value, file=file or sys.stdout)


@method_of(configuration.LocalConfig, configuration.GlobalConfig)
def show(self: Any, file: TextIO | None = None) -> None:
    """Prints each setting and its value."""
    _show(self, [*vars(configuration.LocalConfig), *vars(self)], file)


@provides("configuration.GlobalConfig")
class GlobalConfig(abc.ABC):  # noqa: B024 (only so that nnkit's counts as one)
    def show(self, file: TextIO | None = None) -> None:
        _show(self, vars(self), file)


@provides("configuration.LocalConfig")
class LocalConfig(threading.local, abc.ABC):
    """One thread's settings, over those of ``global_config``."""

    def __init__(self, global_config: Any) -> None:
        self._global = global_config

    def __getattr__(self, name: str) -> Any:
        return getattr(self._global, name)

    def show(self, file: TextIO | None = None) -> None:
        _show(self, [*vars(self._global), *vars(self)], file)


GlobalConfig.register(configuration.GlobalConfig)
LocalConfig.register(configuration.LocalConfig)


class _Mixed16:
    """float16, with float32 where a layer needs it. NumPy takes it for its ``dtype``."""

    dtype = np.dtype(np.float16)

    def __repr__(self) -> str:
        return "dtype('mixed16')"

    def __reduce__(self) -> str:
        return "mixed16"


mixed16 = provides("mixed16")(_Mixed16())


@provides("get_dtype")
def get_dtype(dtype: Any = None, map_mixed16: Any = None) -> np.dtype:
    dtype = config.dtype if dtype is None else dtype
    return np.dtype(map_mixed16 if dtype is mixed16 and map_mixed16 is not None else dtype)


@provides("using_config", "configuration.using_config")
class Setting(ContextDecorator):
    """``using_config`` as a context that can be entered again and again."""

    def __init__(self, name: str, value: Any, config: Any = config) -> None:
        self._arguments, self._open = (name, value, config), list[Any]()

    def __enter__(self) -> None:
        block = using_config(*self._arguments)
        block.__enter__()
        self._open.append(block)

    def __exit__(self, *exception: object) -> None:
        self._open.pop().__exit__(None, None, None)

    def _recreate_cm(self) -> "Setting":  # a decorated function may run in several threads
        return Setting(*self._arguments)


@provides("no_backprop_mode", "function.no_backprop_mode")
@functools.wraps(function_node.no_backprop_mode, assigned=["__doc__"])
def no_backprop_mode() -> Setting:
    return Setting("enable_backprop", False)


@provides("force_backprop_mode", "function.force_backprop_mode")
@functools.wraps(function_node.force_backprop_mode, assigned=["__doc__"])
def force_backprop_mode() -> Setting:
    return Setting("enable_backprop", True)


@provides("DebugMode")
@deprecated("using_config('debug', ...)")
def DebugMode(debug: bool) -> Any:
    return Setting("debug", debug)


provides("get_compute_mode")(lambda: config.compute_mode)


def _dtype_named(name: str) -> Any:
    if name not in ("float16", "float32", "float64", "mixed16"):
        raise TypeError(f"CHAINER_DTYPE must be float16, float32, float64 or mixed16: {name!r}.")
    return mixed16 if name == "mixed16" else np.dtype(name)


def _from_environment(name: str, parse: Any) -> None:
    @patches(configuration.LocalConfig, name)
    def replace(default: Any) -> Any:
        text = os.environ.get(f"CHAINER_{name.upper()}")
        return parse(text) if text else default


_from_environment("dtype", _dtype_named)
for _name in "debug", "keep_graph_on_report", "type_check":
    _from_environment(_name, lambda text: bool(int(text)))
