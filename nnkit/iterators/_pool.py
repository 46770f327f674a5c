"""Background threads that take jobs from one queue."""

import os
import queue
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

_SECONDS_TO_FINISH = 1.0  # A thread cannot be stopped, and a stuck one must not block the exit.


class Loader(Protocol):
    """Loads items for one thread."""

    def load(self, indices: list[int], first_number: int, seed: int) -> list[Any]: ...

    def stop(self) -> None:
        """Makes a ``load`` in another thread end soon."""


class Pool:
    """A thread for each of ``count`` loaders. They stop at ``close``, on collection and at exit.

    ``ThreadPoolExecutor`` would wait for every job at exit, however long it takes.
    """

    def __init__(self, make_loader: Callable[[], Loader], count: int) -> None:
        self._jobs: queue.SimpleQueue = queue.SimpleQueue()
        loaders: list[Loader] = []
        threads: list[threading.Thread] = []
        self.close = weakref.finalize(self, _close, os.getpid(), self._jobs, loaders, threads)
        try:
            for _ in range(count):  # Before any thread starts, as a loader may fork.
                loaders.append(make_loader())
            for loader in loaders:
                thread = threading.Thread(target=_serve, args=(self._jobs, loader), daemon=True)
                thread.start()
                threads.append(thread)
        except BaseException:
            self.close()
            raise

    def submit(self, indices: list[int], first_number: int, seed: int) -> Future:
        future: Future = Future()
        self._jobs.put((future, indices, first_number, seed))
        return future


def _serve(jobs: queue.SimpleQueue, loader: Loader) -> None:
    for future, *arguments in iter(jobs.get, None):
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(loader.load(*arguments))
            except BaseException as error:
                future.set_exception(error)


def _close(
    owner: int,
    jobs: queue.SimpleQueue,
    loaders: Sequence[Loader],
    threads: Sequence[threading.Thread],
) -> None:
    if os.getpid() != owner:  # A forked copy, whose workers belong to the parent.
        return
    for loader in loaders:
        loader.stop()
    for _ in threads:
        jobs.put(None)
    deadline = time.monotonic() + _SECONDS_TO_FINISH
    for thread in threads:
        if thread is not threading.current_thread():  # Garbage is collected in any thread.
            thread.join(max(deadline - time.monotonic(), 0))
