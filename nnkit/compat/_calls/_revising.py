"""Replaces one of ``chainer.functions`` by a wrapper around it."""

import functools
from collections.abc import Callable
from typing import Any

from nnkit import functions
from nnkit.compat._registry import ADDED

Call = Callable[..., Any]


def current(name: str) -> Any:
    """Returns what ``chainer.functions`` has under ``name`` so far, or None."""
    return ADDED.get(f"functions.{name}") or getattr(functions, name, None)


def revise(name: str, wrap: Callable[[Call], Call]) -> None:
    function = current(name)
    ADDED[f"functions.{name}"] = wrapper = functools.wraps(function)(wrap(function))
    # Where pickle finds this very object.
    wrapper.__module__, wrapper.__qualname__ = "chainer.functions", name


def around(*names: str) -> Callable[[Call], Call]:
    """Has a function stand around those of these names. It gets the inner one first."""

    def register(outer: Call) -> Call:
        for name in names:
            revise(name, lambda inner: lambda *args, **kwargs: outer(inner, *args, **kwargs))
        return outer

    return register
