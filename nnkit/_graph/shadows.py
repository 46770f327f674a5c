"""Lets proxies pass through the builtins and array makers that would make them escape.

``len`` must return a plain int, and ``np.zeros`` asks no argument how it wants to be treated. So
for the length of a run they are shadowed, by versions that differ only for proxies.
"""

import builtins
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from threading import get_ident
from typing import Any

import numpy as np

from nnkit._base.threads import Lock
from nnkit._graph import sizes
from nnkit._graph.proxies import ArrayProxy, call, is_proxy, length
from nnkit.core.variable import Variable

_ASARRAY = np.asarray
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
        if args and self._name.endswith("array"):  # which take a Variable's values too
            args = _inside(args[0]), *args[1:]
            if len(args) == 1 and self._function is _ASARRAY and not kwargs and _is_host(args[0]):
                return args[0]  # as every op's check of its arguments asks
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


_BUILTINS = {
    "len": _len,
    **{name: _Function(name, getattr(builtins, name)) for name in ("max", "min")},
    **{t.__name__: _NumberType(t.__name__, (t,), {"dtype": np.dtype(t)}) for t in (int, float)},
}


@contextmanager
def shadowed(wanted: Iterable[tuple[dict, str]]) -> Iterator[None]:
    """Returns a context with the array makers shadowed, and these builtins in these namespaces."""
    functions = [(vars(np), name) for name in sizes.MAKERS]
    if cupy := sys.modules.get("cupy"):  # of which no function looks for proxies
        functions += [
            (vars(cupy), name)
            for name, member in vars(cupy).items()
            if callable(member) and not isinstance(member, type) and not name.startswith("_")
        ]
    with _lock.held, ExitStack() as undo:
        for namespace, name in functions:
            undo.callback(namespace.update, {name: namespace[name]})
            namespace[name] = _Function(name, namespace[name], get_ident())
        for namespace, name in wanted:
            if name not in namespace:
                undo.callback(namespace.pop, name)
                namespace[name] = _BUILTINS[name]
        yield
