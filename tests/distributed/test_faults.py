import re

import numpy as np
import pytest

from tests.distributed.launch import launch

PROGRAM = "-m", "tests.distributed.ranks_faults"


@pytest.mark.parametrize(
    ("fault", "ranks", "message"),
    [
        ("exception", 3, "rank 1 of 3 failed with OSError: the disk is on fire"),
        ("interrupt", 2, "rank 1 of 2 failed with KeyboardInterrupt"),
        ("exit", 2, r"rank 1 of 2 called sys.exit\(3\)"),
        ("return", 3, "but rank 1 has ended"),
        ("kill", 2, "(?i)killed|signal 9"),
        ("step", 2, "out of step: .* is at barrier"),
        ("rate", 2, "optimizers differ: .*lr=0.01.*lr=0.5"),
        ("twin", 2, r"out of step: .*update \(optimizer"),
        ("early", 2, "failed with OSError: no data here"),
        ("model", 2, r"parameter /W has shape \(1, 2\) on rank 0, but \(2, 2\) on rank 1"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(fault, ranks, message, tmp_path):
    job = launch(ranks, *PROGRAM, fault, tmp_path / "model.npz")
    assert job.returncode != 0
    assert re.search(message, job.stdout + job.stderr), job.stderr
    if fault not in ("early", "model"):
        with np.load(tmp_path / "model.npz") as snapshot:
            assert (snapshot["W"].shape, snapshot["b"].shape) == ((1, 2), (1,))


def test_noise_and_a_load_on_one_rank_leave_the_replicas_equal(tmp_path):
    job = launch(2, *PROGRAM, "drift", tmp_path / "model.npz")
    assert job.returncode == 0, job.stderr


def test_worker_processes_and_a_caught_exit_are_no_faults(tmp_path):
    job = launch(2, *PROGRAM, "none", tmp_path / "model.npz")
    assert job.returncode == 0, job.stderr
