"""Schedules, triggers, logs and snapshots agree with the recordings of Chainer."""

import json
from pathlib import Path

import numpy as np
import pytest

import nnkit
from tests.training import scenes

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "chainer.json").read_text())


@pytest.fixture(autouse=True)
def the_later_schedule_wins(monkeypatch):
    """As in Chainer, and under ``nnkit run``. Two scenes add a decay after a warm-up."""
    monkeypatch.setattr(nnkit.training.extensions.WarmupShift, "_is_warm_up", False)


@pytest.mark.parametrize(("kind", "trigger"), [("rates", None), ("epoch_rates", (1, "epoch"))])
@pytest.mark.parametrize("row", range(len(scenes.SCHEDULES)))
def test_schedules(tmp_path, row, kind, trigger):
    rates = scenes.rates(nnkit, tmp_path, scenes.SCHEDULES[row], trigger)
    assert rates == pytest.approx(RECORDED[kind][row], rel=1e-12)


@pytest.mark.parametrize("row", range(len(scenes.TRIGGERS)))
def test_triggers(tmp_path, row):
    assert scenes.firings(nnkit, tmp_path, scenes.TRIGGERS[row]) == RECORDED["firings"][row]


@pytest.mark.parametrize("resume", [False, True])
def test_the_log_and_the_snapshot(tmp_path, resume, monkeypatch):
    monkeypatch.setattr(nnkit.training.extensions.PlotReport, "_draw", lambda *args: None)
    trainer = scenes.full_trainer(nnkit, tmp_path)
    if resume:
        nnkit.serializers.load_npz(HERE / "chainer_snapshot.npz", trainer)
        assert trainer.updater.iteration == 4
    trainer.run()
    log = json.loads((tmp_path / "log").read_text())
    for ours, theirs in zip(log, RECORDED["log"], strict=True):
        assert list(ours) == list(theirs)
        assert ours | {"elapsed_time": 0} == pytest.approx(theirs | {"elapsed_time": 0}, rel=1e-4)
    if not resume:
        with (
            np.load(HERE / "chainer_snapshot.npz") as theirs,
            np.load(tmp_path / "snapshot_iter_4") as ours,
        ):
            assert set(theirs) - set(ours) == set()
