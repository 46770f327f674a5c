"""Running means of reported values."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnkit._base.arrays import array_module, is_gpu_array
from nnkit._base.devices import on_device_of
from nnkit._base.faults import raise_found
from nnkit.core import as_array
from nnkit.core.serializer import AbstractSerializer, Deserializer, parsed_json


def is_number(value: Any) -> bool:
    value = as_array(value)
    return isinstance(value, int | float) or (
        getattr(value, "shape", None) == () and value.dtype.kind in "biuf"
    )


def as_float64(name: str, value: Any) -> Any:
    """A number on a GPU stays there, so that adding it does not wait for the device."""
    if not is_number(value):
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
        """Adds a number, or an array or Variable of shape ``()``. A weight of 0 leaves it out."""
        value, weight = as_float64("value", value), as_float64("weight", weight)
        if is_gpu_array(weight):
            with on_device_of(weight):
                value = array_module(weight).where(weight == 0, 0.0, value)
        elif weight == 0:
            value = 0.0  # it may be the NaN of a mean over nothing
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
        raise_found()
        with on_device_of(self._total):
            return self._total / self._divisor()

    def _divisor(self) -> Any:
        """Values that all have weight 0 have the mean NaN, as they do on a GPU."""
        return self._weight if is_gpu_array(self._weight) else self._weight or np.nan

    def make_statistics(self) -> tuple[Any, Any]:
        """Returns the mean and the standard deviation."""
        mean = self.compute_mean()
        with on_device_of(mean):
            offset = mean - self._origin
            variance = self._squares / self._divisor() - offset * offset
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
            (key, value, as_float64(f"weight of {key!r}", weight))
            for key, (value, weight) in pairs.items()
            if is_number(value)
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

        names = parsed_json("_names", serializer("_names", json.dumps(list(self._summaries))))
        if isinstance(serializer, Deserializer):
            if not isinstance(names, list) or len(set(names)) < len(names):
                return serializer._refuse("_names", "is not a list of distinct names")
            self._summaries = defaultdict(Summary, {name: self._summaries[name] for name in names})
        for index, name in enumerate(names):
            self._summaries[name].serialize(serializer["_summaries"][str(index)])
