"""The ranks of a job, and what they do together."""

from __future__ import annotations

import functools
import operator
import pickle
import socket
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit._base.arrays import Array, is_gpu_array
from nnkit._base.devices import HOST, device_of, get_gpu, is_numeric_array
from nnkit._base.numbers import choice, integer, must_be
from nnkit.core import Link
from nnkit.distributed import _cores, _faults, _launcher
from nnkit.distributed._channel import Channel
from nnkit.distributed._gradients import GradientExchange
from nnkit.distributed._replicas import synchronize

__all__ = ["Communicator", "create_communicator"]

_NAMES = [
    "naive",
    "flat",
    "hierarchical",
    "two_dimensional",
    "single_node",
    "non_cuda_aware",
    "pure_nccl",
]

# Communicators of the same ranks share a channel, so that their calls are checked against each
# other's.
_channels: list[tuple[Any, Channel]] = []
_first: Communicator | None = None


def create_communicator(
    communicator_name: str | None = None, mpi_comm: Any = None, allreduce_grad_dtype: Any = None
) -> Communicator:
    """Joins the job that ``mpiexec`` or a scheduler started. Without one, it is a world of one.

    From here on, an uncaught exception or a failing ``sys.exit`` on one rank ends them all. Ranks
    on one machine divide its cores, unless a number of threads has been chosen.

    Args:
        communicator_name: One of ChainerMN's names, such as ``"naive"`` or ``"pure_nccl"``. They
            all mean the same: MPI, with CuPy arrays staged through the host.
        mpi_comm: An mpi4py communicator. The default holds all ranks.
        allreduce_grad_dtype: The dtype that gradients travel in, by default their own. For
            ``"float16"`` each gradient is scaled to fit, and the sums are made in float32.
    """
    op = "create_communicator"
    choice(op, "communicator_name", communicator_name, (*_NAMES, None))
    dtype = None if allreduce_grad_dtype is None else np.dtype(allreduce_grad_dtype)
    if dtype is not None:
        choice(op, "allreduce_grad_dtype", dtype.name, ("float16", "float32", "float64"))
    if mpi_comm is not None and not hasattr(mpi_comm, "Iallgather"):
        raise TypeError(must_be(op, "mpi_comm", "an mpi4py communicator", mpi_comm))
    return Communicator(_launcher.world() if mpi_comm is None else mpi_comm, dtype)


def _unpickled() -> Communicator:
    """A pickled layer joins the job of the process that loads it, or else a world of one."""
    return _first or Communicator(None)


def _channel_of(mpi_comm: Any) -> Channel:
    for known, channel in _channels:
        if known == mpi_comm:
            return channel
    channel = Channel(mpi_comm)
    _channels.append((mpi_comm, channel))
    _faults.guard(channel)
    return channel


