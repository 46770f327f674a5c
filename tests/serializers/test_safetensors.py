"""Links in the safetensors format."""

import io
import json
import os
import pickle
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit.serializers import load_safetensors, save_npz, save_safetensors
from tests.cases import LINK_CASES

plain = pytest.importorskip("safetensors.numpy")


def state(link):
    found = {path: param.array for path, param in link.namedparams()}
    for path, part in link.namedlinks():
        found |= {f"{path}/{name}": getattr(part, name) for name in part._persistent}
    return {key: np.asarray(value).tolist() for key, value in found.items()}


def saved(link, names=None):
    save_safetensors(file := io.BytesIO(), link, names)
    return file


def holder(**values):
    link = nnkit.Link()
    for name, value in values.items():
        link.add_persistent(name, value)
    return link


def by_hand(data, metadata=None, **entry):
    tensor = {"dtype": "F32", "shape": [2], "data_offsets": [0, len(data)]} | entry
    header = json.dumps({"x": tensor, "__metadata__": metadata or {}}).encode()
    return len(header).to_bytes(8, "little") + header + data


def model(seed, inputs=2, outputs=3):
    np.random.seed(seed)
    norm = L.BatchNormalization(4) if inputs else L.BatchNormalization(axis=0)
    return nnkit.Sequential(L.Linear(inputs, 4), norm, F.relu, L.Linear(4, outputs))


@pytest.mark.parametrize("case", LINK_CASES, ids=lambda case: case.id)
def test_every_link(case):
    link, other = case.build(nnkit), case.build(nnkit)
    load_safetensors(saved(other), other)  # before it has its shapes
    case.call(link, case.arrays())
    for param in link.params():
        param.array += 1
    assert load_safetensors(saved(link), other) == ([], [], [])
    assert state(other) == state(link)


def test_version_1_stays_readable():
    link = model(0, None)
    load_safetensors(Path(__file__).parent / "version1" / "model.safetensors", link)
    assert link[0].W.array.tolist() == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert link[3].b.array.tolist() == [0, 1, 2]
    assert link[1].N == 7 and link[1].avg_var.tolist() == [1] * 4


def test_keys_are_positions():
    tensors = plain.load(saved(link := model(0)).getvalue())
    assert {key for key in tensors if "/" not in key} == set()
    for path, param in link.namedparams():
        np.testing.assert_array_equal(tensors[path[1:]], param.array, strict=True)


GRID = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "x",
    [
        GRID.T,
        GRID[::-1, ::2],
        GRID.astype(">f4"),
        GRID[:0],
        GRID > 2,
        np.array(2.5),
        np.broadcast_to(GRID, (2, 2, 3)),
    ],
)
def test_odd_arrays(x):
    file, other = saved(holder(x=x)), holder(x=None)
    load_safetensors(file, other)
    for found in plain.load(file.getvalue())["x"], other.x:
        assert found.shape == x.shape and found.tolist() == x.tolist()


def test_narrow_floats_are_exact():
    bits = np.array([0x3F80, 0xC049, 0x0001, 0x7F7F, 0xFF80], "<u2").tobytes()
    link = holder(x=np.zeros(5, np.float32))
    load_safetensors(io.BytesIO(by_hand(bits, dtype="BF16", shape=[5])), link)
    assert link.x.tolist() == [1, -3.140625, 2.0**-133, 255 * 2.0**120, -np.inf]
    half = np.array([1, 0.1, 6e-8, 65504, -2], np.float16)
    load_safetensors(io.BytesIO(plain.save({"x": half})), link)
    assert link.x.dtype == np.float32 and link.x.tolist() == half.tolist()


