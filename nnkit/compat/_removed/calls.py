"""Arguments that functions no longer take. A call is only translated after it has failed."""

import builtins
import functools
import json
import math
import operator
import random
import sys
from collections.abc import Callable, Iterator, Set
from typing import Any

import numpy as np

Retry = Callable[..., Any]  # takes the function and its arguments, and may give NotImplemented

# These are written for today's NumPy, and count on its errors.
_CURRENT = {"cupy", "h5py", "matplotlib", "nnkit", "numpy", "pandas", "scipy", "sklearn", "torch"}

_array = np.array


class Lenient:
    """Stands for a function in tables and pickles, and does not bind as a method."""

    def __init__(self, function: Any, retry: Retry, place: str) -> None:
        functools.update_wrapper(self, function)
        self._function, self._retry = function, retry
        self.__module__, _, self.__qualname__ = place.rpartition(".")

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._function(*args, **kwargs)
        except (TypeError, ValueError, OverflowError):
            caller = sys._getframe().f_back
            if caller and caller.f_globals.get("__name__", "").partition(".")[0] in _CURRENT:
                raise
            try:
                result = self._retry(self._function, *args, **kwargs)
            except (TypeError, ValueError, OverflowError):
                result = NotImplemented  # the first error is the one about the program's own call
            if result is NotImplemented:
                raise
            return result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._function

    def __hash__(self) -> int:
        return hash(self._function)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return repr(self._function)


def _as_array(value: Any) -> Any:
    """Rows of unequal lengths used to make an array of objects."""
    if not isinstance(value, list | tuple):
        return value
    try:
        return _array(value)
    except ValueError:
        return _array(value, object)


def _converting(function: Any, value: Any, dtype: Any = None, **options: Any) -> Any:
    """Also wraps integers that do not fit, and takes ``copy=False`` as "only if needed"."""
    if function is _array and not options.get("copy", True):
        options["copy"] = None
    elif isinstance(value, int):
        value = _array(value)
    return function(_as_array(value), dtype, **options)


def _ragged(function: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    return function(_as_array(value), *args, **kwargs)


def _saving(function: Any, file: Any, *args: Any, fix_imports: bool = True, **kwargs: Any) -> Any:
    if hasattr(file, "write") and function.__name__ != "save":
        return NotImplemented  # the first try has written a part of the archive
    return function(file, *map(_as_array, args), **{k: _as_array(x) for k, x in kwargs.items()})


def _listing(function: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
    is_listable = isinstance(values, Iterator | Set | type({}.values()))
    return function(list(values), *args, **kwargs) if is_listable else NotImplemented


def _summing(function: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(values, Iterator):
        return builtins.sum(values)
    return _ragged(function, values, *args, **kwargs)


def _renaming(**new_names: str | None) -> Retry:
    """A keyword whose new name is None is dropped."""

    def retry(function: Any, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.keys() & new_names:
            return NotImplemented
        kept = {new: x for old, x in kwargs.items() if (new := new_names.get(old, old))}
        return function(*args, **kept)

    return retry


def _from_bytes(function: Any, string: Any, dtype: Any = float, count: int = -1) -> Any:
    return np.frombuffer(
        string.encode() if isinstance(string, str) else string, dtype, count
    ).copy()


def _whole_numbers(function: Any, *args: Any) -> Any:
    return function(*(int(x) if x == int(x) else x for x in args))


def _seeding(function: Any, a: Any, version: int = 2) -> Any:
    return function(operator.index(a) if isinstance(a, np.integer) else hash(a), version)


def _shuffling(function: Any, x: Any, random: Callable[[], float]) -> None:
    for i in range(len(x) - 1, 0, -1):
        j = int(random() * (i + 1))
        x[i], x[j] = x[j], x[i]


_RETRIES: list[tuple[Any, str, Retry]] = [
    (np, "array asanyarray asarray", _converting),
    (np, "array_split shape take", _ragged),
    (np, "array2string", _renaming(style=None)),
    (np, "column_stack dstack hstack stack vstack", _listing),
    (np, "corrcoef", _renaming(bias=None, ddof=None)),
    (np, "fromstring", _from_bytes),
    (np, "histogram histogram2d histogramdd", _renaming(normed="density")),
    (np, "nanpercentile nanquantile percentile quantile", _renaming(interpolation="method")),
    (np, "reshape", _renaming(newshape="shape")),
    (np, "save savez savez_compressed", _saving),
    (np, "sum", _summing),
    (np.random, "choice permutation", _ragged),
    (json, "load loads", _renaming(encoding=None)),
    (math, "factorial", _whole_numbers),
    (random, "randint randrange", _whole_numbers),
    (random, "sample", _listing),
    (random, "seed", _seeding),
    (random, "shuffle", _shuffling),
]


def restore() -> None:
    for module, names, retry in _RETRIES:
        for name in names.split():
            place = f"{module.__name__}.{name}"
            setattr(module, name, Lenient(getattr(module, name), retry, place))
