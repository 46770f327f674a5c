"""Trials of the checkpoint formats: zip records, .npy headers, HDF5 and safetensors."""

import io
import json
import warnings
import zipfile

import h5py
import numpy as np

import nnkit
from checks.fuzz.harness import refuses
from checks.fuzz.mutations import damaged, near, sometimes_damaged
from nnkit import serializers
from nnkit.serializers._saving import arrays_of
from nnkit.serializers._tree import NONE_KEY, VERSION_KEY

_TRUTH = {"W": np.float32([[1, 2, 3], [4, 5, 6]]), "count": np.int64(7), "free": np.int16([8, 9])}
_ODD = [None, True, -1, 2, 1.5, "", "one", "9" * 5000, "[" * 5000, "[1]", '["W"]', "{}", [], [1, 2]]


def contents(obj):
    """All that ``obj`` would save, in a form that ``==`` compares bit for bit."""
    arrays = arrays_of(obj).items()
    return {k: None if a.dtype.hasobject else (a.dtype, a.shape, a.tobytes()) for k, a in arrays}


def loads(load, path, target):
    """Tells whether the file loaded. If not, the error was clear and ``target`` is unchanged."""
    before = contents(target)
    refused, _ = refuses(lambda: load(path, target), path)
    assert not refused or contents(target) == before, "a refused file changed the target"
    return not refused


def _verdict(load, path, parse):
    """``parse`` returns the file's arrays by other means. ``free`` takes any shape and dtype."""
    link = nnkit.Link()
    with link.init_scope():
        link.W = nnkit.Parameter(np.zeros((2, 3), np.float32))
    link.add_persistent("count", 0)
    link.add_persistent("free", None)
    if not loads(load, path, link):
        return "refused"
    with warnings.catch_warnings(action="ignore"):
        arrays = parse()
    for key, value in ("W", link.W.array), ("count", link.count), ("free", link.free):
        expected = arrays[key]
        if isinstance(expected, np.ndarray) and expected.dtype.kind == "V":
            expected, value = expected.shape, value.shape
        elif key == "W":
            expected = expected.astype(np.float32)
        np.testing.assert_array_equal(value, expected)
    return "read"


def npz_zip(rng, folder):
    """Each array has a checksum, so a file that loads must give the original."""
    rng.choice([np.savez, np.savez_compressed])(file := io.BytesIO(), **_TRUTH)
    with zipfile.ZipFile(file) as archive:
        cut = rng.choice([0, archive.start_dir])  # half of the time, only the directory
    data = file.getvalue()
    (path := folder / "a.npz").write_bytes(data[:cut] + damaged(rng, data[cut:]))
    return _verdict(serializers.load_npz, path, lambda: _TRUTH)


_DESCRS = [
    *["<f4", ">f4", "<f2", ">i2", "<i8", "<u8", "|b1", "<c8", "|O", "<U1", ">U2", "<U0", "|S4"],
    *["|V4", "<M8[s]", "<m8", "(2,)<i2", "(0,)<i2", "<U500000000", "T", "", 4, None],
    *[[("a", "<i2"), ("b", ">i2")], [("a", "|O")], [("a", "<i2", (2**20, 2**9))], [], ("<i2", 2)],
]


def _shape(rng, shape):
    sizes = [near(rng, size) for size in (*shape, 1)]
    odd = [(0, *sizes), (1,) * 70, (True,), (1.0,), None]
    return rng.choice([shape[::-1], (), (*shape, 1), tuple(sizes), tuple(sizes[1:]), *odd])


def npy_header(rng, folder):
    arrays = {**_TRUTH, VERSION_KEY: np.int64(1)}
    if rng.random() < 0.1:
        arrays[NONE_KEY] = np.asarray(rng.choice([["other"], "free", [1], [["free"]], []]))
    victim = rng.choice([*arrays, "free"])
    with zipfile.ZipFile(path := folder / "a.npz", "w", rng.choice([0, 8])) as archive:
        for key, array in arrays.items():
            header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
            field = rng.choice([*header, "text", "version"]) if key == victim else None
            new = rng.choice(_DESCRS), rng.choice([True, 1]), _shape(rng, array.shape)
            header |= {name: value for name, value in zip(header, new) if name == field}
            text, version = repr(header).encode(), rng.randrange(5) if field == "version" else 1
            if field == "text":
                text = damaged(rng, text, [b"(" * 300, b"-" * 4000, b"L", b"9" * 5000, b"\\", b"'"])
            size = len(text).to_bytes(2 if version == 1 else 4, "little")
            data = b"\x93NUMPY" + bytes([version, 0]) + size + text + array.tobytes()
            archive.writestr(f"{key}.npy", sometimes_damaged(rng, data, 0.05))

    def parse():
        with np.load(path) as npz:
            return dict(npz)

    return _verdict(serializers.load_npz, path, parse)


