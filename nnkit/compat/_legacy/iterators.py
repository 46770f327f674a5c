"""Chainer's parallel iterators take nothing from ``numpy.random`` but their orders."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit.compat._registry import patches
from nnkit.iterators._prefetch import PrefetchingIterator

_seeds_made = itertools.count()


@patches(PrefetchingIterator, "_get_seed")
def _get_seed(original: Callable[[Any], int]) -> Callable[[Any], int]:
    def get_seed(self: Any) -> int:
        if self._seed < 0:
            state = np.random.get_state()
            self._seed = original(self) ^ next(_seeds_made)  # two iterators may see one state
            np.random.set_state(state)
        return self._seed

    return get_seed
