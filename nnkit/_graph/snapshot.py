"""A private copy of a model, with its weights as they are now."""

import copy
import random
from collections import deque
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module
from nnkit._base.checks import plain_array
from nnkit._base.devices import copy_of, device_of, is_numeric_array, on_device_of
from nnkit._graph import objects
from nnkit.core import Link, Parameter, Variable
from nnkit.core.modes import Mode

GENERATORS = np.random.RandomState, np.random.Generator, random.Random
_SHARED_GENERATORS = np.random.mtrand._rand, vars(random)["_inst"]
# What ties a link or a parameter to training, or to the links that it was copied from.
_LEFT_BEHIND = "_twins", "_registration_check", "_rule_owner", "_unrounded"


def private(array: Array) -> Array:
    """Returns a copy that nothing else holds. On the host it is read-only."""
    if isinstance(array, np.ndarray):
        return _kernels.read_only_copy(plain_array("compile_inference", array))
    return copy_of(array)


def are_identical(a: Array, b: Array) -> bool:
    """Tells whether two arrays of one shape and dtype have the same bits."""
    with on_device_of(a):
        word = np.uint8 if a.nbytes % 8 else np.uint64
        return bool(array_module(a).array_equal(a.ravel().view(word), b.ravel().view(word)))


class Snapshot:
    """Copies all that a model holds, each object once.

    A function shares with its original the closure variables and globals that lead to no weights.

    Attributes:
        model: The copy.
        weights: Its arrays, by ``id``.
        owned: All that was made for it, by ``id``. Nothing but the model changes those.
    """

    def __init__(self, model: Any) -> None:
        self.weights: dict[int, Array] = {}
        self.owned: dict[int, Any] = {}
        self._memo: dict[int, tuple[Any, Any]] = {}
        self.model = self._copy(model)
        self._memo.clear()

    def freeze(self) -> None:
        """From now on, the kernels keep the weights that they pack."""
        for array in self.weights.values():
            if type(array) is np.ndarray:
                _kernels.freeze(array, copy=False)

    def restore(self) -> None:
        """Brings back the weights that a plan has shelved. Call it before anything reads them."""
        for array in self.weights.values():
            if type(array) is np.ndarray:
                _kernels.restore(array)

    def _note(self, original: Any, new: Any) -> Any:
        self._memo[id(original)], self.owned[id(new)] = (original, new), new
        return new

    def _copy(self, obj: Any) -> Any:
        kind = type(obj)
        if kind in objects.ATOMS:
            return obj
        if id(obj) in self._memo:
            return self._memo[id(obj)][1]
        if is_numeric_array(obj) and not hasattr(obj, "mask"):
            new = self._note(obj, private(obj))
            return self.weights.setdefault(id(new), new)
        if isinstance(obj, Variable):
            return self._variable(obj)
        if kind is FunctionType:
            return self._function(obj) if objects.reaches_weights(obj) else obj
        if kind in objects.METHODS:
            if (owner := self._copy(obj.__self__)) is obj.__self__:
                return obj
            return (
                MethodType(obj.__func__, owner)
                if kind is MethodType
                else getattr(owner, obj.__name__)
            )
        if kind is partial:
            return partial(self._copy(obj.func), *self._copy(obj.args), **self._copy(obj.keywords))
        if isinstance(obj, GENERATORS):
            is_shared = obj in _SHARED_GENERATORS or isinstance(obj, random.SystemRandom)
            return obj if is_shared else self._note(obj, copy.deepcopy(obj))
        if isinstance(obj, tuple):
            items = list(map(self._copy, obj))
            is_same = all(new is old for new, old in zip(items, obj))
            return obj if is_same else tuple.__new__(kind, items)
        if isinstance(obj, list | dict | set | deque):
            return self._container(obj)
        if objects.is_record(kind) and objects.attributes(obj):
            # The copy of an object with a finalizer would close what the original still uses.
            is_shared = hasattr(kind, "__del__") and not objects.reaches_weights(obj)
            return obj if is_shared else self._record(obj)
        return obj

    def _variable(self, x: Variable) -> Variable:
        new = self._note(x, object.__new__(type(x)))
        vars(new).update({name: v for name, v in vars(x).items() if name not in _LEFT_BEHIND})
        if isinstance(x, Parameter):
            new.initializer = new.update_rule = None
            if x._array is None:
                raise _without_values(x.name or "(unnamed)")
        new._array, new._grad, new._node = self._copy(x._array), None, None
        new.requires_grad = x.requires_grad
        return new

    def _container(self, obj: Any) -> Any:
        new = self._note(obj, copy.copy(obj))
        if not objects.parts(obj):
            return new
        if isinstance(obj, dict):
            for key, item in obj.items():
                new[self._copy(key)] = self._copy(item)
        else:
            new.clear()
            (new.update if isinstance(obj, set) else new.extend)(map(self._copy, obj))
        return self._with_attributes(obj, new) if objects.is_record(type(obj)) else new

    def _record(self, obj: Any) -> Any:
        if isinstance(obj, Link):
            for path, param in obj.namedparams() if "_params" in vars(obj) else ():
                if not param.is_initialized:
                    raise _without_values(path)
            new = self._with_attributes(obj, self._note(obj, object.__new__(type(obj))))
            if new._local_observers:  # the copy always evaluates
                new._local_observers = tuple(x for x in new._local_observers if type(x) is not Mode)
            return new
        try:
            new = copy.copy(obj)
        except TypeError:  # it wraps something native
            return obj
        return obj if new is obj else self._with_attributes(obj, self._note(obj, new))

    def _with_attributes(self, obj: Any, new: Any) -> Any:
        is_link = isinstance(obj, Link)
        for name, value in list(objects.attributes(obj).items()):
            if not (is_link and name in _LEFT_BEHIND):
                if name in getattr(obj, "__dict__", ()):
                    vars(new)[name] = self._copy(value)
                else:
                    object.__setattr__(new, name, self._copy(value))
        return new

    def _function(self, function: Any) -> Any:
        namespace, code, held = function.__globals__, function.__code__, {}
        if objects.is_users(namespace.get("__name__")):
            used = objects.looked_up(namespace, objects.global_names(code))
            held = {name: x for name, x in used.items() if objects.reaches_weights(x)}
        if held:
            _refuse_global_writes(function)
            namespace = objects.Globals(namespace)
        unfilled, cells = [], []
        for cell in function.__closure__ or ():
            if id(cell) not in self._memo and objects.reaches_weights(cell):
                unfilled.append((cell, self._note(cell, CellType())))
            cells.append(self._memo.get(id(cell), (cell, cell))[1])

        # It is made first and filled afterwards, since it may reach itself.
        new = self._note(function, FunctionType(code, namespace, None, None, tuple(cells)))
        for cell, own in unfilled:
            own.cell_contents = self._copy(cell.cell_contents)
        namespace.update({name: self._copy(x) for name, x in held.items()})
        new.__defaults__ = self._copy(function.__defaults__)
        new.__kwdefaults__ = self._copy(function.__kwdefaults__)
        new.__dict__ = function.__dict__
        return new


