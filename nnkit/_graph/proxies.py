"""Stand-ins for the arrays and sizes that depend on a model's inputs, which notice their use.

A proxy behaves as the thing that it stands for, and is of one of three sorts:

- A *traced* array is an input or an op's result. It has a ``Value`` in the trace.
  ``array_ops.py`` says which computations keep it so.
- A *free* size, or an array such as ``np.zeros((len(x), 8))``, knows what it is at other batch
  sizes. ``sizes.py`` says which computations keep it so.
- All else that is computed from proxies is *opaque*, and carries the ``Read`` that began it. That
  does no harm until an op takes it.

Python and NumPy sometimes need the thing itself, as for an ``if`` or a ``range``. Then it
*escapes*, and the read goes into the trace.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from threading import get_ident
from typing import Any

import numpy as np

from nnkit._base.arrays import Shape, array_module
from nnkit._base.devices import is_array
from nnkit._graph import array_ops, callers, sizes
from nnkit._graph.trace import Read, Value
from nnkit._graph.trees import leaves, mapped
from nnkit.core.variable import Variable

_FIXED_ATTRIBUTES = {"dtype", "ndim", "itemsize", "device", "flags", "strides"}
_EXPORTS = {"__dlpack__", "__dlpack_device__", "__cuda_array_interface__", "__cupy_get_ndarray__"}
# nnkit's functions that test values: to raise an error, or to allow a shortcut, which a trace
# never takes, since other values may rule it out.
_RANGE_CHECKS, _SHORTCUTS = ("scan_ids", "_check_range"), ("are_moderate", "rescaling")
# These may return their argument, or None. Any other function that does so has written to it.
_PASSING = "as", "array", "atleast", "broadcast", "squeeze", "require", "real", "conj", "base"


@dataclass(eq=False)
class Watch:
    """What the proxies of one run share.

    Attributes:
        batches: This run's batch size, and then those of the runs that it is compared with.
        wanted_builtins: Modules' namespaces, each with a builtin that made a proxy escape there.
        gave_size: Whether nnkit took a free size as a plain number, since the last op.
        keeps_checks: Whether a read counts even if it can only raise an error or print.
    """

    place: Callable[[], str]
    batches: list[int]
    reads: list[Read]
    wanted_builtins: list[tuple[dict, str]] = field(default_factory=list)
    thread: int = field(default_factory=get_ident)
    gave_size: bool = False
    keeps_checks: bool = False
    is_on: bool = True


class Proxy:
    """Stands for a number, or for anything else that has no length."""

    __slots__ = ("_actual", "_read", "_shapes", "_value", "_versions", "_watch")

    def __init__(
        self,
        actual: Any,
        watch: Watch,
        *,
        value: Value | None = None,
        versions: Sequence[Any] = (),
        shapes: Sequence[Shape] = (),
        read: Read | None = None,
    ) -> None:
        self._actual, self._watch, self._value = actual, watch, value
        self._versions = versions  # of a free one, for each of the watch's batch sizes
        self._shapes = shapes or [getattr(version, "shape", ()) for version in versions]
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
        if is_proxy(self) and callers.is_library(frame := callers.caller()):
            if frame.f_code.co_name in _RANGE_CHECKS and not self._watch.keeps_checks:
                return bool(self._actual)
            if frame.f_code.co_name in _SHORTCUTS:
                return False
        truth: Any = self != 0 if self._versions and np.isscalar(self._actual) else self
        return bool(escape(truth, "max", "min") if is_proxy(truth) else truth)

    def __index__(self) -> int:
        if not isinstance(self._actual, int | np.integer):  # NumPy tries it on anything
            operator.index(self._actual)
        return operator.index(escape(self))

    def __int__(self) -> int:
        return int(escape(self, "int"))

    def __float__(self) -> float:
        return float(escape(self, "float"))

    def __hash__(self) -> int:
        return hash(escape(self))

    def __format__(self, spec: str) -> str:
        return format(escape(self), spec)

    def __str__(self) -> str:
        return str(escape(self))

    def __repr__(self) -> str:
        return repr(escape(self))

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
        if not watch.is_on or callers.is_library(callers.caller()):
            return shape
        if self._read:
            return tuple(Proxy(size, watch, read=self._read) for size in shape)
        return tuple(_free(versions, watch) for versions in zip(*self._shapes))

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if callers.is_library(callers.caller()):
            return len(self._actual)
        size = length(self)
        return escape(size, "len") if is_proxy(size) else size

    def __iter__(self) -> Iterator[Any]:
        count = len(escape(self)) if self._read else self.__len__()  # which may be 0 by chance
        return (self[i] for i in range(count))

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
for _name, _reflected in ("__divmod__", False), ("__rdivmod__", True):
    setattr(Proxy, _name, _operator("divmod", divmod, _reflected))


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
    return proxy._read or Read("size" if proxy._versions else "values", proxy._watch.place())


def opaque(result: Any, watch: Watch, read: Read) -> Any:
    """Returns a proxy for something that was computed by a read."""
    if result is None or isinstance(result, np.dtype):
        return result
    if isinstance(result, tuple):
        return mapped(partial(opaque, watch=watch, read=read), result)
    kind = Proxy if np.isscalar(result) or not hasattr(result, "__len__") else ArrayProxy
    return kind(result, watch, read=read)


def _free(versions: Sequence[Any], watch: Watch) -> Any:
    first = versions[0]
    if all(np.shape(x) == np.shape(first) and np.all(x == first) for x in versions[1:]):
        return first
    return (ArrayProxy if is_array(first) else Proxy)(first, watch, versions=versions)


def length(proxy: ArrayProxy) -> Any:
    """``len``, which may give a proxy."""
    return call("len", len, proxy) if proxy._read or not proxy.ndim else proxy.shape[0]


def escape(proxy: Proxy, *builtins: str) -> Any:
    """Notes that a proxy cannot be followed further, and returns what it stands for.

    Args:
        proxy: The proxy.
        builtins: Those that may be the cause. Another run can shadow them.
    """
    watch, frame = proxy._watch, callers.caller()
    if not watch.is_on:
        return proxy._actual
    if proxy._versions and callers.is_library(frame):  # it becomes a setting of an op
        watch.gave_size = True
    elif watch.keeps_checks or not callers.only_checks_or_reports(frame):
        watch.reads.append(Read(read_of(proxy).kind, watch.place()))
        watch.wanted_builtins += [(frame.f_globals, name) for name in builtins]
    return proxy._actual


def call(name: str, function: Callable, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a function on what the proxies among its arguments stand for."""
    if name in sizes.LIKES and args and is_proxy(args[0]) and not args[0]._read:
        like = args[0]  # of which only the shape is read
        empty = array_module(like._actual).empty
        args = call("empty", empty, like.shape, like.dtype), *args[1:]
    given = list(leaves((args, kwargs)))
    if not any(issubclass(type(x), Proxy) for x in given):
        return function(*args, **kwargs)
    proxies = list(filter(is_proxy, given))
    is_traced = any(is_proxy(x) and x._value for x in args)
    if is_traced and not kwargs and proxies[0]._watch.thread == get_ident():
        match array_ops.as_op(name, args, actual(args)):
            case op, inputs:
                return op.apply(inputs)[0]._array
    result = function(*actual(args), **actual(kwargs))
    if not proxies:
        return result

    watch, frame = proxies[0]._watch, callers.caller()
    returned = [
        x for x in given if is_array(actual(x)) and any(actual(x) is y for y in leaves(result))
    ]
    if returned and name.startswith(_PASSING) and is_array(result):
        return returned[0]
    written = [] if name.startswith(_PASSING) else given[:1] if result is None else returned
    written = [x for x in written if is_proxy(x) or is_array(x)]

    if all(proxy._versions for proxy in proxies):
        if callers.is_library(frame):
            watch.gave_size = True
            return result
        runs = [_in_run(i, (args, kwargs)) for i in range(len(watch.batches))]
        is_regular = sizes.is_predictable(name, [run[0] for run in runs], result, watch.batches)
        if is_regular and all(map(is_proxy, written)):
            results = [result, *(function(*run[0], **run[1]) for run in runs[1:])]
            return returned[0] if returned else _free(results, watch)

    # nnkit's functions write only to running statistics, and to arrays of their own.
    is_ours = callers.is_in(frame, "nnkit.functions.", "nnkit._kernels.")
    if not all(map(_is_scratch, written)) and not is_ours:
        watch.reads.append(Read("write", watch.place()))
    cause = next((proxy for proxy in proxies if not proxy._versions), proxies[0])
    return opaque(result, watch, read_of(cause))


def _in_run(run: int, tree: Any) -> Any:
    return mapped(lambda x: x._versions[run] if is_proxy(x) else actual(x), tree)


def _is_scratch(x: Any) -> bool:
    """Tells whether a write to ``x`` shows only in opaque proxies."""
    return is_proxy(x) and x._read and not x._value and getattr(x._actual, "base", None) is None
