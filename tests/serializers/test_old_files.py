"""Chainer's files, and those of format version 1, load for good. See record.py."""

from pathlib import Path

import numpy as np
import pytest

import nnkit
from tests.serializers import record
from tests.serializers.parts import FORMATS, contents

HERE = Path(__file__).parent


def assert_as_recorded(arrays, path, atol):
    with np.load(path) as expected:
        assert set(arrays) == set(expected)
        for key, array in arrays.items():
            np.testing.assert_allclose(array, expected[key], rtol=0, atol=atol, err_msg=key)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("folder", ["chainer", "version1"])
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


def test_the_keys_are_chainer_s():
    model, _ = record.build(nnkit)
    with np.load(HERE / "chainer" / "model.npz") as file:
        assert set(contents(model)) == set(file.files)


@pytest.mark.parametrize(
    ("layers", "numbers"),  # L is a link and f a function; the numbers are Chainer 7.8.1's
    [("LLLLL", "04321"), ("LfLfLfL", "0321"), ("fLLLL", "0132"), ("ffLfLLLL", "01243"), ("f", "")],
)
def test_a_sequential_numbers_its_links_as_chainer_does(layers, numbers):
    model = nnkit.Sequential(*(nnkit.Link(W=1) if kind == "L" else abs for kind in layers))
    assert list(contents(model)) == [f"{number}/W" for number in numbers]


@pytest.mark.parametrize("name", FORMATS)
def test_a_trainer_of_version_1_resumes(name, tmp_path):
    trainer, model = record.build_trainer(nnkit, 9, tmp_path)
    FORMATS[name][1](HERE / "version1" / f"trainer.{name}", trainer)
    assert (trainer.updater.iteration, trainer.updater.epoch) == (4, 1)
    trainer.run()
    assert_as_recorded(record.weights(model), HERE / "version1" / "trainer_at_end.npz", atol=1e-5)
    assert [entry["iteration"] for entry in trainer.get_extension("LogReport").log] == [3, 6, 9]
