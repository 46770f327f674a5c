"""``float(a)`` for an array of one element, and the methods that arrays have lost.

The conversion is put back on ``ndarray`` itself, which is the one place that ``float``, ``int``,
``math.exp``, ``"%f" %``, ``b[i] = a`` and compiled extensions all ask. Another ``float`` among the
builtins would break ``type(x) is float`` and ``dtype=float``, and rewriting the source on import
would touch every library and still miss all but the first two. This way nothing else changes.
"""

import ctypes
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_WORDS_BEFORE_FLAGS = 19  # in a PyTypeObject, after the header that every object has


def _set_on_builtin(kind: type, name: str, value: Any) -> None:
    """Lifts the ban on assignment for a moment, so that Python itself updates the type's slots."""
    offset = object.__basicsize__ + _WORDS_BEFORE_FLAGS * ctypes.sizeof(ctypes.c_void_p)
    flags = ctypes.c_ulong.from_address(id(kind) + offset)
    if flags.value != kind.__flags__:
        warnings.warn(f"This Python cannot restore {kind.__name__}.{name}.", stacklevel=1)
        return
    ban = flags.value & _IMMUTABLE
    flags.value ^= ban
    try:
        setattr(kind, name, value)
    finally:
        flags.value |= ban


def _for_any_one_element(convert: Any) -> Callable[[Any], Any]:
    def method(self: np.ndarray) -> Any:
        return convert(self.__array__().reshape(()) if self.ndim and self.size == 1 else self)

    return method


def _false_if_empty(truth: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda self: self.size != 0 and truth(self)


def _itemset(self: np.ndarray, *args: Any) -> None:
    *index, value = args
    where = index[0] if len(index) == 1 else tuple(index)
    if isinstance(where, tuple) and where:
        self[where] = value
    else:
        self.item(*index)  # which checks the index
        self.flat[where or 0] = value


# Each with the length of a vector on which it fails, once NumPy has dropped the case.
_CONVERSIONS: list[tuple[Callable[[Any], Any], int, Callable[[Any], Any]]] = [
    (float, 1, _for_any_one_element),
    (int, 1, _for_any_one_element),
    (complex, 1, _for_any_one_element),
    (bool, 0, _false_if_empty),
]
_METHODS: dict[str, Any] = {
    "itemset": _itemset,
    "newbyteorder": lambda self, order="S": self.view(self.dtype.newbyteorder(order)),
    "ptp": lambda self, *args, **kwargs: np.ptp(np.asarray(self), *args, **kwargs),
    "tostring": lambda self, order="C": self.tobytes(order),
}


def _fails(convert: Callable[[Any], Any], length: int) -> bool:
    with warnings.catch_warnings(action="ignore"):
        try:
            convert(np.ones(length))
        except (TypeError, ValueError):
            return True
    return False


def restore() -> None:
    for convert, length, extend in _CONVERSIONS:
        if _fails(convert, length):
            name = f"__{convert.__name__}__"
            _set_on_builtin(np.ndarray, name, extend(getattr(np.ndarray, name)))
    for kind, example in (np.ndarray, np.ones(1)), (np.generic, np.float32(1)):
        for name, method in _METHODS.items():
            if not hasattr(example, name):
                _set_on_builtin(kind, name, method)
