"""What a run writes: logs and plots that say what was reported, and no file lost to another."""

import io
import json
import math
import os
import signal
import types

import numpy as np
import pytest

import nnkit
from nnkit import serializers, training
from nnkit.distributed import create_multi_node_checkpointer
from nnkit.training import extensions, triggers
from nnkit.training.extensions import _log_file, _output
from tests.kernels.process import run_python
from tests.training.scenes import small_trainer

EACH = 1, "iteration"


def make(out, stop, **values):
    """Returns a trainer that reports functions of the iteration."""
    trainer = small_trainer(nnkit, out, (stop, "iteration"))
    values = values or {"i": float}
    trainer.extend(
        lambda t: nnkit.report({key: f(t.updater.iteration) for key, f in values.items()}),
        priority=300,
    )
    return trainer


def read_log(path):
    return json.loads(path.read_text(), parse_constant=pytest.fail)


def model_of(trainer):
    return trainer.updater.get_optimizer("main").target.predictor


@pytest.fixture
def no_time_to_spare(monkeypatch):
    monkeypatch.setattr(_output.Budget, "is_due", lambda self: False)


@pytest.mark.parametrize("kind", ["log", "plot", "print", "ratio"])
@pytest.mark.parametrize(
    "given",  # to the extension, and to extend
    [
        lambda: [(4, "iteration")] * 2,
        lambda: [triggers.IntervalTrigger(4, "iteration")] * 2,
        lambda: [(2, "iteration"), (4, "iteration")],
    ],
)
def test_a_mean_is_of_every_iteration(tmp_path, given, kind):
    trainer, (own, outer) = make(tmp_path, 8, i=float, one=bool), given()
    log = extensions.LogReport(trigger=own if kind in ("log", "print") else (4, "iteration"))
    plot = extensions.PlotReport("i", trigger=own)
    plot._draw = lambda trainer: None
    ratio = extensions.MicroAverage("i", "one", "ratio", own)
    table = extensions.PrintReport("i", log, io.StringIO())
    trainer.extend(dict(log=log, plot=plot, print=table, ratio=ratio)[kind], trigger=outer)
    if kind == "ratio":
        trainer.extend(log)
    trainer.run()
    means = [y for _, y in plot._data["i"]] or [entry.get("ratio", entry["i"]) for entry in log.log]
    assert means == [2.5, 6.5]


def test_the_log_is_json_whatever_is_reported(tmp_path):
    key, numbers = 'NaN "$\\\n\u00e9', [math.nan, math.inf, 0.1]
    trainer = make(tmp_path, 3, **{key: lambda i: numbers[i - 1]})
    log = extensions.LogReport(None, EACH, lambda entry: entry.update(a=np.float32([np.nan, 1])))
    trainer.extend(log)
    trainer.run()
    entries = read_log(tmp_path / "log")
    assert [entry[key] for entry in entries] == [None, None, 0.1] and entries[0]["a"] == [None, 1]
    assert math.isnan(log.log[0][key])


def test_a_long_log_is_whole_after_each_entry_at_a_constant_cost(
    tmp_path, monkeypatch, no_time_to_spare
):
    sizes, encoded = [], _log_file.encoded
    monkeypatch.setattr(_log_file, "encoded", lambda e: sizes.append(len(e)) or encoded(e))
    trainer, log = make(tmp_path, 50), extensions.LogReport(trigger=EACH)

    def check(trainer):
        assert (tmp_path / "log").read_text() == json.dumps(log.log, indent=4)
        if trainer.updater.iteration == 5:
            (tmp_path / "log").unlink()

    trainer.extend(log)
    trainer.extend(check)
    trainer.extend(lambda t: log.log[0].update(late=1), trigger=(50, "iteration"))
    trainer.run()
    assert sum(sizes) < 3 * 50 and read_log(tmp_path / "log")[0]["late"] == 1


DIES_WHILE_LOGGING = """
import resource, signal, sys
from tests.training.test_outputs import EACH, _output, extensions, make
_output.Budget.is_due = lambda self: False
(trainer := make(sys.argv[1], 100)).extend(extensions.LogReport(trigger=EACH))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
trainer.run()
"""


