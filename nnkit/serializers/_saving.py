"""Gathers an object's values as NumPy arrays, for any format to write."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeGuard

import numpy as np

from nnkit._base.devices import HOST, is_array
from nnkit._base.files import PathLike, replacing
from nnkit.core.serializer import Serializer
from nnkit.serializers._tree import NONE_KEY, VERSION, VERSION_KEY, Branching, as_prefix, visit

File = PathLike | BinaryIO


class Saver(Branching, Serializer):
    """The base of the serializers of every format."""

    def save(self, obj: Any) -> None:
        """Saves ``obj``, which has a ``serialize`` method or is a dict of such objects."""
        visit(obj, self)


class DictionarySerializer(Saver):
    """Saves into a flat dict of NumPy arrays, which ``NpzDeserializer`` can load.

    The arrays are copies, so the dict keeps its values while training goes on.

    Args:
        target: The dict to fill. The default is a new one.
        path: A prefix for every key.

    >>> serializer = nnkit.serializers.DictionarySerializer()
    >>> serializer.save(nnkit.ChainList(L.Linear(3, 2)))
    >>> list(serializer.target)
    ['0/W', '0/b']
    """

    def __init__(self, target: dict[str, Any] | None = None, path: str = "") -> None:
        self.target = {} if target is None else target
        self.path = as_prefix(path)

    def __call__(self, key: str, value: Any) -> Any:
        array = as_saved(self._full(key), value)
        self.target[self._full(key)] = array.copy() if array is value else array
        return value


def as_saved(key: str, value: Any) -> np.ndarray:
    """Returns ``value`` as an array on the host. Only None gives an array of objects."""
    if value is None:
        return np.asarray(None)
    if is_array(value) or isinstance(value, int | float | complex | str | bytes | np.generic):
        array = np.asarray(HOST.send_array(value) if is_array(value) else value)
    else:
        array = np.asarray(value if isinstance(value, list | tuple) else None)
    if array.dtype.hasobject:
        raise TypeError(
            f"Cannot save {key}: this {type(value).__name__} could only be pickled. Save arrays, "
            f"numbers, strings or None; for other things, a string from json.dumps."
        )
    is_text = array.dtype.kind in "SU" and not is_array(value)
    if is_text and array.tolist() != np.asarray(value, object).tolist():
        raise TypeError(
            f"Cannot save {key}: an array would change it, since it mixes text with numbers or "
            f"ends in a null character. Save a string from json.dumps, or an array of uint8."
        )
    return array


class _Collector(Saver):
    _has_version = True

    def __init__(self, keep: Callable[[str, Any], Any]) -> None:
        self.keep, self.values = keep, dict[str, Any]()

    def __call__(self, key: str, value: Any) -> Any:
        self.values[self._full(key)] = self.keep(self._full(key), value)
        return value


def values_of(obj: Any, keep: Callable[[str, Any], Any] = lambda _, value: value) -> dict[str, Any]:
    """Returns ``keep(key, value)`` for all that ``obj`` would save: by default, the very value."""
    (collector := _Collector(keep)).save(obj)
    return collector.values


def arrays_of(obj: Any) -> dict[str, np.ndarray]:
    """Returns the values of a file, to which the caller adds the version."""
    serializer = DictionarySerializer()
    serializer._has_version = True
    serializer.save(obj)
    return serializer.target


class Gathered:
    """What ``arrays_of`` or ``npz_arrays_of`` returned, as an object that can be saved."""

    def __init__(self, arrays: dict[str, Any]) -> None:
        self._arrays = {k: array for k, array in arrays.items() if k not in (VERSION_KEY, NONE_KEY)}
        self._arrays |= dict.fromkeys(map(str, arrays.get(NONE_KEY, ())))

    def serialize(self, serializer: Serializer) -> None:
        for key, array in self._arrays.items():
            serializer(key, None if np.asarray(array).dtype.hasobject else array)


def npz_arrays_of(obj: Any) -> dict[str, np.ndarray]:
    """Returns the contents of an npz file, with its version. None of them needs a pickle."""
    values = arrays_of(obj)
    arrays = {key: array for key, array in values.items() if not array.dtype.hasobject}
    nones = [key for key in values if key not in arrays]
    arrays[VERSION_KEY] = np.asarray(VERSION)
    if nones:
        arrays[NONE_KEY] = np.asarray(nones)
    return arrays


def is_path(file: Any, method: str) -> TypeGuard[PathLike]:
    """Tells a file's name from a file object, which needs ``method``."""
    if not (isinstance(file, str | os.PathLike) or hasattr(file, method)):
        raise TypeError(
            f"The first argument must be a file's name or a binary file, got "
            f"{type(file).__name__}. The object to save or load comes second."
        )
    return isinstance(file, str | os.PathLike)


@contextmanager
def writing(file: Any) -> Iterator[BinaryIO]:
    if is_path(file, "write"):
        with replacing(file) as draft, open(draft, "wb") as stream:
            yield stream
    else:
        yield file
