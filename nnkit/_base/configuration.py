"""Settings that change how ops run: process-wide defaults with per-thread overrides."""

import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from nnkit._base.numbers import choice, real
from nnkit._base.threads import at_start_of_pool_process, wrap_tasks

__all__ = ["config", "get_dtype", "global_config", "is_debug", "set_debug", "using_config"]


class LocalConfig(threading.local):
    """The calling thread's settings. One that it has not set comes from ``global_config``.

    A task that it gives to a pool of the standard library takes the settings that it has set at
    that moment. So does a thread that it starts, except for ``enable_backprop``.

    Attributes:
        train: Whether dropout and batch normalization behave as in training.
        enable_backprop: Whether ops record the graph.
        dtype: The dtype of new parameters.
        winograd: Whether convolutions on the CPU may use Winograd's algorithm.
        max_workspace_size: The bytes that a convolution on a GPU may take for its column buffer.
            A larger convolution runs in chunks, of at least one output position each.
        use_tf32: Which float32 products on a GPU may round their factors to 11 bits, and so run on
            tensor cores: "never", "convolution" or "always".
        debug: Whether the first NaN or infinity, forward or backward, raises an error that names
            its op. An infinity that the op was given, such as a mask's, may pass.
        type_check: Whether ``check_type_forward`` runs.
        keep_graph_on_report: Whether a reported Variable keeps its graph.
        in_recomputing: True while ``F.forget`` repeats a call, which should then change no state.
    """

    # The class holds the defaults and the instance the overrides, so a read is one lookup.
    train: bool = True
    enable_backprop: bool = True
    dtype: Any = np.dtype(np.float32)
    winograd: bool = True
    max_workspace_size: int = 2**30
    use_tf32: str = "never"
    debug: bool = False
    type_check: bool = True
    keep_graph_on_report: bool = False
    in_recomputing: bool = False

    def __setattr__(self, name: str, value: Any) -> None:
        _check_setting(name, value)
        _carry_settings_into_tasks()
        super().__setattr__(name, value)


def _check_setting(name: str, value: Any) -> None:
    if LocalConfig.__annotations__.get(name) is bool and isinstance(value, str):
        raise TypeError(f"config.{name} must be True or False, got {value!r}.")
    if name == "dtype" and np.dtype(value) not in (np.float16, np.float32, np.float64):
        raise TypeError(f"config.dtype must be float16, float32 or float64, got {np.dtype(value)}.")
    if name == "use_tf32":
        choice("config", name, value, ("never", "convolution", "always"))
    if name == "max_workspace_size":
        real("config", name, value, above=0, hint="Give it in bytes, such as 2**30.")


class GlobalConfig:
    """The defaults of ``config``, shared by all threads."""

    def __getattr__(self, name: str) -> Any:
        return getattr(LocalConfig, name)

    def __setattr__(self, name: str, value: Any) -> None:
        _check_setting(name, value)
        setattr(LocalConfig, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(LocalConfig, name)


config = LocalConfig()
global_config = GlobalConfig()


@functools.cache  # once, and only in a program that changes a setting
def _carry_settings_into_tasks() -> None:
    # A thread may well outlive the block that starts it, and is never harmed by a graph.
    wrap_tasks(_with_settings, functools.partial(_with_settings, left_out="enable_backprop"))
    at_start_of_pool_process(_forget_modes)


def _forget_modes() -> None:
    """A worker outlives the block that it was forked in. Each task brings its own modes."""
    for name in _settings_to_carry().keys() & {"train", "enable_backprop"}:
        delattr(config, name)


def _settings_to_carry() -> dict[str, Any]:
    return {name: x for name, x in vars(config).items() if name in LocalConfig.__annotations__}


def _with_settings(task: Callable[..., Any], left_out: str = "") -> Callable[..., Any]:
    settings = {name: x for name, x in _settings_to_carry().items() if name != left_out}
    return functools.partial(_run_with, settings, task) if settings else task


def _run_with(settings: dict[str, Any], task: Any, /, *args: Any, **kwargs: Any) -> Any:
    with ExitStack() as stack:
        for name, value in settings.items():
            stack.enter_context(using_config(name, value))
        return task(*args, **kwargs)


def _warn_if_misspelt(name: str) -> None:
    """Programs may add settings of their own, so an unknown name is no error."""
    import difflib

    for known in difflib.get_close_matches(name, LocalConfig.__annotations__, 1, 0.8):
        warnings.warn(f"using_config: no setting is named {name!r}; {known!r} is.", stacklevel=4)


@contextmanager
def using_config(
    name: str, value: Any, config: LocalConfig | GlobalConfig = config
) -> Iterator[None]:
    """Changes one setting for the length of a ``with`` block.

    By default that holds for this thread, and for the work that it hands to others meanwhile.

    >>> with nnkit.using_config("train", False):
    ...     nnkit.config.train
    False
    """
    settings = vars(LocalConfig if isinstance(config, GlobalConfig) else config)
    if not hasattr(config, name):
        _warn_if_misspelt(name)
    was_set, previous = name in settings, settings.get(name)
    setattr(config, name, value)
    try:
        yield
    finally:
        if was_set:
            setattr(config, name, previous)
        else:
            delattr(config, name)


def is_debug() -> bool:
    """Returns ``config.debug``."""
    return config.debug


def set_debug(debug: bool) -> None:
    """Sets ``config.debug`` in this thread. Every op then checks its results, which is slow."""
    config.debug = bool(debug)


def get_dtype(dtype: Any = None, map_mixed16: Any = None) -> np.dtype:
    """Returns ``dtype``, or without one ``config.dtype``, as a NumPy dtype.

    ``map_mixed16`` has no effect: float16 layers keep their sums in float32 by themselves.

    >>> nnkit.get_dtype()
    dtype('float32')
    """
    return np.dtype(config.dtype if dtype is None else dtype)
