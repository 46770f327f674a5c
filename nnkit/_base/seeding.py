"""Where random augmentation draws from, and seeding NumPy for a while.

Threads that share ``numpy.random`` take its numbers in no fixed order. So an iterator gives each
item a generator of its own, which only the thread that loads the item sees.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np


class ItemGenerators:
    """Inside its ``with`` block, ``get_rng`` gives the generator of the item ``number``.

    Most items draw nothing, so the seed is asked for, and a generator made, only on demand.
    """

    def __init__(self, get_seed: Callable[[], int]) -> None:
        self.number = 0
        self._get_seed = get_seed
        self._made: dict[int, np.random.RandomState] = {}

    def current(self) -> np.random.RandomState:
        if self.number not in self._made:
            bits = np.random.PCG64([self._get_seed(), self.number])
            self._made[self.number] = np.random.RandomState(bits)
        return self._made[self.number]

    def __enter__(self) -> "ItemGenerators":
        self._outer, _loading.generators = _loading.generators, self
        return self

    def __exit__(self, *error: object) -> None:
        _loading.generators = self._outer


class _Loading(threading.local):
    generators: ItemGenerators | None = None


_loading = _Loading()


def get_rng() -> np.random.RandomState:
    """Returns the generator for the item that an iterator is loading, or else NumPy's global one.

    Augmentation that draws from it is repeatable with any iterator and any number of workers.
    """
    generators = _loading.generators
    return np.random.mtrand._rand if generators is None else generators.current()


def is_numpy_seeded() -> bool:
    """Tells whether ``np.random.seed`` has been called, which drops the system's seed sequence."""
    return np.random.mtrand.get_bit_generator().seed_seq is None


@contextmanager
def seeded(seed: int | Sequence[int]) -> Iterator[None]:
    """Seeds NumPy's global generator for a ``with`` block, and then gives it its state back."""
    bits, state = np.random.mtrand.get_bit_generator(), np.random.get_state()
    if not is_numpy_seeded():  # which must stay so
        np.random.mtrand.set_bit_generator(np.random.MT19937(0))
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.mtrand.set_bit_generator(bits)
        np.random.set_state(state)
