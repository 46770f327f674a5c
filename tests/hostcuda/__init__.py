"""Runs the real CuPy with no GPU, on two pretend devices whose memory is the host's.

CuPy's arrays, checks and code generator stay as they are. What lies beneath them is replaced:

- ``runtime.py``: the CUDA runtime, that is, devices, memory and copies
- ``cublas.py``: matrix products
- ``compiler.py``: each kernel is compiled by NVRTC, to check it, and by g++, to run it
- ``launcher.py`` and ``launcher.cpp``: the threads of a launch, taking turns on one core

Call ``install()`` before CuPy is imported. ``tests/gpu/test_hostcuda.py`` shows the faults that
this catches. It cannot run ``cupy.random`` or sorting, which come as compiled device code, so NumPy
stands in for ``cupy.argsort``. It says nothing of speed, the real cuBLAS, TF32, CUB, streams, the
memory pool, flushed denormals or accesses through plain pointers.
"""

import collections
import ctypes
import functools
import importlib.metadata
import os
import platform
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy as np

# The harness leans on CuPy's private internals. pyproject.toml pins the same version.
CUPY_VERSION = "14.2.0"
PACKAGES = ("cupy-cuda13x", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "nvidia-cuda-crt")

# Copies ("h2d", "d2h", "d2d", "peer"), their sizes ("h2d_bytes" and so on), cuBLAS's "products",
# and the number of times that something was "launched", "synchronized" or "compiled".
# "read_bytes" and "written_bytes" cover products, and the arrays of CuPy's generated kernels.
stats = collections.Counter()
launches = collections.Counter()  # by the kernel's name
only_counts = False  # whether kernels and products are left out, so that large steps can be counted


def obstacle():
    """Returns why the harness cannot run here, or None if it can."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "running kernels on the host needs Linux on x86-64"
    try:
        versions = [importlib.metadata.version(package) for package in PACKAGES]
    except importlib.metadata.PackageNotFoundError as error:
        return f"{error.name} is not installed (`make test-gpu` installs it)"
    if versions[0] != CUPY_VERSION:
        return f"running kernels on the host needs CuPy {CUPY_VERSION}, not {versions[0]}"
    if not shutil.which("g++"):
        return "running kernels on the host needs g++"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "running kernels on the host needs Python's headers"
    return None


def _argsort(keys, kind):
    """Sorts in the pretend device's own memory, so that no copy is counted."""
    import cupy

    def on_host(array):
        memory = (ctypes.c_char * array.nbytes).from_address(array.data.ptr)
        return np.frombuffer(memory, array.dtype).reshape(array.shape)

    keys = cupy.ascontiguousarray(keys)
    order = cupy.empty(keys.shape, np.int64)
    on_host(order)[...] = np.argsort(on_host(keys), kind=kind)
    return order


@functools.cache
def install():
    """Puts the harness beneath CuPy, for the life of the process."""
    if reason := obstacle():
        raise RuntimeError(reason)
    if "cupy" in sys.modules:
        raise RuntimeError("hostcuda.install() must be called before CuPy is imported")
    os.environ["CUPY_ACCELERATORS"] = ""  # CUB comes as compiled device code

    from tests.hostcuda import compiler, cublas, entry_points, launcher, runtime

    entry_points.replace({"runtime": runtime.ENTRY_POINTS, "driver": launcher.ENTRY_POINTS})
    cublas.install()

    import cupy

    cupy.cuda.compiler._compile_module_with_cache = compiler.compile_module
    cupy.argsort = _argsort
    cupy.cuda.set_allocator(None)  # with no pool, every allocation is fresh and full of NaN
