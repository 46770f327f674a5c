"""Devices, and functions that treat NumPy's and CuPy's arrays alike."""

from typing import Any

from nnkit._base.arrays import Array, array_module, is_gpu_array
from nnkit._base.devices import (
    CpuDevice,
    Device,
    GpuDevice,
    copyto,
    device_of,
    get_device,
    using_device,
)
from nnkit.core import Variable, as_array

__all__ = [
    "CpuDevice",
    "Device",
    "GpuDevice",
    "copyto",
    "get_array_module",
    "get_device",
    "get_device_from_array",
    "using_device",
]


def _first_on_gpu(values: tuple[Any, ...]) -> Array | None:
    return next(filter(is_gpu_array, map(as_array, values)), None)


def get_array_module(*args: Variable | Array) -> Any:
    """Returns ``cupy`` if any of the arrays or Variables is on a GPU, and else ``numpy``.

    >>> nnkit.backend.get_array_module(np.ones(2)) is np
    True
    """
    return array_module(_first_on_gpu(args))


def get_device_from_array(*arrays: Variable | Array) -> Device:
    """Returns the device of the first array or Variable that is on a GPU, and else the host."""
    return device_of(_first_on_gpu(arrays))
