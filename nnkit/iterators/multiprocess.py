"""The iterator that loads in worker processes."""

import warnings
from collections.abc import Callable
from concurrent import futures
from typing import Any

from nnkit._base.cores import usable_cores
from nnkit.iterators._epochs import Plan, Sampler
from nnkit.iterators._pool import Loader
from nnkit.iterators._prefetch import PrefetchingIterator
from nnkit.iterators._process import WorkerDied, loader_maker

__all__ = ["MultiprocessIterator"]


class MultiprocessIterator(PrefetchingIterator):
    """A ``SerialIterator`` whose worker processes load ``n_prefetch`` batches ahead.

    There are ``n_processes`` workers, by default one for each core. Each has a copy of the data
    set and its own position in open files. For every item it seeds ``numpy.random``, ``random`` and
    the generators that the data set holds. Items must be picklable, and so must the data set unless
    ``multiprocessing`` starts processes by fork.

    A batch that takes over ``dataset_timeout`` seconds gives a ``TimeoutWarning``; None turns that
    off. With ``maxtasksperchild``, the workers are replaced once they have given that many items
    each, which bounds a memory leak. ``shared_mem`` is accepted and not needed.
    """

    class TimeoutWarning(RuntimeWarning):
        """A batch is taking longer than ``dataset_timeout``."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        n_processes: int | None = None,
        n_prefetch: int = 1,
        shared_mem: int | None = None,
        order_sampler: Sampler | None = None,
        dataset_timeout: float | None = 30.0,
        maxtasksperchild: int | None = None,
    ) -> None:
        self.n_processes = self._count("n_processes", n_processes or usable_cores())
        self.n_prefetch = self._count("n_prefetch", n_prefetch, least=0)
        self.shared_mem = shared_mem
        self.dataset_timeout = dataset_timeout
        if maxtasksperchild is not None:
            maxtasksperchild = self._count("maxtasksperchild", maxtasksperchild)
        self.maxtasksperchild = maxtasksperchild
        self._n_workers = self.n_processes
        self._items_given = 0
        super().__init__(dataset, batch_size, repeat, shuffle, order_sampler)

    def _loader_maker(self) -> Callable[[], Loader]:
        self._items_given = 0
        return loader_maker(self.dataset)

    def _load(self, plan: Plan) -> list[Any]:
        try:
            batch = super()._load(plan)
        except WorkerDied:
            self.finalize()
            raise
        self._items_given += len(batch)
        if self.maxtasksperchild and self._items_given >= self.maxtasksperchild * self._n_workers:
            self.finalize()
        return batch

    def _gather(self, plan: Plan, parts: list[futures.Future]) -> list[Any]:
        if futures.wait(parts, self.dataset_timeout).not_done:
            warnings.warn(
                f"MultiprocessIterator has waited {self.dataset_timeout} s for a batch. If the "
                "data set is that slow, raise dataset_timeout. If it is stuck, try SerialIterator: "
                "some libraries do not survive a fork.",
                self.TimeoutWarning,
                stacklevel=5,
            )
        return super()._gather(plan, parts)

    def _batches_ahead(self) -> int:
        return self.n_prefetch
