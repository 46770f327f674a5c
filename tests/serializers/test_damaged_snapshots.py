"""The smallest input for each kind of fault that ``make fuzz`` has found."""

import io
import json
import zipfile

import numpy as np
import pytest

import nnkit
from checks.fuzz.snapshots import build
from nnkit import serializers
from nnkit.serializers._saving import arrays_of
from tests.serializers.parts import FORMATS, Values, contents

MAIN = "updater/iterator:main/"
LOG = "extensions/LogReport/"
FAR_POSITION = {
    "bit_generator": "MT19937",
    "state": {"key": [1] * 624, "pos": 10**8},
    "has_gauss": 0,
    "gauss": 0.0,
}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (MAIN + "orders_ahead", 2**40),
        (MAIN + "orders_ahead", -1),
        (MAIN + "order", [0, 1, 2, 3, 4, 6]),
        (MAIN + "order_ahead_0", [0, 1, 2, 3, 4, -7]),
        (MAIN + "order", None),
        (MAIN + "epoch", None),
        (MAIN + "order_sampler/random_state", "{}"),
        (MAIN + "order_sampler/random_state", json.dumps(FAR_POSITION)),
        (LOG + "_summary/_names", "null"),
        (LOG + "_summary/_names", "[[]]"),
        (LOG + "_log", "{"),
        (LOG + "_log", "[" * 100_000),
        (LOG + "_log", "9" * 5000),
        (LOG + "_log", "1"),
        (LOG + "_log", "[1]"),
        ("_observation", "[]"),
        ("settings/main/changes", '{"lr": [0.01, "a"]}'),
        ("random/python/gauss", 1j),
        ("random/python/gauss", "a"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_damaged_value_is_named_and_changes_nothing(key, value, tmp_path):
    trainer = build(tmp_path)
    before = contents(trainer)
    values = {k: None if a.dtype.hasobject else a for k, a in arrays_of(trainer).items()}
    serializers.save_npz(tmp_path / "bad", Values(**values | {key: value}))
    with pytest.raises(ValueError, match=f"(?s)bad: .*{key.rpartition('/')[2]}"):
        serializers.load_npz(tmp_path / "bad", trainer)
    assert contents(trainer) == before


@pytest.mark.parametrize(
    ("save", "load"),
    [*FORMATS.values(), (serializers.save_safetensors, serializers.load_safetensors)],
)
def test_a_mismatch_names_the_file_and_cuts_a_long_key(save, load, tmp_path):
    model = build(tmp_path).updater.get_optimizer("main").target
    model.add_persistent("k" * 50_000, 1)
    save(tmp_path / "other", model)
    with pytest.raises(ValueError, match="other: The file does not fit") as error:
        load(tmp_path / "other", model.predictor[0])
    assert len(str(error.value)) < 2000


def test_an_unknown_npy_version():
    np.lib.format.write_array(member := io.BytesIO(), np.ones(1), version=(2, 0))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.npy", member.getvalue().replace(b"NUMPY\2", b"NUMPY\4"))
    with pytest.raises(ValueError, match="npy version"):
        serializers.load_npz(file, Values(a=None))


def test_a_sum_that_is_none_leaves_the_summary_usable():
    (summary := nnkit.Summary()).add(2.0)
    with pytest.raises(ValueError, match="Cannot load"):
        serializers.NpzDeserializer(arrays_of(summary) | {"_x": None}).load(summary)
    assert summary.compute_mean() == 2