def test_a_log_that_is_cut_short_is_still_json(tmp_path):
    assert run_python("-c", DIES_WHILE_LOGGING, tmp_path).returncode == -signal.SIGXFSZ
    values = [entry["i"] for entry in read_log(tmp_path / "log")]
    assert (tmp_path / "log").stat().st_size == 3000 and values == [*range(1, len(values) + 1)]


def test_a_budget(monkeypatch):
    monkeypatch.setattr(_output.time, "perf_counter", iter([10, 12, 29, 30]).__next__)
    with (budget := _output.Budget(share=0.1)).spending():
        pass
    assert [budget.is_due(), budget.is_due()] == [False, True]


def test_a_long_plot_is_not_drawn_at_each_point(tmp_path, no_time_to_spare):
    trainer, plot, drawn = make(tmp_path, 60), extensions.PlotReport("i", trigger=EACH), []
    plot._draw = lambda trainer: drawn.append(len(plot._data["i"]))
    trainer.extend(plot)
    trainer.run()
    assert drawn == [*range(1, 21), 60]


def test_the_names_in_a_plot_stay_text(tmp_path):
    matplotlib = pytest.importorskip("matplotlib")
    keys = ["cost_$_per_$", "$x^2$", "_hidden", r"a\$b$", "$_$"]
    trainer = make(tmp_path, 1, **dict.fromkeys(keys, float))
    trainer.extend(extensions.PlotReport(keys[:-1], keys[-1], EACH, filename="plot.svg"))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        trainer.run()
    text = (tmp_path / "plot.svg").read_text()
    assert [key for key in keys if f"{key}</text>" not in text] == []


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("log", ["log", "log_1", "log_2"]),
        ("a.b/log.json", ["a.b/log.json", "a.b/log_1.json", "a.b/log_2.json"]),
        ("{epoch:.1f}", ["0.0", "0.0_1", "0.0_2"]),
    ],
)
def test_logs_of_one_name_get_a_file_each(tmp_path, name, files):
    trainer = make(tmp_path, 1, a=float, b=float, c=float)
    a, b, c = (extensions.LogReport(key, EACH, filename=name) for key in "abc")
    for each in a, extensions.PrintReport("a", a), b, extensions.PrintReport("c", c):
        trainer.extend(each, priority=len(trainer._extensions))  # so the last writes first
    trainer.run()
    assert [next(iter(read_log(tmp_path / file)[0])) for file in files] == ["a", "b", "c"]


def test_plots_of_one_name_get_a_file_each(tmp_path):
    pytest.importorskip("matplotlib")
    trainer = make(tmp_path, 1, a=float, b=float)
    for key in "ab":
        trainer.extend(extensions.PlotReport(key, trigger=EACH))
    trainer.run()
    assert sorted(os.listdir(tmp_path)) == ["plot.png", "plot_1.png"]


def test_snapshots_of_one_name_must_be_of_one_object(tmp_path):
    def run(second):
        trainer = make(tmp_path, 1)
        trainer.extend(extensions.snapshot())
        trainer.extend(extensions.snapshot(target=second(trainer)))
        trainer.run()

    run(lambda trainer: trainer)
    with pytest.raises(ValueError, match="filename of its own"):
        run(model_of)


def test_a_second_run_moves_what_it_would_destroy(tmp_path):
    def run(stop):
        trainer = make(tmp_path, stop)
        trainer.extend(extensions.LogReport(trigger=EACH))
        trainer.extend(extensions.snapshot(n_retains=1), trigger=(stop, "iteration"))
        best = extensions.snapshot_object(model_of(trainer), "models/best.npz")
        trainer.extend(best, trigger=triggers.MaxValueTrigger("i", EACH))
        trainer.run()
        names = "log", f"snapshot_iter_{stop}", "models/best.npz"
        return {name: (tmp_path / name).read_bytes() for name in names}

    runs = {"earlier_1": run(3), "earlier_2": run(4), ".": run(4)}
    for folder, files in runs.items():
        assert {name: (tmp_path / folder / name).read_bytes() for name in files} == files
    assert len([*tmp_path.rglob("[!.]*")]) == 3 * 4 + 2


