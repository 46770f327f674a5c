"""Cross-compiles the extensions for aarch64, and runs the kernels' property tests under QEMU.

Needs Debian with g++-aarch64-linux-gnu and qemu-user. It unpacks Debian's arm64 Python into
build/arm, and installs nothing on the system. Arguments go to pytest, as in ``--shard 0/4``.
"""

import re
import subprocess
import sys
from pathlib import Path

from checks.native import Build, run

TOOLS = "aarch64-linux-gnu"
ROOT = Path("build/arm/root").resolve()
SITE = ROOT / "site"


def unpack_python() -> None:
    state = ROOT.parent / "apt"
    for folder in "lists", "archives":
        (state / folder / "partial").mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures::": "arm64",
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Debug::NoLocking": 1,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    run(*apt, "update")
    packages = "python3", "libpython3-dev", "libstdc++6"
    run(*apt, "install", "--download-only", "--no-install-recommends", *packages)
    for package in state.glob("archives/*.deb"):
        run("dpkg", "--extract", package, ROOT)


def install_packages(version: str) -> None:
    target = "--target", SITE, "--python-version", version, "--only-binary=:all:"
    platforms = "--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64"
    packages = "numpy", "tqdm", "pytest", "hypothesis"
    run(sys.executable, "-m", "pip", "install", "--quiet", *target, *platforms, *packages)


def check_tile(library: Path) -> None:
    """The float32 tile of 6 rows by 4 vectors must hold a NEON multiply-add for each sum."""
    text = run(f"{TOOLS}-objdump", "--disassemble", "--demangle", library, stdout=subprocess.PIPE)
    (tile,) = re.findall(r"plain_tiles<float, 6, 4>[^\n]*>:\n(.*?)\n\n", text, re.DOTALL)
    sums = set(re.findall(r"fmla\s+(v\d+)\.4s", tile))
    print(f"The tile has NEON multiply-adds into {len(sums)} registers.")
    if len(sums) < 24:
        sys.exit("It needs 24.")


def main(arguments: list[str]) -> None:
    if not SITE.exists():
        unpack_python()
    (headers,) = ROOT.glob("usr/include/python3*")
    if not SITE.exists():
        install_packages(headers.name.removeprefix("python"))
    flags = ["-Werror", f"-idirafter{ROOT}/usr/include"]  # where Debian keeps pyconfig.h
    build = Build("arm", f"{TOOLS}-gcc", f"{TOOLS}-g++", flags, {"base": []}, (headers,))
    build.make()
    check_tile(build.object_of("isa_base.cpp"))
    build.test(
        # On QEMU's default CPU, NumPy's matmul raises floating-point flags without cause.
        ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", ROOT, ROOT / "usr/bin" / headers.name],
        ["tests/kernels", "-k", "test_matches_reference", *arguments],
        PYTHONPATH=str(SITE),
    )


if __name__ == "__main__":
    main(sys.argv[1:])
