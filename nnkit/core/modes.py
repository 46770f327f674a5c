"""How ``Link.eval`` reaches the ops, which read only ``config.train``."""

import functools
import inspect
import threading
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


def in_mode_of_link(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a link's method, so that the mode holds whichever method the link is entered by."""
    if next(iter(inspect.signature(method).parameters), None) != "self":
        return method  # a plain function that lives in the class
    if inspect.isgeneratorfunction(method):
        return _generating_in_mode(method)

    @functools.wraps(method)
    def call(link: Any, /, *args: Any, **kwargs: Any) -> Any:
        if getattr(link, "_is_evaluating", None) is not None:
            return run_in_mode(link, method, (link, *args), kwargs)
        if len(args) == 1 and not kwargs:  # Python makes this call without unpacking
            return method(link, args[0])
        return method(link, *args, **kwargs)

    return call


def _generating_in_mode(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def generate(link: Any, /, *args: Any, **kwargs: Any) -> Any:
        steps = method(link, *args, **kwargs)
        resume, sent = steps.send, None
        while True:
            try:
                if link._is_evaluating is None:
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
