"""Under the name ``chainer``, files and logs are as Chainer's programs expect."""

import io
import json
import math

import numpy as np
import pytest

import nnkit
from nnkit.compat import _install
from tests.serializers.test_numbering import CHAINER, LISTED, arrays, blank, links, npz, values
from tests.training import scenes
from tests.training.test_chainer import RECORDED


def saved_numbers(model):
    (serializer := nnkit.serializers.DictionarySerializer()).save(model)
    return "".join(key[0] for key in serializer.target if key != "_numbers")


@pytest.mark.parametrize(
    ("layers", "numbers"),  # L is a link and f a function; the numbers are Chainer 7.8.1's
    [("LLLLL", "04321"), ("LfLfLfL", "0321"), ("fLLLL", "0132"), ("ffLfLLLL", "01243"), ("f", "")],
)
def test_a_sequential_is_numbered_as_by_chainer(chainer, layers, numbers):
    model = chainer.Sequential(*(chainer.Link(W=1) if kind == "L" else abs for kind in layers))
    assert saved_numbers(model) == numbers


def test_so_is_one_with_an_inserted_link(chainer):
    model = chainer.Sequential(*links([2] * 3))
    model.insert(1, *links([2]))
    assert saved_numbers(model) == "0132"


@pytest.mark.parametrize("saved", [arrays(CHAINER), LISTED])
def test_keys_mean_what_the_file_has(chainer, saved):
    chainer.serializers.load_npz(npz(saved), model := blank(), ignore_names="1/W")
    assert values(model) == [0, 1, 2, 13]
    chainer.serializers.load_npz(npz(saved), model[0], path="1/")
    assert values(model)[0] == 3


def test_files_pass_between_the_two_names(chainer):
    chainer.serializers.save_npz(theirs := io.BytesIO(), chainer.Sequential(*links()))
    _install.uninstall()
    nnkit.serializers.load_npz(theirs, model := blank())
    nnkit.serializers.save_npz(ours := io.BytesIO(), model)
    _install.install()
    nnkit.serializers.load_npz(ours, twin := blank())
    assert values(model) == values(twin) == [0, 1, 2, 3]


def test_a_lenient_load_that_matches_nothing_only_warns(chainer):
    with pytest.warns(UserWarning, match="nothing was loaded"):
        chainer.serializers.load_npz(npz({"other": np.ones(1)}), blank(), strict=False)


def test_the_later_schedule_wins(chainer, tmp_path):
    rates = scenes.rates(chainer, tmp_path, scenes.SCHEDULES[-1])
    assert rates == pytest.approx(RECORDED["rates"][-1], rel=1e-12)


def test_the_log_has_nan(chainer, tmp_path):
    trainer = scenes.small_trainer(chainer, tmp_path)
    trainer.extend(lambda trainer: chainer.report({"v": math.nan}))
    trainer.extend(chainer.training.extensions.LogReport())
    trainer.run()
    assert math.isnan(json.loads((tmp_path / "log").read_text())[-1]["v"])
