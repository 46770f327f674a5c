"""A load that fails says why, and changes nothing."""

import io
import pickle
import zipfile

import h5py
import numpy as np
import pytest

import nnkit
import nnkit.links as L
from nnkit import serializers
from nnkit.serializers import load_hdf5, load_npz
from nnkit.serializers._loading import Loader
from nnkit.serializers._saving import arrays_of
from tests.serializers.parts import Values, contents, each_format, lazy_model, lazy_run, train


def saved(obj, save=serializers.save_npz):
    save(file := io.BytesIO(), obj)
    return file


def refusal(file, obj, load=load_npz, **options):
    before = contents(obj)
    with pytest.raises(ValueError) as error:
        load(file, obj, **options)
    assert contents(obj) == before
    return str(error.value)


@each_format
def test_one_error_lists_every_fault(save, load):
    file = saved(Values(good=1, shape=np.ones(3), extra=1, extra2=1), save)
    message = refusal(file, Values(good=0, lost=0, shape=np.zeros(1), lost2=0), load)
    assert "Missing from the file:\n  lost\n  lost2\n" in message
    assert "not in the object:\n  extra\n  extra2\n" in message
    assert "shape has shape (3,) in the file, but (1,) here" in message


def test_a_long_list_is_capped():
    assert "and 80 more" in refusal(saved(Values(**{f"k{i}": i for i in range(100)})), Values())


def test_the_right_path_is_suggested():
    model = lazy_model()
    file = saved({"updater": {"model:main": {"predictor": model}}})
    assert "path='updater/model:main/predictor/'" in refusal(file, model)
    assert "the part 'predictor'" in refusal(saved(model), L.Classifier(model))


@pytest.mark.parametrize(
    ("stored", "here"),
    [
        (np.ones(2), np.zeros(2, np.int32)),
        (np.array([300]), np.zeros(1, np.uint8)),
        (np.array([1e9]), np.zeros(1, np.float16)),
        (np.array([1j]), np.zeros(1)),
        (0.5, 0),
        (2, False),
        ("1", 0),
        (1, ""),
    ],
)
def test_no_value_is_changed_to_fit(stored, here):
    assert "Not fitting:\n  a " in refusal(saved(Values(a=stored)), Values(a=here))


def test_weights_that_were_never_made_are_not_loaded_silently():
    assert "W had no shape yet" in refusal(saved(L.Linear(None, 2)), L.Linear(3, 2))


@pytest.mark.parametrize("steps", [0, 1])
@pytest.mark.parametrize(("source", "target"), [("SGD", "Adam"), ("Adam", "MomentumSGD")])
def test_another_optimizer_s_file(source, target, steps):
    file = saved(train(lazy_run(getattr(nnkit.optimizers, source)), 1))
    run = train(lazy_run(getattr(nnkit.optimizers, target)), steps)
    assert "optimizer/0/b/m" in refusal(file, run)


class Placeholder:
    """Loads without showing its present value, as objects with arrays of varying size do."""

    def __init__(self, size):
        self.order = np.arange(size)

    def serialize(self, serializer):
        is_loading = isinstance(serializer, nnkit.serializer.Deserializer)
        self.order = serializer("order", None if is_loading else self.order)


@pytest.mark.parametrize("steps", [0, 2])
def test_an_interrupt_at_any_key_changes_nothing(steps):
    def build(steps):
        summary = nnkit.DictSummary()
        summary.add({f"key {steps}": 1.0})
        return train(lazy_run(), steps) | {"summary": summary, "own": Placeholder(steps)}

    source = build(3)
    file, keys, run = saved(source), list(arrays_of(source)), build(steps)
    before, bias = contents(run), run["model"][0].b.array
    for stop in keys:

        def interrupt(key, stop=stop):
            if key == stop:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            load_npz(file, run, ignore_names=interrupt)
        assert contents(run) == before, stop
    assert run["model"][0].b.array is bias


def test_serialize_may_catch_a_missing_key():
    class Tolerant:
        def serialize(self, serializer):
            try:
                self.new = serializer("new", 0)
            except KeyError:
                self.new = 7

    load_npz(saved(Values()), obj := Tolerant())
    assert obj.new == 7


def test_extra_keys_can_be_made_a_warning(monkeypatch):
    monkeypatch.setattr(Loader, "_extra_keys_only_warn", True)
    with pytest.warns(UserWarning, match="not loaded:\n  b"):
        load_npz(saved(Values(a=1, b=2)), obj := Values(a=0))
    assert obj.a == 1 and "Missing" in refusal(saved(Values()), obj)


