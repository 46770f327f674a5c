"""Running Python in a fresh process, for what happens at start-up and on the command line."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
_SETTINGS = "NNKIT_NUM_THREADS", "OMP_NUM_THREADS", "NNKIT_ISA"


def run_python(*args, **variables):
    """Runs Python in the repository, with none of nnkit's variables set but the given ones."""
    env = {name: value for name, value in os.environ.items() if name not in _SETTINGS}
    env |= {"PYTHONPATH": str(ROOT), **variables}
    command = [sys.executable, *map(str, args)]
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=300)


def output_of(*args, **variables):
    process = run_python(*args, **variables)
    assert process.returncode == 0, process.stderr
    return process.stdout.strip()


def error_of(*args, **variables):
    """The last line that a failing run prints to standard error."""
    process = run_python(*args, **variables)
    assert process.returncode > 0, process.stdout
    return process.stderr.splitlines()[-1]
