"""An exponential moving average of a model's weights."""

import copy
from typing import Any

from nnkit import _kernels
from nnkit._base.arrays import FLOAT16, FLOAT32, Array
from nnkit._base.devices import device_of, is_numeric_array, on_device_of
from nnkit._base.numbers import real
from nnkit.core import Link, Parameter
from nnkit.core.serializer import AbstractSerializer, Deserializer
from nnkit.training._state import has
from nnkit.training.extension import PRIORITY_WRITER, Extension


def _toward(xp: Any, average: Any, value: Any, rate: Any) -> Any:
    return average + rate * (value - average)


class WeightAverage(Extension):
    """Keeps a copy of a model whose weights are an exponential moving average of the model's.

    Call ``update`` after each step, or add it to a trainer, where it runs before any evaluator.
    The weights of ``k`` updates ago count by ``decay ** k``, and the initial ones not at all, so
    the average is of use from the first step. Batch norm's running statistics, and other
    persistent arrays of floats, are averaged too. Float16 values are averaged in float32.

    Args:
        model: The link that is trained. Its shapes need not be known yet.
        decay: From 0 to below 1. The average spans about ``1 / (1 - decay)`` updates.

    Attributes:
        model: The copy, to call, evaluate or save. It is frozen, and in evaluation mode.
        t: The number of updates so far.

    >>> layer = L.Linear(1, 1)
    >>> average = nnkit.training.WeightAverage(layer, decay=0.5)
    >>> for value in 3, 6:
    ...     layer.W.array[...] = value
    ...     average.update()
    >>> average.model.W.item()
    5.0
    """

    priority = PRIORITY_WRITER + 50

    def __init__(self, model: Link, decay: float = 0.999) -> None:
        if not isinstance(model, Link):
            raise TypeError(f"WeightAverage: needs the model, a Link, got {type(model).__name__}.")
        self.decay = real("WeightAverage", "decay", decay, minimum=0, below=1)
        self._source, self.model, self.t = model, _bare_copy(model), 0
        self._wide: dict[str, Array] = {}  # the averages of float16 arrays, by their paths

    def __call__(self, trainer: Any) -> None:
        self.update()

    def initialize(self, trainer: Any) -> None:
        self._follow_device()

    def _follow_device(self) -> None:
        if self.model.device != self._source.device:
            self.model.to_device(self._source.device)

    def update(self) -> None:
        """Takes the model's present weights into the average."""
        places, sources = _places(self.model), _places(self._source)
        for path in sorted(places.keys() ^ sources.keys()):
            raise ValueError(
                f"WeightAverage: the model has gained or lost {path}. Make the average once the "
                f"model has all its layers."
            )
        self._follow_device()
        self.t += 1
        values = {path: _read(*place) for path, place in sources.items()}
        floats = {path: value for path, value in values.items() if _is_float(value)}
        averages = _converted(floats, FLOAT16, FLOAT32)
        with _kernels.batching():
            for path, value in averages.items():
                averages[path] = self._next(self._wide.get(path, _read(*places[path])), value)
        self._wide = {path: averages[path] for path in floats if floats[path].dtype == FLOAT16}
        averages |= _converted(self._wide, FLOAT32, FLOAT16)
        for path, (holder, name) in places.items():
            setattr(holder, name, averages[path] if path in floats else copy.deepcopy(values[path]))

    def _next(self, old: Array, value: Array) -> Array:
        with on_device_of(value):
            if self.t == 1 or not _is_float(old) or old.shape != value.shape:
                return value.copy()
            rate = (1 - self.decay) / (1 - self.decay**self.t)
            return _kernels.evaluate(device_of(value).send_array(old), _toward, value, rate)

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the average and its count; not the model that is trained."""
        if not has(serializer, "t"):  # it is new since the snapshot
            return
        self.t = serializer("t", self.t)
        self.model.serialize(serializer["model"])
        wide = {}
        for path, place in _places(self.model).items():
            if _is_float(array := _read(*place)) and array.dtype == FLOAT16:
                wide[path] = serializer["fp32"](path[1:], self._wide.get(path))
        if isinstance(serializer, Deserializer):
            self._wide = {path: array for path, array in wide.items() if array is not None}


def _bare_copy(model: Link) -> Link:
    """Copies a link without its gradients and its optimizers' state."""
    parts = ((param._grad, param.update_rule, param._rule_owner) for param in model.params())
    twin = copy.deepcopy(model, {id(part): None for each in parts for part in each})
    twin.disable_update()
    return Link.eval(twin)


def _places(model: Link) -> dict[str, tuple[Any, str]]:
    """Gives the holder and attribute of each parameter's array and persistent value, once."""
    found: dict[tuple[int, str], tuple[str, tuple[Any, str]]] = {}
    for path, param in model.namedparams():
        found.setdefault((id(param), "array"), (path, (param, "array")))
    for path, link in model.namedlinks():
        for name in sorted(link._persistent):
            found.setdefault((id(link), name), (f"{path.rstrip('/')}/{name}", (link, name)))
    return dict(found.values())


def _read(holder: Any, name: str) -> Any:
    """A parameter's ``array`` would wait for a GPU, to see whether a check has failed."""
    return holder._array if isinstance(holder, Parameter) else getattr(holder, name)


def _is_float(value: Any) -> bool:
    return is_numeric_array(value) and value.dtype.kind == "f"


def _converted(arrays: dict[str, Array], old: Any, new: Any) -> dict[str, Array]:
    results = dict(arrays)
    with _kernels.batching():
        for path, array in arrays.items():
            if array.dtype == old:
                with on_device_of(array):
                    results[path] = _kernels.convert(array, new)
    return results