def is_copy(original: Any, new: Any, seen: set[tuple[int, int]] | None = None) -> bool:
    """Tells whether a snapshot of ``original`` would be no different from ``new``."""
    seen = set() if seen is None else seen
    if original is new or (id(original), id(new)) in seen:
        return True
    if type(original) is not type(new):
        return False
    if type(new) in objects.ATOMS:
        return bool(original == new)
    if isinstance(new, Variable):
        return is_copy(original._array, new._array, seen)
    if is_numeric_array(new):
        is_alike = (original.shape, original.dtype) == (new.shape, new.dtype)
        return is_alike and device_of(original) == device_of(new) and are_identical(original, new)
    if isinstance(new, Link):
        seen.add((id(original), id(new)))
        ignored = *_LEFT_BEHIND, "_local_observers"
        original, new = (
            {k: x for k, x in vars(y).items() if k not in ignored} for y in (original, new)
        )
    if isinstance(new, dict):
        return list(original) == list(new) and all(is_copy(original[k], new[k], seen) for k in new)
    if isinstance(new, set):
        return bool(original == new)
    if isinstance(new, list | tuple):
        return len(original) == len(new) and all(
            is_copy(*pair, seen) for pair in zip(original, new)
        )
    if isinstance(new, partial):
        return is_copy(objects.parts(original), objects.parts(new), seen)
    is_record = objects.is_record(type(new))
    return is_record and is_copy(objects.attributes(original), objects.attributes(new), seen)


def _without_values(name: str) -> ValueError:
    return ValueError(
        f"compile_inference: the parameter {name} has no values yet. Load the model's weights, "
        f"or call it once."
    )


def _refuse_global_writes(function: Any) -> None:
    """The copy has globals of its own, so the rest of its module would miss such a write."""
    for code in objects.codes_in(function.__code__):
        for step in objects.instructions(code):
            if step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                raise ValueError(
                    f"compile_inference: {function.__name__} takes weights from globals, and "
                    f"assigns the global {step.argval} at {objects.line_of(code, step)}. Keep "
                    f"that state in a link, or pass it in and return it."
                )
