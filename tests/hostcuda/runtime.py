"""The CUDA runtime: two devices whose memory is the host's, and copies that are counted."""

import bisect
import ctypes
import itertools
import threading

import numpy as np

from tests import hostcuda
from tests.hostcuda import stats

DEVICE_COUNT = 2
ALIGNMENT = 256
COMPUTE_CAPABILITY = {75: 9, 76: 0}  # by the numbers of the major and minor attributes
INVALID_DEVICE = 101


class _Current(threading.local):
    device = 0


class _Memory:
    """The live allocations. Each belongs to a device, or to None if it is pinned host memory."""

    def __init__(self):
        self.starts = []
        self.blocks = {}

    def allocate(self, size, device):
        if hostcuda.only_counts:
            block = np.zeros(size + 2 * ALIGNMENT, np.uint8)  # whose pages are never touched
        else:
            block = np.full(size + 2 * ALIGNMENT, 0xFF, np.uint8)  # NaN in every float dtype
        start = -(-block.ctypes.data // ALIGNMENT) * ALIGNMENT
        self.blocks[start] = block, size, device
        bisect.insort(self.starts, start)
        return start

    def free(self, start):
        if start in self.blocks:
            self.starts.remove(start)
            del self.blocks[start]

    def device_of(self, pointer, size):
        """The device that holds ``size`` bytes at ``pointer``, or None for the host."""
        start = self.starts[bisect.bisect(self.starts, pointer) - 1] if self.starts else 0
        _, length, device = self.blocks.get(start, (None, 0, None))
        if not start <= pointer < start + length:
            return None
        if pointer + size > start + length:
            raise IndexError(f"{size} bytes at offset {pointer - start} of a block of {length}")
        return device


current = _Current()
memory = _Memory()
_streams = itertools.count(16)


def _set_device(device):
    from cupy_backends.cuda.api.runtime import CUDARuntimeError

    if not 0 <= device < DEVICE_COUNT:
        raise CUDARuntimeError(INVALID_DEVICE)
    current.device = device


def _copy(target, source, size, *_):
    to, of = memory.device_of(target, size), memory.device_of(source, size)
    kind = "h2d" if of is None else "d2h" if to is None else "d2d" if to == of else "peer"
    stats.update({kind: 1, f"{kind}_bytes": size})
    ctypes.memmove(target, source, size)


def _copy_to_peer(target, target_device, source, source_device, size, *_):
    _copy(target, source, size)


def _fill(pointer, byte, size, *_):
    ctypes.memset(pointer, byte, size)


def _synchronize(*_):
    stats["synchronized"] += 1


def returning(value):
    return lambda *_: value


ENTRY_POINTS = {
    "_ensure_context": returning(None),
    "driverGetVersion": returning(13000),
    "getDeviceCount": returning(DEVICE_COUNT),
    "getDevice": lambda: current.device,
    "setDevice": _set_device,
    "deviceGetAttribute": lambda attribute, device: COMPUTE_CAPABILITY[attribute],
    "getDeviceProperties": returning({"name": b"hostcuda", "warpSize": 32}),
    # Without peer access, CuPy refuses to give a kernel the memory of another device.
    "deviceCanAccessPeer": returning(0),
    "malloc": lambda size: memory.allocate(size, current.device),
    "hostAlloc": lambda size, flags: memory.allocate(size, None),
    "free": memory.free,
    "freeHost": memory.free,
    "pointerGetMemoryType": returning(0),
    "memcpy": _copy,
    "memcpyAsync": _copy,
    "memcpyPeer": _copy_to_peer,
    "memcpyPeerAsync": _copy_to_peer,
    "memset": _fill,
    "memsetAsync": _fill,
    # All work is done by the time that its call returns, so there is nothing to wait for.
    "deviceSynchronize": _synchronize,
    "streamSynchronize": _synchronize,
    "eventSynchronize": _synchronize,
    "streamCreateWithPriority": lambda flags, priority: next(_streams),
    "streamDestroy": returning(None),
    "streamIsCapturing": returning(0),
    "streamWaitEvent": returning(None),
    "eventCreateWithFlags": returning(1),
    "eventRecord": returning(None),
    "eventQuery": returning(0),
    "eventDestroy": returning(None),
}
