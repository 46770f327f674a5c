"""What each rank of test_data.py runs."""

import math
from functools import partial

import numpy as np
import pytest

import nnkit
from nnkit import datasets, distributed, functions, iterators, links
from nnkit.training.extensions import Evaluator

comm = distributed.create_communicator()
scatter = partial(distributed.scatter_dataset, comm=comm)


def check_shards():
    for length in 0, 1, 2, 6, 7:
        for shuffle in False, True:
            shards = comm.allgather_obj(scatter(list(range(length)), shuffle=shuffle)[:])
            assert {len(shard) for shard in shards} == {math.ceil(length / comm.size)}
            assert set().union(*shards) == set(range(length))
        shards = comm.allgather_obj(scatter(range(length), force_equal_length=False)[:])
        assert sorted(i for shard in shards for i in shard) == list(range(length))


def check_shuffling():
    data = np.arange(30)
    first = scatter(data, shuffle=True)[:]
    np.random.seed(comm.rank)
    assert first == scatter(data, shuffle=True)[:] != scatter(data)[:]
    assert scatter(data, shuffle=True, seed=5 + comm.rank)[:] != first
    assert (
        scatter(data, shuffle=True, seed=5 + comm.rank)[:] == scatter(data, shuffle=True, seed=5)[:]
    )


def check_sending():
    data, unpicklable = list(range(200)), datasets.TransformDataset(range(6), lambda i: -i)
    sent = scatter(data if comm.rank == 1 else None, root=1, max_buf_len=100)
    assert sent[:] == scatter(data)[:]
    assert scatter(unpicklable)[0] == -comm.rank
    with pytest.raises(TypeError, match="cannot be pickled"):
        scatter(unpicklable if comm.rank == 0 else None)
    with pytest.raises(ValueError, match=r"lengths \[1, 2"):
        scatter(range(comm.rank + 1))
    with pytest.raises(ValueError, match="None on the root"):
        scatter(data if comm.rank else None)
    with pytest.raises(ValueError, match="root must be"):
        scatter(data, root=comm.size)


class Mean(nnkit.Link):
    def forward(self, x):
        nnkit.report({"mean": x.mean(), "weighted": ((x * x).sum() / x.sum(), x.sum())}, self)


class Extending(Evaluator):
    def evaluate(self):
        result = super().evaluate()
        return result | {"square": result["main/mean"] ** 2}


class Replacing(Evaluator):
    def evaluate(self):
        dataset = self.get_iterator("main").dataset
        return {"main/mean": np.mean(dataset[:]), "note": "kept"}


def check_evaluation():
    wrappers = [
        lambda shard: shard,
        lambda shard: datasets.TransformDataset(datasets.TransformDataset(shard, abs), abs),
        datasets.TupleDataset,
    ]
    for length in 1, 6, 7:
        x = 2.0 ** np.arange(length)
        expected = {"main/mean": x.mean(), "main/weighted": (x * x).sum() / x.sum()}
        for kind, result in [
            (Evaluator, expected),
            (Extending, expected | {"square": x.mean() ** 2}),
            (Replacing, {"main/mean": x.mean()}),
        ]:
            for wrap, repeat in zip(wrappers, [False, True, False]):
                iterator = iterators.SerialIterator(wrap(scatter(x)), 2, repeat=repeat)
                evaluator = distributed.create_multi_node_evaluator(kind(iterator, Mean()), comm)
                got = evaluator()
                assert got.pop("note", None) == ("kept" if kind is Replacing else None)
                assert got == pytest.approx(result, rel=1e-12), (length, kind)
    x = 2.0 ** np.arange(7)
    with iterators.MultithreadIterator(scatter(x), 2, repeat=False) as iterator:
        evaluator = distributed.create_multi_node_evaluator(Evaluator(iterator, Mean()), comm)
        assert [evaluator()["main/mean"] for _ in range(2)] == pytest.approx([x.mean()] * 2)
    iterator = iterators.SerialIterator(scatter(np.ones(1), force_equal_length=False), 2)
    evaluator = distributed.create_multi_node_evaluator(Evaluator(iterator, Mean()), comm)
    assert evaluator() == {"main/mean": 1, "main/weighted": 1}


def check_ignored_labels():
    scores, labels = np.sin(np.arange(14.0)).reshape(7, 2), np.array([-1, -1, -1, -1, 0, 1, 1])
    model = links.Classifier(functions.identity)
    model(scores, labels)
    expected = {"main/loss": model.loss.item(), "main/accuracy": model.accuracy.item()}
    iterator = iterators.SerialIterator(scatter(datasets.TupleDataset(scores, labels)), 2, False)
    evaluator = distributed.create_multi_node_evaluator(Evaluator(iterator, model), comm)
    assert evaluator() == pytest.approx(expected, rel=1e-12)


for check in check_shards, check_shuffling, check_sending, check_evaluation, check_ignored_labels:
    check()
if comm.rank == 0:
    print("passed on", comm.size)
