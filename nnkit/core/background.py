"""Gradients that no op of the backward pass waits for, computed while Python runs the next ones."""

import threading
from typing import Any
from weakref import ref

import numpy as np

from nnkit._base.configuration import config
from nnkit._kernels import background
from nnkit.core.deferral import Deferred, Postponed, may_defer
from nnkit.core.graph import nothing


class _Latest(threading.local):
    gradient: Any = staticmethod(nothing)


_latest = _Latest()


def may_run_beside() -> bool:
    """Tells whether there are threads to spare, and this pass is neither recorded nor watched."""
    return background.has_threads() and not config.enable_backprop and may_defer()


def in_background(work: background.Work, dtype: np.dtype) -> Deferred:
    """Starts a gradient. The one before is finished first, which lets go of its operands."""
    if (earlier := _latest.gradient()) is not None:
        earlier.array()
    work.start()
    _latest.gradient = ref(gradient := Deferred(Postponed(work.finish), work.shape, dtype))
    return gradient
