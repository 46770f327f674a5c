"""Finds the job that this process was launched into."""

import multiprocessing
import os
import socket
import subprocess
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any

from nnkit._base.optional import require

# Slurm's count is the step's: SLURM_NTASKS is also set for a batch script, which is one process.
_SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
_RANKS = "PMIX_RANK", "PMI_RANK", "PMI_ID"


def sign_of_peers() -> str | None:
    """Returns the launcher's variable, as text, if it shows that there are other ranks."""
    numbers = {
        name: int(os.environ[name])
        for name in _SIZES + _RANKS
        if os.environ.get(name, "").isdecimal()
    }
    for name, number in numbers.items():  # the first is that of the innermost launcher
        return f"{name}={number}" if number > (name in _SIZES) else None
    return None


def is_worker() -> bool:
    return multiprocessing.current_process().name != "MainProcess"


def claim_rank() -> bool:
    """Tells a rank from the programs that it starts, which inherit the launcher's variables."""
    pid = str(os.getpid())
    return not is_worker() and os.environ.setdefault("_NNKIT_RANK_PID", pid) == pid


def _watching_neighbours() -> AbstractContextManager:
    """Runs ``_watch.py`` under MPICH's launcher, which made the socket ``PMI_FD``."""
    ranks = os.environ.get("MPI_LOCALNRANKS", "1")
    if sys.platform == "linux" and ranks != "1" and "mpi4py.MPI" not in sys.modules:
        with suppress(KeyError, OSError):
            with socket.fromfd(int(os.environ["PMI_FD"]), socket.AF_UNIX, socket.SOCK_STREAM) as s:
                launcher = s.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)  # starts with its id
            program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_watch.py"))]
            arguments = [str(os.getpid()), str(launcher), ranks]
            return subprocess.Popen(program + arguments, stdin=subprocess.PIPE)
    return nullcontext()


def world() -> Any:
    """Returns MPI's world, or None for a lone process that has no MPI."""
    sign = sign_of_peers()
    if sign and is_worker():
        raise RuntimeError(
            "create_communicator: this is a worker process, not a rank. Create the communicator "
            'under `if __name__ == "__main__":`.'
        )
    if not any(name in os.environ for name in _SIZES + _RANKS):
        try:
            return require("mpi4py.MPI", "create_communicator").COMM_WORLD
        except (ImportError, RuntimeError):  # mpi4py raises the latter if it finds no library
            return None
    try:
        with _watching_neighbours():
            mpi = require("mpi4py.MPI", "create_communicator")
    except (ImportError, RuntimeError) as error:
        raise ImportError(
            "create_communicator: a launcher started this process, but MPI does not load. Run "
            "`pip install mpi4py`, and `pip install mpich` if the machine has no MPI library."
        ) from error
    if sign and mpi.COMM_WORLD.size == 1:
        raise RuntimeError(
            f"create_communicator: the launcher started several ranks ({sign}), but each is alone "
            f"in its world. mpi4py uses {mpi.get_vendor()[0]}: launch with that MPI's mpiexec, or "
            f"give srun the --mpi option that suits it."
        )
    return mpi.COMM_WORLD
