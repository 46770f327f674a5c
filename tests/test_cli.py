import platform

import numpy as np

import nnkit
from tests.kernels.process import error_of, output_of


def test_info():
    output = output_of("-m", "nnkit", "info", NNKIT_NUM_THREADS="3", NNKIT_ISA="base")
    rows = dict(map(str.strip, line.split(":", 1)) for line in output.splitlines())
    assert rows["nnkit"] == nnkit.__version__
    assert rows["Python"] == platform.python_version()
    assert rows["NumPy"] == np.__version__
    assert rows["Instruction set"] == "base"
    assert rows["Threads"] == "3"
    assert rows["Devices"].startswith("@numpy (cpu)")
    assert ("@cupy:0" in rows["Devices"]) != ("No GPU" in rows)


def test_a_missing_or_unknown_command_is_refused():
    assert "COMMAND" in error_of("-m", "nnkit")
    assert "info" in error_of("-m", "nnkit", "about")
