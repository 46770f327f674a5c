"""Where arrays live, and how they get from one device to another.

CuPy works on its *current* device, wherever the operands are. So code that computes on arrays
outside an op's ``forward`` and ``backward`` does so inside ``with on_device_of(array)``.
"""

from __future__ import annotations

import functools
import re
import sys
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from nnkit._base.arrays import Array, is_gpu_array
from nnkit._base.faults import raise_found

_NO_CONTEXT = nullcontext()
_LEAST_TO_OVERLAP = 1 << 19  # bytes
_NO_DEVICE = 100  # cudaErrorNoDevice
_OLDEST_CUPY = 14  # earlier ones do not compile C++17
_HOW_TO_INSTALL = (
    "If nvidia-smi shows CUDA 13 and `nvidia-smi --query-gpu=compute_cap --format=csv` at least "
    "7.5, run `pip install -U cupy-cuda13x`; otherwise `pip install -U cupy-cuda12x`. Add [ctk] "
    "after the name if the CUDA Toolkit is not installed. In a clone of nnkit, "
    '`pip install ".[cuda13]"` or `pip install ".[cuda12]"` does it.'
)


def import_cupy() -> ModuleType:
    """Returns CuPy, or raises a RuntimeError that says how to install it."""
    try:
        import cupy
    except ImportError as error:
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        fault = "is not installed" if is_missing else f"fails to import ({str(error).strip()})"
        raise RuntimeError(f"A GPU needs CuPy, which {fault}. {_HOW_TO_INSTALL}") from error
    if int(cupy.__version__.partition(".")[0]) < _OLDEST_CUPY:
        raise RuntimeError(
            f"A GPU needs CuPy {_OLDEST_CUPY} or later, and {cupy.__version__} cannot compile "
            f"nnkit's kernels. Uninstall it. {_HOW_TO_INSTALL}"
        )
    return cupy


def count_gpus() -> int:
    """Returns the number of GPUs, or raises a RuntimeError that says why there is none."""
    runtime = import_cupy().cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status != _NO_DEVICE:
            raise RuntimeError(
                f"CuPy is installed, but the NVIDIA driver is missing, too old or not working "
                f"({error}). Check that nvidia-smi runs, and shows a CUDA version no older than "
                f"that of CuPy's package. Start a container with --gpus all."
            ) from error
        count = 0
    if count == 0:
        raise RuntimeError(
            "CuPy and the NVIDIA driver are installed, but no GPU is visible. Check that "
            "nvidia-smi lists one, and that CUDA_VISIBLE_DEVICES does not hide it."
        )
    return count


def _usable(device: Any) -> GpuDevice:
    """Refuses a card that CuPy's build can drive, but not compile for."""
    capability = int(device.compute_capability)
    if capability < 75 and import_cupy().cuda.runtime.runtimeGetVersion() >= 13000:
        raise RuntimeError(
            f"GPU {device.id} has compute capability {capability / 10}, but CuPy is built for CUDA "
            f"13, which needs 7.5. Run `pip uninstall cupy-cuda13x`, and then "
            f'`pip install "cupy-cuda12x[ctk]"`, which works with a newer driver too.'
        )
    return GpuDevice(device)


class Device:
    """A place for arrays. ``nnkit.get_device`` returns one. Devices are equal if their names are.

    Attributes:
        name: ``"@numpy"``, or ``"@cupy:0"`` and so on.
        xp: The module of its arrays.
    """

    name: str

    @property
    def xp(self) -> Any:
        """The module of its arrays: ``numpy`` or ``cupy``."""
        raise NotImplementedError

    @property
    def supported_array_types(self) -> tuple[type, ...]:
        """The type of its arrays, in a tuple."""
        return (self.xp.ndarray,)

    def is_array_supported(self, array: Array) -> bool:
        """Tells whether ``array`` is on this device."""
        return isinstance(array, self.supported_array_types) and device_of(array) == self

    def send(self, arrays: Any) -> Any:
        """Returns an array, or a list or tuple of them, on this device.

        An array that is there already is not copied, and None stays None.
        """
        if not isinstance(arrays, list | tuple):
            return None if arrays is None else self.send_array(arrays)
        distinct = {id(array): array for array in arrays if array is not None}
        sent = {key: self.send_array(array) for key, array in distinct.items()}
        results = [sent.get(id(array)) for array in arrays]
        return results if isinstance(arrays, list) else tuple(results)

    def send_array(self, array: Array) -> Array:
        """``send`` for one array or number."""
        raise NotImplementedError

    def _send_batch(self, array: Array) -> Array:
        return self.send_array(array)

    def create_context(self) -> AbstractContextManager:
        """Returns a context in which ``xp`` makes its arrays on this device."""
        return _NO_CONTEXT

    def use(self) -> None:
        """Makes ``xp`` make its arrays on this device from now on, in this thread."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name


class CpuDevice(Device):
    """The host, whose arrays are NumPy's."""

    name = "@numpy"

    @staticmethod
    def from_array(array: Array) -> CpuDevice | None:
        """Returns the host for a NumPy array, and None for anything else."""
        return HOST if isinstance(array, np.ndarray) else None

    @property
    def xp(self) -> Any:
        return np

    def send_array(self, array: Array) -> Array:
        if not is_gpu_array(array):
            return _host_array(array)
        raise_found()
        return array.get()

    def __repr__(self) -> str:
        return "<CpuDevice (numpy)>"


