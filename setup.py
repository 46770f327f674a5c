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
HEADERS = sorted(map(str, SIMD.glob("*.h")))  # those that all vector code may include
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")  # free-threaded Pythons lack it

# Fused multiply-adds are written out, so that a result never depends on the optimizer's mood.
COMMON_FLAGS = ["-O2", "-g0", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno"]
VECTOR_FLAGS = ["-std=c++17", "-fno-exceptions", "-fno-rtti", "-Wall", "-Wextra", "-Wno-psabi"]
AVX2 = ["-mavx2", "-mfma", "-mbmi"]
X86_FLAGS = {"avx2": AVX2, "avx512": [*AVX2, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"]}


def targets_x86() -> bool:
    target = sysconfig.get_platform()
    return "x86_64" in (platform.machine() if "universal" in target else target)


def family_headers(extension: Extension) -> list[str]:
    """A driver may have vector code of its own, in the folder of its name: see simd/family.h."""
    return sorted(map(str, SIMD.glob(f"{extension.name.rpartition('.')[2]}/*.h")))


def stub_flags(extension: Extension) -> list[str] | None:
    """Returns the flags of the ``isa_*.cpp`` stubs for an extension, or None if it links none."""
    if headers := family_headers(extension):
        return [
            *COMMON_FLAGS,
            *VECTOR_FLAGS,
            "-DFAMILY",
            f"-I{Path(headers[0]).parent}",
            f"-I{SIMD}",
        ]
    return COMMON_FLAGS + VECTOR_FLAGS if extension.name.endswith(".runtime") else None


class BuildWithInstructionSets(build_ext):
    """Compiles each ``isa_*.cpp`` stub with its own flags, for ``runtime`` and for each family."""

    def build_extensions(self) -> None:
        self.isas = {"base": [], **(X86_FLAGS if targets_x86() else {})}
        if targets_x86() and (self.editable_mode or os.environ.get("NNKIT_BUILD_WIDE")):
            self.isas["wide"] = AVX2
        jobs = [(each, isa) for each in self.extensions if stub_flags(each) for isa in self.isas]
        self.parallel = self.parallel or os.cpu_count()
        with ThreadPoolExecutor(self.parallel) as pool:
            objects = list(pool.map(self.compile_stub, *zip(*jobs)))
        for (extension, isa), path in zip(jobs, objects):
            extension.extra_objects = [*extension.extra_objects, path]
            extension.depends = [*extension.depends, path]
            if isa == "wide":
                extension.define_macros = [*extension.define_macros, ("NNKIT_WITH_WIDE", "1")]
        super().build_extensions()

    def compile_stub(self, extension: Extension, isa: str) -> str:
        source, folder = str(SIMD / f"isa_{isa}.cpp"), os.path.join(self.build_temp, extension.name)
        (target,) = self.compiler.object_filenames([source], output_dir=folder)
        if self.force or newer_group([source, *HEADERS, *family_headers(extension)], target):
            flags = [*(stub_flags(extension) or []), *self.isas[isa]]
            self.compiler.compile([source], folder, extra_postargs=flags)
        return target


def extension(pyx: Path) -> Extension:
    in_c = [str(source) for source in sorted(SIMD.glob("*.c"))] if pyx.stem == "runtime" else []
    return Extension(
        f"nnkit._ext.{pyx.stem}",
        [str(pyx), *in_c],
        include_dirs=[str(SIMD)],
        depends=[str(SIMD / "simd.h"), str(SIMD / "pool.h")],
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
        py_limited_api=STABLE_ABI,
        extra_compile_args=COMMON_FLAGS,
        libraries=["m", "pthread"] if in_c else ["m"],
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
