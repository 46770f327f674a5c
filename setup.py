"""Builds the Cython kernels, and the vector code under them once per instruction set."""

import os
import platform
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

EXT = Path("nnkit/_ext")
SIMD = EXT / "simd"
HEADERS = sorted(map(str, SIMD.glob("*.h")))
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")  # free-threaded Pythons lack it

# Fused multiply-adds are written out, so that a result never depends on the optimizer's mood.
COMMON_FLAGS = ["-O2", "-g0", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno"]
VECTOR_FLAGS = ["-std=c++17", "-fno-exceptions", "-fno-rtti", "-Wall", "-Wextra", "-Wno-psabi"]
AVX2 = ["-mavx2", "-mfma"]
X86_FLAGS = {"avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"]}


def targets_x86() -> bool:
    target = sysconfig.get_platform()
    return "x86_64" in (platform.machine() if "universal" in target else target)


class BuildWithInstructionSets(build_ext):
    """Compiles each ``isa_*.cpp`` stub with its own flags and links them into ``runtime``."""

    def build_extensions(self) -> None:
        runtime = next(e for e in self.extensions if e.name.endswith(".runtime"))
        flags = {"base": [], **(X86_FLAGS if targets_x86() else {})}
        if targets_x86() and (self.editable_mode or os.environ.get("NNKIT_BUILD_WIDE")):
            flags["wide"] = AVX2
            runtime.define_macros.append(("NNKIT_WITH_WIDE", "1"))
        self.parallel = self.parallel or os.cpu_count()
        with ThreadPoolExecutor(self.parallel) as pool:
            objects = list(pool.map(self.compile_stub, flags, flags.values()))
        runtime.extra_objects += objects
        runtime.depends = [*runtime.depends, *objects]
        super().build_extensions()

    def compile_stub(self, name: str, flags: list[str]) -> str:
        source = str(SIMD / f"isa_{name}.cpp")
        (target,) = self.compiler.object_filenames([source], output_dir=self.build_temp)
        if self.force or newer_group([source, *HEADERS], target):
            arguments = COMMON_FLAGS + VECTOR_FLAGS + flags
            self.compiler.compile([source], self.build_temp, extra_postargs=arguments)
        return target


def extension(pyx: Path) -> Extension:
    in_c = [str(SIMD / "pool.c"), str(SIMD / "detect.c")] if pyx.stem == "runtime" else []
    return Extension(
        f"nnkit._ext.{pyx.stem}",
        [str(pyx), *in_c],
        include_dirs=[str(SIMD)],
        depends=[str(SIMD / "simd.h"), str(SIMD / "pool.h")],
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
        py_limited_api=STABLE_ABI,
        extra_compile_args=COMMON_FLAGS,
        libraries=["m", "pthread"] if in_c else [],
    )


def cythonized() -> list[Extension]:
    return cythonize(
        [extension(pyx) for pyx in sorted(EXT.glob("*.pyx"))],
        build_dir="build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": False,
            "wraparound": False,
            "cdivision": True,
            "auto_pickle": False,
            "binding": False,
            "freethreading_compatible": True,
        },
    )


if __name__ == "__main__":  # checks/native.py imports the flags and sources
    if "universal" in sysconfig.get_platform():  # one file cannot take both architectures' flags
        os.environ.setdefault("ARCHFLAGS", f"-arch {platform.machine()}")
    setup(
        ext_modules=cythonized(),
        cmdclass={"build_ext": BuildWithInstructionSets},
        options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {},
    )
