"""Lets proxies pass through the builtins and array makers that would make them escape.

``len`` must return a plain int, and ``np.zeros`` asks no argument how it wants to be treated. So
for the length of a run they are shadowed, by versions that differ only for proxies.
"""

import builtins
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from threading import get_ident
from typing import Any

import numpy as np

from nnkit._base import numbers
from nnkit._base.arrays import as_integer
from nnkit._base.devices import is_array
from nnkit._base.threads import Lock
from nnkit._graph import callers, shapes, sizes
from nnkit._graph.proxies import ArrayProxy, actual, call, formula_of, free_number, is_proxy, length
from nnkit._graph.trees import leaves
from nnkit.core.variable import Variable

# NumPy's functions that find no proxy in their arguments by themselves, or not in a shape.
_MAKERS = (
    *("zeros", "ones", "empty", "full", "arange", "tile", "repeat", "broadcast_to", "prod"),
    *("tri", "eye", "linspace", "array", "asarray", "asanyarray", "ascontiguousarray"),
)
_ASARRAY, _BROADCAST_SHAPES = np.asarray, np.broadcast_shapes
_lock = Lock()  # modules are shared by all threads


def _inside(x: Any) -> Any:
    return x._array if issubclass(type(x), Variable) and is_proxy(x._array) else x


def _is_host(x: Any) -> bool:
    return type(x) is ArrayProxy and is_proxy(x) and type(x._actual) is np.ndarray


class _Function:
    def __init__(self, name: str, function: Callable, thread: int | None = None) -> None:
        self._name, self._function, self._thread = name, function, thread

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._thread not in (None, get_ident()):  # other threads go on as usual
            return self._function(*args, **kwargs)
        if self._name in ("min", "max") and self._thread is None and len(args) == 1:
            args = (items := list(args[0]),)  # a generator would hide its proxies
            kwargs = {key: x for key, x in kwargs.items() if key != "default" or not items}
        if args and self._name.endswith("array"):  # which take a Variable's values too
            args = _inside(args[0]), *args[1:]
            if len(args) == 1 and self._function is _ASARRAY and not kwargs and _is_host(args[0]):
                return args[0]  # as every op's check of its arguments asks
        has_size = any(sizes.is_free(formula_of(x)) for x in leaves(args))
        if (
            has_size
            and self._name in _MAKERS
            and not callers.is_calling(sys._getframe(1), self._name)
        ):
            # Compiled code, such as numpy.random's, would take a proxy for an array and crash.
            return self._function(*args, **kwargs)
        return call(self._name, self._function, *args, **kwargs)


class _NumberType(type):
    """Stands for ``int`` or ``float``, in ``isinstance`` and as a dtype too."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and _inside(args[0]) is not args[0]:
            args = (args[0].item(),)
        return call(cls.__name__, cls.__mro__[1], *args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.__mro__[1])

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.__mro__[1])

    def __eq__(cls, other: object) -> bool:
        return other is cls or other == cls.__mro__[1]

    def __hash__(cls) -> int:
        return hash(cls.__mro__[1])


def _len(x: Any, /) -> Any:
    x = _inside(x)
    return length(x) if type(x) is ArrayProxy else len(x)


def _as_integer(x: Any) -> Any:
    """Every function's check of a size or a count, which must leave a free one its formula."""
    return x if sizes.is_free(formula_of(x)) and sizes.is_integer(actual(x)) else as_integer(x)


def _broadcast_shapes(*given: Any) -> tuple:
    shape = _BROADCAST_SHAPES(*actual(given))
    proxies = list(filter(is_proxy, leaves(given)))
    if not proxies or any(n._size is None for n in proxies):
        return _BROADCAST_SHAPES(*given) if proxies else shape
    formulas = shapes.broadcast(*(list(map(formula_of, leaves(each))) for each in given))
    return tuple(free_number(*pair, proxies[0]._watch) for pair in zip(shape, formulas))


_BUILTINS = {
    "len": _len,
    **{name: _Function(name, getattr(builtins, name)) for name in ("max", "min")},
    **{t.__name__: _NumberType(t.__name__, (t,), {"dtype": np.dtype(t)}) for t in (int, float)},
}


@contextmanager
def shadowed(
    wanted: Iterable[tuple[dict, str]], table: Callable[[Any], Any], has_free_axes: bool
) -> Iterator[None]:
    """Returns a context with the array makers shadowed, and what is ``wanted`` in each namespace.

    That is a builtin, or an array that a free size indexes, for which ``table`` gives a proxy.
    """
    functions = [(vars(np), name) for name in _MAKERS]
    if cupy := sys.modules.get("cupy"):  # of which no function looks for proxies
        functions += [
            (vars(cupy), name)
            for name, member in vars(cupy).items()
            if callable(member) and not isinstance(member, type) and not name.startswith("_")
        ]
    with _lock.held, ExitStack() as undo:

        def replace(namespace: dict, name: str, new: Any) -> None:
            undo.callback(namespace.update, {name: namespace[name]})
            namespace[name] = new

        if has_free_axes:
            functions += [(vars(math), "sqrt"), (vars(math), "log")]
            replace(vars(numbers), "as_integer", _as_integer)
            replace(vars(np), "broadcast_shapes", _broadcast_shapes)
        for namespace, name in functions:
            replace(namespace, name, _Function(name, namespace[name], get_ident()))
        for namespace, name in wanted:
            if is_array(namespace.get(name)):
                replace(namespace, name, table(namespace[name]))
            elif name in _BUILTINS and name not in namespace:
                undo.callback(namespace.pop, name)
                namespace[name] = _BUILTINS[name]
        yield