@each_format
def test_a_truncated_file(save, load):
    data = saved(train(lazy_run(), 1)["model"], save).getvalue()
    for size in [*range(0, len(data), len(data) // 20), len(data) - 1]:
        assert "cut short" in refusal(io.BytesIO(data[:size]), lazy_model(), load)


def test_a_flipped_bit():
    serializers.save_npz(file := io.BytesIO(), Values(a=1, b=np.zeros(9999)), compression=False)
    file.getbuffer()[40_000] ^= 1
    assert "CRC" in refusal(file, Values(a=0, b=np.ones(9999)))


@pytest.mark.parametrize("compression", [None, 4])
def test_any_changed_byte_of_an_hdf5_file_is_noticed_or_harmless(compression):
    source = Values(a=np.float32([1.5, 2.5]), n=0x1234567, x=0.1, text="né", flag=True, none=None)
    serializers.save_hdf5(file := io.BytesIO(), source, compression)
    data, refused = file.getvalue(), 0
    for at in np.flatnonzero(np.frombuffer(data, np.uint8))[::2]:
        damaged = data[:at] + bytes([data[at] ^ 0x41]) + data[at + 1 :]
        target = Values(a=np.zeros(2, "f"), n=0, x=0.0, text="", flag=False, none=1)
        try:
            load_hdf5(io.BytesIO(damaged), target)
        except ValueError:
            refused += 1
        else:
            assert contents(target) == contents(source), at
    assert refused > 100


@pytest.mark.parametrize("value", [0x1234567, 0.1, "words", np.float32([1.5, 2.5])])
def test_an_open_hdf5_file_gets_checksums_too(value):
    with h5py.File(file := io.BytesIO(), "w") as root:
        serializers.HDF5Serializer(root.create_group("part"), None).save(Values(a=value))
        at = root["part/a"].id.get_offset()
    file.getbuffer()[at] ^= 1
    assert "checksum" in refusal(file, Values(a=None), load_hdf5, path="part")


def test_a_changed_byte_of_a_safetensors_file():
    file = saved(L.Linear(2, 2), serializers.save_safetensors)
    file.getbuffer()[-10] ^= 1
    assert "checksum" in refusal(file, L.Linear(2, 2), serializers.load_safetensors)


def tied(how):
    model = nnkit.ChainList(*(L.Linear(None if how == "lazy" else 2, 2) for _ in range(2)))
    if how == "link":
        model[1] = model[0]
    elif how == "view":
        model[1].W.array = model[0].W.array.view()
    else:
        model[1].W = model[0].W
    return model


@each_format
@pytest.mark.parametrize("how", ["parameter", "lazy", "link", "view"])
def test_two_values_for_a_tied_parameter(save, load, how):
    source = nnkit.ChainList(L.Linear(2, 2), L.Linear(2, 2))
    with nnkit.using_config("dtype", np.float64):
        wide = nnkit.ChainList(L.Linear(2, 2), L.Linear(2, 2))
    for each in source, wide:
        assert "1/W is shared with 0/W" in refusal(saved(each, save), tied(how), load)
    load(saved(source, save), model := tied(how), ignore_names="1/W")
    np.testing.assert_array_equal(model[0].W.array, source[0].W.array)
    model[0].W.array[0, 1] = np.nan
    load(saved(model, save), twin := tied(how))
    assert contents(twin) == contents(model)


@each_format
def test_a_lenient_load_that_matches_nothing(save, load):
    file = saved({"model": L.Linear(1, 1)}, save)
    for path in "", "modle":
        assert "path='model/'" in refusal(file, L.Linear(1, 1), load, path=path, strict=False)
    message = refusal(file, nnkit.Link(other=1), load, strict=False)
    assert "model/W" in message and "strict=False" not in message


def test_a_lenient_load_of_safetensors_that_matches_nothing():
    file, load = saved(L.Linear(1, 1), serializers.save_safetensors), serializers.load_safetensors
    for link in nnkit.ChainList(L.Linear(1, 1)), L.Linear(2, 2):
        assert "No tensor fits" in refusal(file, link, load, strict=False)


def archive_of(shape, data, claimed=None, method=zipfile.ZIP_DEFLATED):
    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), header)
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        archive.writestr("a.npy", member.getvalue() + data)
        if claimed:
            archive.filelist[0].file_size = member.tell() + claimed
    return file


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (archive_of((1 << 40,), b"x"), "more than the file holds"),
        (archive_of((1 << 30,), b"x", claimed=1 << 30), "more than the file holds"),
        (archive_of((1,), bytes(1 << 20)), "longer than its header says"),
        (archive_of((-1,), b"x"), "shape"),
        (archive_of((1,), b"x", method=zipfile.ZIP_BZIP2), "NumPy never uses"),
    ],
)
def test_a_false_npz_header(file, message):
    assert message in refusal(file, Values(a=None))


@pytest.mark.parametrize("value", [{"a": None}, 1, "Nat"])
def test_nothing_is_unpickled(value, monkeypatch):
    np.savez(file := io.BytesIO(), none=None, a=np.array(value, object))
    for name in "load", "loads", "Unpickler":
        monkeypatch.delattr(pickle, name)
    assert "a is a pickled object" in refusal(file, Values(none=1, a=None))
    file.seek(0)
    with np.load(file, allow_pickle=True) as npz:
        serializers.NpzDeserializer(npz, ignore_names="a").load(obj := Values(none=1))
    assert obj.none is None


HDF5_FAULTS = {
    "is a link": lambda f: f.update(a=h5py.ExternalLink("other.h5", "a")),
    "another file": lambda f: f.create_dataset("a", (4,), "u1", external=[("other", 0, 4)]),
    "its values in": lambda f: f.create_virtual_dataset("a", h5py.VirtualLayout((4,), "u1")),
    "appears twice": lambda f: f.update(a=f),
    "the file holds": lambda f: f.create_dataset("a", (1 << 40,), "u1", compression=4),
    "format version 3": lambda f: f.attrs.create("__nnkit_format__", 3),
}


@pytest.mark.parametrize("message", HDF5_FAULTS)
def test_a_false_hdf5_file(message, tmp_path):
    with h5py.File(tmp_path / "a", "w") as file:
        HDF5_FAULTS[message](file)
    assert message in refusal(tmp_path / "a", Values(a=None), load_hdf5)


def test_a_newer_npz_file():
    np.savez(file := io.BytesIO(), __nnkit_format__=3, a=1)
    assert "version 3, but" in refusal(file, Values(a=0))


@each_format
def test_what_cannot_be_saved(save, load, tmp_path):
    with pytest.raises(TypeError, match="Cannot save m/a: this dict"):
        save(tmp_path / "a", {"m": Values(a={})})
    with pytest.raises(TypeError, match="no serialize method"):
        save(L.Linear(1), "swapped")
    assert not list(tmp_path.iterdir())
