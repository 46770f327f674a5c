"""The warnings that Chainer 7 gives for its old ways, which test suites look for."""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any


def warn_of(message: str) -> None:
    """Warns if a program called the caller. As in Chainer, Python's default filters hide it."""
    if not sys._getframe(2).f_globals.get("__name__", "").startswith("nnkit."):
        warnings.warn(message, DeprecationWarning, stacklevel=1)


def deprecated(instead: str) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            warn_of(f"{function.__name__} is deprecated. Use {instead}.")
            return function(*args, **kwargs)

        return call

    return decorate
