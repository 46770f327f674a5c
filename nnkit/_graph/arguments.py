"""Takes a call's arguments and results apart into arrays and a form, and puts them together."""

import dataclasses
import enum
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterator
from copy import copy
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, is_gpu_array
from nnkit._base.checks import plain_array
from nnkit._base.devices import copy_of
from nnkit._graph import objects
from nnkit._graph.proxies import Proxy, escape
from nnkit.core.link import Link
from nnkit.core.variable import Variable, wrap

_BY_VALUE = frozenset({type(None), bool, int, str, bytes, range, type(...)})


class UnknownObject(Exception):
    """A tree holds an object that may change unseen. The argument is its type."""


def _is_tree(obj: Any) -> bool:
    kind = type(obj)
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_make")
    return kind in (tuple, list, dict, OrderedDict) or is_named_tuple or _has_fields(obj)


def _has_fields(obj: Any) -> bool:
    kind = type(obj)
    if kind is SimpleNamespace:
        return True
    is_other = issubclass(kind, Link | dict | list | tuple) or not hasattr(obj, "__dict__")
    return dataclasses.is_dataclass(kind) and not is_other


def _is_array(obj: Any) -> bool:
    return (isinstance(obj, np.ndarray) or is_gpu_array(obj)) and obj.dtype.kind in "biufc"


def _array(obj: Any) -> Array:
    return plain_array("compile_inference", escape(obj) if issubclass(type(obj), Proxy) else obj)


def signature(obj: Any, arrays: list[Array]) -> Any:
    """Returns all about a tree but the elements of its arrays, and appends those to ``arrays``."""
    kind = type(obj)
    if kind is np.ndarray and obj.dtype.isbuiltin == 1 and obj.dtype.kind in "biufc":
        arrays.append(obj)
        return obj.shape, obj.dtype
    if kind is tuple:
        return kind, *[signature(part, arrays) for part in obj]
    if kind in _BY_VALUE:
        return kind, obj
    if kind is dict or kind is OrderedDict:
        return kind, *[(_plain(key), signature(part, arrays)) for key, part in obj.items()]
    if isinstance(obj, Variable):
        return Variable, signature(obj._initialized_array(), arrays)
    if _has_fields(obj):
        return kind, signature(vars(obj), arrays)
    if _is_tree(obj):
        return kind, *[signature(part, arrays) for part in obj]
    if _is_array(obj):
        arrays.append(array := _array(obj))
        place = () if type(array) is np.ndarray else (array.device.id,)
        return array.shape, array.dtype, *place
    return _plain(obj)


def _plain(obj: Any) -> Any:
    """Returns a key that is equal only for values that no code can tell apart."""
    kind = type(obj)
    if kind in _BY_VALUE or isinstance(obj, np.dtype | enum.Enum | type):
        return kind, obj
    if kind in (float, complex):
        return kind, repr(obj)  # 0.0 is not -0.0, but NaN is NaN
    if issubclass(kind, np.generic):
        return kind, obj.dtype, obj.tobytes()
    if kind in (tuple, set, frozenset, slice):
        return kind, *map(_plain, (obj.start, obj.stop, obj.step) if kind is slice else obj)
    if kind is FunctionType and not objects.is_users(obj.__module__) and not obj.__closure__:
        return kind, obj  # such as F.relu
    raise UnknownObject(kind)


def read_only(x: np.ndarray) -> np.ndarray:
    """Returns a view that refuses writes."""
    x = x.view()
    x.flags.writeable = False
    return x


class Arguments:
    """The arguments as the model gets them, in containers of its own.

    Args:
        tree: The caller's.
        replace: Returns what to pass for each of its arrays, in the order of ``signature``.
    """

    def __init__(self, tree: Any, replace: Callable[[Array], Any]) -> None:
        self._replace = replace
        self._originals: dict[int, tuple[Any, Any]] = {}  # by the id of what stands for each
        self._containers: dict[int, tuple[Any, Any, Any]] = {}
        self._made: dict[int, tuple[Any, Any]] = {}  # by the id of the original
        self.args, self.kwargs = self._given(tree)

    def _given(self, obj: Any) -> Any:
        new: Any
        if isinstance(obj, Variable):
            new = wrap(self._given(obj._initialized_array()), None, False)
        elif _is_array(obj):
            obj = _array(obj)
            new = None if id(obj) in self._made else self._replace(obj)
        elif type(obj) is set or _is_tree(obj):
            new = _rebuilt(obj, self._given)
            if not isinstance(obj, tuple) and id(obj) not in self._made:
                theirs, ours = (vars(obj), vars(new)) if _has_fields(obj) else (obj, new)
                self._containers[id(new)] = theirs, ours, copy(ours)
        else:
            return obj
        _, new = self._made.setdefault(id(obj), (obj, new))
        self._originals[id(new)] = new, obj
        return new

    def changed(self) -> list[tuple[Any, Any]]:
        """Lists the containers that the model has changed, each after the caller's."""
        return [(obj, new) for obj, new, old in self._containers.values() if not _is_same(new, old)]

    def write_back(self) -> None:
        """Does to the caller's lists, dicts and sets what the model did to its own."""
        for obj, new in self.changed():
            contents = _rebuilt(new, self._callers)
            obj.clear()
            (obj.extend if type(obj) is list else obj.update)(contents)

    def _callers(self, obj: Any) -> Any:
        return self._originals[id(obj)][1] if id(obj) in self._originals else obj


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return list(a) == list(b) and all(map(operator.is_, a.values(), b.values()))
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _rebuilt(tree: Any, function: Callable[[Any], Any]) -> Any:
    kind = type(tree)
    if _has_fields(tree):
        vars(new := copy(tree)).update(_rebuilt(vars(tree), function))
        return new
    if issubclass(kind, dict):
        return kind({key: function(part) for key, part in tree.items()})
    return getattr(kind, "_make", kind)(map(function, tree))


class Slot:
    """Stands for an array in the form of a result."""


def form_of(result: Any, arrays: list[Any], others: list[Any]) -> Any:
    """Returns a result with slots for its arrays, and appends those to ``arrays``.

    Objects that are neither trees nor plain values stay, and are also appended to ``others``.
    """
    if isinstance(result, Variable) and result._array is not None:
        result = result._array
    if _is_array(result):
        arrays.append(result)
        return Slot
    if _is_tree(result):
        return _rebuilt(result, lambda part: form_of(part, arrays, others))
    try:
        if type(result) is set or issubclass(type(result), Proxy):
            raise UnknownObject
        _plain(result)
    except UnknownObject:
        others.append(result)
    return result


def filled(form: Any, arrays: Iterator[Array]) -> Any:
    """The inverse of ``form_of``."""
    if form is Slot:
        return next(arrays)
    return _rebuilt(form, lambda part: filled(part, arrays)) if _is_tree(form) else form


def handed_over(result: Any) -> Any:
    """Returns a result with copies of its arrays, which may be weights, state or inputs."""
    arrays: list[Array] = []
    form = form_of(result, arrays, [])
    return filled(form, (_kernels.copy(y) if type(y) is np.ndarray else copy_of(y) for y in arrays))
