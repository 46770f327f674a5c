"""The iterator that loads in background threads."""

from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import Any

from nnkit.datasets._reachable import holds_open_file
from nnkit.iterators._epochs import Plan, Sampler, load_items
from nnkit.iterators._pool import Loader
from nnkit.iterators._prefetch import PrefetchingIterator

__all__ = ["MultithreadIterator"]


class MultithreadIterator(PrefetchingIterator):
    """A ``SerialIterator`` whose ``n_threads`` threads load the next batch in the background.

    It suits loading that releases the GIL, as reading files and decoding images do. The threads
    share the data set. One that holds an open file is loaded in the calling thread, as a file has
    only one position. For repeatable runs, it must draw from ``transforms.get_rng()`` and not from
    ``numpy.random``.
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

    def _loader_maker(self) -> Callable[[], Loader]:
        return partial(_ThreadLoader, self.dataset)

    def _adopt_dataset(self) -> None:
        super()._adopt_dataset()
        self._holds_file, self._is_first_batch = holds_open_file(self.dataset), True

    def _start(self, plan: Plan, seed: int) -> list[futures.Future]:
        return [] if self._holds_file else super()._start(plan, seed)

    def _gather(self, plan: Plan, parts: list[futures.Future]) -> list[Any]:
        if self._is_first_batch and not self._holds_file:  # It may open its file at first use.
            futures.wait(parts)
            self._holds_file, self._is_first_batch = holds_open_file(self.dataset), False
            if self._holds_file:
                futures.wait([part for _, ahead in self._pending for part in ahead])
                self._stop_workers()
        if self._holds_file:
            return load_items(self.dataset, plan.indices, plan.first_number, self._get_seed)
        return super()._gather(plan, parts)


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
            raise futures.CancelledError
