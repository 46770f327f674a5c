"""Gives each rank its share of a dataset."""

import pickle
from typing import Any

import numpy as np

from nnkit._base.numbers import integer
from nnkit.datasets.containers import DatasetMixin, position
from nnkit.distributed.communicator import Communicator

__all__ = ["scatter_dataset"]


class Shard(DatasetMixin):
    """Some examples of a dataset. Any after the first ``own`` are another rank's too."""

    def __init__(self, dataset: Any, indices: np.ndarray, own: int) -> None:
        self._dataset, self._indices, self.own = dataset, indices, own

    def __len__(self) -> int:
        return len(self._indices)

    def get_example(self, i: int) -> Any:
        return self._dataset[int(self._indices[position(i, len(self))])]


def scatter_dataset(
    dataset: Any,
    comm: Communicator,
    root: int = 0,
    shuffle: bool = False,
    seed: int | None = None,
    max_buf_len: int = 256 * 1024 * 1024,
    *,
    force_equal_length: bool = True,
) -> DatasetMixin:
    """Returns this rank's shard. The examples are dealt out like cards, one to each rank in turn.

    Args:
        dataset: The same on every rank, and then nothing is sent. Or None on some, which get a
            pickle of the root's.
        comm: The communicator.
        root: A rank that has the dataset. Its ``shuffle`` and ``seed`` count.
        shuffle: Whether to shuffle before dealing.
        seed: Chooses the shuffle. None is 0, so that a resumed job gets the same shards.
        max_buf_len: The most bytes in one message.
        force_equal_length: Whether a rank that is one example short repeats another rank's, so
            that all take the same number of steps. Training needs that.
    """
    integer("scatter_dataset", "root", root, 0, comm.size - 1)
    integer("scatter_dataset", "max_buf_len", max_buf_len, minimum=1)
    everyones = comm.allgather_obj((None if dataset is None else len(dataset), shuffle, seed))
    lengths, (length, shuffle, seed) = [each[0] for each in everyones], everyones[root]
    if length is None:
        raise ValueError(f"scatter_dataset: the dataset is None on the root, rank {root}.")
    if set(lengths) - {length, None}:
        raise ValueError(
            f"scatter_dataset: the ranks' datasets have the lengths {lengths}. Pass the same one "
            f"on every rank, or None on all but rank {root}."
        )
    if None in lengths:
        data = _broadcast_pickle(dataset, comm, root, max_buf_len)
        dataset = pickle.loads(data) if dataset is None else dataset

    order = np.random.RandomState(seed or 0).permutation(length) if shuffle else np.arange(length)
    own = len(range(comm.rank, length, comm.size))
    if force_equal_length:
        order = np.resize(order, length + -length % comm.size)  # goes on from the start
    return Shard(dataset, order[comm.rank :: comm.size].copy(), own)


def _broadcast_pickle(dataset: Any, comm: Communicator, root: int, chunk: int) -> bytes:
    data, problem = b"", None
    if comm.rank == root:
        try:
            data = pickle.dumps(dataset, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            problem = str(error)
    size, problem = comm.bcast_obj((len(data), problem), root=root)
    if problem is not None:
        raise TypeError(
            f"scatter_dataset: the dataset cannot be pickled ({problem}). Make it on every rank, "
            f"and it need not be sent."
        )
    starts = range(0, size, chunk)
    return b"".join(comm.bcast_obj(data[at : at + chunk], root=root) for at in starts)
