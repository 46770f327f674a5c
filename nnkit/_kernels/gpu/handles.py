"""A library's handles, which neither threads nor devices may share."""

import threading
from collections.abc import Callable

import cupy


class Handles(threading.local):
    """A thread's handles are destroyed when it ends."""

    def __init__(self, create: Callable[[], int], destroy: Callable[[int], None]) -> None:
        self.create, self.destroy = create, destroy
        self.by_device: dict[int, cupy.cuda.device.Handle] = {}

    def of(self, device: int) -> int:
        """Returns that of the current device, which has this number."""
        if device not in self.by_device:
            self.by_device[device] = cupy.cuda.device.Handle(self.create(), self.destroy)
        return self.by_device[device].handle
