"""Lets code deep inside a model hand values, such as its loss, to whoever runs it."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from nnkit._arrays import is_gpu_array
from nnkit._devices import on_device_of
from nnkit.configuration import config
from nnkit.core import Variable, as_array
from nnkit.core.variable import wrap
from nnkit.serializer import AbstractSerializer, Deserializer

__all__ = ["DictSummary", "Reporter", "Summary", "get_current_reporter", "report", "report_scope"]


class Reporter:
    """Collects what ``nnkit.report`` is given inside a ``with`` block, in that thread.

    Attributes:
        observation: The values, by name. An observer's are under ``observer's name/key``.

    >>> reporter, layer = nnkit.Reporter(), L.Linear(2)
    >>> reporter.add_observer("main", layer)
    >>> with reporter:
    ...     nnkit.report({"loss": 0.5}, layer)
    >>> reporter.observation
    {'main/loss': 0.5}
    """

    def __init__(self) -> None:
        self.observation: dict[str, Any] = {}
        # By id, since a ChainList is like a list. Holding the observer keeps its id taken.
        self._observers: dict[int, tuple[str, Any]] = {}

    def __enter__(self) -> Self:
        _active.reporters.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _active.reporters.pop()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy has copies of the observers, with ids of their own."""
        vars(self).update(state)
        self._observers = {id(entry[1]): entry for entry in self._observers.values()}

    @contextmanager
    def scope(self, observation: dict[str, Any]) -> Iterator[None]:
        """Returns a context in which this is the current reporter, and fills ``observation``."""
        previous, self.observation = self.observation, observation
        try:
            with self:
                yield
        finally:
            self.observation = previous

    def add_observer(self, name: str, observer: Any) -> None:
        """Names an object, usually a link, that will report."""
        self._observers[id(observer)] = name, observer

    def add_observers(self, prefix: str, observers: Iterable[tuple[str, Any]]) -> None:
        """Adds pairs of a name and an observer, as in ``("main", model.namedlinks(True))``."""
        for name, observer in observers:
            self.add_observer(prefix + name, observer)

    def report(self, values: Mapping[str, Any], observer: Any = None) -> None:
        """Stores ``values``. Variables lose their graph, unless ``config.keep_graph_on_report``."""
        prefix = ""
        if observer is not None:
            if id(observer) not in self._observers:
                raise KeyError(
                    f"report: this {type(observer).__name__} has no name in the reporter. Give "
                    f"it one with reporter.add_observer(name, observer)."
                )
            prefix = f"{self._observers[id(observer)][0]}/"
        for key, value in values.items():
            if isinstance(value, Variable) and not config.keep_graph_on_report:
                value = wrap(value.array, None, False)
            self.observation[prefix + key] = value


class _Active(threading.local):
    def __init__(self) -> None:
        self.reporters: list[Reporter] = []


_active = _Active()


class Discarding(Reporter):
    """Takes the reports of a call that is only a rehearsal or a repeat."""

    def report(self, values: Mapping[str, Any], observer: Any = None) -> None:
        pass


def get_current_reporter() -> Reporter:
    """Returns the reporter of the innermost ``with`` block, or raises an IndexError."""
    if not _active.reporters:
        raise IndexError("No reporter is current. Enter one first: `with nnkit.Reporter():`.")
    return _active.reporters[-1]


def report(values: Mapping[str, Any], observer: Any = None) -> None:
    """Gives ``values`` to the current reporter. Without one it does nothing."""
    if _active.reporters:
        _active.reporters[-1].report(values, observer)


@contextmanager
def report_scope(observation: dict[str, Any]) -> Iterator[None]:
    """Returns a context in which the current reporter fills ``observation``."""
    with get_current_reporter().scope(observation):
        yield


def _is_number(value: Any) -> bool:
    value = as_array(value)
    return isinstance(value, int | float) or (
        getattr(value, "shape", None) == () and value.dtype.kind in "biuf"
    )


def _as_float64(name: str, value: Any) -> Any:
    """A number on a GPU stays there, so that adding it does not wait for the device."""
    if not _is_number(value):
        raise ValueError(f"Summary: the {name} must be a single number, got {value!r}.")
    value = as_array(value)
    with on_device_of(value):
        return value.astype(np.float64) if is_gpu_array(value) else float(value)


