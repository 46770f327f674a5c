"""What each rank of test_snapshots.py runs. Each has a folder of its own, as if on its own host."""

import io
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import distributed, serializers, training
from nnkit.serializers._saving import arrays_of
from nnkit.training import extensions, triggers

comm = distributed.create_communicator()
home = Path(sys.argv[1], f"rank{comm.rank}")


def build(seed=0):
    rng = np.random.RandomState(0)
    data = nnkit.datasets.TupleDataset(rng.randn(23, 5).astype(np.float32), rng.randint(3, size=23))
    np.random.seed([seed, comm.rank])
    net = nnkit.Sequential(L.Linear(4), L.BatchNormalization(4), F.dropout, L.Linear(3))
    optimizer = distributed.create_multi_node_optimizer(nnkit.optimizers.Adam(0.01), comm)
    optimizer.setup(L.Classifier(net))
    shard = distributed.scatter_dataset(data, comm, shuffle=True)
    return nnkit.iterators.SerialIterator(shard, 3), optimizer


def make_trainer(out, stop=(12, "iteration"), seed=0):
    return training.Trainer(training.StandardUpdater(*build(seed)), stop, home / out)


def logging_trainer(out, seed=0, savefun=None):
    trainer = make_trainer(out, seed=seed)
    trainer.printed = io.StringIO()
    trainer.extend(extensions.LogReport(trigger=(2, "iteration")))
    trainer.extend(extensions.PrintReport(["main/loss"], out=trainer.printed))
    trainer.extend(extensions.DumpGraph("main/loss"))
    trainer.extend(extensions.snapshot_object(model_of(trainer), "model"))
    trainer.extend(extensions.snapshot(savefun, autoload=True), trigger=(3, "iteration"))
    return trainer


def model_of(trainer):
    return trainer.updater.get_optimizer("main").target


def bits(obj):
    return {key: array.tobytes() for key, array in arrays_of(obj).items()}


def die_while_saving():
    def save(path, target):
        serializers.save_npz(path, target)
        if path.endswith("_9"):
            os.truncate(path, 1000)
            os.kill(os.getpid(), signal.SIGKILL)

    logging_trainer("killed", savefun=save).run()


def check_resuming():
    unbroken = logging_trainer("unbroken")
    unbroken.run()
    resumed = logging_trainer("killed", seed=1)  # so only the snapshot can make them equal
    resumed.run()
    assert bits(resumed.updater) == bits(unbroken.updater)
    logs = [each.get_extension("LogReport").log for each in (resumed, unbroken)]
    assert [entry["main/loss"] for entry in logs[0]] == [entry["main/loss"] for entry in logs[1]]
    assert len(set(comm.allgather_obj(model_of(resumed).predictor[1].avg_mean.tobytes()))) > 1
    assert len(unbroken.printed.getvalue().splitlines()) == (0 if comm.rank else 7)

    comm.barrier()  # with a shared file system, a script may load the file by itself
    by_hand = logging_trainer("by_hand", seed=2)
    serializers.load_npz(home.parent / "rank0/unbroken/snapshot_iter_3", by_hand)
    by_hand.run()
    assert bits(by_hand.updater) == bits(unbroken.updater)


def check_other_ways_to_resume():
    def wrapped(trainer):
        snapshot = extensions.snapshot(autoload=True)
        trainer.extend(distributed.multi_node_snapshot(comm, snapshot), trigger=(5, "iteration"))

    def checkpointer(trainer):
        extension = distributed.create_multi_node_checkpointer("job", comm)
        trainer.extend(extension, trigger=(5, "iteration"))
        extension.maybe_load(trainer)

    def plain_optimizer(trainer):  # the trainer then knows of no other rank
        updater = trainer.updater
        optimizer = updater.get_optimizer("main").actual_optimizer
        alone = training.StandardUpdater(updater.get_iterator("main"), optimizer)
        trainer = training.Trainer(alone, (12, "iteration"), trainer.out)
        wrapped(trainer)
        return trainer

    for extend in wrapped, checkpointer, plain_optimizer:
        results = []
        for seed in 0, 1:  # the second goes on from iteration 10 of the first
            trainer = make_trainer(extend.__name__, seed=seed)
            if comm.rank == 0:
                trainer.extend(extensions.LogReport())
            trainer = extend(trainer) or trainer
            trainer.run()
            results.append(bits(trainer.updater))
        assert results[0] == results[1]


def check_plain_loop():
    results = []
    for seed, start in (0, None), (1, 6):
        iterator, optimizer = build(seed)
        state = {"model": optimizer.target, "optimizer": optimizer, "iterator": iterator}
        saver = distributed.create_multi_node_checkpointer("job", comm, 2, path=home / "loop")
        assert saver.maybe_load(state) == start
        while optimizer.t < 7:
            optimizer.update(optimizer.target, *nnkit.dataset.concat_examples(next(iterator)))
            if optimizer.t % 2 == 0:
                saver.save(state, optimizer.t)
        results.append(bits(state))
    assert results[0] == results[1]


def check_extensions_on_rank_0_only():
    def trainer():
        trainer = make_trainer("guarded", (3, "iteration"))
        if comm.rank == 0:
            best = triggers.MinValueTrigger("main/loss", (1, "iteration"))
            trainer.extend(extensions.LogReport(trigger=(1, "iteration")))
            trainer.extend(extensions.snapshot_object(model_of(trainer), "best"), trigger=best)
            trainer.extend(extensions.snapshot(autoload=True), trigger=(2, "iteration"))
        return trainer

    trainer().run()
    with pytest.raises(RuntimeError, match=r"start from the iterations \[2, 0"):
        trainer().run()


def check_triggers_follow_rank_0():
    stop = triggers.EarlyStoppingTrigger((1, "iteration"), "score", 1, max_trigger=(9, "iteration"))
    trainer, fired = make_trainer("triggers", stop), []
    scores = [3, 2, 1, 5] if comm.rank == 0 else [1, 2, 3, 0]
    score = extensions.observe_value("score", lambda t: scores[t.updater.iteration - 1])
    trainer.extend(score, trigger=(1, "iteration"))
    best = triggers.MinValueTrigger("score", (1, "iteration"))
    trainer.extend(lambda t: fired.append(t.updater.iteration), trigger=best)
    trainer.run()
    assert (trainer.updater.iteration, fired) == (4, [1, 2, 3])


if sys.argv[2] == "die":
    die_while_saving()
elif sys.argv[2] == "load":
    logging_trainer("killed").run()
else:
    check_resuming()
    check_other_ways_to_resume()
    check_plain_loop()
    check_extensions_on_rank_0_only()
    check_triggers_follow_rank_0()
