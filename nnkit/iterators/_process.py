"""A worker process, and the parent's end of the talk with it."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing import connection
from typing import Any

import numpy as np

from nnkit._kernels import set_num_threads
from nnkit.iterators._epochs import load_items
from nnkit.iterators._inheritance import file_positions, make_seeder, reopen_files

_POLL_SECONDS = 0.25
_HEADER_BYTES = 8


class WorkerDied(RuntimeError):
    """A worker process ended without an answer."""


class WorkerTraceback(Exception):
    """Shows, as the cause of an exception, where in the worker it was raised."""


def loader_maker(dataset: Any) -> Callable[[], "ProcessLoader"]:
    """Chooses how workers start, and pickles the data set once for all of them."""
    method = multiprocessing.get_start_method()
    if method != "fork":
        return partial(ProcessLoader, method, dataset, _pickled_for_worker(dataset, method))
    if "cupy" in sys.modules:  # CUDA may have started, and does not survive a fork.
        from nnkit.iterators import _parcel

        if parcel := _parcel.pack(dataset):
            return partial(ProcessLoader, "spawn", None, parcel, _parcel.main_script_hidden)
    return partial(ProcessLoader, method, dataset, b"")


class ProcessLoader:
    """Starts a process in the context ``starting``, and has it load items.

    The process inherits ``dataset``, unless there is a pickle to send.
    """

    def __init__(
        self,
        method: str,
        dataset: Any,
        pickled: bytes,
        starting: Callable[[], Any] = contextlib.nullcontext,
    ) -> None:
        positions = file_positions(dataset) if method == "fork" else {}
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)  # Whatever socket.setdefaulttimeout says.
        with theirs:
            # As an argument, a large data set would hang start() if the worker died early.
            self._unsent = pickled
            arguments = None if pickled else dataset, theirs, positions
            context: Any = multiprocessing.get_context(method)
            self._process = context.Process(target=_work, args=arguments, daemon=True)
            try:
                with _interrupts_held(), starting():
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


def _pickled_for_worker(dataset: Any, method: str) -> bytes:
    """Returns nothing where the worker has to inherit the data set."""
    try:
        return pickle.dumps(dataset)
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


def _work(dataset: Any, end: socket.socket, positions: dict[int, int]) -> None:
    """The worker's main function."""
    gc.freeze()  # Collecting the parent's garbage would free its GPU arrays, by calling CUDA.
    reopen_files(positions, dataset)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches all; the parent decides.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Not a handler inherited from the program.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    set_num_threads(1)
    end.setblocking(True)
    with contextlib.suppress(EOFError, ConnectionError):
        if dataset is None:
            dataset = pickle.loads(_receive(end))
        seed_all = make_seeder(dataset)
        while True:
            answer = _answer(dataset, seed_all, *pickle.loads(_receive(end)))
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


def _answer(
    dataset: Any,
    seed_all: Callable[[int, int], None],
    indices: list[int],
    first_number: int,
    seed: int,
) -> bytes:
    """Pickles the items, or else the exception and its traceback."""
    try:
        items = load_items(dataset, indices, first_number, lambda: seed, partial(seed_all, seed))
        return _pickle_items(items, indices)
    except BaseException as error:
        if type(error).__module__.startswith("cupy") and "nitializ" in str(error):
            error.add_note(
                "This worker is a fork, which cannot use CUDA, as the data set is too large to "
                "copy or cannot be pickled. Keep it off the GPU, or use MultithreadIterator."
            )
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
