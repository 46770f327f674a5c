"""Runs the pool under ThreadSanitizer, and the kernels' tests under AddressSanitizer and UBSan.

Needs Linux, and Clang with its sanitizer runtimes. Arguments go to pytest: ``--shard 0/4`` runs
a quarter of the property tests, and ``-k large`` the fixed large cases, which are slow here.
"""

import platform
import subprocess
import sys
from pathlib import Path

import setup
from checks.native import Build, run

BUILD = Build(
    "sanitize",
    "clang",
    "clang++",
    [
        "-O0",
        "-gline-tables-only",
        "-fsanitize=address,undefined",
        "-fno-sanitize=vptr,function",  # these need run-time types, which the kernels go without
        "-fno-sanitize-recover=all",
        "-DNNKIT_EXACT_BLOCKS=1",
        # Unrolled and inlined code makes the same accesses, and takes minutes to instrument.
        "-Dalways_inline=",
        "-D_Pragma(text)=",
        "-Wno-builtin-macro-redefined",
    ],
)


def check_pool() -> None:
    BUILD.folder.mkdir(parents=True, exist_ok=True)
    program = BUILD.folder / "stress_pool"
    sources = "checks/stress_pool.c", setup.SIMD / "pool.c"
    flags = "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-fsanitize=thread", f"-I{setup.SIMD}"
    run("clang", *flags, *sources, "-o", program)
    run(program)


def check_kernels(arguments: list[str]) -> None:
    if "avx512dq" not in Path("/proc/cpuinfo").read_text():
        BUILD.isas.pop("avx512", None)  # slow to compile, and "wide" has its shapes
    BUILD.make()
    library = f"libclang_rt.asan-{platform.machine()}.so"
    BUILD.test(
        [sys.executable],
        # A report goes to file descriptor 2 as the process dies, so pytest must not hold that.
        ["tests/kernels", "--capture=sys", "-k", "test_matches_reference", *arguments],
        LD_PRELOAD=run("clang", f"-print-file-name={library}", stdout=subprocess.PIPE).strip(),
        # Python frees little at exit, and some tests ask for more memory than there is.
        ASAN_OPTIONS="detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2",
        UBSAN_OPTIONS="print_stacktrace=1",
    )


if __name__ == "__main__":
    check_pool()
    check_kernels(sys.argv[1:])
