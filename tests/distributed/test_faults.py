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


IMPORT, OWN_MPI = "from nnkit import distributed", "from mpi4py import MPI"


def on_rank_1(statement):
    return f"if os.environ.get('PMI_RANK', os.environ.get('PMIX_RANK')) == '1': {statement}"


def run_lines(*lines):
    return launch(2, "-c", "\n".join(["import os, subprocess, sys", *lines]), timeout=60)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([IMPORT, on_rank_1("sys.exit()")], "at create_communicator, but rank 1 has ended"),
        ([IMPORT, on_rank_1("raise SystemExit(3)")], "but rank 1 has ended"),
        ([OWN_MPI, IMPORT, on_rank_1("sys.exit()")], "but rank 1 has ended"),
        ([on_rank_1("raise OSError"), IMPORT], "a rank has ended before create_communicator"),
        ([IMPORT, on_rank_1("os._exit(0)")], "a rank has ended before create_communicator"),
    ],
)
def test_a_rank_that_ends_without_a_communicator_ends_the_job(lines, message):
    job = run_lines(*lines, "distributed.create_communicator()")
    assert job.returncode != 0
    assert message in job.stderr


@pytest.mark.parametrize(
    "lines",
    [
        [IMPORT],
        [IMPORT, on_rank_1("__import__('time').sleep(5)"), "distributed.create_communicator()"],
        [IMPORT, f"subprocess.run([sys.executable, '-c', '{IMPORT}'], check=True)"],
        [OWN_MPI, IMPORT, on_rank_1("distributed.create_communicator(mpi_comm=MPI.COMM_SELF)")],
    ],
    ids=["nobody joins", "one is late", "a rank's own program", "only some join"],
)
def test_a_rank_that_nobody_waits_for_in_vain_is_no_fault(lines):
    job = run_lines(*lines)
    assert (job.returncode, job.stdout, job.stderr) == (0, "", "")


def test_noise_and_a_load_on_one_rank_leave_the_replicas_equal(tmp_path):
    job = launch(2, *PROGRAM, "drift", tmp_path / "model.npz")
    assert job.returncode == 0, job.stderr


def test_worker_processes_and_a_caught_exit_are_no_faults(tmp_path):
    job = launch(2, *PROGRAM, "none", tmp_path / "model.npz")
    assert job.returncode == 0, job.stderr