class Summary:
    """The weighted mean and standard deviation of a stream of numbers, kept in float64.

    >>> summary = nnkit.Summary()
    >>> summary.add(1.0)
    >>> summary.add(3.0)
    >>> summary.make_statistics()
    (2.0, 1.0)
    """

    def __init__(self) -> None:
        self._weight: Any = 0.0
        self._total: Any = 0.0
        # Squares are taken about the first value, which keeps a small spread from rounding away.
        self._origin: Any = None
        self._squares: Any = 0.0

    def add(self, value: Any, weight: Any = 1) -> None:
        """Adds a number, or an array or Variable of shape ``()``."""
        value, weight = _as_float64("value", value), _as_float64("weight", weight)
        if self._origin is None:
            self._origin = value
        with on_device_of(value):
            offset = value - self._origin
            self._weight = self._weight + weight
            self._total = self._total + weight * value
            self._squares = self._squares + weight * offset * offset

    def compute_mean(self) -> Any:
        """Returns the mean: a float, or an array if the values were on a GPU."""
        if self._origin is None:
            raise ValueError("Summary: there is no value to average yet.")
        with on_device_of(self._total):
            return self._total / self._weight

    def make_statistics(self) -> tuple[Any, Any]:
        """Returns the mean and the standard deviation."""
        mean = self.compute_mean()
        with on_device_of(mean):
            offset = mean - self._origin
            variance = self._squares / self._weight - offset * offset
            return mean, abs(variance) ** 0.5  # rounding can take zero just below itself

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the sums."""
        weight = serializer("_n", float(self._weight))
        total = serializer("_x", float(self._total))
        squares = serializer("_x2", float(self._squares))
        origin = None if self._origin is None else float(self._origin)
        if not isinstance(serializer, Deserializer):
            serializer("_origin", origin)
            return
        if "_origin" in serializer:
            origin = serializer("_origin", origin)
        elif "_x2" in serializer:  # Chainer takes its squares about zero
            origin = 0.0 if weight else None
        self._weight, self._total, self._squares = float(weight), float(total), float(squares)
        self._origin = None if origin is None else float(origin)


class DictSummary:
    """A ``Summary`` for each key of a stream of observations.

    >>> summary = nnkit.DictSummary()
    >>> summary.add({"loss": 1.0})
    >>> summary.add({"loss": (5.0, 3)})
    >>> summary.compute_mean()
    {'loss': 4.0}
    """

    def __init__(self) -> None:
        self._summaries: dict[str, Summary] = defaultdict(Summary)

    def add(self, d: Mapping[str, Any]) -> None:
        """Adds each single number, or pair of a number and its weight. Others are skipped."""
        pairs = {key: v if isinstance(v, tuple) and len(v) == 2 else (v, 1) for key, v in d.items()}
        numbers = [
            (key, value, _as_float64(f"weight of {key!r}", weight))
            for key, (value, weight) in pairs.items()
            if _is_number(value)
        ]
        for key, value, weight in numbers:
            self._summaries[key].add(value, weight)

    def compute_mean(self) -> dict[str, Any]:
        """Returns the mean of each key."""
        return {key: summary.compute_mean() for key, summary in self._summaries.items()}

    def make_statistics(self) -> dict[str, Any]:
        """Returns the means, and the standard deviations under ``key.std``."""
        statistics = {}
        for key, summary in self._summaries.items():
            statistics[key], statistics[f"{key}.std"] = summary.make_statistics()
        return statistics

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the keys and their summaries."""
        import json  # here, to keep `import nnkit` quick

        names = json.loads(serializer("_names", json.dumps(list(self._summaries))))
        if isinstance(serializer, Deserializer):
            if not isinstance(names, list) or len(set(names)) < len(names):
                return serializer._refuse("_names", "is not a list of distinct names")
            self._summaries = defaultdict(Summary, {name: self._summaries[name] for name in names})
        for index, name in enumerate(names):
            self._summaries[name].serialize(serializer["_summaries"][str(index)])
