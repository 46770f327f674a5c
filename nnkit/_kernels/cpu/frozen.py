"""Arrays that can never change, so that what kernels make of them is made once."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from nnkit._ext.filters import Packed
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import C_ORDER, NATIVE_FLOATS, block_of
from nnkit._kernels.reference.map import assign

# By the id of each frozen array, what has been made of it and of its views.
_made: dict[int, dict[Hashable, Any]] = {}
_SHELVED = "shelved"  # the key of the panels that hold an array's values meanwhile


def read_only_copy(array: np.ndarray) -> np.ndarray:
    """Returns a copy in C order, which ``freeze`` can later take as it is."""
    if array.dtype in NATIVE_FLOATS:
        copy = empty(array.shape, array.dtype, C_ORDER)
        assign(copy, array)
    else:
        copy = array.copy()
    copy.flags.writeable = False
    return copy


def freeze(array: np.ndarray, copy: bool = True) -> np.ndarray:
    """Returns the array if it is frozen, and else a frozen ``read_only_copy``."""
    if not is_frozen(array):
        array = read_only_copy(array) if copy else array
        _made[id(array)] = {}
        weakref.finalize(array, _made.pop, id(array))
    return array


def whole_of(array: np.ndarray) -> np.ndarray:
    """Returns the array that this one is, or is a view of."""
    return array.base if isinstance(array.base, np.ndarray) else array


def is_frozen(array: np.ndarray) -> bool:
    """Tells whether this came from ``freeze``, or is a view of such an array."""
    return bool(_made) and id(whole_of(array)) in _made


def _offset(array: np.ndarray) -> int:
    """Tells views of one array apart. An address is slow to get, and a whole array needs none."""
    is_whole = array.size == whole_of(array).size and array.flags.c_contiguous
    return 0 if is_whole else array.ctypes.data


def prepared(array: np.ndarray, make: Callable[..., Any], *settings: Hashable) -> Any:
    """Returns ``make(array, *settings)``, which is kept for as long as a frozen array lives."""
    if not _made or (made := _made.get(id(whole_of(array)))) is None:
        return make(array, *settings)
    key = make, settings, _offset(array), array.shape, array.strides, array.dtype
    if (result := made.get(key)) is None:
        restore(array)
        if (result := make(array, *settings)) is not array:  # which would then live for ever
            made[key] = result
    return result


def shelve(W: np.ndarray, packed: Packed) -> None:
    """Gives up the memory of frozen weights. Nothing may read them until ``restore``."""
    whole = whole_of(W)
    if (block := block_of(W)) is not None and W.size == whole.size and W.flags.c_contiguous:
        _made[id(whole)][_SHELVED] = packed
        block.discard()


def restore(array: np.ndarray) -> None:
    """Undoes ``shelve``, if there was one."""
    made = _made.get(id(whole := whole_of(array)), {})
    if (packed := made.get(_SHELVED)) is not None:
        packed.unpack_into(np.ndarray(whole.shape, whole.dtype, whole.base))
        made.pop(_SHELVED, None)
