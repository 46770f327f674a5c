"""Whole programs, written for Chainer, run unchanged and log what Chainer 7.8.1 logged."""

import functools
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.compat.programs.record import ARGUMENTS, HERE, RECORDED, logged
from tests.kernels.process import ROOT

EXPECTED = json.loads(RECORDED.read_text())


def run(folder, *args, python=("-m", "nnkit")):
    """``python -m nnkit run ARGS`` in a folder, where the program leaves its files."""
    process = subprocess.run(
        [sys.executable, *python, "run", *map(str, args)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(HERE)])},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    return process


def assert_logs_as_chainer(program, series):
    assert series.keys() == EXPECTED[program].keys()
    for name, expected in EXPECTED[program].items():
        np.testing.assert_allclose(series[name], expected, rtol=0, atol=1e-3, err_msg=name)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Runs a program, once for all tests, and gives its folder and what it logged."""
    pytest.importorskip("h5py")

    @functools.cache
    def finish(program):
        folder = tmp_path_factory.mktemp("program")
        return folder, logged(run(folder, HERE / program, *ARGUMENTS[program]).stdout, folder)

    return finish


@pytest.mark.parametrize("program", ARGUMENTS)
def test_a_program_logs_what_chainer_logged(program, finished):
    _, series = finished(program)
    assert_logs_as_chainer(program, series)
    losses = next(values for name, values in series.items() if name.endswith("loss"))
    assert losses[-1] < losses[0] - 0.3  # far more than the tolerance


def test_the_v1_flags_select_running_statistics_and_stop_dropout(tmp_path):
    pytest.importorskip("h5py")
    # Batch statistics or a dropout mask would make the test loss depend on the batch size.
    whole, pairs = (
        logged(run(tmp_path, HERE / "v1_bars.py", "-e", 1, "--test-batchsize", n).stdout, tmp_path)
        for n in (32, 2)
    )
    assert pairs["test_loss"] == pytest.approx(whole["test_loss"], abs=1e-5)
    without_dropout = EXPECTED["v1_bars.py"]["train_loss"][0]
    assert abs(whole["train_loss"][0] - without_dropout) > 1e-3


def test_the_trainer_resumes_to_the_losses_of_the_unbroken_run(finished, tmp_path):
    folder, unbroken = finished("trainer.py")
    output = run(tmp_path, HERE / "trainer.py", "--resume", folder / "result/snapshot_iter_12")
    assert logged(output.stdout, tmp_path) == unbroken
    assert [path.name for path in tmp_path.glob("result/snapshot*")] == ["snapshot_iter_24"]


@pytest.mark.parametrize(
    ("program", "files"),
    [
        ("trainer.py", "best.npz cg.dot log model.h5 model.npz snapshot_iter_12 snapshot_iter_24"),
        ("gan.py", "dis.h5 dis.npz gen.h5 gen.npz image0020.npy log snapshot_20.npz"),
    ],
)
def test_extensions_write_the_files_that_chainer_wrote(program, files, finished):
    folder, _ = finished(program)
    # The first depends on Graphviz, and the second holds the value of best.npz for a resumed run.
    written = set(os.listdir(folder / "result")) - {"cg.png", ".best"}
    assert written == set(files.split())


def test_a_users_own_test_suite_passes(tmp_path):
    report = run(tmp_path, "-m", "unittest", "swish_tests", "-k", "cpu", "-k", "invalid").stderr
    assert re.search(r"Ran 11 tests in \S+\s+OK$", report), report
