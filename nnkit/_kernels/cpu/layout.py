"""Putting arrays into the memory orders and dtypes that the native code takes.

Shapes are always NCHW. Images lie channels-last in memory, as the strides of an ordinary ndarray.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from nnkit._base.arrays import BOOL, FLOAT16, FLOAT32, FLOAT64, FLOATS
from nnkit._ext.map import Program, empty_like
from nnkit._ext.memory import Block
from nnkit._ext.reorder import reorder
from nnkit._ext.sweep import Sweep
from nnkit._ext.tensor import empty, memory_order
from nnkit._kernels.registry import KERNELS, Function, override
from nnkit._kernels.window import Window

# The flags of ``memory_order``.
C_ORDER, CHANNELS_LAST = 1, 2
ANY_ORDER = C_ORDER | CHANNELS_LAST

NATIVE_FLOATS = (FLOAT32, FLOAT64)

COPY = Program(1, (), [("copy", 0, (1,))])
LEAST_TO_COPY = 8192  # NumPy is as quick for fewer elements


def nearest_order(x: np.ndarray) -> int:
    """Returns the dense order that a slice or a broadcast is closest to."""
    if x.ndim > 3 and x.strides[1] and not any(x.strides[2:]):  # the gradient of global pooling
        return CHANNELS_LAST
    return CHANNELS_LAST if x.ndim > 2 and abs(x.strides[1]) < abs(x.strides[-1]) else C_ORDER


def in_order(x: np.ndarray, order: int) -> np.ndarray:
    """Returns ``x``, or a copy if it is not aligned and dense in one of the flagged orders."""
    current = memory_order(x)
    if current & order:
        return x
    copy = empty(x.shape, x.dtype, nearest_order(x) if order == ANY_ORDER else order)
    if current and x.dtype in NATIVE_FLOATS:
        reorder(x, copy)
    elif x.size >= LEAST_TO_COPY and x.dtype in NATIVE_FLOATS:
        COPY.evaluate_into(copy, (x,))
    else:
        copy[...] = x
    return copy


def convert(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The kernel of that name."""
    is_native = FLOAT32 in (x.dtype, dtype) and dtype in FLOATS and x.dtype in FLOATS
    is_native |= x.dtype == dtype == FLOAT64 or (x.dtype == BOOL and dtype in FLOATS)
    if x.size < LEAST_TO_COPY or not is_native:
        return x.astype(dtype)
    y = empty_like(x, x.shape, dtype)
    COPY.evaluate_into(y, (x,))
    return y


def as_native(x: Any) -> Any:
    """Returns a float16 array as float32, and anything else as it is."""
    return convert(x, FLOAT32) if isinstance(x, np.ndarray) and x.dtype == FLOAT16 else x


def step_along(x: np.ndarray, axis: int) -> int:
    """Returns how many elements apart the neighbours along an axis of a dense array are."""
    return x.strides[axis] // x.itemsize if x.shape[axis] > 1 else 1


def lies_in_rows(x: Any) -> bool:
    """Tells whether an array is on the host, and a matrix of its last axis without a copy."""
    return type(x) is np.ndarray and x.flags.c_contiguous


def lies_transposed(x: Any) -> bool:
    """Tells whether matrices have dense columns in place of rows, long enough for a vector."""
    return not x.flags.c_contiguous and x.strides[-2] == x.itemsize and x.shape[-2] >= 8


def owns_memory(array: Any) -> bool:
    """Tells whether the memory was allocated for this array, by its library or on our heap."""
    return array.flags.owndata or type(array.base) is Block


def block_of(array: Any) -> Any:
    """Returns the block of our heap that an array lies in, or None."""
    base = array.base
    base = base.base if type(base) is np.ndarray else base
    return base if type(base) is Block else None


def contiguous(x: np.ndarray | None) -> Any:
    """``in_order`` for weights and biases, which may be absent."""
    return x if x is None or memory_order(x) & C_ORDER else in_order(x, C_ORDER)


def new_image(like: np.ndarray, channels: int, size: tuple[int, ...]) -> np.ndarray:
    """Returns an uninitialised channels-last image with the batch size and dtype of ``like``."""
    return empty((len(like), channels, *size), like.dtype, CHANNELS_LAST)


def pixels_of(image: np.ndarray) -> np.ndarray:
    """(N, C, ...) -> (pixels, C)."""
    image = in_order(image, CHANNELS_LAST)
    return image.transpose(0, *range(2, image.ndim), 1).reshape(-1, image.shape[1])


@functools.lru_cache(maxsize=1024)
def sweep(window: Window, backward: bool) -> Sweep:
    return Sweep(window, backward)


def up_to_rank_3(function: Function) -> Function:
    """Leaves windows of more axes than the native code has to the kernel's reference."""
    reference = KERNELS[function.__name__].reference
    position = function.__code__.co_varnames.index("window")

    @functools.wraps(function)
    def choose(*arguments: Any) -> Any:
        return (function if arguments[position].rank <= 3 else reference)(*arguments)

    return cast(Function, choose)


def native(*, wide_result: bool = False) -> Callable[[Function], Function]:
    """Registers a CPU kernel for float32 and float64, and for float16 by way of float32."""

    def narrow(result: Any) -> Any:
        if isinstance(result, tuple):
            return tuple(map(narrow, result))
        return convert(result, FLOAT16) if result.dtype == FLOAT32 else result

    def register(function: Function) -> Function:
        @override("cpu", [FLOAT16])
        @functools.wraps(function)
        def for_float16(*arguments: Any) -> Any:
            result = function(*map(as_native, arguments))
            with np.errstate(over="ignore"):  # as in the other dtypes, too large is infinite
                return result if wide_result else narrow(result)

        return override("cpu", NATIVE_FLOATS)(function)

    return register
