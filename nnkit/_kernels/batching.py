"""Lets a GPU take the same small kernel, on many arrays, in one launch."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _Queue(threading.local):
    calls: list | None = None  # while a block is open
    run: Callable[[list], None]  # set by the device that adds a call


queue = _Queue()


@contextmanager
def batching() -> Iterator[None]:
    """A block whose elementwise kernels may run as late as its end, and in any order.

    So nothing inside it may read what they write, except an inner block, which waits for them.
    """
    outer, queue.calls = queue.calls, []
    if outer:
        queue.run(outer)
        outer.clear()
    try:
        yield
    finally:
        calls, queue.calls = queue.calls, outer
        if calls:
            queue.run(calls)
