"""Compiles each kernel twice: NVRTC must accept it, and g++ makes the code that runs.

CuPy writes a kernel for each mix of op, dtypes, ranks and contiguity, so there are thousands. Most
of the time for one would go to the headers that they share, which both compilers precompile.
"""

import atexit
import functools
import re
import shutil
import tempfile
from pathlib import Path

from tests.hostcuda import launcher, stats
from tests.hostcuda.cache import HERE, cached, digest, gxx

PRECOMPILED = re.compile(r'#include [<"]cupy/(carray|atomics|complex|math_constants)\.(cu)?h[>"]')
GXX_FLAGS = (
    "-Og",  # quicker to compile than -O0, which keeps every unused function of cuda_fp16.h
    "-fno-strict-aliasing",
    # Generate no code for the functions of CuPy's headers that a kernel does not call.
    "-fwhole-program",
    # Then a kernel needs only the C library, and finds it in the process: nothing to link.
    "-fno-exceptions",
    "-fno-asynchronous-unwind-tables",
    "-fno-threadsafe-statics",
    "-nostdlib",
)


def compile_module(source, options=(), **_):
    """Stands in for ``cupy.cuda.compiler._compile_module_with_cache``."""
    from cupy.cuda.function import Module

    def build(path):
        stats["compiled"] += 1
        _check_with_nvrtc(source, options)
        _compile_for_host(source, path)

    # Include paths are left out, so that the cache serves every clone.
    key = digest(source, [option for option in options if not option.startswith("-I")])
    module = Module()
    module.load(bytes(cached(f"{key}.so", build)))
    launcher.sources[module.ptr] = source
    return module


@functools.cache
def _nvrtc_headers():
    """NVRTC's precompiled headers serve only the process that made them."""
    directory = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return directory


def _check_with_nvrtc(source, options):
    from cupy.cuda.compiler import _NVRTCProgram

    usual = "-ftz=true", "--device-as-default-execution-space", "-arch=sm_90"
    precompiled = "--pch", f"--pch-dir={_nvrtc_headers()}"
    _NVRTCProgram(source, "kernel.cu", method="cubin").compile((*options, *usual, *precompiled))


@functools.cache
def _cupy_headers():
    import cupy

    return Path(cupy.__file__).parent / "_core" / "include"


@functools.cache
def _flags():
    from cuda.pathfinder import find_nvidia_header_directory

    cccl = _cupy_headers() / "cupy" / "_cccl"
    paths = HERE, _cupy_headers(), cccl / "thrust", cccl / "libcudacxx"
    includes = [f"-I{path}" for path in (*paths, find_nvidia_header_directory("cudart"))]
    return *GXX_FLAGS, *includes


def _replace_once(text, old, new):
    assert text.count(old) == 1, f"CuPy's header has changed: {old}"
    return text.replace(old, new)


def _header(name):
    return PRECOMPILED.sub("", (_cupy_headers() / "cupy" / name).read_text())


def _checked_arrays():
    """CuPy's array class, made to check each index and report each element it may write."""
    text = _header("carray.cuh")
    flat = "const T& operator[](ptrdiff_t idx) const {"
    text = _replace_once(text, flat, flat + "hostcuda_check_index(idx, size_);")
    by_axis = "const T& operator[](const Int (&idx)[ndim]) const {"
    check = "for (int d = 0; d < ndim; d++) hostcuda_check_index(idx[d], shape_[d]);"
    text = _replace_once(text, by_axis, by_axis + check)
    writable = "const_cast<T&>(const_cast<const CArray&>(*this)[i])"
    return _replace_once(text, writable, f"hostcuda_watched({writable})")


@functools.cache
def _prelude():
    parts = ['#include "device.h"', "#include <cupy/complex.cuh>", _checked_arrays()]
    text = "\n".join([*parts, _header("atomics.cuh"), _header("math_constants.h")])
    path = cached("prelude.h.gch", lambda path: gxx(text, path, *_flags(), "-x", "c++-header"))
    return path.with_suffix("")


def _compile_for_host(source, path):
    text = PRECOMPILED.sub("", source)
    # Shared memory that the launch sizes gets the most that a block can have.
    text = re.sub(r"extern (__shared__ ([\w ]+) \w+)\[\]", r"\1[49152 / sizeof(\2)]", text)
    text = text.replace('#include "cupy/float16.cuh"', _header("float16.cuh"), 1)
    # CuPy's masked assignment may bind a reference to v[-1], but then never reads it.
    text = text.replace("&in1 = v[mask_scanned - 1]", "&in1 = v[mask ? mask_scanned - 1 : 0]")
    for name in re.findall(r"__global__\s+void\s+(?:__launch_bounds__\(\d+\)\s+)?(\w+)", source):
        text += f"\nHOSTCUDA_EXPORT({name})"
    gxx(text, path, *_flags(), "-include", _prelude(), "-shared")
