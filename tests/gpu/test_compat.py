"""A Chainer program with kernels of its own runs unchanged on the device."""

import re

import pytest

from tests.compat.programs.record import HERE, logged
from tests.compat.test_programs import assert_logs_as_chainer, run
from tests.gpu import ways

ON_HOST = """
import runpy
from tests import hostcuda
hostcuda.install()
runpy.run_module("nnkit", run_name="__main__", alter_sys=True)
"""


@pytest.fixture
def python():
    """The arguments that start ``python -m nnkit``, with the harness beneath it if need be."""
    return ("-c", ON_HOST) if ways.choose().name == "host" else ("-m", "nnkit")


def test_the_kernel_program_logs_what_chainer_logged_on_the_cpu(python, tmp_path):
    pytest.importorskip("h5py")
    output = run(tmp_path, HERE / "swish.py", "--gpu", 0, python=python).stdout
    assert "trained on cupy" in output
    assert_logs_as_chainer("swish.py", logged(output, tmp_path))


def test_its_own_test_suite_passes_with_none_skipped(python, tmp_path):
    report = run(tmp_path, "-m", "unittest", "swish_tests", "-k", "gpu", python=python).stderr
    assert re.search(r"Ran 8 tests in \S+\s+OK$", report), report
