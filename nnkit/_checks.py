"""Checks on the arrays that users hand over."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit._arrays import Array, is_gpu_array


def plain_array(op: str, value: Any) -> Array:
    """Returns ``value`` as kernels take it: a CuPy array, or an exact ndarray in native order."""
    if type(value) is not np.ndarray:
        if is_gpu_array(value):
            return value
        if not isinstance(value, np.ndarray | np.generic):
            fix = "its .array" if hasattr(value, "array") else "np.asarray(value, np.float32)"
            raise TypeError(
                f"{op}: needs a NumPy or CuPy array, got {type(value).__name__}. Pass {fix}."
            )
        if hasattr(value, "mask"):
            raise TypeError(f"{op}: a masked array would lose its mask. Pass value.filled(0).")
        value = np.asarray(value)
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))


def check_same_device(op: str, arrays: Sequence[Array]) -> None:
    """Raises a TypeError if host and device arrays are mixed."""
    on_gpu = [is_gpu_array(array) for array in arrays]
    if any(on_gpu) and not all(on_gpu):
        raise TypeError(
            f"{op}: array {on_gpu.index(False)} is a numpy.ndarray on the host, but array "
            f"{on_gpu.index(True)} is a cupy.ndarray on a GPU. Move one of them, with "
            f"cupy.asarray(array) or array.get()."
        )


def check_alike(op: str, name: str, array: Array, like: Array) -> None:
    """Raises an error unless ``array`` has the device, shape and dtype of ``like``."""
    check_same_device(op, (like, array))
    if array.shape != like.shape:
        raise ValueError(f"{op}: {name} has shape {array.shape}, but needs {like.shape}.")
    if array.dtype != like.dtype:
        raise TypeError(
            f"{op}: {name} is {array.dtype}, but needs to be {like.dtype}. "
            f"Convert it with .astype(np.{like.dtype})."
        )
