"""What each rank runs for test_communicator.py."""

import numpy as np
import pytest

import nnkit
from nnkit.distributed import _channel, _cores, create_communicator


def check_arrays(comm):
    rank, last = comm.rank, comm.size - 1
    _channel._PIECE = 30_000  # so that the largest array travels in several pieces
    for shape in (), (0,), (2, 3), (70_001,):
        for dtype in np.float16, np.float32, np.float64, np.int32:
            draws = [np.random.RandomState(r).normal(0, 9, shape) for r in range(comm.size)]
            arrays = [np.asarray(draw, dtype).T for draw in draws]
            total = comm.allreduce(arrays[rank])
            wide = np.float32 if dtype is np.float16 else dtype
            expected = np.asarray(sum(array.astype(wide) for array in arrays), dtype)
            np.testing.assert_array_equal(total, expected, strict=True)
            assert not np.shares_memory(total, arrays[rank])
            copy = comm.bcast(arrays[rank] if rank == last else None, root=last)
            np.testing.assert_array_equal(copy, arrays[last], strict=True)
    ragged = [list(range(r)) for r in range(comm.size)]
    assert [a.tolist() for a in comm.allgather(np.arange(rank))] == ragged
    gathered = comm.gather(np.arange(rank), root=last)
    assert [a.tolist() for a in gathered] == ragged if rank == last else gathered is None
    comm.send(np.full(50_000, rank), (rank + 1) % comm.size)
    assert (comm.recv((rank - 1) % comm.size) == (rank - 1) % comm.size).all()


def check_objects(comm):
    rank, ranks = comm.rank, list(range(comm.size))
    assert comm.bcast_obj({"from": rank}, root=ranks[-1]) == {"from": ranks[-1]}
    assert comm.gather_obj(rank) == (None if rank else ranks)
    assert comm.allgather_obj(rank) == comm.allreduce_obj([rank]) == ranks
    assert comm.scatter_obj(None if rank else ranks) == rank
    for tag in 1, 2:
        comm.send_obj(tag, (rank + 1) % comm.size, tag)
    assert [comm.recv_obj((rank - 1) % comm.size, tag) for tag in (2, 1)] == [2, 1]
    assert comm.split(rank % 2, -rank).allgather_obj(rank) == ranks[rank % 2 :: 2][::-1]
    with pytest.raises(ValueError, match="one a rank, got 9"):
        comm.scatter_obj(range(9))


def check_long_messages(comm):
    """MPI counts in 32 bits, so no call may carry more than a piece."""
    _channel._PIECE, plain = 1000, comm._channel._comm

    class Limited:
        def __getattr__(self, name):
            def call(*args, **options):
                buffers = [arg[0] if isinstance(arg, list) else arg for arg in args]
                assert all(getattr(buffer, "size", 0) <= 1000 for buffer in buffers), name
                return getattr(plain, name)(*args, **options)

            return call

    comm._channel._comm = Limited()
    rank, last = comm.rank, comm.size - 1
    values = [np.random.RandomState(r).bytes(2500 * r + 1500) for r in range(comm.size)]
    arrays = [np.frombuffer(value, np.uint8) for value in values]
    assert comm.allgather_obj(values[rank]) == values
    assert comm.allreduce_obj(values[rank]) == b"".join(values)
    assert comm.gather_obj(values[rank], last) == (values if rank == last else None)
    assert comm.scatter_obj(values if rank == last else None, last) == values[rank]
    assert comm.bcast_obj(values[rank], root=last) == values[last]
    assert [array.tobytes() for array in comm.allgather(arrays[rank])] == values
    assert [array.tobytes() for array in comm.gather(arrays[rank]) or arrays] == values
    for other in range(comm.size):
        comm.send(arrays[rank], other)
        comm.send_obj(values[rank], other)
    assert [comm.recv_obj(other) for other in range(comm.size)] == values
    assert [comm.recv(other).tobytes() for other in range(comm.size)] == values
    comm._channel._comm = plain


def check_steps(comm):
    with pytest.raises(RuntimeError, match=r"out of step.*shape \(1,\)"):
        comm.allreduce(np.ones(comm.rank + 1))
    with pytest.raises(RuntimeError, match=r"out of step.*barrier"):
        comm.allgather_obj(1) if comm.rank else comm.barrier()
    if comm.rank == 0:
        with pytest.raises(RuntimeError, match="recv_obj with tag 0, but rank 1 is at barrier"):
            comm.recv_obj(1)
    comm.barrier()


if __name__ == "__main__":
    before = nnkit.get_num_threads()
    comm = create_communicator("pure_nccl")
    assert (comm.intra_rank, comm.intra_size) == (comm.rank, comm.size)
    assert (comm.inter_rank, comm.inter_size) == (0, 1)
    assert nnkit.get_num_threads() <= max(1, len(_cores.allowed_cores()) // comm.size)
    for chosen in before, before + 1:
        nnkit.set_num_threads(chosen)
        create_communicator()
        assert nnkit.get_num_threads() == chosen
    for check in check_arrays, check_objects, check_long_messages, check_steps:
        check(comm)
    print("passed")
