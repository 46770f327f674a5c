import math

import numpy as np
import pytest

from nnkit.distributed import Communicator, _cores, create_communicator
from tests.distributed import ranks_communicator
from tests.distributed.launch import launch
from tests.kernels.process import output_of, run_python

CREATE = "from nnkit.distributed import *; print(create_communicator().size)"
WITHOUT_MPI4PY = "import sys; sys.modules['mpi4py'] = None; " + CREATE


@pytest.mark.parametrize("ranks", [2, 3])
def test_real_ranks(ranks):
    unset = {"NNKIT_NUM_THREADS": None, "OMP_NUM_THREADS": None}
    job = launch(ranks, "-m", ranks_communicator.__name__, **unset)
    assert (job.returncode, job.stdout.count("passed")) == (0, ranks), job.stderr


def test_a_world_of_one_has_every_operation(monkeypatch):
    monkeypatch.setattr("nnkit.distributed._channel._PIECE", 30_000)
    ranks_communicator.check_arrays(Communicator(None))
    ranks_communicator.check_objects(Communicator(None))


def test_a_lone_process_needs_no_mpi():
    assert output_of("-c", WITHOUT_MPI4PY, SLURM_NTASKS="8") == "1"
    assert output_of("-c", CREATE, MPI4PY_LIBMPI="/no/such/libmpi.so") == "1"


def test_a_launched_process_needs_mpi():
    assert "pip install mpi4py" in run_python("-c", WITHOUT_MPI4PY, PMI_SIZE="2").stderr


def test_the_launcher_of_another_mpi_is_refused():
    job = launch(1, "-c", CREATE, OMPI_COMM_WORLD_SIZE=2)
    assert job.returncode != 0
    assert "each is alone in its world" in job.stderr


@pytest.mark.parametrize(
    ("everyones", "quota", "threads"),
    [
        ([range(8)] * 2, math.inf, 4),
        ([range(9)] * 3, math.inf, 3),
        ([range(2)] * 3, math.inf, 1),
        ([range(4), range(4, 8)], math.inf, 4),
        ([range(4), range(4), range(4, 8), range(4, 8)], math.inf, 2),
        ([range(32), range(32, 64)], 6, 3),
    ],
)
def test_share_of_cores(everyones, quota, threads):
    everyones = [set(cores) for cores in everyones]
    assert _cores.fair_share(everyones[0], everyones, quota) == threads


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda comm: create_communicator("gloo"), "'pure_nccl' or None, got 'gloo'"),
        (lambda comm: create_communicator(allreduce_grad_dtype="int8"), "got 'int8'"),
        (lambda comm: create_communicator(mpi_comm=3), "an mpi4py communicator"),
        (lambda comm: comm.bcast(np.ones(1), root=1), "root must be from 0 to 0"),
        (lambda comm: comm.allreduce([1]), "Use allreduce_obj"),
        (lambda comm: comm.bcast_data(None), "needs a Link"),
        (lambda comm: comm.recv_obj(0), "has sent nothing"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call(Communicator(None))
