"""What decides the order of each epoch."""

import json
from typing import Any

import numpy as np

from nnkit.serializer import Deserializer

__all__ = ["OrderSampler", "ShuffleOrderSampler"]


class OrderSampler:
    """The base of the callables that give an iterator the order of each epoch.

    A sampler with a state of its own may define ``serialize``, which the iterator then calls.
    """

    def __call__(self, current_order: np.ndarray, current_position: int) -> np.ndarray:
        """Returns the next epoch's indices into the data set, of the same length every time.

        ``current_order`` is the order that is ending, at first ``arange(len(dataset))``, and
        ``current_position`` is where its last batch starts.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define __call__.")


class ShuffleOrderSampler(OrderSampler):
    """Gives a new permutation, drawn from ``random_state`` or else from ``numpy.random``."""

    def __init__(self, random_state: Any = None) -> None:
        self._random = random_state

    def __call__(self, current_order: np.ndarray, current_position: int) -> np.ndarray:
        return (self._random or np.random).permutation(len(current_order))

    def serialize(self, serializer: Any) -> None:
        """Saves or loads the state of ``random_state``, if one was given."""
        loading = isinstance(serializer, Deserializer)
        if self._random is None or (loading and "random_state" not in serializer):
            return
        bits = getattr(self._random, "bit_generator", None)  # Only a Generator has one.
        state = bits.state if bits else self._random.get_state(legacy=False)
        text = serializer("random_state", json.dumps(state, default=np.ndarray.tolist))
        if loading and bits:
            bits.state = json.loads(text)
        elif loading:
            self._random.set_state(json.loads(text))
