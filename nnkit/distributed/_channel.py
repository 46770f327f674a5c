"""Every call into MPI, made so that a rank never waits for one that cannot come.

Each collective opens with a small header that says what it is for, so ranks that are out of step
find out before any data moves. A rank that ends, or has long waited in a collective, posts a
notice to the others, which tells them not to wait for it elsewhere.
"""

import hashlib
import itertools
import os
import pickle
import time
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from nnkit._base.arrays import wide_dtype

_HEADER = np.dtype([("digest", "S8"), ("size", "<i8"), ("purpose", "S240")])
_PIECE = 1 << 23  # elements or bytes in one call: bounds the scratch space, and fits MPI's counts
_SMALL = 1 << 14  # bytes, below which one round of messages beats two thinner ones
_BUSY_WAIT, _NAP, _LONG_WAIT = 0.005, 0.0001, 1.0  # seconds
_NOTICE = "notice"
_LAST_PIECE, _MORE_PIECES = 0, 1  # MPI's tags on a channel
_ABSENT = 32767  # on MPI's world, where programs have tags of their own: the last that any MPI has


class OutOfStepError(RuntimeError):
    """The ranks do not make the same calls in the same order."""


class Channel:
    """Collectives and mail on a private copy of an MPI communicator. None is a world of one."""

    def __init__(self, mpi_comm: Any) -> None:
        self.rank: int = 0 if mpi_comm is None else mpi_comm.rank
        self.size: int = 1 if mpi_comm is None else mpi_comm.size
        self._comm: Any = self._copy(mpi_comm) if self.size > 1 else None
        self._begun = 0  # the number of collectives so far
        self._sending: list[Any] = []
        self._arriving: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._inbox: defaultdict[tuple[int, Hashable], deque[Any]] = defaultdict(deque)
        self._waiting: dict[int, tuple[int, str]] = {}  # rank: its collective's number and purpose
        self._ended: dict[int, int] = {}  # rank: the number of collectives that it took part in
        self._scratch = np.empty(0, np.uint8)

    def _copy(self, mpi_comm: Any) -> Any:
        from mpi4py import MPI

        members = mpi_comm.group.Translate_ranks(None, MPI.COMM_WORLD.group)
        (copy, request), status = mpi_comm.Idup(), MPI.Status()
        for _ in _waits():
            if request.Test():
                break
            for rank, member in enumerate(members):
                if MPI.COMM_WORLD.Iprobe(member, _ABSENT, status) and status.count == 0:
                    raise self._out_of_step("create_communicator", rank, "has ended")
        return copy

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
        for waited in _waits():
            self._read_mail()
            yield waited

    # Data. All ranks have passed ``begin`` together, so none of these waits for long.

    def broadcast(self, array: np.ndarray, root: int) -> None:
        """Fills a C-contiguous array with the root's."""
        if self.size > 1:
            for piece in _pieces(bytes_of(array)):
                _finish(self._comm.Ibcast(piece, root))

    def share(self, value: Any, purpose: str, root: int | None = None) -> list[Any]:
        """Returns each rank's value: on all ranks, or on ``root`` alone and else nothing."""
        mine = _pickled(value)
        sizes = self.begin(purpose, mine.size)
        if self.size == 1:
            return [pickle.loads(mine.data)]
        parts = [np.empty(size, np.uint8) for size in sizes] if root in (None, self.rank) else []
        step = max(_PIECE // self.size, 1)
        for start in range(0, max(sizes), step):
            piece, slots = mine[start : start + step], [p[start : start + step] for p in parts]
            counts = [slot.size for slot in slots]
            joined = np.empty(sum(counts), np.uint8)
            if root is None:
                _finish(self._comm.Iallgatherv(piece, [joined, counts]))
            else:
                _finish(self._comm.Igatherv(piece, [joined, counts] if parts else None, root))
            for slot, end in zip(slots, itertools.accumulate(counts)):
                slot[...] = joined[end - slot.size : end]
        return [pickle.loads(part.data) for part in parts]

    def reduce(self, array: np.ndarray, mean: bool = False) -> None:
        """Replaces a C-contiguous array by the sum or mean over all ranks.

        MPI's all-reduce has no float16, and does not promise every rank the same bits. So each
        rank adds up one share of the elements, in rank order, and hands its results to the others.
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

    # Mail. It is read in the order of posting, so a notice never overtakes a message.

    def send(self, value: Any, rank: int, tag: Hashable) -> None:
        """Posts a copy of ``value``, and returns at once."""
        if rank == self.rank:
            self._inbox[rank, tag].append(pickle.loads(pickle.dumps(value)))
            return
        *pieces, last = _pieces(_pickled((tag, value)))
        self._sending += [self._comm.Isend(piece, rank, _MORE_PIECES) for piece in pieces]
        self._sending.append(self._comm.Isend(last, rank, _LAST_PIECE))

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
        while self.size > 1 and self._comm.Iprobe():
            rank, is_whole = self._read_piece()
            if not is_whole:
                continue
            tag, value = pickle.loads(self._arriving.pop(rank))
            if tag != _NOTICE:
                self._inbox[rank, tag].append(value)
            elif value[1] is None:
                self._ended[rank] = value[0]
            else:
                self._waiting[rank] = value

    def _read_piece(self) -> tuple[int, bool]:
        """Takes in a piece that has come. Returns its sender, and whether it ends a message."""
        from mpi4py import MPI

        status = MPI.Status()
        message, piece = self._comm.Mprobe(status=status), bytearray(status.count)
        message.Recv(piece)
        self._arriving[status.source] += piece
        return status.source, status.tag == _LAST_PIECE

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


def announce_absence(world: Any) -> None:
    """Tells any rank that waits to open a channel with this one that it has ended without."""
    for rank in range(world.size):
        if rank != world.rank:
            world.Isend(b"", rank, _ABSENT).Free()


def _waits() -> Iterator[float]:
    """Yields the time waited. MPI's own waits spin, and so starve ranks that share a core."""
    start = time.monotonic()
    while True:
        yield (waited := time.monotonic() - start)
        if waited < _BUSY_WAIT:
            os.sched_yield()
        else:
            time.sleep(max(_NAP, min(waited, 1) / 200))


def _pickled(value: Any) -> np.ndarray:
    return np.frombuffer(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.uint8)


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
