"""How ``Link.eval`` reaches the ops, which read only ``config.train``."""

import functools
import inspect
import threading
import types
from collections.abc import Callable
from typing import Any

from nnkit.configuration import config, using_config


class _Thread(threading.local):
    train_outside: bool | None = None  # config.train around the links in eval() that are running


_thread = _Thread()


def run_in_mode(link: Any, function: Callable[..., Any], args: tuple, kwargs: dict) -> Any:
    """Calls ``function`` in the mode that ``eval`` or ``train`` gave to ``link``."""
    before = _thread.train_outside
    is_in_mode = (
        (before is not None and not config.train) if link._is_evaluating else before is None
    )
    if is_in_mode:
        return function(*args, **kwargs)
    if link._is_evaluating:
        train, _thread.train_outside = False, config.train if before is None else before
    else:  # a part that is back in training, under a link that is not
        train, _thread.train_outside = bool(before), None
    try:
        with using_config("train", train):
            return function(*args, **kwargs)
    finally:
        _thread.train_outside = before


def wrap_methods(cls: type, base: type) -> None:
    """Makes the mode hold whichever method a link is entered by, its own or a mixin's."""
    mixins = [kind for kind in cls.__mro__ if not issubclass(kind, base)]
    for owner in (cls, *(kind for kind in mixins if kind.__module__ != "collections.abc")):
        for name, method in list(vars(owner).items()):
            is_entry = name == "__call__" or not (name.startswith("_") or hasattr(base, name))
            if is_entry and _is_method(method) and inspect.getattr_static(cls, name) is method:
                run = method if owner is cls else _inherited(cls, name, method)
                setattr(cls, name, _in_mode(run, written=method))


def _inherited(cls: Any, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    """Goes through ``super``, since a subclass may put another override before the mixin."""

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(super(cls, self), name)(*args, **kwargs)

    return call


def _is_method(value: Any) -> bool:
    """Tells a method from a plain function that a class holds, as in ``activation = F.relu``."""
    if not inspect.isfunction(value):
        return False
    was_written_in_class = value.__qualname__.rpartition(".")[0].rpartition(">")[2] != ""
    return was_written_in_class or next(iter(inspect.signature(value).parameters), "") == "self"


def _in_mode(method: Callable[..., Any], written: Callable[..., Any]) -> Callable[..., Any]:
    if inspect.isgeneratorfunction(written):
        return _generating_in_mode(method)
    if inspect.iscoroutinefunction(written):
        return _awaiting_in_mode(method)

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        link = args[0] if args else kwargs.get("self")
        if getattr(link, "_is_evaluating", None) is not None:
            return run_in_mode(link, method, args, kwargs)
        if len(args) == 2 and not kwargs:  # Python makes this call without unpacking
            return method(link, args[1])
        return method(*args, **kwargs)

    return call


def _awaiting_in_mode(method: Callable[..., Any]) -> Callable[..., Any]:
    """Sets the mode between one ``await`` and the next, so other tasks keep their own."""
    steps = types.coroutine(_generating_in_mode(method))

    @functools.wraps(method)
    async def wait(*args: Any, **kwargs: Any) -> Any:
        return await steps(*args, **kwargs)

    return wait


def _generating_in_mode(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def generate(*args: Any, **kwargs: Any) -> Any:
        link, steps = args[0] if args else kwargs.get("self"), method(*args, **kwargs)
        resume, sent = steps.send, None
        while True:
            try:
                if getattr(link, "_is_evaluating", None) is None:
                    item = resume(sent)
                else:
                    item = run_in_mode(link, resume, (sent,), {})
            except StopIteration as stop:
                return stop.value
            try:
                resume, sent = steps.send, (yield item)
            except BaseException as error:
                resume, sent = steps.throw, error

    return generate
