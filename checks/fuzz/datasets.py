"""Trials of the IDX, CIFAR and label list readers. Each is compared with a simpler parse."""

import gzip
import math
import tarfile
import zlib

import numpy as np

from checks.fuzz.harness import refuses
from checks.fuzz.mutations import damaged, maybe_gzipped, near, sometimes_damaged
from nnkit import datasets
from nnkit.datasets.images._labels import read_pairs
from nnkit.datasets.mnist import read_idx

_CIFARS = [  # the function, the archive, its batches, the bytes of label, the classes
    (
        datasets.get_cifar10,
        "cifar-10-binary.tar.gz",
        [*(f"data_batch_{i}.bin" for i in range(1, 6)), "test_batch.bin"],
        1,
        10,
    ),
    (datasets.get_cifar100, "cifar-100-binary.tar.gz", ["train.bin", "test.bin"], 2, 100),
]


def _unpacked(data):
    try:
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error):
        return b""


def _verdict(read, name, expected):
    """``expected`` is None for a file that must be refused."""
    refused, result = refuses(read, name)
    assert result == expected, "a sound file was refused" if refused else "a wrong result"
    return "refused" if refused else "read"


def idx(rng, folder):
    shape = [rng.randint(1, 5) for _ in range(rng.choice([1, 3]))]
    ndim, body = len(shape), rng.randbytes(math.prod(shape))
    for axis in rng.sample(range(ndim), rng.choice([0, 0, 1, ndim])):
        shape[axis] = near(rng, shape[axis]) % 2**32
    data = bytes([0, 0, 8, ndim]) + b"".join(size.to_bytes(4) for size in shape) + body
    (path := folder / "idx").write_bytes(maybe_gzipped(rng, sometimes_damaged(rng, data)))

    data = _unpacked(path.read_bytes())
    shape = tuple(int.from_bytes(data[4 + 4 * i : 8 + 4 * i]) for i in range(ndim))
    body = data[4 + 4 * ndim :]
    is_sound = data[:4] == bytes([0, 0, 8, ndim]) and 0 < len(body) == math.prod(shape)

    def read():
        array = read_idx(path, ndim)
        return array.shape, array.tobytes()

    return _verdict(read, path, (shape, body) if is_sound else None)


def _batches(rng, names, label_bytes, classes):
    def record():
        return bytes(rng.choices(range(classes), k=label_bytes)) + rng.randbytes(3072)

    batches = {name: b"".join(record() for _ in range(rng.randint(1, 2))) for name in names}
    name = rng.choice(names)
    data = sometimes_damaged(rng, batches[name])
    batches[name] = rng.choice([*[data] * 8, b"", rng.randbytes(label_bytes) + data[label_bytes:]])
    return batches


def _examples(batches, names, label_bytes, classes):
    size, parts = label_bytes + 3072, [[], []]
    for name in names:
        if not (data := batches.get(name)) or len(data) % size:
            return None
        for at in range(0, len(data), size):
            if (label := data[at + label_bytes - 1]) >= classes:
                return None
            parts[name == names[-1]].append((data[at + label_bytes : at + size], label))
    return parts


def _cifar(get, folder):
    parts = get(scale=255, dtype=np.uint8, root=folder)
    return [[(image.tobytes(), label) for image, label in part] for part in parts]


def cifar_folder(rng, folder):
    get, _, *layout = rng.choice(_CIFARS)
    for name, data in (batches := _batches(rng, *layout)).items():
        (folder / name).write_bytes(data)
    return _verdict(lambda: _cifar(get, folder), folder, _examples(batches, *layout))


def _member(rng, name, data, chance):
    info = tarfile.TarInfo(f"cifar/{name}")
    info.size = near(rng, len(data)) if rng.random() < chance else len(data)
    info.type = bytes([rng.choice(b"\x00012357LKSxg")]) if rng.random() < chance else b"0"
    header = bytearray(info.tobuf(tarfile.GNU_FORMAT))
    header = bytearray(sometimes_damaged(rng, header, chance).ljust(512, b"\0")[:512])
    header[148:156] = b" " * 8
    header[148:156] = b"%06o\0 " % sum(header)
    return bytes(header) + data + bytes(-len(data) % 512)


def cifar_archive(rng, folder):
    get, archive, *layout = rng.choice(_CIFARS)
    members = [*_batches(rng, *layout).items(), ("readme.html", b"<html>")]
    members += rng.choices(members, k=rng.choice([0, 0, 1]))
    rng.shuffle(members)
    data = b"".join(_member(rng, *member, 0.3 / len(members)) for member in members) + bytes(1024)
    (path := folder / archive).write_bytes(maybe_gzipped(rng, sometimes_damaged(rng, data, 0.1)))
    expected = _examples(_untarred(_unpacked(path.read_bytes())), *layout)
    return _verdict(lambda: _cifar(get, folder), path, expected)


def _untarred(data):
    files = {}
    while data[:512] != bytes(512):
        try:
            info = tarfile.TarInfo.frombuf(data[:512], "utf-8", "replace")
        except tarfile.HeaderError:
            return {}
        if info.size < 0:
            return {}
        if info.type in b"0\0":
            files[info.name.split("/")[-1]] = data[512 : 512 + info.size]
        data = data[512 + math.ceil(info.size / 512) * 512 :]
    return files


_WORDS = [
    *(bytes([byte]) for byte in b"\0\r\n\t ,;|#\"'\\/.-e\x1a\x81\xa0\xff"),
    *(text.encode() for text in ["\ufeff", "\xa0", "\u2028", "٣", "1e99", "9" * 30, "sep=", "nan"]),
    *(letter * 4000 for letter in [b" ", b"a", b"1", b"/", b'"', b"1 "]),
    b"x" * 5000,
]


def label_list(rng, folder):
    """One line at most is damaged, and the others must come through as they were written."""
    stems = ["a", "cats/1", "a b", "né", "猫", "x,y", "7", "image 2"]
    pairs = [(f"{rng.choice(stems)}.jpg", rng.randint(-1, 999)) for _ in range(rng.randint(1, 5))]
    (folder / "cats").mkdir()
    for name, _ in pairs:  # these tell a comma in a path from one between columns
        (folder / name).touch()
    form = rng.choice(["{}", '"{}"']) + rng.choice([" ", "\t", ",", "; ", "|"])
    form += rng.choice(["{}", "{}.0", "{:.3e}", '"{}"']) + rng.choice(["", " ", ","])
    lines = [form.format(*pair).encode() for pair in pairs]
    if (at := rng.randrange(len(lines) + 1)) < len(lines):
        lines[at] = damaged(rng, lines[at], _WORDS)
    lines.insert(0, rng.choice([b"", b"# a comment", b"path,label"]))
    data = rng.choice([b"\n", b"\r\n", b"\r", b"\n\n"]).join(lines)
    if encoding := rng.choice([None, None, "utf-8-sig", "utf-16", "utf-32"]):
        data = data.decode(errors="replace").encode(encoding)
    is_truth_known = rng.random() < 0.8
    (path := folder / "list").write_bytes(data if is_truth_known else damaged(rng, data, _WORDS))

    refused, result = refuses(lambda: read_pairs(path, folder), path)
    if is_truth_known and at == len(pairs):
        assert result == pairs
    elif is_truth_known and not refused:
        after = pairs[at + 1 :]
        assert result[:at] == pairs[:at] and result[len(result) - len(after) :] == after
    assert refused or all(name and type(label) in (int, str) for name, label in result)
    return "refused" if refused else "read"
