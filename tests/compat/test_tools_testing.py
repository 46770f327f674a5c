"""A user's suite, written with ``chainer.testing``, under both runners."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """
import unittest
import numpy as np
from chainer import testing
from chainer.testing import attr, condition

attr.check_available()

@testing.fix_random()
@testing.parameterize({"f": lambda x: 2 * x}, {"f": np.float32})
@testing.parameterize(*testing.product({"n": [1, 2]}))
class TestGrid(unittest.TestCase):
    def setUp(self):
        self.x = np.random.rand()

    def test_values(self):
        assert self.f(self.n) in (1, 2, 4) and self.x == np.random.RandomState(100).rand()

class TestConditions(unittest.TestCase):
    runs = []

    def setUp(self):
        self.is_fresh = True

    @condition.retry(3)
    def test_third_time(self):
        assert self.is_fresh
        self.is_fresh = False
        self.runs.append(1)
        assert len(self.runs) == 3

    @condition.retry(2)
    def test_never(self):
        assert False

    @condition.repeat(3)
    def test_only_twice(self):
        self.count = getattr(self, "count", 0) + 1
        assert self.count < 3

    @attr.gpu
    @condition.retry(2)
    def test_gpu(self):
        assert False

    @attr.multi_gpu(2)
    def test_gpus(self):
        assert False

    @attr.slow
    def test_slow(self):
        assert self.is_fresh

testing.run_module(__name__, __file__)
"""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-m", "unittest", "test_suite"], ["Ran 10 tests", "failures=2, skipped=2"]),
        (["-m", "pytest", "-m", "not slow"], ["2 failed, 5 passed, 2 skipped, 1 deselected"]),
        (["test_suite.py"], ["2 failed, 6 passed, 2 skipped"]),
    ],
)
def test_a_users_suite(tmp_path, arguments, expected):
    (tmp_path / "test_suite.py").write_text(SUITE)
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "CHAINER_TEST_GPU_LIMIT": "0",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [sys.executable, "-m", "nnkit", "run", *arguments]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    output = done.stdout + done.stderr
    assert done.returncode == 1, output
    for text in [*expected, "2 runs failed and 0 passed", "1 runs failed and 2 passed"]:
        assert text in output
