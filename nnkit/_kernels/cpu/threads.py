"""How many threads the CPU kernels use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import NamedTuple

from nnkit._base.cores import default_threads
from nnkit._base.numbers import integer
from nnkit._ext import runtime as native

MAX_THREADS = native.MAX_THREADS
_count_is_chosen = False


def get_num_threads() -> int:
    """Returns the number of threads that the CPU kernels use."""
    return native.get_threads()


def set_num_threads(count: int) -> None:
    """Sets the number of threads that the CPU kernels use. Results do not depend on it.

    The default is ``NNKIT_NUM_THREADS``, else ``OMP_NUM_THREADS``, else the physical cores that
    the process's affinity and its container's quota allow. Up to 4, hyperthreads count too.
    """
    global _count_is_chosen
    native.set_threads(integer("set_num_threads", "count", count, 1, MAX_THREADS))
    _count_is_chosen = True


def limit_default_threads(count: int) -> None:
    """Lowers the number of threads to ``count``, unless the user has chosen a number."""
    if not _count_is_chosen:
        native.set_threads(min(count, native.get_threads()))


class Loops(NamedTuple):
    """The parallel loops of a simulation, so far."""

    loops: int
    tasks: int
    work: float  # the seconds that all tasks took
    span: float  # the seconds that the loops would take on the imagined threads


class Simulation:
    """A clock that runs as if each loop's tasks had been shared between ``threads`` cores."""

    def __init__(self, threads: int) -> None:
        self.native = native.Simulation(threads)

    def clock(self) -> float:
        times = self.native.times
        return perf_counter() + (times["span_ns"] - times["elapsed_ns"]) / 1e9

    def loops(self) -> Loops:
        times = self.native.times
        return Loops(times["loops"], times["tasks"], times["work_ns"] / 1e9, times["span_ns"] / 1e9)


@contextmanager
def simulating(threads: int) -> Iterator[Simulation]:
    """Has this thread cut its loops for ``threads`` threads, and run and time their tasks alone."""
    simulation = Simulation(threads)
    with simulation.native:
        yield simulation


def _threads_in_environment() -> int | None:
    ours = os.environ.get("NNKIT_NUM_THREADS", "").strip()
    if ours and not (ours.isdecimal() and 1 <= int(ours) <= MAX_THREADS):
        raise ValueError(
            f"NNKIT_NUM_THREADS is {ours!r}. Unset it, or use an integer from 1 to {MAX_THREADS}."
        )
    # OpenMP's variable may be a list, and is not ours to reject.
    asked = ours or os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(asked), MAX_THREADS) if asked.isdecimal() and int(asked) else None


if _asked := _threads_in_environment():
    set_num_threads(_asked)
else:
    native.set_threads(min(default_threads(), MAX_THREADS))