def test_only_bfloat16_needs_ml_dtypes(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    link = holder(x=np.ones(2, np.float32))
    load_safetensors(io.BytesIO(by_hand(bytes(8))), link)
    with pytest.raises(ImportError, match="pip install ml-dtypes"):
        load_safetensors(io.BytesIO(by_hand(bytes(4), dtype="BF16")), link)


@pytest.mark.parametrize(("function", "copies"), [(save_safetensors, 0), (load_safetensors, 1)])
def test_the_file_is_never_in_memory_whole(tmp_path, function, copies):
    link = holder(**{f"x{i}": np.ones(2**20, np.uint8) for i in range(16)})
    save_safetensors(tmp_path / "a", link)
    tracemalloc.start()
    try:
        function(tmp_path / "a", link)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (16 * copies + 3) * 2**20  # a load keeps one copy, to undo with


def test_a_pipe_is_read():
    reader, writer = os.pipe()
    with open(writer, "wb") as stream:
        stream.write(saved(link := model(0)).getvalue())
    with open(reader, "rb"):
        load_safetensors(f"/dev/fd/{reader}", other := model(1))
    assert state(other) == state(link)


@pytest.mark.parametrize("ignore", ["1/N", ["1/N"], lambda name: name.endswith("N")])
def test_names_and_ignore(ignore):
    link, other = model(0), model(1)
    link[1].N = 5
    file = saved(link, {"0/W": "first"})
    with pytest.raises(KeyError, match=r"(?s)Missing.*weight \(0/W\).*not in the link.*first"):
        load_safetensors(file, other, {"0/W": "weight"})
    load_safetensors(file, other, {"0/W": "first", "1/N": None}, ignore_names=ignore)
    assert state(other) == state(link) | {"/1/N": 0}


def test_what_does_not_fit():
    link, other = model(0), model(1, outputs=5)
    file, before = saved(link, {"0/b": "spare"}), state(other)
    with pytest.raises(ValueError, match=r"2/W has shape \(3, 4\)"):
        load_safetensors(file, other)
    assert state(other) == before
    with pytest.warns(UserWarning, match="(?s)0/b.*spare.*2/W"):
        report = load_safetensors(file, other, strict=False)
    assert report._asdict() == dict(
        missing=["0/b"], unexpected=["spare"], mismatched=["2/W", "2/b"]
    )
    assert state(other) == before | {"/0/W": state(link)["/0/W"]}


@pytest.mark.parametrize("inputs", [2, None])
def test_shared_parameters(inputs):
    source, tied = L.Linear(2, 2), nnkit.ChainList(L.Linear(inputs, 2), L.Linear(inputs, 2))
    tied[1].W = tied[0].W
    with pytest.raises(ValueError, match="1/W is shared with 0/W"):
        load_safetensors(saved(nnkit.ChainList(source, L.Linear(2, 2))), tied)
    with pytest.warns(UserWarning, match="1/W is shared with 0/W"):
        file = saved(nnkit.ChainList(source, L.Linear(2, 2)))
        assert load_safetensors(file, tied, strict=False).mismatched == ["1/W"]
    assert (tied[1].W.array == source.W.array).all()


@pytest.mark.parametrize("inputs", [2, None])
def test_a_shared_parameter_takes_its_only_name(inputs):
    source, tied = L.Linear(2, 2), nnkit.ChainList(L.Linear(inputs, 2), L.Linear(inputs, 2))
    tied[1].W = tied[0].W
    load_safetensors(saved(nnkit.ChainList(source, source), {"0/W": None}), tied)
    assert tied[0].W is tied[1].W and (tied[0].W.array == source.W.array).all()


WHOLE = by_hand(bytes(8))
BAD_FILES = {
    "empty": (b"", "cut short"),
    "cut in the header": (WHOLE[:20], "cut short"),
    "cut in the data": (WHOLE[:-1], "cut short"),
    "long header": (b"\xff" * 7 + WHOLE[7:], "damaged"),
    "huge shape": (by_hand(bytes(8), shape=[2**40]), "damaged"),
    "far offsets": (by_hand(bytes(8), shape=[2**38], data_offsets=[0, 2**40]), "damaged"),
    "newer": (by_hand(bytes(8), {"__nnkit_format__": "3"}), "newer nnkit"),
    "odd version": (by_hand(bytes(8), {"__nnkit_format__": "one"}), "damaged"),
    "float8": (by_hand(bytes(2), dtype="F8_E4M3"), "F8_E4M3"),
    "pickle": (pickle.dumps({"x": [1.0, 2.0]}, 2), r"\.pth"),
}


@pytest.mark.parametrize(("data", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_bad_files(data, message):
    link = holder(x=np.ones(2, np.float32))
    with pytest.raises(ValueError, match=message):
        load_safetensors(io.BytesIO(data), link, strict=False)
    assert link.x.tolist() == [1, 1]


def test_a_zip_archive():
    save_npz(file := io.BytesIO(), model(0))
    with pytest.raises(ValueError, match="load_npz"):
        load_safetensors(file, model(0))


@pytest.mark.parametrize(
    ("link", "names", "message"),
    [
        (holder(x="text"), None, "not real numbers"),
        (holder(x=1, y=2), {"x": "y"}, "another value has that name"),
        (holder(x=1), {"x": 3}, "cannot name a tensor"),
        (holder(x=1), ["x"], "dict or a function"),
        ({}, None, "holds one link"),
    ],
)
def test_a_refused_save_keeps_the_file(tmp_path, link, names, message):
    (path := tmp_path / "old").write_bytes(b"old")
    with pytest.raises((TypeError, ValueError), match=message):
        save_safetensors(path, link, names)
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["old"]


def test_permissions(tmp_path):
    (usual := tmp_path / "usual").touch()
    save_safetensors(path := tmp_path / "model", model(0))
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    save_safetensors(path, model(0))
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("function", [save_safetensors, load_safetensors])
def test_without_the_package(monkeypatch, function):
    for name in "safetensors", "safetensors.numpy":
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match="pip install safetensors"):
        function(io.BytesIO(), model(0))
