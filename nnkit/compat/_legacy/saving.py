"""Chainer's numbers for the links of a Sequential, and its habits in loading and logging."""

import functools
import json
import warnings
from typing import Any

import numpy as np

from nnkit.compat._members import add
from nnkit.compat._registry import patches
from nnkit.core import Link, Sequential
from nnkit.core.serializer import NUMBERS_KEY
from nnkit.serializers import DictionarySerializer, HDF5Serializer
from nnkit.serializers._loading import Loader
from nnkit.serializers._tree import Branching
from nnkit.training._state import to_json
from nnkit.training.extensions import WarmupShift, _log_file


def _in_chainers_order(sequential: Any) -> list[Link]:
    """Chainer puts a new link right after the place that the first link has among the layers."""
    present = set(map(id, sequential.children()))
    order = [link for link in vars(sequential).get("_chainer_order", ()) if id(link) in present]
    known, first = set(map(id, order)), None
    for index, layer in enumerate(sequential):
        if isinstance(layer, Link):
            if id(layer) not in known:
                order.insert(min(index, 1) if first is None else first + 1, layer)
            first = index if first is None else first
    return order


def _chainer_numbers(sequential: Any) -> list[int]:
    order = _in_chainers_order(sequential)
    numbers = []
    for link in sequential.children():  # one link may stand in several places
        numbers.append(next(i for i, each in enumerate(order) if each is link and i not in numbers))
    return numbers


def _remembering_the_order(original: Any) -> Any:
    @functools.wraps(original)
    def change(self: Any, index: Any, *args: Any) -> None:
        self._chainer_order = _in_chainers_order(self)
        original(self, index, *args)
        self._chainer_order = _in_chainers_order(self)

    return change


patches(Sequential, "__setitem__")(_remembering_the_order)  # insert comes through here too
patches(Sequential, "__delitem__")(_remembering_the_order)


@patches(Sequential, "_saved_children")
def _numbered_as_by_chainer(original: Any) -> Any:
    """Chainer can load such a file, and nnkit too, since it lists the numbers."""

    def _saved_children(self: Sequential, serializer: Any) -> list[tuple[str, Link]]:
        is_saving = isinstance(serializer, DictionarySerializer | HDF5Serializer)
        if isinstance(serializer, Branching) and not is_saving:
            return original(self, serializer)
        numbers = _chainer_numbers(self)
        if is_saving:
            serializer(NUMBERS_KEY, np.array(numbers, np.int32))
        return list(zip(map(str, numbers), self.children()))

    return _saved_children


@patches(Loader, "_unlisted_numbers")
def _read_as_by_chainer(original: Any) -> Any:
    def _unlisted_numbers(self: Loader, sequential: Any) -> list[int]:
        return original(self, sequential) if self._numbering else _chainer_numbers(sequential)

    return _unlisted_numbers


@patches(Loader, "_ignores")
def _ignoring_by_the_files_keys(original: Any) -> Any:
    return lambda self, key: original(self, self._file_keys.get(key, key))


@patches(Loader, "__init__")
def _finding_the_path_by_the_files_keys(original: Any) -> Any:
    def __init__(self: Loader, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        for key, file_key in self._file_keys.items():
            if file_key.startswith(self.path):
                self.path = "".join(f"{part}/" for part in key.split("/")[: self.path.count("/")])
                break

    return __init__


add(Loader, _found_nothing=lambda self, description: warnings.warn(description, stacklevel=5))
add(WarmupShift, _is_warm_up=False)  # of two schedules, the later one wins


@patches(_log_file, "encoded")
def _with_nan(original: Any) -> Any:
    """Programs read their logs with Python's json, and expect floats."""
    return lambda entries: json.dumps(json.loads(to_json(entries)), indent=4).encode()
