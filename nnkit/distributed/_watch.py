"""A program that ends a rank which waits for MPI to start, once another on its machine has ended.

MPICH's launcher takes no notice of a process that ends before it has started MPI, and one that has
not imported nnkit cannot speak for itself. This is no thread, because MPI starts with the GIL held.
Its arguments are the ids of the rank and the launcher, and the number of the launcher's ranks.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path


def count_children(parent: int) -> int:
    count = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # it has just ended
            state, its_parent = path.read_bytes().rpartition(b")")[2].split()[:2]
            count += int(its_parent) == parent and state != b"Z"
    return count


def watch(rank: int, launcher: int, ranks: int) -> None:
    """Returns when the rank closes the standard input."""
    misses = 0
    while misses < 3:  # at first, the launcher may still be starting them
        if select.select([sys.stdin], [], [], 1)[0]:
            return
        misses = misses + 1 if 0 < count_children(launcher) < ranks else 0
    print("Ending the job: a rank has ended before create_communicator.", file=sys.stderr)
    time.sleep(0.2)  # for the launcher to pass that on
    os.kill(rank, signal.SIGKILL)


if __name__ == "__main__":
    watch(*map(int, sys.argv[1:]))
