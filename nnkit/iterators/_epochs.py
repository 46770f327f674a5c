"""The position in a data set, which all iterators share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnkit._base.numbers import integer, must_be
from nnkit._base.seeding import ItemGenerators
from nnkit.core.serializer import Deserializer
from nnkit.datasets._drawn_order import serialize_splits
from nnkit.datasets.iterator import Iterator
from nnkit.iterators.order_samplers import ShuffleOrderSampler

Sampler = Callable[[np.ndarray, int], Any]
Place = tuple[int, int]  # An epoch, and a position in it.

_NOT_YET = -1  # Stands for None in a saved file.


class Plan(NamedTuple):
    """A batch that is yet to be loaded."""

    indices: list[int]
    first_number: int  # How many items came before it, over all epochs.
    end: Place


def load_items(
    dataset: Any,
    indices: list[int],
    first_number: int,
    get_seed: Callable[[], int],
    before_item: Callable[[int], None] | None = None,
) -> list[Any]:
    """Loads items, each with its own generator. An exception gains a note with the index."""
    items = []
    with ItemGenerators(get_seed) as generators:
        for generators.number, index in enumerate(indices, first_number):
            if before_item:
                before_item(generators.number)
            try:
                items.append(dataset[index])
            except StopIteration as error:  # It would pass for the end of the data.
                raise RuntimeError(f"Item {index} of the data set raised StopIteration.") from error
            except Exception as error:
                error.add_note(f"Raised while loading item {index} of the data set.")
                raise
    return items


class EpochIterator(Iterator):
    """Keeps the position and the orders. A subclass says how a batch is loaded."""

    _order_key = "order"

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        repeat: bool,
        shuffle: bool | None,
        order_sampler: Sampler | None,
    ) -> None:
        name = type(self).__name__
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise TypeError(
                f"{name}: dataset must support len() and indexing, as a list does, "
                f"got {type(dataset).__name__}."
            )
        if order_sampler is not None and shuffle is not None:
            raise ValueError(f"{name}: order_sampler decides the order, so leave shuffle as None.")
        if order_sampler is None and (shuffle is None or shuffle):
            order_sampler = ShuffleOrderSampler()
        self.dataset = dataset
        self.batch_size = self._count("batch_size", batch_size)
        self.repeat = repeat
        self.shuffle = shuffle
        self.order_sampler = order_sampler
        self.reset()

    def reset(self) -> None:
        """Goes back to the start of epoch 0, with a new order and new augmentation."""
        self.epoch = 0
        self.current_position = 0
        self.is_new_epoch = False
        self.previous_epoch_detail: float | None = None
        self._seed = _NOT_YET
        # This epoch's order, then those that prefetching has drawn early. Empty without a sampler.
        self._orders: tuple[np.ndarray, ...] = ()
        if self.order_sampler is not None:
            self._draw_order(np.arange(len(self.dataset)), 0)

    @property
    def epoch_detail(self) -> float:
        """The number of epochs done, with the fraction of the present one."""
        return self.epoch + self.current_position / max(self._epoch_size, 1)

    def __next__(self) -> list[Any]:
        if not self.repeat and (self.epoch > 0 or self._epoch_size == 0):
            self.previous_epoch_detail = self.epoch_detail
            raise StopIteration
        if self._epoch_size == 0:
            raise ValueError(f"{type(self).__name__}: the data set is empty, so it has no batch.")
        plan = self._plan((self.epoch, self.current_position))
        # A batch that fails is passed over. One that Ctrl-C interrupts comes again.
        try:
            batch = self._load(plan)
        except Exception:
            self._move_to(plan.end)
            raise
        self._move_to(plan.end)
        return batch

    def serialize(self, serializer: Any) -> None:
        """Saves or loads the position, the order, the augmentation's seed and unseeded splits."""
        loading = isinstance(serializer, Deserializer)
        self.current_position = int(serializer("current_position", self.current_position))
        self.epoch = int(serializer("epoch", self.epoch))
        self.is_new_epoch = bool(serializer("is_new_epoch", self.is_new_epoch))
        previous = _NOT_YET if self.previous_epoch_detail is None else self.previous_epoch_detail
        previous = float(serializer("previous_epoch_detail", float(previous)))
        self.previous_epoch_detail = None if previous < 0 else previous
        if self._orders:
            self._serialize_orders(serializer, loading)
        if not loading or "seed" in serializer:  # Chainer's files have no seed.
            self._seed = int(serializer("seed", self._seed))
            if hasattr(self.order_sampler, "serialize"):
                self.order_sampler.serialize(serializer["order_sampler"])  # type: ignore[union-attr]
        serialize_splits(self.dataset, serializer)
        if loading and not 0 <= self.current_position < max(self._epoch_size, 1):
            raise ValueError(
                f"{type(self).__name__}: the saved position {self.current_position} is outside "
                f"an epoch of {self._epoch_size} items. Resume with the same data set."
            )

    def _serialize_orders(self, serializer: Any, loading: bool) -> None:
        keys = [self._order_key]
        if loading:
            keys = [key for key in ("order", "_order") if key in serializer][:1] or keys
        if not loading or "orders_ahead" in serializer:
            count = int(serializer("orders_ahead", len(self._orders) - 1))
            are_saved = (f"order_ahead_{k}" in serializer for k in range(count))
            if loading and (count < 0 or not all(are_saved)):
                return serializer._refuse("orders_ahead", "is not the number of orders saved")
            keys += [f"order_ahead_{k}" for k in range(count)]
        # Arrays are loaded in place, and a copy of this iterator shares them.
        known = self._orders + self._orders[:1] * len(keys)
        orders = tuple(serializer(key, known[k].copy()) for k, key in enumerate(keys))
        if loading and not serializer._is_undoing:
            size = len(self.dataset)
            for key, order in zip(keys, orders):
                if order is None or ((order < -size) | (order >= size)).any():
                    return serializer._refuse(key, f"is not an order of {size} items")
        self._orders = orders

    def _load(self, plan: Plan) -> list[Any]:
        raise NotImplementedError

    @property
    def _epoch_size(self) -> int:
        return len(self._orders[0] if self._orders else self.dataset)

    def _plan(self, start: Place) -> Plan:
        """Finds the batch at ``start``. An order is drawn as soon as the one before is used up."""
        epoch, position = start
        size = self._epoch_size
        first_number = epoch * size + position
        indices: list[int] = []
        while len(indices) < self.batch_size and (self.repeat or epoch == 0):
            stop = min(position + self.batch_size - len(indices), size)
            ahead = epoch - self.epoch
            if self._orders:
                indices += self._orders[ahead][position:stop].tolist()
                if stop == size and ahead == len(self._orders) - 1:
                    self._draw_order(self._orders[ahead], position)
            else:
                indices += range(position, stop)
            epoch, position = (epoch + 1, 0) if stop == size else (epoch, stop)
        return Plan(indices, first_number, (epoch, position))

    def _move_to(self, place: Place) -> None:
        epochs_ended = place[0] - self.epoch
        self.previous_epoch_detail = self.epoch_detail
        self.is_new_epoch = epochs_ended > 0
        self._orders = self._orders[epochs_ended:]
        self.epoch, self.current_position = place

    def _draw_order(self, last: np.ndarray, position: int) -> None:
        assert self.order_sampler is not None
        # Copies both ways, for a sampler that shuffles in place.
        order = np.array(self.order_sampler(last.copy(), position))
        if order.ndim != 1 or (order.size and order.dtype.kind not in "iu"):
            raise ValueError(
                f"{type(self).__name__}: order_sampler must return a 1-d array of integers, "
                f"got {order.dtype} of shape {order.shape}."
            )
        if self._orders and len(order) != len(last):
            raise ValueError(
                f"{type(self).__name__}: order_sampler must return the same number of indices "
                f"for every epoch, got {len(last)} and then {len(order)}."
            )
        self._orders += (order,)

    def _get_seed(self) -> int:
        # Drawn on demand, so that a program without get_rng sees Chainer's random numbers.
        if self._seed == _NOT_YET:
            self._seed = int(np.random.randint(2**63, dtype=np.uint64))
        return self._seed

    def _count(self, name: str, value: Any, least: int = 1) -> int:
        if isinstance(value, bool | np.bool_):  # meant for repeat or shuffle
            raise TypeError(must_be(type(self).__name__, name, "an integer", value))
        return integer(type(self).__name__, name, value, least)
