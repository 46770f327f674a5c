"""Stand-ins for the arrays and sizes that depend on a model's inputs, which notice their use.

A proxy behaves as the thing that it stands for, and is of one of three sorts:

- A *traced* array is an input or an op's result. It has a ``Value`` in the trace.
  ``array_ops.py`` and ``numpy_calls.py`` say which computations keep it so.
- A *free* number, such as ``len(x) * 2``, has a formula. ``sizes.py`` says which keep one.
- All else that is computed from proxies is *opaque*, and carries the ``Read`` that began it. That
  does no harm until an op takes it.

Python and NumPy sometimes need the thing itself, as for an ``if`` or a ``range``. Then it
*escapes*, and the read goes into the trace.

Free numbers pass through nnkit's functions into the settings of ops. A function's test of one gets
the answer of this run, and goes into the trace as a ``Doubt``.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from threading import get_ident
from typing import Any

import numpy as np

from nnkit._base.devices import is_array
from nnkit._graph import array_ops, callers, numpy_calls, sizes
from nnkit._graph.trace import Read, Value
from nnkit._graph.trees import leaves, mapped
from nnkit._graph.watch import Watch
from nnkit.core.variable import Variable
from nnkit.functions.array import Identity

_LIKES = "zeros_like", "ones_like", "empty_like", "full_like"
_GATHERING = "array", "asarray", "broadcast_to"
_FIXED_ATTRIBUTES = {"dtype", "ndim", "itemsize", "device", "flags", "strides"}
_EXPORTS = {"__dlpack__", "__dlpack_device__", "__cuda_array_interface__", "__cupy_get_ndarray__"}
# nnkit's functions that test values: to raise an error, or to allow a shortcut, which a trace
# never takes, since other values may rule it out.
_RANGE_CHECKS, _SHORTCUTS = ("scan_ids", "_check_range"), ("are_moderate", "rescaling")
# These may return their argument, or None. Any other function that does so has written to it.
_PASSING = "as", "array", "atleast", "broadcast", "squeeze", "require", "real", "conj", "base"


class Proxy:
    """Stands for a number, or for anything else that has no length."""

    __slots__ = ("_actual", "_elements", "_read", "_size", "_value", "_watch")

    def __init__(
        self,
        actual: Any,
        watch: Watch,
        *,
        value: Value | None = None,
        size: sizes.Size | None = None,
        read: Read | None = None,
    ) -> None:
        self._actual, self._watch, self._value = actual, watch, value
        self._size = size
        self._elements: np.ndarray | None = None  # of an array that was made of free numbers
        self._read = read  # on a traced array too, if its shape may depend on values

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._actual)  # for isinstance

    def __getattr__(self, name: str) -> Any:
        if name in _EXPORTS and hasattr(self._actual, name):
            return getattr(escape(self), name)
        if name.startswith("_"):
            raise AttributeError(name)
        attribute = getattr(self._actual, name)
        if name in ("flags", "strides") and self._watch.keeps_checks:
            is_ours = callers.is_library(callers.caller())
            return attribute if is_ours else getattr(escape(self), name)  # in no signature
        if name in _FIXED_ATTRIBUTES:
            return attribute
        if name == "tolist" and self._elements is not None and not _is_spoiled(self):
            return self._elements.tolist
        if sys._getframe(1).f_code is Variable.__array__.__code__:  # which must return an array
            return getattr(escape(self), name)
        if not callable(attribute):
            return call(name, operator.attrgetter(name), self)
        return partial(call, name, lambda x, *args, **kw: getattr(x, name)(*args, **kw), self)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else method
        return call(name, getattr(ufunc, method), *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(escape(self), dtype)

    def __bool__(self) -> bool:
        if is_proxy(self) and self._size is None and callers.is_library(frame := callers.caller()):
            if frame.f_code.co_name in _RANGE_CHECKS and not self._watch.keeps_checks:
                return bool(self._actual)
            if frame.f_code.co_name in _SHORTCUTS:
                return False
        truth: Any = self if self._size is None else self != 0
        return bool(escape(truth, "max", "min") if is_proxy(truth) else truth)

    def __index__(self) -> int:
        if not isinstance(self._actual, int | np.integer):  # NumPy tries it on anything
            operator.index(self._actual)
        if self._size is not None and not callers.only_checks_or_reports(frame := callers.caller()):
            self._watch.wanted += callers.indexed_arrays(frame)
        return operator.index(escape(self))

    def __int__(self) -> int:
        return int(escape(self, "int"))

    def __float__(self) -> float:
        return float(escape(self, "float"))

    def __divmod__(self: Any, other: Any) -> tuple:
        return self // other, self % other

    def __rdivmod__(self: Any, other: Any) -> tuple:
        return other // self, other % self

    def __hash__(self) -> int:
        if self._size is not None and callers.function_of(callers.caller()) == "memoized":
            raise TypeError  # and so it does without its cache, whose results have no formulas
        return hash(_shown(self))

    def __format__(self, spec: str) -> str:
        return format(_shown(self), spec)

    def __str__(self) -> str:
        return str(_shown(self))

    def __repr__(self) -> str:
        return repr(_shown(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ([escape(self)], 0)

    def __deepcopy__(self, memo: Any = None) -> Any:
        return self.copy() if is_array(self._actual) else self

    __copy__ = __deepcopy__


class ArrayProxy(Proxy):
    """Stands for an array, or for a list that was made of one."""

    __slots__ = ()

    @property
    def shape(self) -> tuple:
        shape, watch = self._actual.shape, self._watch
        if not watch.is_on or not (self._read or watch.trace.sizes):
            return shape
        if self._read:
            is_ours = callers.is_library(callers.caller())
            return shape if is_ours else tuple(Proxy(n, watch, read=self._read) for n in shape)
        if self._value is None or callers.is_in(callers.caller(), "nnkit.core."):
            return shape
        return tuple(free_number(n, size, watch) for n, size in zip(shape, self._value.shape))

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def __len__(self) -> int:
        size = length(self)
        return escape(size, "len") if is_proxy(size) else size

    def __iter__(self) -> Iterator[Any]:
        rows = len(escape(self)) if self._read else self.__len__()  # which may be 0 by chance
        return (self[i] for i in range(rows))

    def __getitem__(self, index: Any) -> Any:
        return call("getitem", operator.getitem, self, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        call("setitem", operator.setitem, self, index, value)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if Variable in types:
            return NotImplemented
        if function in (np.shape, np.ndim, np.size) and len(args) + len(kwargs) == 1:
            return getattr(self, function.__name__)
        return call(function.__name__, function, *args, **kwargs)


def _operator(name: str, function: Callable, reflected: bool = False) -> Callable:
    def method(self: Proxy, *others: Any) -> Any:
        for other in others:
            # A Variable applies an op, and ``[0] * n`` or ``"%d" % n`` lets n escape.
            is_sequence = issubclass(type(other), str | list | tuple) and type(self) is Proxy
            if is_sequence or issubclass(type(other), Variable):
                return NotImplemented
        return call(name, function, *((*others, self) if reflected else (self, *others)))

    return method


_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()  # noqa: SIM905
for _name in *_BINARY, "lt", "le", "eq", "ne", "gt", "ge", "neg", "pos", "abs", "invert":
    setattr(Proxy, f"__{_name}__", _operator(_name, getattr(operator, f"__{_name}__")))
for _name in _BINARY:
    setattr(Proxy, f"__r{_name}__", _operator(_name, getattr(operator, f"__{_name}__"), True))
    setattr(ArrayProxy, f"__i{_name}__", _operator(f"i{_name}", getattr(operator, f"i{_name}")))
for _name, _function in ("round", round), ("floor", math.floor), ("ceil", math.ceil):
    setattr(Proxy, f"__{_name}__", _operator(_name, _function))


def is_proxy(x: Any) -> bool:
    """Tells whether this is a proxy of a run that is still going on."""
    return issubclass(type(x), Proxy) and x._watch.is_on


def actual(tree: Any) -> Any:
    """Returns a tree with each proxy replaced by what it stands for, unnoticed."""
    return tree._actual if type(tree) is ArrayProxy else mapped(_actual_leaf, tree)


def _actual_leaf(x: Any) -> Any:
    return x._actual if issubclass(type(x), Proxy) else x


def read_of(proxy: Proxy) -> Read:
    """Returns the read that made a proxy opaque, or else a new one."""
    if proxy._size is not None:
        return Read("size", proxy._watch.place(), sizes.axes_in([proxy._size]))
    if not proxy._read and proxy._value and (axes := proxy._watch.sized.get(proxy._value)):
        return Read("size", proxy._watch.place(), axes)
    return proxy._read or Read("values", proxy._watch.place())


def opaque(result: Any, watch: Watch, read: Read) -> Any:
    """Returns a proxy for something that was computed by a read."""
    if result is None or isinstance(result, np.dtype):
        return result
    if isinstance(result, tuple):
        return mapped(partial(opaque, watch=watch, read=read), result)
    kind = Proxy if np.isscalar(result) or not hasattr(result, "__len__") else ArrayProxy
    return kind(result, watch, read=read)


def free_number(number: Any, size: Any, watch: Watch) -> Any:
    """Returns a proxy for a number with this formula, unless that is a plain one."""
    return Proxy(number, watch, size=size) if sizes.is_free(size) else number


def formula_of(x: Any) -> Any:
    """Returns the formula of a free number, and anything else as it is."""
    return x._size if is_proxy(x) and x._size is not None else _actual_leaf(x)


def length(proxy: ArrayProxy) -> Any:
    """``len``, which may give a proxy."""
    if proxy._read and not callers.is_library(callers.caller()):
        return call("len", len, proxy)
    return proxy.shape[0] if proxy._value and proxy.ndim else len(proxy._actual)


def escape(proxy: Proxy, *builtins: str) -> Any:
    """Notes that a proxy cannot be followed further, and returns what it stands for.

    Args:
        proxy: The proxy.
        builtins: Those that may be the cause. Another run can shadow them.
    """
    watch, frame = proxy._watch, callers.caller()
    if not watch.is_on:
        return proxy._actual
    if proxy._size is not None and callers.is_trusted(frame):
        watch.want(frame, *builtins)
        watch.doubt(proxy._size, frame)
    elif watch.keeps_checks or not callers.only_checks_or_reports(frame):
        watch.trace.reads.append(read_of(proxy)._replace(place=watch.place()))
        watch.wanted += [(frame.f_globals, name) for name in builtins]
    return proxy._actual


def _shown(proxy: Proxy) -> Any:
    """``escape``, for a message or a set, of which nnkit's functions make no settings."""
    is_ours = proxy._size is not None and callers.is_trusted(callers.caller())
    return proxy._actual if is_ours else escape(proxy)


