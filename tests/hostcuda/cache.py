"""Compiled files, kept between runs and shared by parallel workers.

A file's name holds a digest of all that it was made from, so none is ever stale, and it appears
by an atomic rename, so none is ever seen half written. The directory may be deleted between runs.
"""

import fcntl
import functools
import hashlib
import importlib.metadata
import os
import subprocess
import tempfile
from pathlib import Path

from tests.hostcuda import PACKAGES

HERE = Path(__file__).parent


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@functools.cache
def directory():
    """One directory for each version of the tools and of the way that they are used."""
    recipes = [HERE / name for name in ("compiler.py", "device.h", "launcher.h", "launcher.cpp")]
    version = digest(
        [path.read_bytes() for path in recipes],
        [importlib.metadata.version(package) for package in PACKAGES],
        subprocess.check_output(["g++", "--version"]),
    )
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = root / "nnkit" / "hostcuda" / version
    path.mkdir(parents=True, exist_ok=True)
    return path


def cached(name, build):
    """Returns the path of ``name``, which ``build(path)`` makes if no one has yet."""
    path = directory() / name
    if path.exists():
        return path
    lock_path = directory() / f"{name}.lock"
    with lock_path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a worker that wants the same file waits for it
        try:
            if not path.exists():
                with tempfile.TemporaryDirectory(dir=directory()) as scratch:
                    build(Path(scratch, name))
                    Path(scratch, name).rename(path)
        finally:
            lock_path.unlink(missing_ok=True)
    return path


def gxx(source, output, *flags):
    """Compiles C++ text, for a ``build`` function of ``cached``."""
    source_path = output.with_name("source.cpp")
    source_path.write_text(source)
    command = ["g++", "-std=c++17", "-fPIC", "-w", "-pipe", *flags, source_path, "-o", output]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        errors = [line for line in result.stderr.splitlines() if "error" in line]
        raise RuntimeError("g++ failed:\n" + "\n".join(errors[:10] or [result.stderr]))
