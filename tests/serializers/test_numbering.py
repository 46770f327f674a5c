"""Whoever saved the links of a Sequential, the nth one loads into the nth, or nothing does."""

import io
import json
import types

import h5py
import numpy as np
import pytest

import nnkit
import nnkit.links as L
from nnkit import serializers
from nnkit.distributed._team import Ranks
from tests.serializers.parts import Values, contents, each_format

CHAINER, POSITION = "0321", "0123"  # of four links in a row
EQUAL, DISTINCT = (2, 2, 2, 2), (2, 3, 4, 5)


def links(sizes=EQUAL, first=0, inputs=2):
    return [L.Linear(inputs, size, True, first + i) for i, size in enumerate(sizes)]


def blank(sizes=EQUAL, inputs=2):
    return nnkit.Sequential(*links(sizes, 10, inputs))


def values(model):
    return [param.array.flat[0] for param in model.params()]


def arrays(numbers, sizes=EQUAL, key="{}/W"):
    return {key.format(n): link.W.array for n, link in zip(numbers, links(sizes))}


def npz(arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file


def hdf5(arrays):
    with h5py.File(file := io.BytesIO(), "w") as root:
        root.update(arrays)
    return file


by_hand = pytest.mark.parametrize(
    ("write", "load"), [(npz, serializers.load_npz), (hdf5, serializers.load_hdf5)]
)
LISTED = arrays(CHAINER) | {"_numbers": np.int32([0, 3, 2, 1])}  # as in format version 1


def test_the_keys_are_those_of_namedparams():
    model = nnkit.Chain(net=nnkit.Sequential(*links(), abs, blank()))
    serializers.save_npz(
        file := io.BytesIO(), {"m": model, "o": nnkit.optimizers.SGD().setup(model)}
    )
    file.seek(0)
    with np.load(file) as saved:
        assert len(saved) == 2 * 8 + 3
        for path, param in model.namedparams():
            assert (saved[f"m{path}"] == param.array).all() and f"o{path}/t" in saved


@each_format
@pytest.mark.parametrize("source", [nnkit.Sequential, nnkit.ChainList])
@pytest.mark.parametrize("target", [nnkit.Sequential, nnkit.ChainList])
def test_our_own_files(save, load, source, target):
    save(file := io.BytesIO(), source(*links()))
    load(file, model := target(*links(first=10)), numbering="chainer")  # the file knows better
    assert values(model) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("count", "expected"), [(3, [0, 1, 2]), (4, [0, 1, 2, 3]), (5, [0, 1, 2, 3, 14])]
)
@pytest.mark.parametrize(
    ("saved", "numbering"),
    [
        (LISTED, None),
        (arrays(POSITION) | {"__nnkit_format__": 1}, None),
        (arrays(POSITION, key="/{}/W"), None),
        (arrays(POSITION), "position"),
        (arrays(CHAINER), "chainer"),
    ],
)
def test_the_nth_link_loads_into_the_nth_link(saved, numbering, count, expected):
    model = blank([2] * count)
    serializers.load_npz(npz(saved), model, strict=count == 4, numbering=numbering)
    assert values(model) == expected


@by_hand
def test_a_listed_order_holds_for_a_chainlist_too(write, load):
    load(write(LISTED), model := nnkit.ChainList(*blank()))
    assert values(model) == [0, 1, 2, 3]


@by_hand
@pytest.mark.parametrize("inputs", [2, None])
@pytest.mark.parametrize("numbers", [CHAINER, POSITION])
def test_shapes_tell_the_order(write, load, numbers, inputs):
    load(write(arrays(numbers, DISTINCT)), model := blank(DISTINCT, inputs))
    assert values(model) == [0, 1, 2, 3]


@pytest.mark.parametrize("numbers", [CHAINER, POSITION])
def test_shapes_tell_the_order_of_an_optimizers_state(numbers):
    saved = arrays(numbers, DISTINCT, "{}/W/v") | {f"{n}/W/t": 1 for n in numbers}
    optimizer = nnkit.optimizers.MomentumSGD().setup(model := blank(DISTINCT, None))
    serializers.load_npz(npz(saved | {"t": 1, "epoch": 0}), optimizer)
    assert [param.update_rule.state["v"].flat[0] for param in model.params()] == [0, 1, 2, 3]


