"""The loop, the evaluator and the reports."""

import io
import itertools
import math
import re
from types import SimpleNamespace

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from nnkit import iterators, training
from nnkit.computational_graph import build_computational_graph
from nnkit.training import extensions, triggers
from tests import pages
from tests.training.scenes import rates, small_trainer


@pytest.fixture
def trainer(tmp_path):
    return small_trainer(nnkit, tmp_path)


def test_order_and_names(tmp_path):
    trainer, seen = small_trainer(nnkit, tmp_path, (1, "iteration")), []
    for label, priority in zip("abcd", [None, 300, -200, None], strict=True):
        trainer.extend(lambda t, label=label: seen.append(label), "x", priority=priority)
    trainer.extend(lambda t: seen.append(t.updater.iteration), call_before_training=True)
    trainer.run()
    assert seen == [0, "b", "a", "d", 1, "c"]
    assert trainer.get_extension("x_3").name == "x_3"
    with pytest.raises(RuntimeError, match="runs once"):
        trainer.run()


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("where", ["__call__", "initialize", "finalize"])
def test_everything_is_finalized(trainer, error, where):
    def fail(*args):
        raise error

    seen = []
    trainer.extend(type("Bad", (training.Extension,), {"__call__": lambda *a: 0, where: fail})())
    trainer.extend(training.make_extension(finalizer=lambda: seen.append("later"))(lambda t: 0))
    trainer.updater.get_iterator("main").finalize = lambda: seen.append("iterator")
    with pytest.raises(error):
        trainer.run()
    assert seen == ["later", "iterator"]


def test_an_updater_subclass_with_two_optimizers(tmp_path):
    class Both(training.StandardUpdater):
        def update_core(self):
            x = self.converter(self._iterators["main"].next(), self.device)
            for optimizer in self._optimizers.values():
                optimizer.update(lambda link=optimizer.target: F.sum(link(x)))
                nnkit.report({"t": optimizer.t}, optimizer.target)

    optimizers = {name: nnkit.optimizers.SGD().setup(nnkit.links.Linear(1)) for name in "ab"}
    updater = Both(iterators.SerialIterator(np.ones((4, 2), "f"), 2), optimizers, device=-1)
    trainer = training.Trainer(updater, (2, "epoch"), tmp_path)
    trainer.run()
    assert trainer.observation == {"a/t": 4, "b/t": 4}


def test_the_optimizer_hears_of_epochs_and_the_converter_of_a_number(trainer):
    updater, devices = trainer.updater, set()
    updater.device = nnkit.get_device(-1)
    updater.converter = lambda b, device: devices.add(device) or nnkit.dataset.concat_examples(b)
    trainer.run()
    assert (updater.get_optimizer("main").epoch, devices) == (4, {-1})


class Mean(nnkit.Link):
    def forward(self, x):
        assert not nnkit.config.train and not nnkit.config.enable_backprop
        self.seen += x.tolist()
        nnkit.report({"mean": x.mean(), "own": (x.max(), 1)}, self)


@pytest.mark.parametrize("kind", [iterators.SerialIterator, iterators.MultithreadIterator])
@pytest.mark.parametrize("repeat", [False, True])
@pytest.mark.parametrize("size", [1, 3, 7, 8, 14, 20])
def test_the_evaluator_counts_each_example_once(kind, repeat, size):
    np.random.seed(0)
    data, model = np.arange(7.0) ** 2, Mean()
    evaluator = extensions.Evaluator(kind(data, size, repeat), model, progress_bar=True)
    for _ in range(2):
        model.seen = []
        assert evaluator()["main/mean"] == pytest.approx(13)
        assert sorted(model.seen) == list(data)
    evaluator.finalize()


def test_the_evaluator_takes_a_list_and_keeps_a_reported_weight():
    model = Mean()
    model.seen = []
    result = extensions.Evaluator([[1.0, 1.0, 1.0], [5.0]], model)()
    assert result == {"main/mean": 2, "main/own": 3}


