"""How ``Link.eval`` reaches the ops, which read only ``config.train``."""

import threading
from dataclasses import dataclass
from typing import Any

from nnkit._base.configuration import config, using_config
from nnkit.core.observers import Observer, Proceed


class _Thread(threading.local):
    train_outside: bool | None = None  # config.train around the links in eval() that are running


_thread = _Thread()


@dataclass(frozen=True)
class Mode(Observer):
    """Runs a link in the mode that ``eval`` or ``train`` gave it."""

    is_evaluating: bool

    def link(self, proceed: Proceed, *call: Any) -> Any:
        if is_idle((self,)):
            return proceed(*call)
        before = _thread.train_outside
        if self.is_evaluating:
            train, _thread.train_outside = False, config.train if before is None else before
        else:  # a part that is back in training, under a link that is not
            train, _thread.train_outside = bool(before), None
        try:
            with using_config("train", train):
                return proceed(*call)
        finally:
            _thread.train_outside = before


def is_idle(observers: tuple[Observer, ...]) -> bool:
    """Tells whether a link's only observer is a mode that is in force already."""
    if len(observers) > 1 or type(mode := observers[0]) is not Mode:
        return False
    if mode.is_evaluating:
        return _thread.train_outside is not None and not config.train
    return _thread.train_outside is None
