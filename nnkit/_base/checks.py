"""Checks on the arrays that users hand over."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit._base.arrays import Array, is_gpu_array
from nnkit._base.devices import HOST, Device, device_of


def plain_array(op: str, value: Any) -> Array:
    """Returns ``value`` as kernels take it: a CuPy array, or an exact ndarray in native order."""
    if type(value) is not np.ndarray:
        if is_gpu_array(value):
            return value
        if not isinstance(value, np.ndarray | np.generic):
            fix = (
                "its .array"
                if hasattr(value, "array")
                else "np.asarray(value, np.float32), or np.int32 for labels and ids"
            )
            raise TypeError(
                f"{op}: needs a NumPy or CuPy array, got {type(value).__name__}. Pass {fix}."
            )
        if hasattr(value, "mask"):
            raise TypeError(f"{op}: a masked array would lose its mask. Pass value.filled(0).")
        value = np.asarray(value)
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))


def kind_error(op: str, name: str, dtype: np.dtype, kind: str, fix: str = "") -> TypeError:
    """Returns the error for an array that should hold ``kind``: "floats" or "integers"."""
    fix = fix or f"Convert it with {name}.astype(np.{'float32' if kind == 'floats' else 'int32'})."
    return TypeError(f"{op}: {name} must hold {kind}, got {dtype}. {fix}")


def _place(device: Device) -> str:
    if device == HOST:
        return f"on the host ({device}, numpy.ndarray)"
    return f"on a GPU ({device}, cupy.ndarray)"


def check_device(op: str, name: str, array: Array, other: str, device: Device) -> None:
    """Raises a TypeError unless ``array`` is on ``device``, which is that of ``other``."""
    found = device_of(array)
    if found is not device and found != device:
        raise TypeError(
            f"{op}: {other} is {_place(device)}, but {name} is {_place(found)}. Move one of them: "
            f"an array with nnkit.get_device(device).send(array), a Variable with "
            f"F.copy(x, device), or a link with link.to_device(device)."
        )


def check_same_device(op: str, arrays: Sequence[Array]) -> Device:
    """Returns the device of an op's inputs, or raises a TypeError if they are on several."""
    device = device_of(arrays[0])
    for i in range(1, len(arrays)):
        check_device(op, f"input {i}", arrays[i], "input 0", device)
    return device


def check_alike(op: str, name: str, array: Array, like: Array) -> None:
    """Raises an error unless ``array`` has the device, shape and dtype of ``like``."""
    check_device(op, name, array, "the variable", device_of(like))
    check_alike_in_form(op, name, array, like)


def check_alike_in_form(op: str, name: str, array: Array, like: Array) -> None:
    """``check_alike`` for arrays that may be on different devices."""
    if array.shape != like.shape:
        raise ValueError(f"{op}: {name} has shape {array.shape}, but needs {like.shape}.")
    if array.dtype != like.dtype:
        raise TypeError(
            f"{op}: {name} is {array.dtype}, but needs to be {like.dtype}. "
            f"Convert it with .astype(np.{like.dtype})."
        )