@pytest.mark.parametrize(("first", "kept"), [(4, []), (5, [5])])
def test_a_resumed_run_keeps_a_log_that_got_further(tmp_path, first, kept):
    for stop in first, 6:
        trainer = make(tmp_path, stop)
        trainer.extend(extensions.LogReport(trigger=EACH))
        trainer.extend(extensions.snapshot(autoload=True), trigger=(4, "iteration"))
        trainer.run()
    assert [entry["i"] for entry in read_log(tmp_path / "log")] == [1, 2, 3, 4, 5, 6]
    assert [len(read_log(path)) for path in tmp_path.glob("earlier_*/log")] == kept


class Score:
    def __init__(self, value=0):
        self.value = value

    def serialize(self, serializer):
        self.value = serializer("value", self.value)


@pytest.mark.parametrize("how", ["snapshot", "save_npz", "savez", "memory"])
def test_a_resumed_run_does_not_replace_a_better_file(tmp_path, how):
    out, score, seen = tmp_path / "out", Score(), []
    path = (tmp_path if how == "save_npz" else out) / "best.npz"

    def run(*scores):
        trainer = make(out, len(scores), v=lambda i: scores[i - 1])
        trainer.extend(lambda t: setattr(score, "value", t.observation["v"]))
        savers = {
            "snapshot": extensions.snapshot_object(score, "best.npz"),
            "save_npz": lambda t: serializers.save_npz(path, score),
            "savez": lambda t: np.savez(path, value=score.value),
            "memory": lambda t: seen.append(score.value),
        }
        trainer.extend(savers[how], trigger=triggers.MaxValueTrigger("v", EACH))
        once = triggers.ManualScheduleTrigger(1, "iteration")
        trainer.extend(extensions.snapshot(autoload=True), trigger=once)
        trainer.run()
        if how == "memory":
            return seen[-1]
        serializers.load_npz(path, best := Score())
        return best.value

    expected = [9, 5, 7, 10] if how == "memory" else [9, 9, 9, 10]
    assert [run(1, 2, 9), run(1, 5), run(1, 7, 3), run(1, 10, 2)] == expected


def diverging(out, stop, value, *more):
    """One bias is -inf on purpose, and another value is spoilt from the third update on."""
    trainer = make(out, stop)
    link = model_of(trainer)
    link.add_persistent("mask", np.float32([0, -np.inf]))
    spoil = triggers.ManualScheduleTrigger(range(3, 9), "iteration")
    trainer.extend(lambda t: link.W.array.fill(value), trigger=spoil)
    for extension in more:
        trainer.extend(extension, trigger=EACH)
    with np.errstate(all="ignore"):
        trainer.run()
    return trainer


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"n_retains": 1}, ["diverged_snapshot_iter_5", "snapshot_iter_2"]),
        ({"filename": "last"}, ["diverged_last", "last"]),
    ],
)
def test_diverged_weights_leave_the_last_finite_snapshot(tmp_path, options, names, value):
    with pytest.warns(UserWarning, match="diverged: main/predictor/W"):
        diverging(tmp_path, 5, value, extensions.snapshot(**options))
    assert sorted(os.listdir(tmp_path)) == names
    resumed = diverging(tmp_path, 2, value, extensions.snapshot(autoload=True, **options))
    assert resumed.updater.iteration == 2 and np.isfinite(model_of(resumed).W.array).all()


def test_a_snapshot_on_error_leaves_it_too(tmp_path):
    snapshot = extensions.snapshot(filename="last", snapshot_on_error=True)
    with pytest.warns(UserWarning, match="diverged_last"), pytest.raises(RuntimeError):
        diverging(tmp_path, 5, np.nan, extensions.FailOnNonNumber(), snapshot)
    assert np.load(tmp_path / "last")["updater/iteration"] == 2


def test_the_checkpointer_leaves_it_too(tmp_path):
    saver = create_multi_node_checkpointer("job", types.SimpleNamespace(rank=0, size=1), 1)
    saver._team = training._team.ALONE
    with pytest.warns(UserWarning, match="diverged"):
        diverging(tmp_path, 5, np.nan, saver)
    assert sorted(os.listdir(tmp_path)) == ["diverged_job.5", "job.2"]
