"""The base of data sets, and those that join or change others."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from nnkit._base.arrays import as_integer


def position(index: Any, length: int) -> int:
    """Returns ``index``, counted from the end if it is negative, or raises an IndexError."""
    i = as_integer(index)
    if not -length <= i < length:
        raise IndexError(f"Index {i} is out of range for a dataset of {length} examples.")
    return i % length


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


class _Columns:
    """Data sets of one length, side by side."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        lengths = [len(dataset) for dataset in datasets]
        if len(set(lengths)) != 1:
            raise ValueError(
                f"{type(self).__name__}: needs one or more datasets of one length, got {lengths}."
            )
        self._length = lengths[0]

    def __len__(self) -> int:
        return self._length

    __iter__ = DatasetMixin.__iter__


class TupleDataset(_Columns):
    """Zips data sets: example ``i`` is a tuple of their examples ``i``. A slice is a list.

    >>> nnkit.datasets.TupleDataset("abc", [1, 2, 3])[1]
    ('b', 2)
    """

    def __init__(self, *datasets: Any) -> None:
        super().__init__(datasets)
        self._datasets = datasets

    def __getitem__(self, index: Any) -> Any:
        parts = [dataset[index] for dataset in self._datasets]
        return list(zip(*parts)) if type(index) is slice else tuple(parts)


class DictDataset(_Columns):
    """Zips data sets: example ``i`` is a dict of their examples ``i``. A slice is a list.

    >>> nnkit.datasets.DictDataset(x="abc", t=[1, 2, 3])[1]
    {'x': 'b', 't': 2}
    """

    def __init__(self, /, **datasets: Any) -> None:
        super().__init__(datasets.values())
        self._datasets = datasets

    def __getitem__(self, index: Any) -> Any:
        parts = {key: dataset[index] for key, dataset in self._datasets.items()}
        if type(index) is slice:
            return [dict(zip(parts, values)) for values in zip(*parts.values())]
        return parts


class TransformDataset(DatasetMixin):
    """Example ``i`` is ``transform(dataset[i])``, computed each time that it is read.

    >>> nnkit.datasets.TransformDataset([1, -2, 3], abs)[:]
    [1, 2, 3]
    """

    def __init__(self, dataset: Any, transform: Callable[[Any], Any]) -> None:
        if not callable(transform):
            raise TypeError(
                f"TransformDataset: transform must be a function, got {type(transform).__name__}."
            )
        self._dataset, self._transform = dataset, transform

    def __len__(self) -> int:
        return len(self._dataset)

    def get_example(self, i: int) -> Any:
        return self._transform(self._dataset[i])


class ConcatenatedDataset(DatasetMixin):
    """The examples of several data sets, one set after the other.

    >>> nnkit.datasets.ConcatenatedDataset([1, 2], [3])[:]
    [1, 2, 3]
    """

    def __init__(self, *datasets: Any) -> None:
        self._datasets = datasets
        self._starts = [0, *itertools.accumulate(map(len, datasets))]

    def __len__(self) -> int:
        return self._starts[-1]

    def get_example(self, i: int) -> Any:
        i = position(i, len(self))
        which = bisect.bisect_right(self._starts, i) - 1
        return self._datasets[which][i - self._starts[which]]
