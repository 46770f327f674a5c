"""The CUDA driver: a module is a shared library, and ``launcher.cpp`` runs its kernels."""

import ctypes
import functools

from tests.hostcuda import stats
from tests.hostcuda.cache import HERE, cached, gxx
from tests.hostcuda.runtime import returning

_names = {}  # of kernels, by their addresses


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


def _find(module, name):
    kernel = ctypes.CDLL(None, handle=module)[f"{name}_on_host"]
    address = ctypes.cast(kernel, ctypes.c_void_p).value
    _names[address] = name
    return address


def _launch(kernel, *args):
    *extents, _shared_bytes, _stream, arguments, _extra = args
    stats["launched"] += 1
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
