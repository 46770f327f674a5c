"""A resumed run has the bits of the unbroken one."""

import json
import os
import random
from pathlib import Path

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import serializers, training
from nnkit.training import extensions, triggers
from tests.training.scenes import examples, small_trainer


def jitter(example):
    return example[0] + np.float32(0.1 * np.random.randn() + 0.1 * random.random()), example[1]


def build(out, stop, seed):
    np.random.seed(seed)
    random.seed(seed)
    net = nnkit.Sequential(L.Linear(8), L.BatchNormalization(axis=0), F.dropout, L.Linear(2))
    model = L.Classifier(net)
    data = nnkit.datasets.TransformDataset(examples(), jitter)
    iterator, optimizer = nnkit.iterators.SerialIterator(data, 4), nnkit.optimizers.Adam(0.05)
    trainer = training.Trainer(
        training.StandardUpdater(iterator, optimizer.setup(model)), stop, out
    )

    @training.make_extension(priority=300, initializer=lambda trainer: np.random.rand())
    def draw(trainer):
        nnkit.report({"noise": np.random.rand(), "v": abs(trainer.updater.iteration - 3)})

    trainer.extend(extensions.snapshot(autoload=True), trigger=(1, "iteration"))
    trainer.extend(draw)
    trainer.extend(extensions.Evaluator(nnkit.iterators.SerialIterator(examples(7), 3), model))
    trainer.extend(extensions.CosineShift("alpha", 12))
    trainer.extend(extensions.WarmupShift("alpha", 0.001, 3, 0.05))
    trainer.extend(extensions.MicroAverage("noise", "main/loss", "ratio"))
    trainer.extend(extensions.LogReport())
    plot = extensions.PlotReport(["main/loss", "validation/main/loss"])
    plot._draw = lambda trainer: None  # slow, and tested elsewhere
    trainer.extend(plot)
    best = extensions.snapshot_object(model, "best_{.updater.iteration}")
    trainer.extend(best, trigger=triggers.MinValueTrigger("main/loss"))
    return trainer


def state(trainer):
    serializer = serializers.DictionarySerializer()
    serializer.save(trainer)
    arrays = serializer.target
    log = json.loads(str(arrays.pop("extensions/LogReport/_log")))
    del arrays["_snapshot_elapsed_time"]
    bits = {key: np.asarray(array).tobytes() for key, array in arrays.items()}
    return bits | {"log": [entry | {"elapsed_time": 0} for entry in log]}


STOPS = {
    "epochs": lambda: (3, "epoch"),
    "early": lambda: triggers.EarlyStoppingTrigger((2, "iteration"), "v", patience=2),
}


@pytest.mark.parametrize("stop", STOPS)
def test_from_every_iteration(tmp_path, stop):
    whole = build(tmp_path / "whole", STOPS[stop](), seed=0)
    whole.run()
    expected = state(whole)
    assert whole.updater.iteration == 8
    serializers.save_npz(tmp_path / "whole/snapshot_iter_9", whole)  # after the run has ended
    for start in range(1, 10):
        name, out = f"snapshot_iter_{start}", tmp_path / str(start)
        out.mkdir()
        os.link(tmp_path / "whole" / name, out / name)
        resumed = build(out, STOPS[stop](), seed=start)
        resumed.run()
        assert state(resumed) == expected, start


@pytest.mark.parametrize("first", [(4, "iteration"), (1, "epoch")])
def test_a_finished_run_goes_on_to_a_later_stop(tmp_path, first):
    whole = build(tmp_path / "whole", (3, "epoch"), seed=0)
    whole.run()
    expected = state(whole)
    build(tmp_path, first, seed=0).run()
    resumed = build(tmp_path, (3, "epoch"), seed=1)
    resumed.run()
    assert state(resumed) == expected


def test_a_failed_load_changes_nothing(tmp_path):
    build(tmp_path, (4, "iteration"), seed=0).run()
    with np.load(tmp_path / "snapshot_iter_4") as file:
        np.savez(tmp_path / "odd.npz", stranger=1, **file)
    trainer = build(tmp_path, (4, "iteration"), seed=1)
    before = state(trainer)
    with pytest.raises(Exception, match="stranger"):
        serializers.load_npz(tmp_path / "odd.npz", trainer)
    assert state(trainer) == before


def run(out, length, *args, **options):
    trainer = small_trainer(nnkit, out, (length, "iteration"))
    trainer.extend(extensions.snapshot(*args, **options), trigger=(1, "iteration"))
    trainer.run()
    return trainer