class GpuDevice(Device):
    """One GPU, whose arrays are CuPy's.

    Args:
        device: A ``cupy.cuda.Device``.
    """

    def __init__(self, device: Any) -> None:
        if not is_cupy_device(device):
            raise TypeError(
                f"GpuDevice: needs a cupy.cuda.Device, got {device!r}. For a number, use "
                f"GpuDevice.from_device_id."
            )
        self._id, self.name = device.id, f"@cupy:{device.id}"

    @staticmethod
    def from_device_id(device_id: int) -> GpuDevice:
        """Returns the GPU with that number, or raises an error that says what is missing."""
        if not _is_integer(device_id):
            raise TypeError(f"A GPU's id must be an integer, got {device_id!r}.")
        count = count_gpus()
        if not 0 <= device_id < count:
            choices = "only GPU 0" if count == 1 else f"GPUs 0 to {count - 1}"
            raise ValueError(
                f"There is no GPU {device_id}: this process sees {choices}. `python -m nnkit "
                f"info` lists them; those that CUDA_VISIBLE_DEVICES names are numbered from 0."
            )
        return _usable(import_cupy().cuda.Device(int(device_id)))

    @staticmethod
    def from_array(array: Array) -> GpuDevice | None:
        """Returns the GPU of a CuPy array, and None for anything else."""
        return _gpu_numbered(array.device.id) if is_gpu_array(array) else None

    @property
    def xp(self) -> Any:
        return sys.modules.get("cupy") or import_cupy()

    @property
    def device(self) -> Any:
        """This GPU as a ``cupy.cuda.Device``."""
        return self.xp.cuda.Device(self._id)

    def send_array(self, array: Array) -> Array:
        if is_gpu_array(array) and array.device.id == self._id:
            return array
        with self.device:
            if is_gpu_array(array):
                return array.copy()  # CuPy copies to the current device
            array = _host_array(array)
            return self.xp.asarray(np.asarray(array, array.dtype.newbyteorder("="), order="C"))

    def _is_current(self) -> bool:
        return self._id == sys.modules["cupy"].cuda.runtime.getDevice()

    def _send_batch(self, array: Array) -> Array:
        """A large one is copied on a stream of its own, while the last step is still running."""
        if is_gpu_array(array) or array.nbytes < _LEAST_TO_OVERLAP:
            return self.send_array(array)
        with self.device:
            current, uploads = self.xp.cuda.get_current_stream(), _uploads_to(self._id)
            with uploads.lock:
                uploads.held = [pair for pair in uploads.held if not pair[0].done]
                with uploads.stream:
                    staged = self.send_array(array)  # CuPy passes it through pinned memory
                current.wait_event(uploads.stream.record())
                # The pool reuses a block in the order of its own stream, so each has its own.
                batch = staged.copy()
                uploads.held.append((current.record(), staged))
        return batch

    def create_context(self) -> AbstractContextManager:
        return self.device

    def use(self) -> None:
        self.device.use()

    def __repr__(self) -> str:
        return f"<GpuDevice (cupy):{self._id}>"


HOST = CpuDevice()


@functools.cache
def _uploads_to(device_id: int) -> SimpleNamespace:
    """The stream for batches, and the arrays that it has filled, each until its event is done."""
    stream = import_cupy().cuda.Stream(non_blocking=True)
    return SimpleNamespace(stream=stream, held=[], lock=threading.Lock())


@functools.cache
def _gpu_numbered(device_id: int) -> GpuDevice:
    return GpuDevice(import_cupy().cuda.Device(device_id))


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_gpu_array(value)


