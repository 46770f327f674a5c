"""A process that dies in the middle of a save resumes to the unbroken run's bits."""

import json
import signal

import numpy as np
import pytest

from tests.kernels.process import output_of, run_python

PROGRAM = "tests/resume/program.py"


def outcome(out):
    log = [{**entry, "elapsed_time": None} for entry in json.loads((out / "log").read_text())]
    with np.load(out / "end.npz") as file:
        return log, {key: array.tobytes() for key, array in file.items()}


@pytest.mark.parametrize(
    "iterator", ["SerialIterator", "MultithreadIterator", "MultiprocessIterator"]
)
def test_killed_twice_in_the_middle_of_a_save(tmp_path, iterator):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    output_of(PROGRAM, whole, iterator)
    for iteration in 12, 24:  # an epoch has 6.25
        process = run_python(PROGRAM, broken, iterator, iteration)
        assert process.returncode == -signal.SIGXFSZ, process.stderr
        (kept,) = broken.glob("snapshot*")
        assert kept.name == f"snapshot_iter_{iteration - 4}"
        assert any(0 < draft.stat().st_size < kept.stat().st_size for draft in broken.glob(".*"))
    output_of(PROGRAM, broken, iterator)
    assert outcome(broken) == outcome(whole)
    assert len(outcome(whole)[0]) == 5
