"""Back ends that nnkit lacks, whose classes exist to be compared with, and CuPy's helpers."""

import functools
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from nnkit._base import devices
from nnkit._base.arrays import is_gpu_array
from nnkit.compat._deprecation import deprecated
from nnkit.compat._members import add, method_of
from nnkit.compat._registry import provides
from nnkit.core import Variable, cuda


def _lacking(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"{what} is not available. Use the device '@numpy' or '@cupy:0'.")

    return refuse


_no_chainerx, _no_ideep = _lacking("ChainerX"), _lacking("iDeep")


@provides("backend.ChainerxDevice", "backends._chainerx.ChainerxDevice")
class ChainerxDevice(devices.Device):
    __init__ = _no_chainerx
    from_array = staticmethod(lambda array: None)
    from_fallback_device = staticmethod(_no_chainerx)


@provides("backend.Intel64Device", "backends.intel64.Intel64Device")
class Intel64Device(devices.Device):
    __init__ = _no_ideep
    from_array = staticmethod(lambda array: None)


@provides("backends.intel64.mdarray")
class mdarray:
    __init__ = _no_ideep


def _no_chx_array(self: Variable) -> NoReturn:
    raise ValueError("chx_array: this variable has no ChainerX array. Use .array.")


OTHER_BACK_ENDS = {"to_chx": _no_chainerx, "to_intel64": _no_ideep}
add(Variable, **OTHER_BACK_ENDS, from_chx=lambda self: None, chx_array=property(_no_chx_array))


def _array_types() -> tuple[type, ...]:
    return (np.ndarray, cuda.ndarray) if "cupy" in sys.modules else (np.ndarray,)


def _are_compatible(arrays: Any) -> bool:
    present = [x for x in arrays if x is not None]
    return all(map(is_gpu_array, present)) or all(isinstance(x, np.ndarray) for x in present)


@provides("get_device", "backend.get_device")
def get_device(device_spec: Any) -> devices.Device:
    """``nnkit.get_device``, which also knows the names of the missing back ends."""
    if isinstance(device_spec, str):
        if device_spec == "@intel64":
            _no_ideep()
        if not device_spec.startswith("@") and not device_spec.lstrip("-").isdigit():
            _no_chainerx()
    return devices.get_device(device_spec)


@method_of(devices.Device)
def __enter__(self: devices.Device) -> NoReturn:
    raise RuntimeError("A device is no context. Write `with chainer.using_device(device):`.")


add(devices.Device, __exit__=lambda self, *exception: None)
add(
    cuda.DummyDeviceType,
    __eq__=lambda self, other: isinstance(other, cuda.DummyDeviceType),
    __hash__=lambda self: -2,
)


@provides("backend.copyto")
def copyto(dst: Any, src: Any) -> None:
    if src is None:  # which NumPy would write as NaN
        raise TypeError("copyto: src must be a NumPy or CuPy array, got None.")
    devices.copyto(dst, src)


class _InCupy(type):
    """The type of a class that stands for its namesake in ``cupy.cuda``, imported at first use."""

    def _real(cls) -> Any:
        cuda.check_cuda_available()
        return getattr(cuda.cupy.cuda, cls.__name__)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls._real()(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        module = sys.modules.get("cupy.cuda")
        return module is not None and isinstance(value, getattr(module, cls.__name__))

    def __getattr__(cls, name: str) -> Any:
        if name != "null":
            raise AttributeError(name)
        return cls._real().null


@provides("cuda.fuse")
def fuse(*args: Any, **options: Any) -> Any:
    """``cupy.fuse`` for calls on a GPU, and the plain function for others."""
    if not args:
        return functools.partial(fuse, **options)
    function = args[0]
    fused = functools.cache(lambda: cuda.cupy.fuse(**options)(function))

    @functools.wraps(function)
    def call(*operands: Any, **kwargs: Any) -> Any:
        return (fused() if any(map(is_gpu_array, operands)) else function)(*operands, **kwargs)

    return call


@provides("cuda.raw")
@cuda.memoize()
def raw(code: str, name: str, *args: Any, **kwargs: Any) -> Any:
    cuda.check_cuda_available()
    return cuda.cupy.RawKernel(code, name, *args, **kwargs)


@provides("cuda.clear_memo")
def clear_memo() -> None:
    if "cupy" in sys.modules:
        cuda.cupy.clear_memo()


_NAMES: dict[str, Any] = {
    "backend.from_chx backends._chainerx.from_chx": lambda array: array,
    "backend.to_chx backends._chainerx.to_chx": _no_chainerx,
    "backends.intel64.check_ideep_available": _no_ideep,
    "backends.intel64.inputs_all_ready": lambda inputs, supported_ndim=(2, 4): False,
    "backends.intel64.is_ideep_available": lambda: False,
    "backends.intel64.should_use_ideep": lambda level: False,
    "cuda.Event": _InCupy("Event", (), {}),
    "cuda.Stream": _InCupy("Stream", (), {}),
    "cuda.get_device": deprecated("get_device_from_id or _from_array")(cuda.get_device),
    "get_array_types": _array_types,
    "get_cpu_array_types": lambda: (np.ndarray,),
    "is_arrays_compatible": _are_compatible,
    "should_use_cudnn_tensor_core cuda.should_use_cudnn_tensor_core": lambda dtype: False,
    "warnings.PerformanceWarning": type("PerformanceWarning", (RuntimeWarning,), {}),
}
for _paths, _value in _NAMES.items():
    provides(*_paths.split())(_value)
