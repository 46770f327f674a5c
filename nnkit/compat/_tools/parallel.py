"""Updaters that share each step among copies of a model."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from nnkit._base.devices import get_device, using_device
from nnkit.compat._registry import provides
from nnkit.core.reporter import Reporter
from nnkit.core.serializer import Deserializer
from nnkit.datasets.convert import concat_examples
from nnkit.training import StandardUpdater
from nnkit.training._parts import as_arguments, convert, finalize_all, observe
from nnkit.training._state import has

# The power of the number of devices by which eps grows along with a sum of gradients.
_EPS_POWERS = {"Adam": 1, "AdaGrad": 1, "RMSprop": 1, "RMSpropGraves": 2, "AdaDelta": 2}


@provides(
    "training.ParallelUpdater",
    "training.updater.ParallelUpdater",
    "training.updaters.ParallelUpdater",
)
class ParallelUpdater(StandardUpdater):
    """Deals each batch out to ``models``, or to a copy on each of ``devices``, and adds gradients.

    Both are dicts by name. The optimizer updates the one called ``main``.
    """

    def __init__(
        self,
        iterator: Any,
        optimizer: Any,
        converter: Callable[..., Any] = concat_examples,
        models: dict[str, Any] | None = None,
        devices: dict[str, Any] | None = None,
        loss_func: Callable[..., Any] | None = None,
        loss_scale: float | None = None,
        auto_new_epoch: bool = True,
    ) -> None:
        super().__init__(
            iterator, optimizer, converter, None, loss_func, loss_scale, auto_new_epoch
        )
        named = devices if models is None else models
        if named is None:
            raise ValueError(f"{type(self).__name__}: pass models or devices.")
        if "main" not in named:
            raise KeyError(f"{type(self).__name__}: one of {list(named)} must be called 'main'.")
        if models is None:
            main = self.get_optimizer("main").target
            models = {name: main if name == "main" else main.copy("copy") for name in named}
            for name, model in models.items():
                model.to_device(get_device(named[name]))
        self._models = models
        self._devices = {
            name: model.device if devices is None else get_device(devices[name])
            for name, model in models.items()
        }
        self._copies_are_current = False

    def connect_trainer(self, trainer: Any) -> None:
        for name, model in self._models.items():
            observe(trainer.reporter, name, model)

    def update_core(self) -> None:
        optimizer, main = self.get_optimizer("main"), self._models["main"]
        batches = self._next_batches()
        copies = {name: model for name, model in self._models.items() if name != "main"}
        self._differentiate("main", batches["main"])  # first, since it may create the weights
        for name, model in copies.items():
            if not self._copies_are_current:
                model.copyparams(main)
            if len(batches[name]):
                with self._reports_of_copies():
                    self._differentiate(name, batches[name])
        for name, model in copies.items():  # last, since it waits for the devices
            if len(batches[name]):
                main.addgrads(model)
        optimizer.update()
        for model in copies.values():
            model.copyparams(main)
        self._copies_are_current = True
        if self.auto_new_epoch and getattr(self.get_iterator("main"), "is_new_epoch", False):
            self._begin_epoch(optimizer)

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        if isinstance(serializer, Deserializer):
            self._copies_are_current = False

    def _next_batches(self) -> dict[str, Any]:
        batch, n = next(self.get_iterator("main")), len(self._models)
        names = list(self._models)
        if len(batch) < n:  # main must not go without
            names.sort(key=lambda name: name != "main")
        return {name: batch[i::n] for i, name in enumerate(names)}

    def _reports_of_copies(self) -> Any:
        return nullcontext()

    def _differentiate(self, name: str, batch: Any) -> None:
        model, device = self._models[name], self._devices[name]
        scaling = self.get_optimizer("main")._scaling
        with using_device(device):
            args, kwargs = as_arguments(convert(self.converter, batch, device))
            loss = (model if self.loss_func is None else self.loss_func)(*args, **kwargs)
            model.cleargrads()
            loss.backward(loss_scale=None if scaling is None else scaling.value)


@provides("training.updaters.MultiprocessParallelUpdater")
class MultiprocessParallelUpdater(ParallelUpdater):
    """Gives each device an iterator of its own. The devices take turns, in this process."""

    def __init__(
        self,
        iterators: Sequence[Any],
        optimizer: Any,
        converter: Callable[..., Any] = concat_examples,
        devices: Any = None,
        auto_new_epoch: bool = True,
    ) -> None:
        n = len(iterators)
        if isinstance(devices, dict):
            devices = [devices["main"], *(d for name, d in devices.items() if name != "main")]
        devices = list(range(n) if devices is None else devices)
        if len(devices) != n:
            raise ValueError(
                f"MultiprocessParallelUpdater: needs an iterator for each of the {len(devices)} "
                f"devices, got {n}."
            )
        names = ["main", *(f"worker{i}" for i in range(1, n))]
        super().__init__(
            iterators[0],
            optimizer,
            converter,
            devices=dict(zip(names, devices)),
            auto_new_epoch=auto_new_epoch,
        )
        self._shards = dict(zip(names[1:], iterators[1:]))
        self._unheard = Reporter()
        for name, model in self._models.items():
            observe(self._unheard, name, model)
        _make_up_for_sum(optimizer, n)

    @staticmethod
    def available() -> bool:
        return True

    def finalize(self) -> None:
        finalize_all([*self._iterators.values(), *self._shards.values()])

    def serialize(self, serializer: Any) -> None:
        super().serialize(serializer)
        if not has(serializer, "n_shards"):
            return  # Chainer saves the main iterator alone.
        serializer("n_shards", len(self._shards))
        for name, iterator in self._shards.items():
            iterator.serialize(serializer[f"iterator:{name}"])

    def _next_batches(self) -> dict[str, Any]:
        iterators = {"main": self.get_iterator("main")} | self._shards
        return {name: next(iterator) for name, iterator in iterators.items()}

    def _reports_of_copies(self) -> Any:
        return self._unheard.scope({})


def _make_up_for_sum(optimizer: Any, n: int) -> None:
    """Makes a step along the sum of ``n`` gradients like one along their mean."""
    if power := _EPS_POWERS.get(type(optimizer).__name__):
        name, value = "eps", optimizer.eps * n**power
    elif hasattr(optimizer, "lr"):
        name, value = "lr", optimizer.lr / n
    else:
        return
    setattr(optimizer, name, value)
    warnings.warn(
        f"MultiprocessParallelUpdater adds {n} gradients, so optimizer.{name} is now {value}.",
        stacklevel=3,
    )
