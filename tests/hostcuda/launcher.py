"""The CUDA driver: a module is a shared library, and ``launcher.cpp`` runs its kernels."""

import ctypes
import functools
import math
import re

from tests import hostcuda
from tests.hostcuda import launches, stats
from tests.hostcuda.cache import HERE, cached, gxx
from tests.hostcuda.runtime import returning

sources = {}  # of modules, by their handles
_names, _arrays = {}, {}  # of kernels, by their addresses
_ITEM_SIZES = {"bool": 1, "char": 1, "float16": 2, "short": 2, "double": 8, "long": 8}


@functools.cache
def _launcher():
    source, flags = (HERE / "launcher.cpp").read_text(), ("-shared", "-O2", f"-I{HERE}")
    path = cached("launcher.so", lambda path: gxx(source, path, *flags))
    # Global, since kernels link to it as they load. PyDLL keeps the GIL: one launch at a time.
    library = ctypes.PyDLL(str(path), ctypes.RTLD_GLOBAL)
    library.hostcuda_launch.restype = ctypes.c_char_p
    return library


def _load(path):
    _launcher()
    return ctypes.CDLL(path.decode())._handle


def _array_parameters(source, name):
    """Returns the place, item size and rank of each of CuPy's arrays, and whether it is read."""
    signature = re.search(rf"\b{name}\s*\(([^)]*)\)", source)[1]
    found = []
    for place, parameter in enumerate(re.split(r",(?![^<]*>)", signature)):
        if match := re.search(r"CArray<([^,]+), (\d+)", parameter):
            size = _ITEM_SIZES.get(match[1].split()[-1], 4)
            found.append((place, size, int(match[2]), "const" in parameter))
    return found


def _count_bytes(kernel, arguments):
    for place, size, rank, is_read in _arrays[kernel]:
        address = ctypes.c_size_t.from_address(arguments + 8 * place).value
        _, _, *axes = (ctypes.c_int64 * (2 + 2 * rank)).from_address(address)
        distinct = math.prod(length for length, stride in zip(axes, axes[rank:]) if stride)
        stats["read_bytes" if is_read else "written_bytes"] += size * distinct


def _find(module, name):
    kernel = ctypes.CDLL(None, handle=module)[f"{name}_on_host"]
    address = ctypes.cast(kernel, ctypes.c_void_p).value
    _names[address], _arrays[address] = name, _array_parameters(sources[module], name)
    return address


def _launch(kernel, *args):
    *extents, _shared_bytes, _stream, arguments, _extra = args
    stats["launched"] += 1
    launches[_names[kernel]] += 1
    _count_bytes(kernel, arguments)
    if hostcuda.only_counts:
        return
    fault = _launcher().hostcuda_launch(
        ctypes.c_void_p(kernel), (ctypes.c_uint * 6)(*extents), ctypes.c_void_p(arguments)
    )
    if fault:
        raise IndexError(f"{_names[kernel]}: {fault.decode()}")


ENTRY_POINTS = {
    "moduleLoadData": _load,
    "moduleUnload": returning(None),
    "moduleGetFunction": _find,
    "launchKernel": _launch,
}