class Communicator:
    """A group of processes. ``create_communicator`` makes one.

    All ranks must call each method, in the same order; only ``send`` and ``recv`` concern just
    two. Arrays are NumPy's or CuPy's. The methods that end in ``_obj`` take whatever pickles.

    Attributes:
        rank: This process's number, from 0.
        size: The number of processes.
        intra_rank: Its number among those on its machine, which suits as a GPU's id.
        intra_size: The number of processes on its machine.
        inter_rank: Its machine's number.
        inter_size: The number of machines.
        mpi_comm: The mpi4py communicator, or None if MPI is not installed.
        allreduce_grad_dtype: The dtype that gradients travel in, or None for their own.
    """

    def __init__(self, mpi_comm: Any, allreduce_grad_dtype: np.dtype | None = None) -> None:
        global _first
        self.mpi_comm, self.allreduce_grad_dtype = mpi_comm, allreduce_grad_dtype
        self._channel = _channel_of(mpi_comm)
        self.rank, self.size = self._channel.rank, self._channel.size
        self._exchanges: weakref.WeakKeyDictionary[Link, GradientExchange]
        self._exchanges = weakref.WeakKeyDictionary()

        host = socket.gethostname()
        purpose = f"create_communicator(allreduce_grad_dtype={allreduce_grad_dtype})"
        places = self._channel.share((host, _cores.allowed_cores()), purpose)
        hosts = [name for name, _ in places]
        machines = list(dict.fromkeys(hosts))
        self.intra_rank, self.intra_size = hosts[: self.rank].count(host), hosts.count(host)
        self.inter_rank, self.inter_size = machines.index(host), len(machines)
        _first = _first or self
        _cores.take_share([cores for name, cores in places if name == host])

    def __deepcopy__(self, memo: dict) -> Communicator:
        return self  # a copy of a link or an optimizer belongs to the same job

    def __reduce__(self) -> tuple:
        return _unpickled, ()

    def __repr__(self) -> str:
        return f"<Communicator: rank {self.rank} of {self.size}>"

    def _checked_rank(self, op: str, name: str, rank: int) -> int:
        return integer(op, name, rank, 0, self.size - 1)

    def barrier(self) -> None:
        """Waits until all ranks are here."""
        self._channel.begin("barrier")

    def split(self, color: int, key: int) -> Communicator:
        """Returns a communicator of the ranks that give the same ``color``, in order of ``key``."""
        self._channel.begin("split")
        part = None if self.mpi_comm is None else self.mpi_comm.Split(color, key)
        return Communicator(part, self.allreduce_grad_dtype)

    # Arrays

    def bcast(self, x: Array | None, root: int = 0) -> Array:
        """Returns a copy of the root's array. Other ranks may pass None.

        The copy is on the device of ``x``. Without one it is on the host, or on the current GPU if
        the root's array is on a GPU.
        """
        is_root = self.rank == self._checked_rank("bcast", "root", root)
        array = _host_copy("bcast", x) if is_root else np.empty(0)
        form = array.shape, array.dtype, is_gpu_array(x)
        shape, dtype, is_on_gpu = self._channel.share(form, f"bcast from rank {root}")[root]
        if not is_root:
            array = np.empty(shape, dtype)
        self._channel.broadcast(array, root)
        return _placed(array, is_on_gpu) if x is None else device_of(x).send(array)

    def gather(self, x: Array, root: int = 0) -> tuple[Array, ...] | None:
        """Returns all ranks' arrays on the root, and None elsewhere. Their shapes may differ."""
        self._checked_rank("gather", "root", root)
        arrays = self._channel.share(_host_copy("gather", x), f"gather to rank {root}", root)
        return device_of(x).send(tuple(arrays)) if self.rank == root else None

    def allgather(self, x: Array) -> tuple[Array, ...]:
        """Returns all ranks' arrays, whose shapes may differ."""
        arrays = self._channel.share(_host_copy("allgather", x), "allgather")
        return device_of(x).send(tuple(arrays))

    def allreduce(self, x: Array) -> Array:
        """Returns the sum of all ranks' arrays: a new array, with the same bits on every rank."""
        total = _host_copy("allreduce", x)
        self._sum_in_place(total, "allreduce")
        return device_of(x).send(total)

    def _sum_in_place(self, host_array: np.ndarray, purpose: str) -> None:
        self._channel.begin(f"{purpose} ({host_array.dtype} of shape {host_array.shape})")
        total = np.asarray(host_array, order="C")
        self._channel.reduce(total)
        if total is not host_array:
            host_array[...] = total

    def send(self, data: Array, dest: int, tag: int = 0) -> None:
        """Posts an array to rank ``dest``, and returns at once."""
        message = _host_copy("send", data), is_gpu_array(data)
        self._channel.send(message, self._checked_rank("send", "dest", dest), ("array", tag))

    def recv(self, source: int, tag: int = 0) -> Array:
        """Returns the next array that rank ``source`` sent with this tag."""
        source = self._checked_rank("recv", "source", source)
        return _placed(*self._channel.receive(source, ("array", tag), f"recv with tag {tag}"))

    # Objects

    def bcast_obj(self, obj: Any, max_buf_len: int | None = None, root: int = 0) -> Any:
        """Returns the root's object. ``max_buf_len`` is ChainerMN's, and is not needed."""
        is_root = self.rank == self._checked_rank("bcast_obj", "root", root)
        data = pickle.dumps(obj, pickle.HIGHEST_PROTOCOL) if is_root else b""
        size = self._channel.begin(f"bcast_obj from rank {root}", len(data))[root]
        buffer = np.frombuffer(data, np.uint8) if is_root else np.empty(size, np.uint8)
        self._channel.broadcast(buffer, root)
        return obj if is_root else pickle.loads(buffer.data)

    def gather_obj(self, obj: Any, root: int = 0) -> list[Any] | None:
        """Returns all ranks' objects on the root, and None elsewhere."""
        self._checked_rank("gather_obj", "root", root)
        return self._channel.share(obj, f"gather_obj to rank {root}", root) or None

    def allgather_obj(self, obj: Any) -> list[Any]:
        """Returns all ranks' objects."""
        return self._channel.share(obj, "allgather_obj")

    def allreduce_obj(self, obj: Any) -> Any:
        """Returns all ranks' objects joined by ``+``, in rank order."""
        return functools.reduce(operator.add, self._channel.share(obj, "allreduce_obj"))

    def scatter_obj(self, objs: Sequence[Any] | None, root: int = 0) -> Any:
        """Returns item ``rank`` of the root's sequence. Other ranks may pass None."""
        is_root = self.rank == self._checked_rank("scatter_obj", "root", root)
        items = list(objs or ()) if is_root else []
        count = self._channel.begin(f"scatter_obj from rank {root}", len(items))[root]
        if count != self.size:
            raise ValueError(f"scatter_obj: needs {self.size} items, one a rank, got {count}.")
        for rank, item in enumerate(items):
            self._channel.send(item, rank, "scatter")
        item = self._channel.receive(root, "scatter", "scatter_obj")
        self._channel.begin("the end of scatter_obj")  # large mail moves only while both wait
        return item

    def send_obj(self, obj: Any, dest: int, tag: int = 0) -> None:
        """Posts an object to rank ``dest``, and returns at once."""
        self._channel.send(obj, self._checked_rank("send_obj", "dest", dest), ("object", tag))

    def recv_obj(self, source: int, tag: int = 0) -> Any:
        """Returns the next object that rank ``source`` sent with this tag."""
        source = self._checked_rank("recv_obj", "source", source)
        return self._channel.receive(source, ("object", tag), f"recv_obj with tag {tag}")

    # Models

    def bcast_data(self, model: Link) -> None:
        """Gives all ranks rank 0's parameters and persistent values.

        If the models differ, every rank gets a ValueError that names the parameter.
        """
        synchronize(self._channel, _checked_link("bcast_data", model))

    def multi_node_mean_grad(self, model: Link, zero_fill: bool = False) -> None:
        """Replaces each gradient by its mean over all ranks. Frozen parameters are left out.

        A gradient that only some ranks have counts as zero on the others, and one that no rank
        has stays None, whatever ChainerMN's ``zero_fill`` says.
        """
        if _checked_link("multi_node_mean_grad", model) not in self._exchanges:
            self._exchanges[model] = GradientExchange(self._channel, self.allreduce_grad_dtype)
        self._exchanges[model].average(model)


def checked_communicator(op: str, comm: Any) -> Communicator:
    if not isinstance(comm, Communicator):
        raise TypeError(must_be(op, "the communicator", "what create_communicator returns", comm))
    return comm


def _checked_link(op: str, model: Any) -> Link:
    if not isinstance(model, Link):
        raise TypeError(f"{op}: needs a Link, got {type(model).__name__}.")
    return model


def _host_copy(op: str, x: Any) -> np.ndarray:
    if not is_numeric_array(x) and not isinstance(x, np.number):
        fix = "Pass its .array" if hasattr(x, "array") else f"Use {op}_obj"
        raise TypeError(f"{op}: needs an array of numbers, got {type(x).__name__}. {fix}.")
    if is_gpu_array(x):
        return np.asarray(HOST.send(x), order="C")
    return np.array(x, x.dtype.newbyteorder("="), order="C")


def _placed(array: np.ndarray, is_on_gpu: bool) -> Array:
    return get_gpu("recv", None).send(array) if is_on_gpu else array