@pytest.mark.parametrize("out", [".", "a[1]+"])
def test_n_retains_removes_only_its_own_older_files(tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    others = {"snapshot_iter_1.bak", "snapshot_iter_best", "my_snapshot_iter_1", "snapshot_iter_99"}
    Path(out).mkdir(exist_ok=True)
    for name in others:
        Path(out, name).touch()
    run(out, 11, n_retains=2)
    assert set(os.listdir(out)) == others | {"snapshot_iter_10", "snapshot_iter_11"}


@pytest.mark.parametrize("savefun", [None, serializers.save_hdf5])
def test_autoload_goes_by_progress(tmp_path, savefun):
    name = "saved/{0.updater.epoch:02d}-{0.updater.iteration}.x"
    run(tmp_path, 10, savefun, name)
    for path in (tmp_path / "saved").iterdir():  # as a copy of the folder may date them
        os.utime(path, (0, 0 if path.name == "04-10.x" else 1))
    assert run(tmp_path, 1, savefun, name, autoload=True).updater.iteration == 10


def test_autoload_names_a_damaged_file_and_keeps_it(tmp_path):
    run(tmp_path, 2)
    os.truncate(tmp_path / "snapshot_iter_2", 100)
    with pytest.raises(Exception, match="Move it away to resume from snapshot_iter_1"):
        run(tmp_path, 5, autoload=True, n_retains=1)
    assert len(os.listdir(tmp_path)) == 2


@pytest.mark.parametrize(("name", "kept"), [("s", "s"), ("s{.updater.iteration}", "s2")])
def test_a_savefun_that_fails_loses_nothing(tmp_path, name, kept):
    def save(path, trainer):
        Path(path).write_text(str(trainer.updater.iteration))
        if trainer.updater.iteration == 3:
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        run(tmp_path, 5, save, name, n_retains=1)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {kept: "2"}


def test_writer_and_condition(tmp_path):
    calls, answers = [], iter([False, True, False])
    run(tmp_path, 3, writer=lambda *args: calls.append(args), condition=lambda: next(answers))
    ((name, out, arrays),) = calls
    assert (name, out, arrays["updater/iteration"]) == ("snapshot_iter_2", str(tmp_path), 2)


def test_what_a_writer_gets_makes_a_snapshot(tmp_path):
    def writer(name, out, arrays):
        np.savez(Path(out, "written.npz"), **arrays)

    trainers = [small_trainer(nnkit, tmp_path, (2, "iteration")) for _ in range(2)]
    for trainer in trainers:
        trainer.extend(extensions.observe_lr())
        trainer.extend(extensions.snapshot(writer=writer), trigger=(2, "iteration"))
    trainers[0].run()
    with np.load(tmp_path / "written.npz") as file:
        arrays = dict(file)  # fails on a pickle
    assert arrays["__nnkit_format__"] == 2
    names = {key.split("/")[1] for key in arrays if key.startswith("extension_triggers/")}
    assert names == {"_Snapshot", "_observe_value"}  # private, but part of the format
    serializers.load_npz(tmp_path / "written.npz", trainers[1])
    assert trainers[1].updater.iteration == 2


def test_snapshot_on_error(tmp_path):
    trainer = small_trainer(nnkit, tmp_path)
    trainer.extend(lambda trainer: 1 / 0, trigger=(2, "iteration"))
    trainer.extend(extensions.snapshot(snapshot_on_error=True))
    with pytest.raises(ZeroDivisionError):
        trainer.run()
    assert os.listdir(tmp_path) == ["snapshot_iter_2"]


@pytest.mark.parametrize(("call_on_resume", "expected"), [(False, [1]), (True, [1, 3])])
def test_once_trigger(tmp_path, call_on_resume, expected):
    seen = []
    for length in (2, 4):
        trainer = small_trainer(nnkit, tmp_path, (length, "iteration"))
        once = triggers.OnceTrigger(call_on_resume)
        trainer.extend(lambda trainer: seen.append(trainer.updater.iteration), trigger=once)
        trainer.extend(extensions.snapshot(autoload=True), trigger=(1, "iteration"))
        trainer.run()
    assert seen == expected


def recurrent_trainer(out, stop, *more):
    np.random.seed(0)
    model = L.Classifier(nnkit.Sequential(L.LSTM(None, 4), L.Linear(2)))
    iterator, optimizer = nnkit.iterators.SerialIterator(examples(), 4), nnkit.optimizers.SGD()
    updater = training.StandardUpdater(iterator, optimizer.setup(model))
    trainer = training.Trainer(updater, (stop, "iteration"), out, more)
    trainer.extend(lambda _: [s.unchain() for s in (model.predictor[0].c, model.predictor[0].h)])
    trainer.extend(extensions.snapshot(autoload=True), trigger=(1, "iteration"))
    trainer.run()
    return [param.array for param in model.params()]


def test_inside_a_sequence_and_with_a_new_extension(tmp_path):
    recurrent_trainer(tmp_path / "broken", 2)
    resumed = recurrent_trainer(tmp_path / "broken", 5, extensions.observe_lr())
    np.testing.assert_equal(resumed, recurrent_trainer(tmp_path / "whole", 5))


def halving(trainer):
    trainer.updater.get_optimizer("main").lr *= 0.5


def tuning(trainer):
    optimizer = trainer.updater.get_optimizer("main")
    link = optimizer.target.predictor
    link.W.update_rule.hyperparam.momentum *= 0.5
    optimizer._hooks["WeightDecay"][1].rate *= 2
    (link.enable_update if trainer.updater.iteration > 2 else link.disable_update)()


def rates_of(out, stop, *makers, lr=1.0, optimizer=None):
    """Runs, or resumes, with extensions every second iteration. Returns the rate of each update."""
    trainer, seen = small_trainer(nnkit, out, (stop, "iteration"), lr), []
    if optimizer is not None:
        trainer = training.Trainer(
            training.StandardUpdater(trainer.updater.get_iterator("main"), optimizer),
            (stop, "iteration"),
            out,
        )
    else:
        optimizer = trainer.updater.get_optimizer("main")
        optimizer.add_hook(nnkit.optimizer_hooks.WeightDecay(0.01))
    trainer.extend(lambda t: seen.append(optimizer.lr), "seen", priority=999)
    for make in makers:
        trainer.extend(make(), "x", trigger=(2, "iteration"))
    trainer.extend(extensions.snapshot(autoload=True), trigger=(1, "iteration"))
    trainer.run()
    return seen, optimizer


class CallsASchedule(training.Extension):
    def __init__(self):
        self.shift = extensions.ExponentialShift("lr", 0.5)
        self.serialize = self.shift.serialize

    def __call__(self, trainer):
        self.shift(trainer)


def decay(*args):
    return lambda: extensions.ExponentialShift("lr", *args)


def warm_up(length):
    return lambda: extensions.WarmupShift("lr", 0.1, length, 1.0)


@pytest.mark.parametrize(
    "makers",
    [
        [lambda: halving],
        [lambda: tuning],
        [CallsASchedule],
        [decay(0.9), lambda: halving],
        [warm_up(1), lambda: halving],
        [warm_up(2), decay(0.9)],
    ],
)
def test_what_extensions_set_is_resumed(tmp_path, makers):
    expected, whole = rates_of(tmp_path / "whole", 9, *makers)
    parts = [rates_of(tmp_path / "broken", stop, *makers) for stop in (1, 3, 4, 5, 9)]
    assert [rate for seen, _ in parts for rate in seen] == expected
    assert state_of(parts[-1][1]) == state_of(whole)


def state_of(optimizer):
    return [param.array.tobytes() for param in optimizer.target.params()]


@pytest.mark.parametrize(
    ("before", "after", "lr", "expected"),
    [
        ([decay(0.5)], [decay(0.25)], 1.0, 0.25**2),
        ([decay(0.5)], [decay(0.5, 2.0)], 1.0, 0.5),
        ([decay(0.5)], [decay(0.5)], 4.0, 1.0),
        ([decay(0.5)], [decay(1.0)], 1.0, 1.0),
        ([decay(0.5), warm_up(1)], [decay(0.5), warm_up(4)], 1.0, 0.55),
        ([decay(0.5), warm_up(1)], [decay(0.25), warm_up(1)], 1.0, 0.25**2),
        ([lambda: halving], [lambda: halving], 0.3, 0.3),
    ],
)
def test_new_arguments_hold_from_the_first_update(tmp_path, before, after, lr, expected):
    rates_of(tmp_path, 4, *before)
    assert rates_of(tmp_path, 5, *after, lr=lr)[0] == [expected]


@pytest.mark.parametrize("make", [decay(0.5), lambda: halving])
def test_a_used_optimizers_rate_is_no_new_argument(tmp_path, make):
    expected, optimizer = rates_of(tmp_path, 6, make)
    for iteration in 4, 5, 6:
        (tmp_path / f"snapshot_iter_{iteration}").unlink()
    assert rates_of(tmp_path, 6, make, optimizer=optimizer)[0] == expected[3:]


def test_autoload_does_not_choose_between_two_runs(tmp_path):
    recurrent_trainer(tmp_path, 3)
    os.utime(tmp_path / "snapshot_iter_3", (0, 0))
    with pytest.raises(RuntimeError, match=r"snapshot_iter_3 is the furthest on.*two runs"):
        recurrent_trainer(tmp_path, 5)