def test_an_order_that_changes_nothing_is_not_asked_for():
    optimizer = nnkit.optimizers.SGD().setup(model := blank())
    serializers.load_npz(npz({f"{n}/W/t": 7 for n in CHAINER} | {"t": 7, "epoch": 0}), optimizer)
    assert [param.update_rule.t for param in model.params()] == [7] * 4


@by_hand
@pytest.mark.parametrize("numbers", [CHAINER, POSITION])
def test_an_order_that_cannot_be_known(write, load, numbers):
    before = contents(model := nnkit.Chain(net=blank()))
    with pytest.raises(ValueError, match=r"at 'net/'.*numbering='chainer'.*numbering='position'"):
        load(write(arrays(numbers, key="net/{}/W")), model)
    assert contents(model) == before


def test_after_an_insertion_any_two_links_may_have_changed_places():
    model = blank((2, 3, 5))
    model.insert(1, L.Linear(2, 3, True))
    with pytest.raises(ValueError, match="ChainList"):
        serializers.load_npz(npz(arrays("0231", (2, 3, 3, 5))), model)


def test_nested_sequentials():
    saved = {"0/W": np.ones((2, 2), "f")} | arrays(CHAINER, DISTINCT, "2/{}/W")
    saved["1/W"] = np.full((7, 2), 7, "f")
    model = nnkit.Sequential(*links([2]), blank(DISTINCT), *links([7]))
    serializers.load_npz(npz(saved), model)
    assert values(model) == [1, 0, 1, 2, 3, 7]


@pytest.mark.parametrize("name", ["3/W", "/3/W", "3", lambda key: key == "3/W"])
@pytest.mark.parametrize(
    "saved", [LISTED, arrays(CHAINER, (2, 2, 2, 9)), arrays(POSITION) | {"__nnkit_format__": 2}]
)
def test_ignore_names_are_those_of_namedparams(saved, name):
    serializers.load_npz(npz(saved), model := blank((2, 2, 2, 5)), ignore_names=name)
    assert values(model) == [0, 1, 2, 13]


def test_a_dictionary_has_no_version_and_so_lists_the_order():
    (serializer := serializers.DictionarySerializer()).save(nnkit.Sequential(*links()))
    serializers.load_npz(npz(serializer.target), model := blank())
    assert values(model) == [0, 1, 2, 3]


def test_a_deserializer_of_ones_own_follows_the_listed_order():
    class Reader(nnkit.serializer.Deserializer):
        def __init__(self, path=""):
            self.path = path

        def __getitem__(self, key):
            return Reader(f"{self.path}{key}/")

        def __call__(self, key, value):
            return LISTED[self.path + key]

    Reader().load(model := blank(inputs=None))
    assert values(model) == [0, 1, 2, 3]


def test_a_damaged_list():
    with pytest.raises(ValueError, match="_numbers is damaged"):
        serializers.load_npz(npz(LISTED | {"_numbers": [0, 3, 3, 1]}), blank(), strict=False)


def test_a_users_own_key_of_that_name():
    serializers.load_npz(npz({"_numbers": [1, 0]}), target := Values(_numbers=[]))
    assert target._numbers == [1, 0]


def test_a_ranks_part_of_a_job_of_version_1():
    team, model = Ranks(types.SimpleNamespace(rank=1, size=2)), blank()
    own = {"size": 2, "1/m/3/W": np.full((2, 2), 7, "f"), "1/_lacks": json.dumps(["m/1/W"])}
    saved = {f"m/{k}": v for k, v in LISTED.items()} | {f"_job/{k}": v for k, v in own.items()}
    model.serialize(team.own_part(serializers.NpzDeserializer(saved, strict=False))["m"])
    assert values(model) == [0, 7, 2, 13]
