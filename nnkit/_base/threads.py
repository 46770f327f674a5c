"""Carrying a thread's settings into the work that it hands to other threads and processes.

Python tells a worker nothing about who gave it a task. So the standard library's ways to hand work
over are wrapped, and behave as before for a caller that has changed no setting.
"""

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from nnkit._base.imports import when_imported

_POOL_METHODS = "apply_async map map_async starmap starmap_async imap imap_unordered"
_POOLS = {
    "concurrent.futures.thread": ("ThreadPoolExecutor", "submit"),
    "concurrent.futures.process": ("ProcessPoolExecutor", "submit"),
    "multiprocessing.pool": ("Pool", _POOL_METHODS),
}

Task = Callable[..., Any]


class Lock:
    """A reentrant lock that is open in a forked child, whichever thread held it."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self.held = threading.RLock()


def wrap_tasks(wrap: Callable[[Task], Task], wrap_run: Callable[[Task], Task]) -> None:
    """From now on wraps each pool's tasks, and each new thread's ``run``, in the caller."""

    def wrapping_its_task(method: Task) -> Task:
        @functools.wraps(method)
        def hand_over(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
            if args:
                args = (wrap(args[0]), *args[1:])
            elif "func" in kwargs:
                kwargs["func"] = wrap(kwargs["func"])
            return method(pool, *args, **kwargs)

        return hand_over

    def wrap_methods(module: Any) -> None:
        owner, names = _POOLS[module.__name__]
        pool = getattr(module, owner)
        for name in names.split():
            setattr(pool, name, wrapping_its_task(getattr(pool, name)))

    for module in _POOLS:
        when_imported(module, wrap_methods)

    plain_start = threading.Thread.start

    @functools.wraps(plain_start)
    def start(thread: Any) -> None:
        # A pool's thread outlives the caller's settings, and gets them with each task instead.
        if not _is_of_pool(thread):
            run = thread.run
            if (wrapped := wrap_run(run)) is not run:
                thread.run = functools.partial(_run_once, thread, wrapped)
        plain_start(thread)

    threading.Thread.start = start  # type: ignore[method-assign,assignment]


def at_start_of_pool_process(callback: Callable[[], None]) -> None:
    """From now on calls ``callback`` in each process that a pool forks, before any task."""

    def wrap_run(module: Any) -> None:
        plain_run = module.BaseProcess.run

        @functools.wraps(plain_run)
        def run(process: Any) -> None:
            if _is_of_pool(process):
                callback()
            plain_run(process)

        module.BaseProcess.run = run

    when_imported("multiprocessing.process", wrap_run)


def _is_of_pool(worker: Any) -> bool:
    return getattr(getattr(worker, "_target", None), "__module__", None) in _POOLS


def _run_once(thread: Any, run: Task) -> None:
    del thread.run  # it refers to the thread, and would keep that alive
    run()
