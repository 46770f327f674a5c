"""A job in which rank 1 fails in the way that the first argument names."""

import contextlib
import os
import pickle
import signal
import sys
import time

import numpy as np

import nnkit.functions as F
import nnkit.links as L
from nnkit import iterators, optimizer_hooks, optimizers, serializers
from nnkit.distributed import create_communicator, create_multi_node_optimizer


def main(fault, snapshot):
    if fault == "early" and os.environ.get("PMI_RANK", os.environ.get("PMIX_RANK")) == "1":
        raise OSError("no data here")
    comm = create_communicator()
    model = L.Linear(2, 1 + (fault == "model" and comm.rank == 1))
    optimizer = create_multi_node_optimizer(optimizers.SGD(), comm).setup(model)
    twin = create_multi_node_optimizer(optimizers.SGD(), comm).setup(L.Linear(2, 1))
    if fault == "drift":
        np.random.seed(comm.rank)
        optimizer.add_hook(optimizer_hooks.GradientNoise(0.01))
    data = np.ones((8, 2), np.float32)
    forks = fault in ("none", "kill")
    iterator = (
        iterators.MultiprocessIterator(data, 2, n_processes=1)
        if forks
        else iterators.SerialIterator(data, 2)
    )
    for step in range(5):
        optimizer.update(lambda: F.sum(model(np.stack(next(iterator)))))
        if comm.rank == 0:
            serializers.save_npz(snapshot, model)
        if step != 3:
            continue
        if comm.rank != 1:
            if fault in ("exception", "exit"):
                time.sleep(600)  # the job must end though this rank is far from any MPI call
        elif fault == "exception":
            raise OSError("the disk is on fire")
        elif fault == "interrupt":
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.raise_signal(signal.SIGINT)
        elif fault == "exit":
            sys.exit(3)
        elif fault == "return":
            return
        elif fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "rate":
            optimizer.lr = 0.5
        elif fault == "twin":
            twin.update(lambda: F.sum(twin.target(data)))
        elif fault == "drift":
            model.W.array += 1
        elif fault == "step":
            comm.barrier()
        else:
            with contextlib.suppress(SystemExit):
                sys.exit(4)
    iterator.finalize()
    np.testing.assert_array_equal(*comm.allgather(model.W.array)[:2])
    assert pickle.loads(pickle.dumps(comm)) is comm


if __name__ == "__main__":
    main(*sys.argv[1:])
