import random

import common
import numpy as np
import pytest

import nnkit


def set_up(*options):
    parser = common.new_parser("example", "")
    parser.add_argument("--steps", type=common.at_least(2))
    return common.set_up(parser, list(options))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_defaults(tmp_path):
    args = set_up("--steps", "2")
    assert (args.device, args.seed, args.steps) == (nnkit.get_device(-1), 0, 2)
    assert (tmp_path / "result/example").is_dir()


def test_the_seed_reaches_both_generators():
    set_up("--seed", str(last := 2**32 - 1))
    assert np.random.rand() == np.random.RandomState(last).rand()
    assert random.random() == random.Random(last).random()


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--steps", "1", "--steps: must be at least 2"),
        ("--steps", "2.5", "invalid integer"),
        ("--seed", "-1", "from 0 to"),
        ("--seed", str(2**32), "from 0 to"),
        ("--device", "cuda", "names no device"),
        ("--out", __file__, "exists"),
    ],
)
def test_a_bad_option_is_explained(capsys, option, value, message):
    with pytest.raises(SystemExit):
        set_up(option, value)
    assert message in capsys.readouterr().err
