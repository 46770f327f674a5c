"""Loading batches ahead of their use.

Only loading happens in the background. Orders and the seed are drawn in ``next``, at calls that
depend on the position alone, and saved with the iterator. So timing changes no random number.
"""

import math
from collections import deque
from concurrent import futures
from typing import Any

from nnkit.iterators._epochs import EpochIterator, Plan
from nnkit.iterators._pool import Loader, Pool
from nnkit.serializer import Deserializer


class PrefetchingIterator(EpochIterator):
    """Shares each batch among workers, which start at the first ``next``."""

    _n_workers: int
    _pool: Pool | None = None
    _served: Any = None  # the data set that the pool's workers have
    _pending: deque[tuple[Plan, list[futures.Future]]]

    def __init__(self, *arguments: Any) -> None:
        self._pending = deque()
        super().__init__(*arguments)

    def reset(self) -> None:
        """Goes back to the start of epoch 0, with a new order and new augmentation."""
        self._drop_pending()
        super().reset()

    def serialize(self, serializer: Any) -> None:
        """Saves or loads the position, the orders and the seed of the augmentation."""
        if isinstance(serializer, Deserializer):
            self._drop_pending()
        super().serialize(serializer)

    def finalize(self) -> None:
        """Stops the workers. The position stays, and another ``next`` starts new ones."""
        if self._pool is not None:
            self._drop_pending()
            pool, self._pool = self._pool, None
            pool.close()

    def __getstate__(self) -> dict[str, Any]:
        # A copy starts workers of its own.
        return self.__dict__ | {"_pool": None, "_pending": deque()}

    def _load(self, plan: Plan) -> list[Any]:
        if self._served is not self.dataset:
            self.finalize()
        if self._pending and self._pending[0][0] != plan:  # The position or batch_size was set.
            self._drop_pending()
        if not self._pending:
            self._submit(plan)
        while len(self._pending) <= self._batches_ahead():
            start = self._pending[-1][0].end
            if start[0] > 0 and not self.repeat:
                break
            self._submit(self._plan(start))
        parts = self._pending[0][1]
        self._wait(parts)
        self._pending.popleft()
        return [item for part in parts for item in part.result()]

    def _submit(self, plan: Plan) -> None:
        if self._pool is None:
            self._pool, self._served = Pool(self._make_loader, self._n_workers), self.dataset
        seed = self._get_seed()
        share = max(math.ceil(len(plan.indices) / self._n_workers), 1)
        parts = [
            self._pool.submit(plan.indices[start : start + share], plan.first_number + start, seed)
            for start in range(0, len(plan.indices), share)
        ]
        self._pending.append((plan, parts))

    def _drop_pending(self) -> None:
        while self._pending:
            for part in self._pending.pop()[1]:
                part.cancel()

    def _wait(self, parts: list[futures.Future]) -> None:
        futures.wait(parts)

    def _make_loader(self) -> Loader:
        raise NotImplementedError

    def _batches_ahead(self) -> int:
        return 1
