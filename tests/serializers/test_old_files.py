"""Chainer's files, and those of each format version, load for good. See record.py."""

from pathlib import Path

import numpy as np
import pytest

import nnkit
from tests.serializers import record
from tests.serializers.parts import FORMATS

HERE = Path(__file__).parent


def assert_as_recorded(arrays, path, atol):
    with np.load(path) as expected:
        assert set(arrays) == set(expected)
        for key, array in arrays.items():
            np.testing.assert_allclose(array, expected[key], rtol=0, atol=atol, err_msg=key)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("folder", ["chainer", "version1", "version2"])
def test_a_model_and_its_optimizer(folder, name):
    load, (model, optimizer) = FORMATS[name][1], record.build(nnkit)
    load(HERE / folder / f"optimizer.{name}", optimizer)
    load(HERE / folder / f"model.{name}", model)
    assert optimizer.t == 2 and not model.unused.W.is_initialized
    arrays = record.weights(model) | {"avg_var": model.net[2].avg_var}
    assert_as_recorded(arrays, HERE / folder / "at_save.npz", atol=0)
    record.step(nnkit, model, optimizer)
    arrays = record.weights(model)
    assert_as_recorded(arrays, HERE / folder / "one_step_on.npz", atol=1e-6)


def test_the_keys_are_still_those_of_version_2(tmp_path):
    record.record_model(nnkit, tmp_path)
    record.record_trainer(nnkit, tmp_path)
    for name in "model.npz", "optimizer.npz", "trainer.npz":
        with np.load(tmp_path / name) as new, np.load(HERE / "version2" / name) as recorded:
            assert set(new) == set(recorded)


def test_safetensors_of_version_2():
    model, _ = record.build(nnkit)
    nnkit.serializers.load_safetensors(HERE / "version2" / "model.safetensors", model)
    arrays = record.weights(model) | {"avg_var": model.net[2].avg_var}
    assert_as_recorded(arrays, HERE / "version2" / "at_save.npz", atol=0)


@pytest.mark.parametrize("name", FORMATS)
def test_a_path_into_version_1_is_that_of_namedparams(name):
    link = nnkit.links.Linear(None, 2)
    FORMATS[name][1](HERE / "version1" / f"model.{name}", link, path="/net/2")
    with np.load(HERE / "version1" / "at_save.npz") as expected:
        np.testing.assert_array_equal(link.W.array, expected["3/W"])


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("folder", ["version1", "version2"])
def test_a_trainer_resumes(folder, name, tmp_path):
    trainer, model = record.build_trainer(nnkit, 9, tmp_path)
    FORMATS[name][1](HERE / folder / f"trainer.{name}", trainer)
    assert (trainer.updater.iteration, trainer.updater.epoch) == (4, 1)
    trainer.run()
    assert_as_recorded(record.weights(model), HERE / folder / "trainer_at_end.npz", atol=1e-5)
    assert [entry["iteration"] for entry in trainer.get_extension("LogReport").log] == [3, 6, 9]
