"""The three ways in which the suite runs: on a GPU, on the host, or not at all."""

import functools
import importlib.util
import subprocess
import sys
from typing import NamedTuple

from tests import hostcuda

# In a process of its own, since the harness cannot be installed once CuPy has been imported.
PROBE = """
import cupy
name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
print(f"{name}, CuPy {cupy.__version__}")
"""


class Way(NamedTuple):
    name: str  # "gpu", "host" or "skip"
    description: str


@functools.cache
def choose():
    if importlib.util.find_spec("cupy") is None:
        no_gpu = "CuPy is not installed"
    else:
        probe = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True)
        if probe.returncode == 0:
            return Way("gpu", f"on a real GPU ({probe.stdout.strip()})")
        no_gpu = (probe.stderr.strip().splitlines() or ["CuPy crashed"])[-1].split(": ")[-1]
    if obstacle := hostcuda.obstacle():
        return Way("skip", f"skipped: no GPU ({no_gpu}), and {obstacle}")
    return Way("host", f"on the host, with kernels checked by NVRTC, for want of a GPU ({no_gpu})")


def import_cupy():
    """Returns CuPy, on a GPU if there is one and on the host if not."""
    if choose().name == "host":
        hostcuda.install()
    return importlib.import_module("cupy")