def test_a_cosine_after_a_warm_up(tmp_path):
    seen = rates(nnkit, tmp_path, [("CosineShift", 8, None, 0.2), ("WarmupShift", 0, 2, 1)])
    cosine = [0.6 + 0.4 * math.cos(math.pi * t / 8) for t in range(3, 9)]
    assert seen == pytest.approx([0, 0.5, 1, *cosine, 0.2])


@pytest.mark.parametrize("trigger", [None, (1, "epoch")])
def test_a_warm_up_may_be_added_before_the_decay(tmp_path, trigger):
    schedules = [("CosineShift", 8), ("WarmupShift", 0.01, 2, 1)]
    expected = rates(nnkit, tmp_path, schedules, trigger)
    assert rates(nnkit, tmp_path, schedules[::-1], trigger) == expected


@pytest.mark.parametrize(
    ("key", "sign"),
    [("v/Accuracy", 1), ("v/top5_acc", 1), ("v/mIoU", 1), ("v/dice_loss", -1), ("v/mape", -1)],
)
def test_early_stopping_knows_scores_from_losses(tmp_path, key, sign):
    stop = triggers.EarlyStoppingTrigger((1, "iteration"), key, 1, max_trigger=(9, "iteration"))
    trainer = small_trainer(nnkit, tmp_path, stop)
    run_with(trainer, lambda t: nnkit.report({key: sign * min(t.updater.iteration, 4)}))
    assert trainer.updater.iteration == 5


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: triggers.IntervalTrigger(1, "epoch"), [3, 5, 8, 10]),
        (lambda: triggers.ManualScheduleTrigger([2, 7], "iteration"), [2, 7]),
        (lambda: triggers.MaxValueTrigger("v", (2, "iteration")), [2, 4]),
        (triggers.OnceTrigger, [1]),
    ],
)
def test_extensions_can_share_a_trigger(trainer, make, expected):
    trigger, first, second = make(), [], []
    trainer.extend(lambda t: nnkit.report({"v": min(t.updater.iteration, 3)}))
    for seen in first, second:
        trainer.extend(lambda t, seen=seen: seen.append(t.updater.iteration), trigger=trigger)
    trainer.run()
    assert first == second == expected


def test_a_schedule_reaches_its_target_through_zero(tmp_path):
    assert rates(nnkit, tmp_path, [("PolynomialShift", 1, 2, 1, 0.1)])[:4] == [1, 0.5, 0.1, 0.1]


def test_the_time_trigger_does_not_catch_up():
    trigger = triggers.TimeTrigger(2)
    fired = [trigger(SimpleNamespace(elapsed_time=t)) for t in (1, 2.1, 3, 9, 9.5, 10.1)]
    assert fired == [False, True, False, True, False, True]


def test_nan_is_never_the_best():
    trigger = triggers.MinValueTrigger("v", lambda trainer: True)
    fired = [trigger(SimpleNamespace(observation={"v": v})) for v in (math.nan, 2, math.nan, 1)]
    assert fired == [False, True, False, True]


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_the_table_and_the_bar(trainer, stream):
    out = stream()
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.ProgressBar(update_interval=1, out=out))
    trainer.extend(extensions.PrintReport(["epoch", "absent", "iteration"], out=out))
    trainer.run()
    text = out.getvalue()
    assert ("100%" in text, "\r" in text) == (stream is Terminal,) * 2
    shown = []
    for line in text.split("\n"):
        screen = ""
        for part in line.split("\r"):
            screen = part + screen[len(part) :]
        shown.append(" ".join(screen.split()))
    assert shown == ["epoch absent iteration", "1 3", "2 5", "3 8", "4 10", ""]


def test_a_log_that_is_also_in_the_trainer_runs_once(trainer):
    log = extensions.LogReport(["i"], log_name=None)
    trainer.extend(extensions.observe_value("i", lambda t: t.updater.iteration), trigger=bool)
    trainer.extend(log)
    trainer.extend(extensions.PrintReport(["i"], log, io.StringIO()))
    trainer.run()
    assert [entry["i"] for entry in log.log] == [2, 4.5, 7, 9.5]


