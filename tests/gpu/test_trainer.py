"""A trainer on the device follows the CPU, and does not wait for the device at each iteration."""

import io

import numpy as np
import pytest

import nnkit
from nnkit import training
from nnkit.training import extensions, triggers
from tests import hostcuda
from tests.training.scenes import examples
from tests.training.test_recipe import recipe


def build(out, device):
    np.random.seed(0)
    model = nnkit.links.Classifier(nnkit.links.Linear(2))
    optimizer = nnkit.optimizers.MomentumSGD(0.1).setup(model)
    iterator = nnkit.iterators.SerialIterator(examples(20), 4)
    updater = training.StandardUpdater(iterator, optimizer, device=device)
    trainer = training.Trainer(updater, (2, "epoch"), out)
    held_out = nnkit.iterators.SerialIterator(examples(7), 4, False, False)
    trainer.extend(extensions.Evaluator(held_out, model, device=device))
    trainer.extend(extensions.MicroAverage("main/accuracy", "main/loss", "ratio"))
    trainer.extend(extensions.LogReport())
    trainer.extend(extensions.PrintReport(["main/loss"], out=io.StringIO()))
    trainer.extend(extensions.FailOnNonNumber(), trigger=triggers.MinValueTrigger("main/loss"))
    trainer.extend(extensions.snapshot(), trigger=(7, "iteration"))
    return trainer


def log_of(trainer):
    trainer.run()
    return [entry | {"elapsed_time": 0} for entry in trainer.get_extension("LogReport").log]


@pytest.mark.parametrize(("first", "second"), [(0, -1), (-1, 0)])
def test_a_run_resumes_on_the_other_device(tmp_path, first, second):
    expected = log_of(build(tmp_path, first))
    trainer = build(tmp_path, second)
    nnkit.serializers.load_npz(tmp_path / "snapshot_iter_7", trainer)
    assert log_of(trainer) == [pytest.approx(entry, rel=1e-4) for entry in expected]


def test_extensions_read_the_device_only_when_an_interval_ends(tmp_path, on_host):
    trainer, reads = build(tmp_path, 0), []
    for priority in (1000, -1000):
        trainer.extend(lambda trainer: reads.append(hostcuda.stats["d2h"]), priority=priority)
    trainer.run()
    assert list(np.flatnonzero(np.diff(reads)[::2]) + 1) == [5, 7, 10]


def test_accumulation_groups_and_the_average_agree_with_the_cpus(tmp_path):
    results = []
    for device in -1, 0:
        trainer = recipe(tmp_path / str(device), 0, stop=2, device=device)
        trainer.run()
        average = trainer.get_extension("WeightAverage").model.to_cpu()
        (entry,) = trainer.get_extension("LogReport").log
        reported = [entry[key] for key in ("main/loss", "main/grad_norm", "validation/main/loss")]
        results.append([*reported, *average.predictor[0].W.array.flat])
    np.testing.assert_allclose(*results, rtol=1e-4, atol=1e-5)
