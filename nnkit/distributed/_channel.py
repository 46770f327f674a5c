"""Every call into MPI, made so that a rank never waits for one that cannot come.

Each collective opens with a small header that says what it is for, so ranks that are out of step
find out before any data moves. A rank that ends, or has long waited in a collective, posts a
notice to the others, which tells them not to wait for it elsewhere.
"""

import hashlib
import os
import pickle
import time
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from nnkit._arrays import wide_dtype

_HEADER = np.dtype([("digest", "S8"), ("size", "<i8"), ("purpose", "S240")])
_PIECE = 1 << 23  # cells or bytes in one call: bounds the scratch space, and fits MPI's counts
_SMALL = 1 << 14  # bytes, below which one round of messages beats two thinner ones
_BUSY_WAIT, _NAP, _LONG_WAIT = 0.005, 0.0001, 1.0  # seconds
_NOTICE = "notice"


class OutOfStepError(RuntimeError):
    """The ranks do not make the same calls in the same order."""


class Channel:
    """Collectives and mail on a private copy of an MPI communicator. None is a world of one."""

    def __init__(self, mpi_comm: Any) -> None:
        self.rank: int = 0 if mpi_comm is None else mpi_comm.rank
        self.size: int = 1 if mpi_comm is None else mpi_comm.size
        self._comm: Any = mpi_comm.Dup() if self.size > 1 else None
        self._begun = 0  # the number of collectives so far
        self._sending: list[Any] = []
        self._inbox: defaultdict[tuple[int, Hashable], deque[Any]] = defaultdict(deque)
        self._waiting: dict[int, tuple[int, str]] = {}  # rank: its collective's number and purpose
        self._ended: dict[int, int] = {}  # rank: the number of collectives that it took part in
        self._scratch = np.empty(0, np.uint8)

    def begin(self, purpose: str, size: int = 0) -> list[int]:
        """Waits for all ranks, checks that they share ``purpose``, and returns each one's size."""
        if self.size == 1:
            return [size]
        self._begun += 1
        text = purpose.encode(errors="replace")
        mine = np.array([(hashlib.sha256(text).digest()[:8], size, text)], _HEADER)
        headers = np.empty(self.size, _HEADER)
        request = self._comm.Iallgather(bytes_of(mine), bytes_of(headers))
        has_told = False
        for waited in self._polls():
            if request.Test():
                break
            for rank, count in self._ended.items():
                if count < self._begun:
                    raise self._out_of_step(purpose, rank, "has ended")
            if waited > _LONG_WAIT and not has_told:
                self._notify(purpose)
                has_told = True
        for rank in np.flatnonzero(headers["digest"] != mine["digest"]).tolist():
            theirs = headers["purpose"][rank].decode(errors="replace")
            raise self._out_of_step(purpose, rank, f"is at {theirs}")
        return headers["size"].tolist()

    def _out_of_step(self, purpose: str, rank: int, state: str) -> OutOfStepError:
        return OutOfStepError(
            f"The ranks are out of step: rank {self.rank} is at {purpose}, but rank {rank} "
            f"{state}. All ranks must make the same calls in the same order, and take the same "
            f"number of steps."
        )

    def _polls(self) -> Iterator[float]:
        """Yields the time waited. MPI's own waits spin, and so starve ranks that share a core."""
        start = time.monotonic()
        while True:
            self._read_mail()
            yield (waited := time.monotonic() - start)
            if waited < _BUSY_WAIT:
                os.sched_yield()
            else:
                time.sleep(max(_NAP, min(waited, 1) / 200))

    # Data. All ranks have passed ``begin`` together, so none of these waits for long.

    def broadcast(self, array: np.ndarray, root: int) -> None:
        """Fills a C-contiguous array with the root's."""
        if self.size > 1:
            for piece in _pieces(bytes_of(array)):
                _finish(self._comm.Ibcast(piece, root))

    def share(self, value: Any, purpose: str, root: int | None = None) -> list[Any]:
        """Returns each rank's value: on all ranks, or on ``root`` alone and else nothing."""
        mine = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        sizes = self.begin(purpose, len(mine))
        if self.size == 1:
            return [pickle.loads(mine)]
        if root not in (None, self.rank):
            _finish(self._comm.Igatherv(mine, None, root))
            return []
        joined = np.empty(sum(sizes), np.uint8)
        if root is None:
            _finish(self._comm.Iallgatherv(mine, [joined, sizes]))
        else:
            _finish(self._comm.Igatherv(mine, [joined, sizes], root))
        return [pickle.loads(part.data) for part in np.split(joined, np.cumsum(sizes)[:-1])]

    def reduce(self, array: np.ndarray, mean: bool = False) -> None:
        """Replaces a C-contiguous array by the sum or mean over all ranks.

        MPI's all-reduce has no float16, and does not promise every rank the same bits. So each
        rank adds up one share of the cells, in rank order, and hands its results to the others.
        """
        if self.size == 1:
            return
        if array.nbytes <= _SMALL:
            rows = np.empty((self.size, array.size), array.dtype)
            _finish(self._comm.Iallgather(bytes_of(array), bytes_of(rows)))
            _add_rows(rows, array.reshape(-1), mean)
            return
        from mpi4py import MPI

        for piece in _pieces(array.reshape(-1)):
            shares = np.array_split(piece, self.size)
            sizes, mine = [share.nbytes for share in shares], shares[self.rank]
            if self._scratch.size < self.size * mine.nbytes:
                self._scratch = np.empty(self.size * mine.nbytes, np.uint8)
            received = self._scratch[: self.size * mine.nbytes]
            _finish(self._comm.Ialltoallv([bytes_of(piece), sizes], [received, mine.nbytes]))
            _add_rows(received.view(array.dtype).reshape(self.size, mine.size), mine, mean)
            _finish(self._comm.Iallgatherv(MPI.IN_PLACE, [bytes_of(piece), sizes]))

    # Mail. It all travels under one MPI tag, so a notice never overtakes a message.

    def send(self, value: Any, rank: int, tag: Hashable) -> None:
        """Posts a copy of ``value``, and returns at once."""
        if rank == self.rank:
            self._inbox[rank, tag].append(pickle.loads(pickle.dumps(value)))
        else:
            self._sending.append(self._comm.isend((self.rank, tag, value), rank))

    def receive(self, rank: int, tag: Hashable, purpose: str) -> Any:
        """Returns the next value that ``rank`` sent under ``tag``."""
        for _ in self._polls():
            if self._inbox[rank, tag]:
                break
            number, theirs = self._waiting.get(rank, (0, ""))
            if number > self._begun:
                raise self._out_of_step(purpose, rank, f"is at {theirs}")
            if rank in self._ended or rank == self.rank:
                state = "has sent nothing" if rank == self.rank else "has ended"
                raise self._out_of_step(purpose, rank, state)
        return self._inbox[rank, tag].popleft()

    def discard(self, rank: int, tag: Hashable) -> None:
        self._inbox.pop((rank, tag), None)

    def _read_mail(self) -> None:
        self._sending = [request for request in self._sending if not request.Test()]
        while self.size > 1 and (message := self._comm.improbe()) is not None:
            rank, tag, value = message.recv()
            if tag != _NOTICE:
                self._inbox[rank, tag].append(value)
            elif value[1] is None:
                self._ended[rank] = value[0]
            else:
                self._waiting[rank] = value

    def _notify(self, purpose: str | None) -> None:
        for rank in range(self.size):
            if rank != self.rank:
                self.send((self._begun, purpose), rank, _NOTICE)

    def say_goodbye(self) -> None:
        self._notify(None)

    def wait_for_goodbyes(self) -> None:
        for _ in self._polls():
            if len(self._ended) == self.size - 1 and not self._sending:
                return


def bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _pieces(flat: np.ndarray) -> Iterator[np.ndarray]:
    return (flat[start : start + _PIECE] for start in range(0, flat.size, _PIECE))


def _finish(request: Any) -> None:
    while not request.Test():
        os.sched_yield()


def _add_rows(rows: np.ndarray, out: np.ndarray, mean: bool) -> None:
    total = np.empty(out.shape, wide_dtype(out.dtype)) if out.dtype == np.float16 else out
    with np.errstate(invalid="ignore", over="ignore"):  # a warning would come on one rank only
        np.add(rows[0], rows[1], out=total, dtype=total.dtype)
        for row in rows[2:]:
            total += row
        if mean:
            total /= len(rows)
        if total is not out:
            out[...] = total