def test_only_the_first_graph_is_kept(trainer, tmp_path):
    kept = []
    trainer.extend(extensions.dump_graph("main/loss"))
    trainer.extend(extensions.DumpGraph("main/loss", out_name="other.dot"))
    trainer.extend(lambda t: kept.append(t.observation["main/loss"].creator is not None))
    trainer.run()
    assert kept == [True] + [False] * 9 and not nnkit.config.keep_graph_on_report
    assert "W: (2, 2), float32" in (tmp_path / "cg.dot").read_text()
    assert (tmp_path / "other.dot").read_text() == (tmp_path / "cg.dot").read_text()


def test_the_graph_as_text():
    x = nnkit.Variable(np.ones(2), name='"x"')
    y = F.exp(x)
    graph = build_computational_graph([y * y], variable_style=None)
    assert (len(graph.nodes), len(graph.edges)) == (5, 4)
    assert r'[label="\"x\": (2,), float64"]' in graph.dump()
    bare = build_computational_graph(y * y, remove_variable=True).dump()
    assert re.findall(r"\d -> \d", bare) == ["0 -> 1"] and "float64" not in bare


def test_a_name_in_a_graph_stays_text():
    x = nnkit.Variable(np.ones(2), name=r"&lt; \N {a|b}")
    assert r'"&amp;lt; \\N {a|b}: (2,)' in build_computational_graph(x).dump()
    assert r"\{a\|b\}" in build_computational_graph(x, variable_style={"shape": "record"}).dump()


def test_divergence_names_the_parameter(trainer):
    trainer.updater.get_optimizer("main").target.predictor.b.array[0] = np.nan
    with pytest.raises(RuntimeError, match="main/predictor/b"):
        extensions.FailOnNonNumber()(trainer)


def run_with(trainer, *args, **kwargs):
    trainer.extend(*args, **kwargs)
    trainer.run()


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda t: training.get_trigger((1, "epochs")), ValueError, "'epochs'"),
        (lambda t: training.get_trigger((0, "epoch")), ValueError, "above 0"),
        (lambda t: training.get_trigger(5), TypeError, "a pair"),
        (lambda t: t.extend(extensions.LogReport), TypeError, "such as"),
        (lambda t: run_with(t, extensions.PrintReport(["epoch"])), ValueError, "'LogReport'"),
        (lambda t: run_with(t, extensions.CosineShift("alpha", 5)), AttributeError, "'alpha'"),
        (lambda t: run_with(t, id, trigger=triggers.MaxValueTrigger("x")), KeyError, "main/loss"),
        (lambda t: run_with(t, extensions.DumpGraph("loss")), KeyError, "main/loss"),
        (lambda t: extensions.snapshot("name"), TypeError, "filename="),
        (lambda t: extensions.snapshot(n_retains=0), ValueError, "at least 1"),
        (lambda t: extensions.Evaluator(itertools.count(), Mean())(), TypeError, "never end"),
        (lambda t: training.StandardUpdater([], nnkit.optimizers.SGD()), ValueError, "setup"),
    ],
)
def test_bad_input(trainer, action, error, words):
    with pytest.raises(error, match=words):
        action(trainer)
    assert not nnkit.config.keep_graph_on_report


def test_the_manual_runs_and_plots_without_pyplot(tmp_path):
    probe = "import sys; print('matplotlib.pyplot' in sys.modules)"
    blocks = [*pages.blocks_of("docs/training.md"), probe]
    assert pages.printed_by(blocks, tmp_path).endswith("False")
    assert (tmp_path / "result/loss.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "result/best.npz").exists()


@pytest.mark.parametrize("parts", [3, 10, 49, 100])
def test_a_fraction_of_an_epoch_is_never_skipped(parts):
    trigger = training.IntervalTrigger(1 / parts, "epoch")
    updaters = (SimpleNamespace(iteration=i, epoch_detail=i / parts) for i in range(1, 500))
    assert all(trigger(SimpleNamespace(updater=updater)) for updater in updaters)


@pytest.mark.parametrize(
    "make",
    [lambda: extensions.StepShift("lr", -0.5, 1), lambda: extensions.MultistepShift("lr", -1, [1])],
)
def test_a_schedule_refuses_a_negative_factor(make):
    with pytest.raises(ValueError, match="gamma"):
        make()
