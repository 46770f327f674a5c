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
        before = _thread.train_outside
        if (before is not None and not config.train) if self.is_evaluating else before is None:
            return proceed(*call)
        if self.is_evaluating:
            train, _thread.train_outside = False, config.train if before is None else before
        else:  # a part that is back in training, under a link that is not
            train, _thread.train_outside = bool(before), None
        try:
            with using_config("train", train):
                return proceed(*call)
        finally:
            _thread.train_outside = before
