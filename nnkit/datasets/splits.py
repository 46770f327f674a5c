"""Parts of a data set: splits, and folds for cross-validation."""

import itertools
from typing import Any

import numpy as np

from nnkit._base.numbers import integer
from nnkit.datasets._drawn_order import DrawnOrder
from nnkit.datasets.containers import DatasetMixin, position

_HINT = "For a share of the examples, write int(share * len(dataset))."


class SubDataset(DatasetMixin):
    """The examples of ``dataset`` from ``start`` up to ``finish``. Nothing is copied.

    Args:
        dataset: The whole.
        start: The first position.
        finish: The position after the last.
        order: A permutation of the whole's indices, to which the positions then refer.

    >>> nnkit.datasets.SubDataset("abcd", 1, 3, order=[3, 2, 1, 0])[:]
    ['c', 'b']
    """

    def __init__(self, dataset: Any, start: int, finish: int, order: Any = None) -> None:
        if isinstance(order, DrawnOrder):
            self._drawn, order = order, order.order  # where an iterator finds it
        self._start = integer("SubDataset", "start", start, 0, len(dataset), _HINT)
        self._finish = integer("SubDataset", "finish", finish, self._start, len(dataset), _HINT)
        if order is not None and len(order) != len(dataset):
            raise ValueError(
                f"order has {len(order)} indices, but the dataset has {len(dataset)} examples."
            )
        self._dataset, self._order = dataset, order

    def __len__(self) -> int:
        return self._finish - self._start

    def get_example(self, i: int) -> Any:
        i = self._start + position(i, self._finish - self._start)
        return self._dataset[i if self._order is None else self._order[i]]


def _shuffled(dataset: Any, seed: int | None) -> Any:
    if seed is None:
        return DrawnOrder(len(dataset))
    return np.random.RandomState(seed).permutation(len(dataset))


def split_dataset(dataset: Any, split_at: int, order: Any = None) -> tuple[SubDataset, SubDataset]:
    """Returns the first ``split_at`` examples and the rest, by ``order`` if there is one."""
    split_at = integer("split_dataset", "the first part's size", split_at, 0, len(dataset), _HINT)
    first = SubDataset(dataset, 0, split_at, order)
    return first, SubDataset(dataset, split_at, len(dataset), order)


def split_dataset_random(
    dataset: Any, first_size: int, seed: int | None = None
) -> tuple[SubDataset, SubDataset]:
    """Returns ``first_size`` random examples and the rest.

    Without a ``seed``, they follow ``np.random.seed``, and if that has not been called they are the
    same in every run. An iterator saves such a split, and loading it restores both parts.
    """
    return split_dataset(dataset, first_size, _shuffled(dataset, seed))


def split_dataset_n(dataset: Any, n: int, order: Any = None) -> list[SubDataset]:
    """Returns ``n`` parts of equal size. The last ``len(dataset) % n`` examples are in none."""
    size = len(dataset) // integer("split_dataset_n", "n", n, 1, len(dataset))
    return [SubDataset(dataset, i * size, (i + 1) * size, order) for i in range(n)]


def split_dataset_n_random(dataset: Any, n: int, seed: int | None = None) -> list[SubDataset]:
    """``split_dataset_n`` in a random order."""
    return split_dataset_n(dataset, n, _shuffled(dataset, seed))


def get_cross_validation_datasets(
    dataset: Any, n_folds: Any = None, order: Any = None, *, n_fold: int | None = None
) -> list[tuple[SubDataset, SubDataset]]:
    """Returns ``n_folds`` pairs (train, test). Each example is in exactly one test part.

    The first pair tests on the last fold. ``n_fold`` is an older name for ``n_folds``.
    """
    size = len(dataset)
    n_folds = integer(
        "cross-validation", "n_folds", n_fold if n_folds is None else n_folds, 1, size
    )
    order = np.arange(size) if order is None else order
    borders = [size * i // n_folds for i in range(n_folds + 1)]
    # Rolling a fold to the end of the order makes it the second part of a split.
    return [
        split_dataset(dataset, size - (stop - start), _rolled(order, -stop))
        for start, stop in reversed(list(itertools.pairwise(borders)))
    ]


def _rolled(order: Any, shift: int) -> Any:
    return order.rolled(shift) if isinstance(order, DrawnOrder) else np.roll(order, shift)


def get_cross_validation_datasets_random(
    dataset: Any, n_folds: Any = None, seed: int | None = None, *, n_fold: int | None = None
) -> list[tuple[SubDataset, SubDataset]]:
    """``get_cross_validation_datasets`` in a random order."""
    return get_cross_validation_datasets(dataset, n_folds, _shuffled(dataset, seed), n_fold=n_fold)
