"""Ends the whole job when one rank fails. Left alone, the others would wait for it forever."""

import atexit
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any, NoReturn

from nnkit.distributed import _launcher
from nnkit.distributed._channel import Channel, announce_absence

_channels: list[Channel] = []
_guarded_pid: int | None = None  # a forked worker inherits the hooks, but is no rank


def guard(channel: Channel) -> None:
    """Tells the channel's other ranks when this one ends, and aborts the job if it fails."""
    if channel.size > 1:
        _channels.append(channel)
        _install_hooks()


def _install_hooks() -> None:
    global _guarded_pid
    if _guarded_pid is not None:
        return
    _guarded_pid = os.getpid()
    print_error, plain_exit = sys.excepthook, sys.exit

    def excepthook(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        try:
            print_error(kind, error, trace)
        finally:
            status = 130 if isinstance(error, KeyboardInterrupt) else 1
            _abort(f"failed with {kind.__name__}: {error}", status)

    def exit(status: Any = None, /) -> NoReturn:
        if status in (None, 0) or threading.current_thread() is not threading.main_thread():
            plain_exit(status)
        raise _FailingExit(status)

    sys.excepthook, sys.exit = excepthook, exit
    atexit.register(_leave)


class _FailingExit(SystemExit):
    """Python has no hook for an uncaught SystemExit, but it does ask one for its code."""

    @property
    def code(self) -> Any:  # type: ignore[override]
        (status,) = self.args
        if sys._getframe().f_back is None:  # the interpreter asks, so nothing has caught it
            _abort(f"called sys.exit({status!r})", status if isinstance(status, int) else 1)
        return status


def _running_world() -> Any:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def _abort(reason: str, status: int) -> None:
    if os.getpid() != _guarded_pid:
        return
    world = _running_world()
    who = "a rank outside MPI" if world is None else f"rank {world.rank} of {world.size}"
    try:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        sys.stderr.write(f"Ending the job: {who} {reason}\n")
        sys.stderr.flush()
        time.sleep(0.2)  # an abort drops the output that the launcher has not yet passed on
    finally:
        if world is None:  # MPICH's launcher ignores such a rank's exit status, but not a signal
            os.kill(os.getpid(), signal.SIGKILL)
        world.Abort(status % 256 or 1)


def _leave() -> None:
    """A rank that still needs this one gets an error, and aborts the job."""
    if os.getpid() != _guarded_pid:
        return
    # Such launchers would let the others wait for this one to start MPI.
    if "PMI_SIZE" in os.environ and "mpi4py.MPI" not in sys.modules:
        with suppress(ImportError, RuntimeError):
            _launcher.world()
    if (world := _running_world()) is None:
        return
    if not _channels:
        announce_absence(world)
    for channel in _channels:
        channel.say_goodbye()
    for channel in _channels:
        channel.wait_for_goodbyes()


# A rank may fail before it has a communicator, while the others wait for it to join.
if _launcher.sign_of_peers() and _launcher.claim_rank():
    _install_hooks()
