"""Without a seed, Chainer's random splits draw from ``numpy.random``, and differ in every run."""

from collections.abc import Callable

from nnkit.compat._registry import patches
from nnkit.datasets import _drawn_order


@patches(_drawn_order, "is_numpy_seeded")
def _is_numpy_seeded(original: Callable[[], bool]) -> Callable[[], bool]:
    return lambda: True
