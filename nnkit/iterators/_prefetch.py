"""Loading batches ahead of their use.

Only loading happens in the background. Orders and the seed are drawn in ``next``, at calls that
depend on the position alone, and saved with the iterator. So timing changes no random number.
"""

import math
from collections import deque
from collections.abc import Callable
from concurrent import futures
from typing import Any

from nnkit.core.serializer import Deserializer
from nnkit.datasets._drawn_order import DrawnOrder
from nnkit.iterators._epochs import EpochIterator, Plan
from nnkit.iterators._pool import Loader, Pool


class PrefetchingIterator(EpochIterator):
    """Shares each batch among workers, which start at the first ``next``."""

    _n_workers: int
    _pool: Pool | None = None
    _served: Any = None  # the data set that the pool's workers have
    _splits_seen = 0  # DrawnOrder.changes when they got it
    _pending: deque[tuple[Plan, list[futures.Future]]]

    def __init__(self, *arguments: Any) -> None:
        self._pending = deque()
        super().__init__(*arguments)

    def reset(self) -> None:
        """Goes back to the start of epoch 0, with a new order and new augmentation."""
        self._drop_pending()
        super().reset()

    def serialize(self, serializer: Any) -> None:
        """Saves or loads the position, the orders, the augmentation's seed and unseeded splits."""
        if isinstance(serializer, Deserializer):
            self._drop_pending()
        super().serialize(serializer)

    def finalize(self) -> None:
        """Stops the workers. The position stays, and another ``next`` starts new ones."""
        self._drop_pending()
        self._stop_workers()

    def __getstate__(self) -> dict[str, Any]:
        # A copy starts workers of its own.
        return self.__dict__ | {"_pool": None, "_pending": deque(), "_served": None}

    def _load(self, plan: Plan) -> list[Any]:
        if self._served is not self.dataset or self._splits_seen != DrawnOrder.changes:
            self.finalize()
            self._adopt_dataset()
        if self._pending and self._pending[0][0] != plan:  # The position or batch_size was set.
            self._drop_pending()
        if not self._pending:
            self._submit(plan)
        while len(self._pending) <= self._batches_ahead():
            start = self._pending[-1][0].end
            if start[0] > 0 and not self.repeat:
                break
            self._submit(self._plan(start))
        try:
            batch = self._gather(*self._pending[0])
        except Exception:  # After Ctrl-C it stays, to come again.
            self._pending.popleft()
            raise
        self._pending.popleft()
        return batch

    def _adopt_dataset(self) -> None:
        self._served, self._splits_seen = self.dataset, DrawnOrder.changes

    def _submit(self, plan: Plan) -> None:
        self._pending.append((plan, self._start(plan, self._get_seed())))

    def _start(self, plan: Plan, seed: int) -> list[futures.Future]:
        """Hands a batch to the workers, and returns its parts."""
        if self._pool is None:
            self._pool = Pool(self._loader_maker(), self._n_workers)
        share = max(math.ceil(len(plan.indices) / self._n_workers), 1)
        return [
            self._pool.submit(plan.indices[start : start + share], plan.first_number + start, seed)
            for start in range(0, len(plan.indices), share)
        ]

    def _gather(self, plan: Plan, parts: list[futures.Future]) -> list[Any]:
        futures.wait(parts)
        return [item for part in parts for item in part.result()]

    def _stop_workers(self) -> None:
        if self._pool is not None:
            pool, self._pool = self._pool, None
            pool.close()

    def _drop_pending(self) -> None:
        while self._pending:
            for part in self._pending.pop()[1]:
                part.cancel()

    def _loader_maker(self) -> Callable[[], Loader]:
        raise NotImplementedError

    def _batches_ahead(self) -> int:
        return 1
