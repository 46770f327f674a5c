"""The base of datasets that make one example at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np


class DatasetMixin:
    """Gives indexing and iteration to a class that defines ``__len__`` and ``get_example``.

    An integer gives one example. A slice, or a list or array of integers, gives a list of them.

    >>> class Squares(nnkit.dataset.DatasetMixin):
    ...     def __len__(self):
    ...         return 5
    ...     def get_example(self, i):
    ...         return i * i
    >>> Squares()[1:4]
    [1, 4, 9]
    """

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} does not define __len__.")

    def get_example(self, i: int) -> Any:
        """Returns the example at ``i``."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_example.")

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self.get_example(i) for i in range(*index.indices(len(self)))]
        if isinstance(index, list) or (isinstance(index, np.ndarray) and index.ndim > 0):
            if len(index) and isinstance(index[0], bool | np.bool_):
                index = np.arange(len(self))[index]  # a mask, and not the examples 0 and 1
            return [self.get_example(i) for i in index]
        return self.get_example(index)

    def __iter__(self) -> Iterator[Any]:
        # Python's default would take an IndexError inside get_example for the end of the data.
        return (self[i] for i in range(len(self)))
