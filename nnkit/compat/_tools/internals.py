"""Private attributes of Chainer's classes that subclasses and scripts use."""

from typing import Any

import numpy as np

from nnkit.compat._members import Computed, add
from nnkit.core.reporter import DictSummary
from nnkit.datasets import LabeledImageDataset, SubDataset
from nnkit.iterators._epochs import EpochIterator
from nnkit.training import StandardUpdater, Trainer, extensions
from nnkit.training.extensions.log_report import Averaging
from nnkit.training.extensions.schedules import Schedule
from nnkit.training.triggers import BestValueTrigger


def _alias(name: str) -> property:
    def get(self: Any) -> Any:
        if name not in vars(self):
            raise AttributeError(f"{type(self).__name__} has not set {name}.")
        return vars(self)[name]

    return property(get, lambda self, value: vars(self).update({name: value}))


def _same_order(order: np.ndarray, position: int) -> np.ndarray:
    return order


def _set_order(self: Any, order: Any) -> None:
    self._orders = () if order is None else (np.asarray(order),)
    if order is not None and getattr(self, "order_sampler", None) is None:
        self.order_sampler = _same_order


def _get_previous(self: Any) -> float:
    return -1.0 if self.previous_epoch_detail is None else self.previous_epoch_detail


def _set_previous(self: Any, value: float | None) -> None:
    vars(self)["previous_epoch_detail"] = None if value is None or value < 0 else value


def _get_shuffle(self: Any) -> bool:
    shuffle = vars(self).get("shuffle")
    return self.order_sampler is not None if shuffle is None else shuffle


def _init_summary(self: Any) -> None:
    self._summary = DictSummary()


def _get_optimizer(self: Any, trainer: Trainer) -> Any:
    return self._optimizer or trainer.updater.get_optimizer("main")


def _update_value(self: Any, optimizer: Any, value: float) -> None:
    setattr(optimizer, self._attr, value)
    self._last_value = value


add(
    EpochIterator,
    _repeat=_alias("repeat"),
    _shuffle=property(_get_shuffle, _alias("shuffle").fset),
    _order=property(lambda self: self._orders[0] if self._orders else None, _set_order),
    _previous_epoch_detail=property(_get_previous, _set_previous),
    # These defaults, and the updater's, serve subclasses that skip their base's __init__.
    _orders=(),
    _seed=-1,
    order_sampler=None,
    previous_epoch_detail=None,
)
add(
    StandardUpdater,
    _device=_alias("device"),
    _input_device=None,
    device=None,
    loss_func=None,
    loss_scale=None,
    auto_new_epoch=True,
)
add(
    Trainer,
    _start_at=_alias("_started_at"),
    _snapshot_elapsed_time=_alias("_seconds_before"),
)
add(Averaging, _init_summary=_init_summary)
add(BestValueTrigger, _init_summary=_init_summary)
add(extensions.PrintReport, _log_len=_alias("_printed"))
add(Schedule, _get_optimizer=_get_optimizer, _update_value=_update_value)
add(SubDataset, _size=Computed(lambda self: self._finish - self._start))
add(
    LabeledImageDataset,
    _root=Computed(lambda self: self._images._root),
    _dtype=Computed(lambda self: self._images._dtype),
)
