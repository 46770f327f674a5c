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
        assert set(contents(model)) == {*file.files, "net/_numbers"}


@pytest.mark.parametrize(
    ("layers", "numbers"),  # L is a link and f a function; the numbers are Chainer 7.8.1's
    [("LLLLL", "04321"), ("LfLfLfL", "0321"), ("fLLLL", "0132"), ("ffLfLLLL", "01243"), ("f", "")],
)
def test_a_sequential_numbers_its_links_as_chainer_does(layers, numbers):
    model = nnkit.Sequential(*(nnkit.Link(W=1) if kind == "L" else abs for kind in layers))
    assert list(contents(model)) == ["_numbers", *(f"{number}/W" for number in numbers)]


def numbered(layers, first=0):
    model = nnkit.Sequential(*(nnkit.Link(W=1) if kind == "L" else abs for kind in layers))
    for value, param in enumerate(model.params(), first):
        param.array[...] = value
    return model


@pytest.mark.parametrize(
    ("saved", "loaded", "values"),
    [
        ("LfLfL", "fLfLfL", [0, 1, 2]),
        ("LLLL", "LLL", [0, 1, 2]),
        ("LLLL", "LLLLL", [0, 1, 2, 3, 14]),
    ],
)
def test_the_nth_link_loads_into_the_nth_link(saved, loaded, values, tmp_path):
    nnkit.serializers.save_npz(tmp_path / "f", numbered(saved))
    model = numbered(loaded, first=10)
    nnkit.serializers.load_npz(tmp_path / "f", model, strict=saved.count("L") == len(values))
    assert [param.item() for param in model.params()] == values


def test_a_rearranged_sequential_warns_of_chainer_s_files():
    model, _ = record.build(nnkit)
    model.net.insert(2, abs)
    with pytest.warns(UserWarning, match="which order"):
        nnkit.serializers.load_npz(HERE / "chainer" / "model.npz", model)


@pytest.mark.parametrize("name", FORMATS)
def test_a_trainer_of_version_1_resumes(name, tmp_path):
    trainer, model = record.build_trainer(nnkit, 9, tmp_path)
    FORMATS[name][1](HERE / "version1" / f"trainer.{name}", trainer)
    assert (trainer.updater.iteration, trainer.updater.epoch) == (4, 1)
    trainer.run()
    assert_as_recorded(record.weights(model), HERE / "version1" / "trainer_at_end.npz", atol=1e-5)
    assert [entry["iteration"] for entry in trainer.get_extension("LogReport").log] == [3, 6, 9]
