"""The global random generators, as something to save."""

import random

import numpy as np

from nnkit.core.serializer import AbstractSerializer, Deserializer


class GlobalRandomState:
    """Stands for the global generators of ``numpy.random`` and of Python's ``random``.

    Save it beside a model, and a resumed loop draws the numbers that the unbroken one would.
    """

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the state of both generators."""
        name, *state = np.random.get_state()
        fields = "words", "position", "has_gauss", "gauss"
        state = [serializer["numpy"](field, value) for field, value in zip(fields, state)]
        version, words, gauss = random.getstate()
        array = serializer["python"]("words", np.array(words, np.uint32))
        gauss = serializer["python"]("gauss", gauss)
        if isinstance(serializer, Deserializer):
            if not 0 <= int(state[1]) <= len(array) - 1:  # NumPy would read out of bounds
                return serializer["numpy"]._refuse("position", "is out of range")
            if isinstance(gauss, str):
                return serializer["python"]._refuse("gauss", "is not a number")
            np.random.set_state((name, *state))  # type: ignore[arg-type]
            gauss = None if gauss is None else float(gauss)
            random.setstate((version, tuple(array.tolist()), gauss))