_HDF5_ITEMS = [
    lambda f, k, n: f.create_dataset(k, (n,), "u1", compression=4),
    lambda f, k, n: f.create_dataset(k, (0, n), "f4"),
    lambda f, k, n: f.create_dataset(k, (n % 2**40,), h5py.string_dtype()),
    lambda f, k, n: f.create_dataset(k, (2, 3), "f4", chunks=(n % 999, 3), maxshape=(None, 3)),
    lambda f, k, n: f.create_dataset(k, data=_TRUTH["W"], compression="lzf", fletcher32=True),
    lambda f, k, n: f.create_dataset(k, data=_TRUTH["W"].astype(">f8"), shuffle=True),
    lambda f, k, n: f.create_dataset(k, data=np.ones(2, "i2,f4")),
    lambda f, k, n: f.create_dataset(k, data=np.bytes_(b"\xff")),
    lambda f, k, n: f.create_dataset(k, data=b"\xff"),
    lambda f, k, n: f.create_dataset(k, data=f.ref, dtype=h5py.ref_dtype),
    lambda f, k, n: f.create_dataset(k, (2,), h5py.vlen_dtype("i4")),
    lambda f, k, n: f.create_dataset(k, (4,), "u1", external=[("absent", 0, 4)]),
    lambda f, k, n: f.create_group(k),
    lambda f, k, n: f.update({k: n}),
    lambda f, k, n: f.update({k: f}),
    lambda f, k, n: f.update({k: np.dtype("f4")}),
    lambda f, k, n: f.update({k: h5py.SoftLink(f"/{k}")}),
    lambda f, k, n: f.update({k: h5py.ExternalLink("absent", k)}),
    lambda f, k, n: f.update({k.encode() + b"\xff": 1}),
    lambda f, k, n: f.update({"/".join([k] * (n % 1300)): 1}),
]


def _hdf5_verdict(path):
    def parse():
        with h5py.File(path) as file:
            return {key: None if file[key].shape is None else file[key][()] for key in _TRUTH}

    return _verdict(serializers.load_hdf5, path, parse)


def hdf5_structure(rng, folder):
    """The file is sound as HDF5, but holds things that nnkit never writes."""
    victim = rng.choice([*_TRUTH, "extra", VERSION_KEY])
    with h5py.File(path := folder / "a.h5", "w") as file:
        file.update({key: array for key, array in _TRUTH.items() if key != victim})
        if victim == VERSION_KEY:
            file.attrs[victim] = rng.choice([1, *_ODD[1:]])
        else:
            size = rng.choice([1, 6, 1250, 2**28 + 1, 2**31, 2**40 + 1, 2**62 + 1])
            rng.choice(_HDF5_ITEMS)(file, victim, size)
    return _hdf5_verdict(path)


def hdf5_bytes(rng, folder):
    """Changes bytes that are in use. Most of a small HDF5 file is zeros, kept in reserve."""
    with h5py.File(file := io.BytesIO(), "w") as root:
        serializer = serializers.HDF5Serializer(root, rng.choice([None, 4]))
        for key, array in _TRUTH.items():
            serializer(key, array)
    data = bytearray(file.getvalue())
    for at in rng.choices(np.flatnonzero(data).tolist(), k=rng.randint(1, 2)):
        data[at + rng.choice([0, 0, -1])] = rng.choice([0, 255, data[at] ^ 1 << rng.randrange(8)])
    (path := folder / "a.h5").write_bytes(data)
    return _hdf5_verdict(path)


_KINDS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8", "I64": "<i8", "U8": "u1"}


def safetensors(rng, folder):
    header, body = {"__metadata__": {VERSION_KEY: "1"}}, b""
    for key, array in _TRUTH.items():
        kind = rng.choice([*_KINDS, "BF16"]) if array.ndim else "I64"
        data = rng.randbytes(array.size * np.dtype(_KINDS[kind]).itemsize)
        offsets = [len(body), len(body := body + data)]
        header[key] = {"dtype": kind, "shape": array.shape, "data_offsets": offsets}
    entry = header[rng.choice(list(_TRUTH))]
    match rng.randrange(7):
        case 0:
            entry["dtype"] = rng.choice([*_KINDS, "F8_E4M3", "C64", "F4", "", None])
        case 1:
            entry["shape"] = _shape(rng, entry["shape"])
        case 2:
            entry["data_offsets"][side] = near(rng, entry["data_offsets"][side := rng.randrange(2)])
        case 3:
            header["__metadata__"][rng.choice([VERSION_KEY, NONE_KEY])] = rng.choice(_ODD)
        case 4:
            header[rng.choice(["", "/", "W/", "x" * 50_000, "__metadata__"])] = header.pop("W")
    text = sometimes_damaged(rng, json.dumps(header).encode(), 0.1)
    data = sometimes_damaged(rng, len(text).to_bytes(8, "little") + text + body, 0.2)
    (path := folder / "a.safetensors").write_bytes(data)

    def parse(key):
        start = 8 + int.from_bytes(data[:8], "little")
        entry = json.loads(data[8:start])[key]
        kind, raw = entry["dtype"], data[start:][slice(*entry["data_offsets"])]
        if kind == "BF16":
            kind, raw = "F32", b"".join(b"\0\0" + raw[i : i + 2] for i in range(0, len(raw), 2))
        dtype = _KINDS.get(kind) or f"<{kind[0].lower()}{int(kind[1:]) // 8}"
        return np.frombuffer(raw, dtype).reshape(entry["shape"])

    return _verdict(serializers.load_safetensors, path, lambda: {key: parse(key) for key in _TRUTH})
