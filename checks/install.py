"""Installs nnkit each way into a bare environment outside the checkout, and trains a convnet.

The wheel and the sdist come from ``make wheel``. The git URL installs the last commit.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WAYS = "wheel", "sdist", "git"
OLDEST_NUMPY = "numpy==1.26.*"
MAX_IMPORT_SECONDS = 0.1

# Prints the CPU time that nnkit adds to NumPy's import, and the other packages that it loads.
IMPORT = """
import sys, time, numpy
before, start = set(sys.modules), time.thread_time()
import nnkit
seconds = time.thread_time() - start
loaded = {name.split(".")[0] for name in set(sys.modules) - before if sys.modules[name].__spec__}
print(seconds, *loaded - sys.stdlib_module_names - {"nnkit", "numpy"})
"""


def require(condition: bool, fault: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {fault}")


class Environment:
    """A virtual environment. Without ``can_compile``, nothing else is on its PATH."""

    def __init__(self, folder: Path, python: str, can_compile: bool) -> None:
        subprocess.run([python, "-m", "venv", folder], check=True)
        self.folder, self.python = folder, folder / "bin" / "python"
        self.variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTHON", "NNKIT_"))
        }
        if not can_compile:
            self.variables["PATH"] = str(self.python.parent)

    def run(self, *args: str | Path, emulator: tuple[str, ...] = ()) -> str:
        command = [*emulator, self.python, "-I", *args]
        done = subprocess.run(
            command, cwd=self.folder, env=self.variables, capture_output=True, text=True
        )
        require(done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
        return done.stdout

    def train(self, title: str, emulator: tuple[str, ...] = ()) -> dict:
        program = shutil.copy(ROOT / "checks" / "installed.py", self.folder)
        facts = json.loads(self.run("-W", "error", program, emulator=emulator))
        line = "{}: Python {python}, NumPy {numpy}, {isa} kernels, accuracy {accuracy:.3f}"
        print(line.format(title, **facts), flush=True)
        return facts


@contextmanager
def installed(python: str, *requirements: str | Path, can_compile: bool) -> Iterator[Environment]:
    with tempfile.TemporaryDirectory(prefix="nnkit-install-") as folder:
        environment = Environment(Path(folder).resolve(), python, can_compile)
        options = ["--no-cache-dir"] if can_compile else ["--only-binary", ":all:"]
        environment.run("-m", "pip", "install", *options, *requirements)
        yield environment


def check_import(environment: Environment) -> None:
    runs = [environment.run("-c", IMPORT).split() for _ in range(15)]
    seconds, others = min(float(run[0]) for run in runs), runs[0][1:]
    print(f"  `import nnkit` adds {seconds:.3f} s to `import numpy`", flush=True)
    require(not others, f"importing nnkit loads {', '.join(others)}")
    require(seconds <= MAX_IMPORT_SECONDS, f"that is over {MAX_IMPORT_SECONDS} s")


def check_without_avx(environment: Environment) -> None:
    qemu = shutil.which("qemu-x86_64")
    if not qemu or platform.machine() != "x86_64":
        print("wheel without AVX: skipped, as it needs an x86-64 machine with qemu-x86_64")
        return
    facts = environment.train("wheel without AVX", emulator=(qemu, "-cpu", "Nehalem"))
    require(facts["isa"] == "base", "a CPU without AVX must get the base kernels")


def check_wheel(wheel: Path, more_pythons: list[str]) -> None:
    if sys.version_info < (3, 13):
        with installed(sys.executable, wheel, OLDEST_NUMPY, can_compile=False) as environment:
            environment.train("wheel")
    else:
        print(f"wheel with {OLDEST_NUMPY}: skipped, as that needs Python 3.11 or 3.12")
    for python in [sys.executable, *more_pythons]:
        with installed(python, wheel, "numpy>=2", can_compile=False) as environment:
            environment.train("wheel")
            check_import(environment)
            if python == sys.executable:
                check_without_avx(environment)


def check_source(title: str, source: str | Path) -> None:
    print(f"Compiling {source}, which takes a few minutes.", flush=True)
    with installed(sys.executable, source, can_compile=True) as environment:
        environment.train(title)


def built(pattern: str) -> Path:
    found = list((ROOT / "dist").glob(pattern))
    require(len(found) == 1, f"dist/ must hold one {pattern}, not {len(found)}. Run `make wheel`.")
    return found[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WAYS, action="append", help="may be repeated")
    parser.add_argument(
        "--python", action="append", default=[], help="one more Python to try the wheel on"
    )
    args = parser.parse_args()
    for python in args.python:
        if not shutil.which(python):
            parser.error(f"there is no program {python}")
    ways = args.only or WAYS
    if "wheel" in ways:
        check_wheel(built("*.whl"), args.python)
    if "sdist" in ways:
        check_source("sdist", built("*.tar.gz"))
    if "git" in ways:
        check_source("git URL", f"git+{ROOT.as_uri()}")


if __name__ == "__main__":
    main()
