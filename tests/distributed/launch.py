"""Running Python on several real MPI ranks."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kernels.process import ROOT


def launch(ranks, *python_args, timeout=120, **env):
    """Runs ``mpiexec -n ranks python ...`` in the repository, with one thread for each rank.

    A variable given as None is unset. A job that hangs is ended, and fails the test.
    """
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    mpiexec = shutil.which("mpiexec", path=search)
    if mpiexec is None:
        pytest.skip("needs mpiexec: pip install mpi4py mpich")
    threads = {"NNKIT_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
    settings = {**os.environ, "PYTHONPATH": ROOT, **threads, **env}
    command = [mpiexec, "-n", str(ranks), sys.executable, *map(str, python_args)]
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env={name: str(value) for name, value in settings.items() if value is not None},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as job:
        try:
            stdout, stderr = job.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            job.terminate()  # mpiexec takes its ranks with it, which it cannot if it is killed
            stdout, stderr = job.communicate()
            pytest.fail(f"The job still ran after {timeout} s.\n{stdout}\n{stderr}")
    return subprocess.CompletedProcess(command, job.returncode, stdout, stderr)
