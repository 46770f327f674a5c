"""Moving the tables' arrays to the device and back, with their memory layout intact."""

import ctypes

import numpy as np

from tests.gpu.ways import import_cupy


def _span(array):
    """Returns the bytes from an array's lowest element to its highest, and where its first lies."""
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
    offset = -sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + array.itemsize
    memory = (ctypes.c_ubyte * size).from_address(array.ctypes.data - offset)
    return np.ctypeslib.as_array(memory), offset


class Mirror:
    """A host array's twin on the device: the same strides, and the same bytes in the gaps."""

    def __init__(self, host):
        cupy = import_cupy()
        self.host = host
        if host.size == 0:
            self.array = cupy.empty(host.shape, host.dtype)
            return
        span, offset = _span(host)
        self.span = cupy.asarray(span)
        first = self.span[offset : offset + host.itemsize].view(host.dtype)
        self.array = cupy.lib.stride_tricks.as_strided(first, host.shape, host.strides)

    def copy_back(self):
        """Repeats on the host whatever was written on the device, even between the elements."""
        if self.host.size:
            _span(self.host)[0][...] = self.span.get()


def to_gpu(array):
    return Mirror(array).array


def to_cpu(results):
    """Takes arrays by name, and fails if one of them is not on the device."""
    strays = [name for name, a in results.items() if not isinstance(a, import_cupy().ndarray)]
    assert not strays, f"not on the device: {strays}"
    return {name: array.get() for name, array in results.items()}
