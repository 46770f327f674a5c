"""The iterator that loads in background threads."""

from concurrent.futures import CancelledError
from typing import Any

from nnkit.iterators._epochs import Sampler, load_items
from nnkit.iterators._prefetch import PrefetchingIterator

__all__ = ["MultithreadIterator"]


class MultithreadIterator(PrefetchingIterator):
    """A ``SerialIterator`` whose ``n_threads`` threads load the next batch in the background.

    It suits loading that releases the GIL, as reading files and decoding images do. The data set
    must be safe to use from several threads. For repeatable runs, it must draw from
    ``transforms.get_rng()`` and not from ``numpy.random``.
    """

    _order_key = "_order"  # As in Chainer's files.

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        n_threads: int = 1,
        order_sampler: Sampler | None = None,
    ) -> None:
        self.n_threads = self._n_workers = self._count("n_threads", n_threads)
        super().__init__(dataset, batch_size, repeat, shuffle, order_sampler)

    def _make_loader(self) -> "_ThreadLoader":
        return _ThreadLoader(self.dataset)


class _ThreadLoader:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._stopped = False

    def load(self, indices: list[int], first_number: int, seed: int) -> list[Any]:
        return load_items(self._dataset, indices, first_number, lambda: seed, self._check_running)

    def stop(self) -> None:
        self._stopped = True

    def _check_running(self, number: int) -> None:
        if self._stopped:
            raise CancelledError