def _with_formula(name: str, function: Callable, args: tuple, watch: Watch) -> Any:
    """Returns a function of numbers, of which some are free, or None if it has no formula."""
    numbers = list(leaves(args)) if name in ("min", "max", "prod") else args
    formulas = [x.item() if getattr(x, "ndim", None) == 0 else x for x in map(formula_of, numbers)]
    is_opaque = any(is_proxy(x) and x._size is None for x in numbers)
    if is_opaque or not all(isinstance(x, sizes.Size | int | float) for x in formulas):
        return None
    if name in ("round", "log", "int") and len(args) > 1:
        return None
    if name in sizes.COMPARISONS and callers.is_trusted(frame := callers.caller()):
        return watch.answer(name, formulas, actual(args), frame)
    result, size = function(*actual(args)), sizes.FORMULAS[name](*formulas)
    if not np.isclose(float(sizes.evaluated(size, watch.known)), result):
        return None  # as where NumPy's small integers wrap around
    size = sizes.FORMULAS["round"](size) if sizes.is_integer(result) else sizes.as_float(size)
    return free_number(result, size, watch)


def call(name: str, function: Callable, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function on what the proxies among its arguments stand for."""
    given = list(leaves((args, kwargs)))
    if not any(issubclass(type(x), Proxy) for x in given):
        return function(*args, **kwargs)
    proxies = list(filter(is_proxy, given))
    if not proxies:
        return function(*actual(args), **actual(kwargs))
    first, watch = proxies[0], proxies[0]._watch
    is_like = name in _LIKES and len(proxies) == 1 and first is given[0] and first._value
    if is_like and not (first._read or sizes.axes_in(first._value.shape)):
        return function(*actual(args), **kwargs)  # which reads only a fixed shape
    formula = sizes.UFUNCS.get(name, name)
    is_number = first._size is not None and formula in sizes.FORMULAS and not kwargs
    if is_number and (number := _with_formula(formula, function, args, watch)) is not None:
        return number
    arrays = [actual(x) for x in given if is_array(actual(x))]
    is_here = watch.thread == get_ident()
    if is_here and not kwargs and any(is_proxy(x) and x._value for x in args):
        match array_ops.as_op(name, args, actual(args)):
            case op, inputs:
                y = op.apply(inputs)[0]._array
                if watch.scratch is not None and is_proxy(y):
                    watch.scratch.add(y._actual, y._value, arrays)
                return y
    is_followed = is_here and _may_follow(proxies)
    if name in ("setitem", *numpy_calls.IN_PLACE) and _is_fillable(args[0]):
        return _fill(name, function, args, is_followed)
    result = function(*actual(args), **actual(kwargs))

    returned = [
        x for x in given if is_array(actual(x)) and any(actual(x) is y for y in leaves(result))
    ]
    if returned and name.startswith(_PASSING) and is_array(result):
        return returned[0]
    written = [] if name.startswith(_PASSING) else given[:1] if result is None else returned
    written = [x for x in written if is_proxy(x) or is_array(x)]
    if is_followed and not written and is_array(result):
        if name.startswith("empty"):
            result.fill(0)
        if value := _followed(result, numpy_calls.as_ops(name, args, kwargs, result), arrays):
            y = ArrayProxy(result, watch, value=value)
            if name in _GATHERING and not arrays and not kwargs:
                y._elements = _elements(function, *args)
            return y

    frame = callers.caller()
    if all(x._size is not None for x in proxies) and callers.is_trusted(frame):
        for proxy in proxies:
            watch.doubt(proxy._size, frame)
        return result
    # nnkit's functions write only to running statistics, and to arrays of their own.
    is_ours = callers.is_in(frame, "nnkit.functions.", "nnkit._kernels.")
    for x in written:
        if _is_fillable(x):
            x._watch.scratch.spoil(x._actual, Read("write", watch.place()), None)
        elif not (_is_scratch(x) or is_ours):
            watch.trace.reads.append(Read("write", watch.place()))
    cause = next((proxy for proxy in proxies if proxy._size is None), proxies[0])
    return opaque(result, watch, read_of(cause))


def _may_follow(proxies: list[Proxy]) -> bool:
    watch = proxies[0]._watch
    if watch.scratch is None or any(x._read for x in proxies):
        return False
    # Where nnkit's functions read values, that is to choose an algorithm or an op's settings.
    are_sizes = all(x._size is not None or x._value in watch.sized for x in proxies)
    return are_sizes or not callers.is_trusted(callers.caller())


def _followed(array: Any, stand_in: Any, sources: list) -> Value | None:
    """Returns the Value of the ops that stand for a call, if they gave the same array."""
    is_traced = is_proxy(stand_in) and not stand_in._read
    if not (is_traced and numpy_calls.is_alike(stand_in._actual, array)):
        return None
    # One more op gives it a Value of its own, which a write can spoil.
    value = Identity().apply((stand_in,))[0]._array._value
    stand_in._watch.scratch.add(array, value, sources)
    return value


def _is_spoiled(x: Proxy) -> bool:
    return x._watch.scratch is not None and x._value in x._watch.scratch.spoiled


def _is_fillable(x: Any) -> bool:
    if not (is_proxy(x) and x._value and x._watch.scratch is not None):
        return False
    return x._actual in x._watch.scratch


def _fill(name: str, function: Callable, args: tuple, is_followed: bool) -> Any:
    """Writes to an array that the model has made, which then stands for another Value."""
    target, scratch = args[0], args[0]._watch.scratch
    _, writer = scratch.spoiled.get(target._value, (None, None))
    if name == "setitem" and is_proxy(args[2]) and writer is args[2]:
        del scratch.spoiled[target._value]  # the second half of ``z[index] += 1``
    stand_in = numpy_calls.as_ops(name, args, {}, target._actual) if is_followed else None
    function(*actual(args))
    scratch.spoil(target._actual, Read("write", target._watch.place()), target)
    target._value = _followed(target._actual, stand_in, []) or target._value
    target._elements = None
    return target


def _elements(function: Callable, numbers: Any, *others: Any) -> np.ndarray | None:
    """Arranges free numbers as a call does, so that ``tolist`` can give them back."""
    if function.__name__ != "broadcast_to" and others:
        return None
    flat, places = list(leaves(numbers)), count()
    elements = np.empty(len(flat), object)
    for i, number in enumerate(flat):
        elements[i] = number
    return elements[function(mapped(lambda _: next(places), numbers), *actual(others)), ...]


def _is_scratch(x: Any) -> bool:
    """Tells whether a write to ``x`` shows only in opaque proxies."""
    return is_proxy(x) and x._read and not x._value and getattr(x._actual, "base", None) is None
