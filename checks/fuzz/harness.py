"""Runs trials in a child process that may crash, hang or run out of memory. Needs Linux.

A trial is a function of a seeded ``random.Random`` and an empty folder. It makes a file, reads it,
and returns "read" or "refused". Whatever else happens is a failure.
"""

import multiprocessing
import random
import resource
import shutil
import signal
import tempfile
import traceback
from pathlib import Path

import nnkit

MEMORY = 256 << 20  # bytes of address space, on top of what the child starts with
SECONDS = 2.0  # of CPU time for an input, so that a busy machine fails nothing
_WAITING = 30  # times as long by the clock, for a hang that uses no CPU


def refuses(read, name):
    """Calls ``read``. Returns (True, None) after a clear error, or else (False, its result)."""
    try:
        return False, read()
    except ValueError as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        is_ours = Path(frame.filename).is_relative_to(Path(nnkit.__file__).parent)
        if not (is_ours and frame.line.startswith("raise")):
            raise
        assert str(name) in str(error), f"the error does not name the file: {error}"
        assert len(str(error)) < 20_000, f"the error has {len(str(error))} characters"
        return True, None


def attempt(trial, seed, folder):
    """Runs one trial in this process, and leaves its files in ``folder``."""
    folder.mkdir(parents=True)
    return trial(random.Random(seed), folder)


def outcomes(trial, seeds, seconds=SECONDS):
    """Yields (seed, outcome) for each of ``seeds``. A child that dies is replaced."""
    context, done = multiprocessing.get_context("fork"), 0
    with tempfile.TemporaryDirectory() as root:
        while done < len(seeds):
            receiver, sender = context.Pipe(duplex=False)
            args = trial, seeds[done:], Path(root), seconds, sender
            (child := context.Process(target=_work, args=args, daemon=True)).start()
            sender.close()
            with receiver:
                try:
                    while done < len(seeds):
                        yield seeds[done], receiver.recv()
                        done += 1
                except EOFError:
                    child.join()
                    is_late = -child.exitcode in (signal.SIGPROF, signal.SIGALRM)
                    yield seeds[done], "hang" if is_late else f"crash: status {child.exitcode}"
                    done += 1
            child.join()


def _work(trial, seeds, root, seconds, sender):
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + MEMORY, size + MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for seed in seeds:
        # Without a handler these signals end the process, even inside native code.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.setitimer(signal.ITIMER_REAL, seconds * _WAITING)
        try:
            outcome = attempt(trial, seed, root / str(seed))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}:{frame.lineno}"
            outcome = f"{type(error).__name__} at {place}: {str(error)[:200]!r}"
        shutil.rmtree(root / str(seed))
        sender.send(outcome)
