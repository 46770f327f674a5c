"""What decides the order of each epoch."""

import json
from typing import Any

import numpy as np

from nnkit.core.serializer import Deserializer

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
        text = serializer("random_state", _state_of(self._random))
        if loading and not _takes_state(self._random, text):
            serializer._refuse("random_state", "is not a state of this sampler's generator")


def _state_of(random: Any) -> str:
    bits = getattr(random, "bit_generator", None)  # Only a Generator has one.
    state = bits.state if bits else random.get_state(legacy=False)
    return json.dumps(state, default=np.ndarray.tolist)


def _takes_state(random: Any, text: str) -> bool:
    try:
        state = json.loads(text)
        # NumPy trusts these positions, and would read out of bounds.
        if not (0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4):
            return False
        if hasattr(random, "bit_generator"):
            random.bit_generator.state = state
        else:
            random.set_state(state)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
        return False
    return json.loads(_state_of(random)) == state
