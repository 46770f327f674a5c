"""NVIDIA GPUs, through CuPy, which is imported only when it is needed."""

import functools
import importlib
import numbers
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Self

from nnkit._base import devices
from nnkit._base.arrays import Array, is_gpu_array
from nnkit._base.checks import check_alike_in_form
from nnkit._base.configuration import config, global_config
from nnkit._base.numbers import integer
from nnkit.core import backend
from nnkit.core.backend import get_array_module

__all__ = [
    "Device",
    "DummyDevice",
    "available",
    "check_cuda_available",
    "copy",
    "cupy",
    "cupyx",
    "elementwise",
    "get_array_module",
    "get_device",
    "get_device_from_array",
    "get_device_from_id",
    "get_max_workspace_size",
    "memoize",
    "ndarray",
    "reduce",
    "set_max_workspace_size",
    "to_cpu",
    "to_gpu",
]

# ``__getattr__`` supplies these.
available: bool
"""Whether a GPU can be used."""
cupy: Any
"""The module ``cupy``, imported at first use."""
cupyx: Any
"""The module ``cupyx``, imported at first use."""
ndarray: Any
"""CuPy's array type."""
Device: Any
"""CuPy's ``cupy.cuda.Device``."""


class _MissingModule:
    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):  # tools probe objects for private names
            devices.import_cupy()
        raise AttributeError(name)


class _MissingClass:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        devices.import_cupy()


def _from_cupy() -> dict[str, Any]:
    try:
        module = devices.import_cupy()
    except RuntimeError:
        modules: dict[str, Any] = {"cupy": _MissingModule(), "cupyx": _MissingModule()}
        return modules | {"ndarray": _MissingClass, "Device": _MissingClass}
    modules = {"cupy": module, "cupyx": importlib.import_module("cupyx")}
    return modules | {"ndarray": module.ndarray, "Device": module.cuda.Device}


def __getattr__(name: str) -> Any:
    if name == "available":
        try:
            check_cuda_available()
        except RuntimeError:
            return False
        return True
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals().update(_from_cupy())
    return globals()[name]


def check_cuda_available() -> None:
    """Raises a RuntimeError that says whether CuPy, the driver or a GPU is missing, if one is."""
    devices.count_gpus()


class DummyDeviceType:
    """Stands for the host where a ``cupy.cuda.Device`` is expected, and does nothing."""

    id = -1

    def __int__(self) -> int:
        return self.id

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def use(self) -> None:
        pass

    def synchronize(self) -> None:
        pass


DummyDevice = DummyDeviceType()


def _cupy_device(device: backend.Device) -> Any:
    return device.device if isinstance(device, backend.GpuDevice) else DummyDevice


def get_device_from_id(device_id: int | None) -> Any:
    """Returns the GPU with that number, or ``DummyDevice`` for None or a negative number."""
    return DummyDevice if device_id is None else _cupy_device(backend.get_device(device_id))


def get_device_from_array(*arrays: Array) -> Any:
    """Returns the GPU of the first array that is on one, and else ``DummyDevice``."""
    return _cupy_device(backend.get_device_from_array(*arrays))


def get_device(*args: Any) -> Any:
    """Returns the device of the first number, CuPy device or CuPy array, or ``DummyDevice``."""
    for arg in args:
        if isinstance(arg, numbers.Integral) or devices.is_cupy_device(arg):
            return _cupy_device(backend.get_device(arg))
        if is_gpu_array(arg):
            return arg.device
    return DummyDevice


def to_gpu(array: Any, device: Any = None, stream: Any = None) -> Any:
    """Returns an array, or a list or tuple of them, on a GPU. One that is there is not copied.

    Args:
        array: What to send. None stays None.
        device: The GPU, by default the current one.
        stream: A ``cupy.cuda.Stream`` of that GPU to copy on, by default the current one.
    """
    gpu = devices.get_gpu("to_gpu", device)
    with gpu.create_context(), stream or nullcontext():
        return gpu.send(array)


def to_cpu(array: Any, stream: Any = None) -> Any:
    """Returns an array, or a list or tuple of them, on the host. One that is there is not copied.

    >>> nnkit.cuda.to_cpu(np.ones(2))
    array([1., 1.])
    """
    with stream or nullcontext():
        return devices.HOST.send(array)


def copy(array: Array, out: Array = None, out_device: Any = None, stream: Any = None) -> Array:
    """Copies a CuPy array into ``out``, or else to ``out_device``, by default its own GPU."""
    if not is_gpu_array(array):
        raise TypeError(f"copy: needs a CuPy array, got {type(array).__name__}. Use to_gpu.")
    with stream or nullcontext():
        if out is None:
            device = None if out_device is None else devices.get_gpu("copy", out_device)
            return devices.copy_of(array, device)
        check_alike_in_form("copy", "out", out, array)
        devices.copyto(out, array)
        return out


def get_max_workspace_size() -> int:
    """Returns ``config.max_workspace_size``: the bytes that a convolution's columns may take."""
    return config.max_workspace_size


def set_max_workspace_size(size: int) -> None:
    """Sets ``global_config.max_workspace_size``, in bytes."""
    global_config.max_workspace_size = integer("set_max_workspace_size", "size", size, minimum=1)


def memoize(for_each_device: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Returns a decorator that remembers a function's results, apart for each GPU if asked."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def result_on(device: backend.Device | None, /, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        @functools.wraps(function)
        def lookup(*args: Any, **kwargs: Any) -> Any:
            device = devices.get_gpu("memoize", None) if for_each_device else None
            return result_on(device, *args, **kwargs)

        return lookup

    return decorate


@memoize()
def elementwise(in_params: str, out_params: str, operation: str, name: str, **kwargs: Any) -> Any:
    """Returns a ``cupy.ElementwiseKernel``, which is made once for the same arguments."""
    check_cuda_available()
    return devices.import_cupy().ElementwiseKernel(in_params, out_params, operation, name, **kwargs)


@memoize()
def reduce(
    in_params: str,
    out_params: str,
    map_expr: str,
    reduce_expr: str,
    post_map_expr: str,
    identity: Any,
    name: str,
    **kwargs: Any,
) -> Any:
    """Returns a ``cupy.ReductionKernel``, which is made once for the same arguments."""
    check_cuda_available()
    return devices.import_cupy().ReductionKernel(
        in_params, out_params, map_expr, reduce_expr, post_map_expr, identity, name, **kwargs
    )
