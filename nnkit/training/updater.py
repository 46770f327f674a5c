"""An updater takes one step of training."""

from collections.abc import Callable
from typing import Any

from nnkit._base.numbers import integer
from nnkit.core.serializer import AbstractSerializer
from nnkit.datasets.convert import concat_examples
from nnkit.training._accumulation import accumulate
from nnkit.training._parts import as_arguments, by_name, convert, device_or_none, finalize_all
from nnkit.training.trainer import Trainer

__all__ = ["StandardUpdater", "Updater"]


class Updater:
    """What a trainer needs of an updater. Most derive from ``StandardUpdater``."""

    def connect_trainer(self, trainer: Trainer) -> None:
        """Is called when a trainer is made with this updater."""

    def get_optimizer(self, name: str) -> Any:
        """Returns the optimizer called ``name``."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_optimizer.")

    def get_all_optimizers(self) -> dict[str, Any]:
        """Returns the optimizers by name. Each one's model reports under that name."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_all_optimizers.")

    def update(self) -> None:
        """Takes one step."""
        raise NotImplementedError(f"{type(self).__name__} does not define update.")

    def finalize(self) -> None:
        """Is called when the run ends, however it does."""

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads what a resumed run needs."""
        raise NotImplementedError(f"{type(self).__name__} does not define serialize.")


class StandardUpdater(Updater):
    """Gives the next batch to an optimizer. For any other kind of step, override ``update_core``.

    Args:
        iterator: An iterator, or a dict of them. The one called ``main`` counts the epochs.
        optimizer: An optimizer, or a dict of them. A single one is called ``main``.
        converter: ``converter(batch, device)`` returns the loss function's arguments: an array,
            a tuple or a dict.
        device: Where the models are moved and the batches are sent. None moves nothing.
        loss_func: The default is the main optimizer's model.
        loss_scale: A fixed loss scale for all the optimizers.
        auto_new_epoch: Whether to call the main optimizer's ``new_epoch`` after each epoch.
        input_device: Where the batches are sent, if not to ``device``.
        micro_batch_size: The most examples in one pass. A batch is cut into parts of this size,
            whose gradients add up as in ``accumulate_gradients``. It is still one iteration.

    Attributes:
        iteration: The number of updates so far.
    """

    micro_batch_size: int | None = None

    def __init__(
        self,
        iterator: Any,
        optimizer: Any,
        converter: Callable[..., Any] = concat_examples,
        device: Any = None,
        loss_func: Callable[..., Any] | None = None,
        loss_scale: float | None = None,
        auto_new_epoch: bool = True,
        *,
        input_device: Any = None,
        micro_batch_size: int | None = None,
    ) -> None:
        if micro_batch_size is not None:
            op = type(self).__name__
            self.micro_batch_size = integer(op, "micro_batch_size", micro_batch_size, minimum=1)
        self._iterators, self._optimizers = by_name(iterator), by_name(optimizer)
        self.converter, self.loss_func = converter, loss_func
        self.loss_scale, self.auto_new_epoch = loss_scale, auto_new_epoch
        self.device, self._input_device = device_or_none(device), device_or_none(input_device)
        self.iteration = 0
        for name, each in self._optimizers.items():
            if getattr(each, "target", None) is None:
                raise ValueError(
                    f"{type(self).__name__}: optimizer {name!r}, a {type(each).__name__}, has no "
                    f"model. Pass the iterator, then an optimizer whose setup(model) was called."
                )
            if self.device is not None:
                each.target.to_device(self.device)
            if loss_scale is not None:
                each.set_loss_scale(loss_scale)

    @property
    def input_device(self) -> Any:
        """Where the batches are sent."""
        return self.device if self._input_device is None else self._input_device

    @property
    def epoch(self) -> int:
        """The number of finished epochs."""
        return self._iterators["main"].epoch

    @property
    def epoch_detail(self) -> float:
        """The number of epochs so far, with its fraction."""
        return self._iterators["main"].epoch_detail

    @property
    def previous_epoch_detail(self) -> float | None:
        """``epoch_detail`` before the last batch."""
        return self._iterators["main"].previous_epoch_detail

    @property
    def is_new_epoch(self) -> bool:
        """Whether the last batch finished an epoch."""
        return self._iterators["main"].is_new_epoch

    def get_iterator(self, name: str) -> Any:
        """Returns the iterator called ``name``."""
        return _look_up("iterator", self._iterators, name)

    def get_optimizer(self, name: str) -> Any:
        return _look_up("optimizer", self._optimizers, name)

    def get_all_optimizers(self) -> dict[str, Any]:
        return dict(self._optimizers)

    def update(self) -> None:
        """Calls ``update_core`` and counts the iteration."""
        self.update_core()
        self.iteration += 1

    def update_core(self) -> None:
        """Takes one step with the main iterator and the main optimizer."""
        iterator, optimizer = self.get_iterator("main"), self.get_optimizer("main")
        loss_func = optimizer.target if self.loss_func is None else self.loss_func
        if self.micro_batch_size is None:
            args, kwargs = as_arguments(self._converted(next(iterator)))
            optimizer.update(loss_func, *args, **kwargs)
        else:
            parts = _cut(next(iterator), self.micro_batch_size)
            accumulate(optimizer, loss_func, map(self._converted, parts), list(map(len, parts)))
            optimizer.update()
        if self.auto_new_epoch and getattr(iterator, "is_new_epoch", False):
            self._begin_epoch(optimizer)

    def _begin_epoch(self, optimizer: Any) -> None:
        optimizer.new_epoch()

    def _converted(self, batch: Any) -> Any:
        return convert(self.converter, batch, self.input_device)

    def finalize(self) -> None:
        """Stops the iterators' workers."""
        finalize_all(self._iterators.values())

    def serialize(self, serializer: AbstractSerializer) -> None:
        for name, iterator in self._iterators.items():
            iterator.serialize(serializer[f"iterator:{name}"])
        for name, optimizer in self._optimizers.items():
            optimizer.target.serialize(serializer[f"model:{name}"])  # first: it may lack shapes
            optimizer.serialize(serializer[f"optimizer:{name}"])
            for path, link in optimizer.target.namedlinks():
                link._serialize_memory(serializer[f"memory:{name}{path.rstrip('/')}"])
        self.iteration = serializer("iteration", self.iteration)


def _cut(batch: Any, size: int) -> list[Any]:
    if not isinstance(batch, list) or not batch:
        raise TypeError(
            f"micro_batch_size needs each batch as a list of one or more examples, got "
            f"{type(batch).__name__}. For others, call accumulate_gradients in update_core."
        )
    return [batch[start : start + size] for start in range(0, len(batch), size)]


def _look_up(kind: str, things: dict[str, Any], name: str) -> Any:
    if name not in things:
        raise KeyError(f"The updater has no {kind} named {name!r}, only {list(things)}.")
    return things[name]
