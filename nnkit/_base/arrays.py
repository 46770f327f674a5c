"""What every layer needs to know about an array, whichever library made it."""

import operator
import sys
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a numpy.ndarray or a cupy.ndarray
Shape: TypeAlias = tuple[int, ...]

FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
FLOATS = (FLOAT16, FLOAT32, FLOAT64)
BOOL = np.dtype(bool)


def is_gpu_array(value: object) -> bool:
    """Tells whether ``value`` is a CuPy array, without importing CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def array_module(array: Array) -> Any:
    """Returns ``cupy`` for a CuPy array and ``numpy`` for anything else."""
    if type(array) is not np.ndarray and is_gpu_array(array):
        return sys.modules["cupy"]
    return np


def as_integer(value: Any) -> int:
    """``operator.index``, which also takes NumPy's bools as it does Python's."""
    return int(value) if isinstance(value, np.bool_) else operator.index(value)


def can_write(array: Array) -> bool:
    return getattr(array.flags, "writeable", True)  # CuPy has no such flag


def wide_dtype(dtype: np.dtype) -> np.dtype:
    """Returns the dtype in which sums of ``dtype`` are kept: float32 for float16."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def widen(array: Array) -> Array:
    """Returns a float16 array as float32, and any other as it is."""
    return array.astype(FLOAT32) if array.dtype == FLOAT16 else array