def is_numeric_array(value: Any) -> bool:
    """Tells whether ``value`` is an array that any device can hold, unlike one of strings."""
    return is_array(value) and value.dtype.kind in "biufc"


def _is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def is_cupy_device(value: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.cuda.Device)


def _host_array(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, int | float | complex | np.generic):
        return np.asarray(value)
    fix = "Pass its .array, or use F.copy" if hasattr(value, "array") else "Use np.asarray first"
    raise TypeError(
        f"Only an array or a number can be sent to a device, got {type(value).__name__}. {fix}."
    )


def get_device(device_spec: Any) -> Device:
    """Returns the device that ``device_spec`` names.

    Args:
        device_spec: ``"@numpy"`` or a negative number for the host; ``"@cupy:N"``, the number N
            or a ``cupy.cuda.Device`` for a GPU; or a ``Device``. A number may be a string.

    >>> nnkit.get_device("-1").name
    '@numpy'
    """
    if isinstance(device_spec, Device):
        return device_spec
    if is_cupy_device(device_spec):
        return GpuDevice.from_device_id(device_spec.id)
    if _is_integer(device_spec):
        return HOST if device_spec < 0 else GpuDevice.from_device_id(device_spec)
    if isinstance(device_spec, str):
        if device_spec == HOST.name:
            return HOST
        if match := re.fullmatch(r"@cupy:([0-9]+)|(-?[0-9]+)", device_spec):
            return get_device(int(match[1] or match[2]))
    raise (ValueError if isinstance(device_spec, str) else TypeError)(
        f'get_device: {device_spec!r} names no device. Use -1 or "@numpy" for the CPU, and 0 or '
        f'"@cupy:0" for the first GPU.'
    )


def get_gpu(op: str, device_spec: Any) -> Device:
    """``get_device`` where only a GPU will do. None is the current one."""
    if device_spec is None:
        count_gpus()
        return _usable(import_cupy().cuda.Device())
    device = get_device(device_spec)
    if device == HOST:
        raise ValueError(
            f"{op}: {device_spec!r} is the CPU, but needs to be a GPU. Use to_device or "
            f"nnkit.get_device(device).send, which take either."
        )
    return device


def using_device(device_spec: Any) -> AbstractContextManager:
    """Returns a context in which CuPy makes new arrays on that GPU. For the CPU it does nothing.

    Functions, links and optimizers need no such context: they run where their arrays are.
    """
    return get_device(device_spec).create_context()


def device_of(array: Array) -> Device:
    """Returns the GPU of a CuPy array, and the host for anything else."""
    if type(array) is np.ndarray or not is_gpu_array(array):
        return HOST
    return _gpu_numbered(array.device.id)


def on_device_of(array: Array) -> AbstractContextManager:
    """Returns a context in which the device of ``array`` is the current one."""
    return array.device if type(array) is not np.ndarray and is_gpu_array(array) else _NO_CONTEXT


def is_on_current_gpu(array: Array) -> bool:
    return array.device.id == sys.modules["cupy"].cuda.runtime.getDevice()


def current_gpu_of(arrays: Sequence[Array]) -> Device | None:
    """Returns the current GPU if all the arrays are on it, as they usually are."""
    cupy = sys.modules.get("cupy")
    if cupy is None or type(arrays[0]) is not cupy.ndarray:
        return None
    current = cupy.cuda.runtime.getDevice()
    for array in arrays:
        if type(array) is not cupy.ndarray or array.data.device_id != current:
            return None
    return _gpu_numbered(current)


def copy_of(array: Array, device: Device | None = None) -> Array:
    """Returns a C-contiguous copy of ``array`` on ``device``, by default its own."""
    if device is not None and device != device_of(array):
        return device.send_array(array)
    with on_device_of(array):
        return array.copy()


def copyto(dst: Array, src: Any) -> None:
    """Does ``dst[...] = src``, whichever devices the two are on.

    >>> dst = np.zeros(2)
    >>> nnkit.backend.copyto(dst, np.ones(1))
    >>> dst
    array([1., 1.])
    """
    if isinstance(dst, np.ndarray):
        dst[...] = HOST.send_array(src) if is_gpu_array(src) else src
    elif is_gpu_array(dst):
        # Rounding on the host gives every device the same bits.
        values = device_of(dst).send_array(src if is_gpu_array(src) else np.asarray(src, dst.dtype))
        with dst.device:
            dst[...] = values
    else:
        raise TypeError(f"copyto: dst must be a NumPy or CuPy array, got {type(dst).__name__}.")
