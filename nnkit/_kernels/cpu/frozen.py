"""Arrays that can never change, so that what kernels make of them is made once."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import C_ORDER, NATIVE_FLOATS
from nnkit._kernels.reference.map import assign

# By the id of each frozen array, what has been made of it and of its views.
_made: dict[int, dict[Hashable, Any]] = {}


def freeze(array: np.ndarray) -> np.ndarray:
    """Returns the array if it is frozen, and else a frozen, read-only copy in C order."""
    if is_frozen(array):
        return array
    if array.dtype in NATIVE_FLOATS:
        copy = empty(array.shape, array.dtype, C_ORDER)
        assign(copy, array)
    else:
        copy = array.copy()
    copy.flags.writeable = False
    _made[id(copy)] = {}
    weakref.finalize(copy, _made.pop, id(copy))
    return copy


def _made_of(array: np.ndarray) -> dict[Hashable, Any] | None:
    return _made.get(id(array.base if isinstance(array.base, np.ndarray) else array))


def is_frozen(array: np.ndarray) -> bool:
    """Tells whether this came from ``freeze``, or is a view of such an array."""
    return _made_of(array) is not None


def prepared(array: np.ndarray, make: Callable[..., Any], *settings: Hashable) -> Any:
    """Returns ``make(array, *settings)``, which is kept for as long as a frozen array lives."""
    if (made := _made_of(array)) is None:
        return make(array, *settings)
    key = make, settings, array.ctypes.data, array.shape, array.strides, array.dtype
    if (result := made.get(key)) is None and (result := make(array, *settings)) is not array:
        made[key] = result  # but never the array itself, which would then live for ever
    return result
