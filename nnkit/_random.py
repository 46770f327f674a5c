"""Where random augmentation draws from.

Threads that share ``numpy.random`` take its numbers in no fixed order. So an iterator gives each
item a generator of its own, which only the thread that loads the item sees.
"""

import threading
from typing import Any

import numpy as np


class _Loading(threading.local):
    rng: Any = None


loading = _Loading()


def get_rng() -> np.random.RandomState:
    """Returns the generator for the item that an iterator is loading, or else NumPy's global one.

    Augmentation that draws from it is repeatable with any iterator and any number of workers.
    """
    return loading.rng or np.random.mtrand._rand
