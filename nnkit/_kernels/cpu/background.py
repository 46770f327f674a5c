"""Products that nobody waits for, planned for the moments in which threads would be idle."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._ext import gemm
from nnkit._ext.runtime import get_threads
from nnkit._ext.schedule import Schedule
from nnkit._kernels.cpu.clipped_norm import Factors
from nnkit._kernels.cpu.convolution import plan_grad_weight
from nnkit._kernels.cpu.frozen import is_frozen
from nnkit._kernels.cpu.layout import NATIVE_FLOATS
from nnkit._kernels.window import Window

LEAST_THREADS = 4  # on two, the gain is lost to the caches
LEAST_WORK = 1 << 22  # multiply-adds; fewer are done sooner than they are handed over


class Work:
    """Loops that give an array. Their operands must not change until they are finished."""

    def __init__(self, schedule: Schedule, shape: Shape, result: Callable[[], np.ndarray]) -> None:
        self.shape, self._schedule, self._result, self._started = shape, schedule, result, None

    def start(self) -> None:
        self._started = self._schedule.start()

    def finish(self) -> np.ndarray:
        self._schedule.finish(self._started)
        return self._result()


def has_threads() -> bool:
    return get_threads() >= LEAST_THREADS


def _suit(a: Any, b: Any, work: int) -> bool:
    return work >= LEAST_WORK and type(a) is type(b) is np.ndarray and a.dtype in NATIVE_FLOATS


def conv_grad_weight(
    x: Any, gy: Any, window: Window, groups: int, norm: Factors | None = None
) -> Work | None:
    """Plans the kernel of that name, or returns None if it is better run at once."""
    inputs = x.shape[1] // groups
    if not _suit(x, gy, gy.size * inputs * window.taps) or window.rank > 3:
        return None
    result = plan_grad_weight(x, gy, window, groups, schedule := Schedule(runs_once=True), norm)
    return Work(schedule, (gy.shape[1], inputs, *window.ksize), result)


def matmul(a: Any, b: Any) -> Work | None:
    """Likewise for the product of two matrices."""
    if not _suit(a, b, a.size * b.shape[1]) or is_frozen(b):
        return None
    c = gemm.matmul(a, b, None, None, schedule := Schedule(runs_once=True))
    return None if c is None else Work(schedule, c.shape, lambda: c)
