"""The order of a random split that was given no seed, which must survive a resume."""

import copy
import warnings
from typing import Any, Self

import numpy as np

from nnkit._base.seeding import is_numpy_seeded
from nnkit.core.serializer import Deserializer
from nnkit.datasets._reachable import reachable

# Every process draws the same splits from this, and yet each call gets another.
_unseeded = np.random.RandomState(0)


class DrawnOrder:
    """The permutation ``order``, which the parts of a split share. Their iterators save it."""

    changes = 0  # of any order, which tells an iterator that its workers are out of date

    def __init__(self, size: int) -> None:
        self._follows_numpy = is_numpy_seeded()
        self.order = (np.random if self._follows_numpy else _unseeded).permutation(size)
        self._family = [self.order]  # with the orders of all folds, which change together

    def rolled(self, shift: int) -> Self:
        """Returns the order of a fold."""
        fold = copy.copy(self)
        fold.order = np.roll(self.order, shift)
        self._family.append(fold.order)
        return fold

    def serialize(self, serializer: Any, key: str) -> None:
        loading = isinstance(serializer, Deserializer)
        if loading and key not in serializer:
            if not self._follows_numpy:
                warnings.warn(
                    "This file does not say how the data set was split. If it was split at random "
                    "and without a seed, the model has trained on some of the validation data.",
                    stacklevel=2,
                )
            return
        order = serializer(key, self.order.copy())
        if not loading or np.array_equal(order, self.order):
            return
        if order is None or not np.array_equal(np.sort(order), np.arange(len(self.order))):
            return serializer._refuse(key, f"is not an order of {len(self.order)} examples")
        replacements = order[np.argsort(self.order)]
        for array in self._family:
            array[:] = replacements[array]
        DrawnOrder.changes += 1


def serialize_splits(dataset: Any, serializer: Any) -> None:
    """Saves or loads each unseeded split that ``dataset`` is made of."""
    found = (thing for thing in reachable(dataset, through_code=False) if type(thing) is DrawnOrder)
    for number, drawn in enumerate(found):
        drawn.serialize(serializer, f"split_{number}")
