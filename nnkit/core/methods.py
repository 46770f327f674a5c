"""Wraps the methods of links, so that observers see a link whichever one it is entered by."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from nnkit.core.debug import name_layer
from nnkit.core.modes import is_idle
from nnkit.core.observers import observed, watching


def run_observed(link: Any, name: str, function: Any, args: tuple, kwargs: dict) -> Any:
    """Calls ``function`` as the method ``name`` of ``link``."""

    def work(link: Any, name: str, args: tuple, kwargs: dict) -> Any:
        return function(*args, **kwargs)

    return observed("link", work, link._local_observers)(link, name, args, kwargs)


def wrap_methods(cls: type, base: type) -> None:
    """Wraps ``__call__`` and the public methods that ``cls`` or its mixins add to ``base``."""
    mixins = [kind for kind in cls.__mro__ if not issubclass(kind, base)]
    for owner in (cls, *(kind for kind in mixins if kind.__module__ != "collections.abc")):
        for name, method in list(vars(owner).items()):
            is_entry = name == "__call__" or not (name.startswith("_") or hasattr(base, name))
            if is_entry and _is_method(method) and inspect.getattr_static(cls, name) is method:
                run = method if owner is cls else _inherited(cls, name, method)
                setattr(cls, name, _wrapped(run, name, method, base))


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


def _wrapped(method: Any, name: str, written: Any, base: type) -> Callable[..., Any]:
    if inspect.isgeneratorfunction(written):
        return _generating(method, name, base)
    if inspect.iscoroutinefunction(written):
        return _awaiting(method, name, base)

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        link = args[0] if args else kwargs.get("self")
        local = getattr(link, "_local_observers", None)
        try:
            if (watching or (local and not is_idle(local))) and isinstance(link, base):
                rest = {key: x for key, x in kwargs.items() if args or key != "self"}
                is_inner = name == "__call__" and type(link).__call__ is not call  # by super()
                bound = types.MethodType(method, link)
                return run_observed(link, "" if is_inner else name, bound, args[1:], rest)
            if len(args) == 2 and not kwargs:  # Python makes this call without unpacking
                return method(link, args[1])
            return method(*args, **kwargs)
        except Exception as error:
            if isinstance(link, base):
                name_layer(error, link)
            raise

    return call


def _awaiting(method: Any, name: str, base: type) -> Callable[..., Any]:
    """Is observed from one ``await`` to the next, so that other tasks keep their own mode."""
    steps = types.coroutine(_generating(method, name, base))

    @functools.wraps(method)
    async def wait(*args: Any, **kwargs: Any) -> Any:
        return await steps(*args, **kwargs)

    return wait


def _generating(method: Any, name: str, base: type) -> Callable[..., Any]:
    @functools.wraps(method)
    def generate(*args: Any, **kwargs: Any) -> Any:
        link, steps = args[0] if args else kwargs.get("self"), method(*args, **kwargs)
        resume, sent = steps.send, None
        while True:
            try:
                if isinstance(link, base):
                    item = run_observed(link, name, resume, (sent,), {})
                else:
                    item = resume(sent)
            except StopIteration as stop:
                return stop.value
            try:
                resume, sent = steps.send, (yield item)
            except BaseException as error:
                resume, sent = steps.throw, error

    return generate
