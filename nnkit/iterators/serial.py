"""The iterator that loads each batch when it is asked for."""

from typing import Any

from nnkit.iterators._epochs import EpochIterator, Plan, Sampler, load_items

__all__ = ["SerialIterator"]


class SerialIterator(EpochIterator):
    """Gives lists of ``batch_size`` items of ``dataset``, loaded in the calling thread.

    With ``repeat`` it never ends, and a batch may span two epochs. Without, it ends after one
    epoch, whose last batch may be short. Each epoch is shuffled unless ``shuffle`` is False;
    ``order_sampler`` (see ``OrderSampler``) gives any other order.

    ``epoch`` counts the epochs done, ``is_new_epoch`` tells whether the last batch ended one, and
    ``current_position`` is where the next batch starts. ``previous_epoch_detail`` is
    ``epoch_detail`` before the last batch, at first None.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        repeat: bool = True,
        shuffle: bool | None = None,
        order_sampler: Sampler | None = None,
    ) -> None:
        super().__init__(dataset, batch_size, repeat, shuffle, order_sampler)

    def _load(self, plan: Plan) -> list[Any]:
        return load_items(self.dataset, plan.indices, plan.first_number, self._get_seed)
