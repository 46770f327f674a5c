"""A worker process, and the parent's end of the talk with it."""

import contextlib
import multiprocessing
import os
import pickle
import random
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Iterator
from multiprocessing import connection
from typing import Any

import numpy as np

from nnkit._kernels import set_num_threads
from nnkit.iterators._epochs import load_items

_POLL_SECONDS = 0.25
_HEADER_BYTES = 8


class WorkerDied(RuntimeError):
    """A worker process ended without an answer."""


class WorkerTraceback(Exception):
    """Shows, as the cause of an exception, where in the worker it was raised."""


class ProcessLoader:
    """Starts a process, and has it load items."""

    def __init__(self, dataset: Any) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)  # Whatever socket.setdefaulttimeout says.
        with theirs:
            # As an argument, a large data set would hang start() if the worker died early.
            self._unsent = _pickled_for_worker(dataset)
            arguments = None if self._unsent else dataset, theirs
            self._process = multiprocessing.Process(target=_work, args=arguments, daemon=True)
            try:
                with _interrupts_held():
                    self._process.start()
            except BaseException:
                self.stop()
                raise

    def load(self, indices: list[int], first_number: int, seed: int) -> list[Any]:
        try:
            if self._unsent:
                _send(self._socket, self._unsent)
                self._unsent = b""
            _send(self._socket, pickle.dumps((indices, first_number, seed)))
            self._wait_for_answer()
            answer = _receive(self._socket)
        except (EOFError, OSError):
            self._process.join(5)
            raise WorkerDied(_describe_death(self._process.exitcode, indices)) from None
        try:
            items, error, trace = pickle.loads(answer)
        except Exception as problem:
            problem.add_note(f"Raised while unpickling items {indices} of the data set.")
            raise
        if error is not None:
            raise error from WorkerTraceback("\n" + trace)
        return items

    def stop(self) -> None:
        if self._process.pid is not None:
            self._process.kill()
            self._process.join()

    def __del__(self) -> None:
        # Not in stop, where a thread may still be reading from it.
        if hasattr(self, "_socket"):
            self._socket.close()

    def _wait_for_answer(self) -> None:
        # A dead worker's socket stays open if the worker has children, so watch the process too.
        while not connection.wait([self._socket], _POLL_SECONDS):
            if not self._process.is_alive():
                raise EOFError


def _pickled_for_worker(dataset: Any) -> bytes:
    """Returns nothing where the worker has to inherit the data set."""
    method = multiprocessing.get_start_method()
    try:
        return b"" if method == "fork" else pickle.dumps(dataset)
    except RuntimeError:  # It holds one of multiprocessing's locks or shared values.
        return b""
    except Exception as error:
        error.add_note(
            f"MultiprocessIterator must pickle the data set, as processes start by {method}. "
            "Define its functions and classes at the top level of a module, or use "
            "MultithreadIterator."
        )
        raise


def _describe_death(code: int | None, indices: list[int]) -> str:
    how = f"exit code {code}"
    if code is not None and code < 0:
        how = f"signal {-code}, {signal.strsignal(-code)}"
    return (
        f"A worker of MultiprocessIterator died ({how}) before it had loaded items {indices}. "
        "If memory ran out, lower n_processes or n_prefetch. To find a crash, use SerialIterator. "
        'Unless processes start by fork, the script needs `if __name__ == "__main__":`.'
    )


@contextlib.contextmanager
def _interrupts_held() -> Iterator[None]:
    """Holds Ctrl-C back. A new process inherits that, and so starts undisturbed."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _send(end: socket.socket, message: bytes) -> None:
    end.sendall(len(message).to_bytes(_HEADER_BYTES))
    end.sendall(message)


def _receive(end: socket.socket) -> memoryview:
    return _read(end, int.from_bytes(_read(end, _HEADER_BYTES)))


def _read(end: socket.socket, size: int) -> memoryview:
    # One call takes a whole message. A multiprocessing pipe would wait for the GIL at every piece.
    message = rest = np.empty(size, np.uint8).data
    while rest:
        count = end.recv_into(rest, 0, socket.MSG_WAITALL)
        if count == 0:
            raise EOFError
        rest = rest[count:]
    return message


def _work(dataset: Any, end: socket.socket) -> None:
    """The worker's main function."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches all; the parent decides.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Not a handler inherited from the program.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    set_num_threads(1)
    end.setblocking(True)
    with contextlib.suppress(EOFError, ConnectionError):
        if dataset is None:
            dataset = pickle.loads(_receive(end))
        while True:
            answer = _answer(dataset, *pickle.loads(_receive(end)))
            if sys.stdout:
                sys.stdout.flush()  # The worker ends by a kill, which would lose what it printed.
            _send(end, answer)


def _exit_with_parent() -> None:
    parent, parent_id = multiprocessing.parent_process(), os.getppid()
    assert parent is not None
    # is_alive watches a pipe, which the parent's other children may hold open.
    while parent.is_alive() and os.getppid() == parent_id:
        parent.join(_POLL_SECONDS)
    os._exit(1)


def _answer(dataset: Any, indices: list[int], first_number: int, seed: int) -> bytes:
    """Pickles the items, or else the exception and its traceback."""

    def seed_globals(number: int) -> None:
        key = seed << 64 | number
        np.random.seed(np.frombuffer(key.to_bytes(16, "little"), "<u4"))
        random.seed(~key % 2**128)  # The same key would give it NumPy's numbers.

    try:
        items = load_items(dataset, indices, first_number, lambda: seed, seed_globals)
        return _pickle_items(items, indices)
    except BaseException as error:
        return pickle.dumps((None, _portable(error), "".join(traceback.format_exception(error))))


def _pickle_items(items: list[Any], indices: list[int]) -> bytes:
    try:
        return pickle.dumps((items, None, ""), protocol=4)  # Under 5, read-only arrays stay so.
    except Exception:
        for index, item in zip(indices, items, strict=True):
            try:
                pickle.dumps(item)
            except Exception as error:
                error.add_note(
                    f"Item {index} of the data set cannot be pickled, so it cannot leave its "
                    "worker. Return arrays and numbers, or use MultithreadIterator."
                )
                raise error from None
        raise


def _portable(error: BaseException) -> Any:
    """Returns what unpickles to ``error``, or failing that to its message in the nearest class."""
    notes = getattr(error, "__notes__", [])
    attributes = {name: value for name, value in vars(error).items() if _unpickled(value)}
    candidates = [error, _Rebuilt(type(error), error.args, attributes)]
    candidates += [_Rebuilt(kind, (str(error),), attributes) for kind in type(error).__mro__]
    for candidate in candidates:
        with contextlib.suppress(Exception):
            (copy,) = _unpickled(candidate)
            if str(copy) == str(error) and getattr(copy, "__notes__", []) == notes:
                return candidate
    return RuntimeError(repr(error))


def _unpickled(value: Any) -> list[Any]:
    """Returns a list of the copy that pickling makes, which is empty if pickling fails."""
    try:
        return [pickle.loads(pickle.dumps(value))]
    except Exception:
        return []


class _Rebuilt:
    """Unpickles to an exception without a call of its ``__init__``, whose arguments are unknown."""

    def __init__(self, kind: type, args: tuple, attributes: dict[str, Any]) -> None:
        self._parts = kind, args, attributes

    def __reduce__(self) -> tuple:
        return _rebuild, self._parts


def _rebuild(kind: type[BaseException], args: tuple, attributes: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error
