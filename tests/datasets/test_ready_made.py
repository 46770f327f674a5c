"""MNIST and CIFAR, from small files in their formats."""

import gzip
import hashlib
import io
import struct
import tarfile
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest

from nnkit import datasets as D
from nnkit.dataset import concat_examples
from nnkit.datasets import cifar, mnist
from tests.kernels.process import ROOT

PIXELS = np.random.RandomState(0).randint(0, 256, (3, 4, 5), np.uint8)
LABELS = np.array([9, 0, 3], np.uint8)
PHOTOS = np.random.RandomState(0).randint(0, 256, (6, 3, 32, 32), np.uint8)
IMAGES, ARCHIVE = "train-images-idx3-ubyte.gz", "cifar-10-binary.tar.gz"


def header(*shape):
    return struct.pack(f">4B{len(shape)}I", 0, 0, 8, len(shape), *shape)


def idx(array):
    return header(*array.shape) + array.tobytes()


def tar(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def tar_header(size):
    member = tarfile.TarInfo("data_batch_1.bin")
    member.size = size
    return member.tobuf(tarfile.GNU_FORMAT)


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


IDX = dict(zip(mnist.IDX_FILES, map(idx, [PIXELS, LABELS, PIXELS[:1], LABELS[:1]])))
GZIPPED = {name: gzip.compress(data, mtime=0) for name, data in IDX.items()}
BATCHES = {name: bytes([i]) + PHOTOS[i].tobytes() for i, name in enumerate(cifar._CIFAR10.batches)}
NESTED = {f"cifar-10-batches-bin/{name}": data for name, data in BATCHES.items()}


@pytest.mark.parametrize(
    "files",
    [
        GZIPPED,
        IDX,
        {name[:-3]: data for name, data in IDX.items()},
        {name[:-3].replace("-idx", ".idx"): data for name, data in IDX.items()},
    ],
)
def test_idx_files_are_read_packed_or_not(tmp_path, files):
    train, test = D.get_mnist(ndim=2, root=write(tmp_path, files))
    x, t = concat_examples(train[:])
    np.testing.assert_allclose(x, PIXELS / 255, rtol=2e-7)
    assert (x.dtype, t.dtype, t.tolist(), len(test)) == (np.float32, np.int32, [9, 0, 3], 1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"scale": 255}, PIXELS.reshape(3, 20).astype(np.float32)),
        ({"ndim": 3, "scale": 255, "dtype": np.uint8}, PIXELS[:, None]),
        (
            {"ndim": 3, "scale": 510, "dtype": "d", "rgb_format": True},
            np.stack([PIXELS * 2.0] * 3, 1),
        ),
    ],
)
def test_options(tmp_path, options, expected):
    train, _ = D.get_fashion_mnist(False, **options, root=write(tmp_path, GZIPPED))
    np.testing.assert_array_equal(train, expected, strict=True)


def test_the_sample_of_fashion_mnist():
    train, test = D.get_fashion_mnist(root=ROOT / "examples/data")
    assert (len(train), len(test), train[0][0].shape) == (5000, 1000, (784,))
    assert D.get_fashion_mnist_labels()[train[0][1]] == "Ankle boot"


@pytest.mark.parametrize(
    "files", [{ARCHIVE: gzip.compress(tar(NESTED))}, {ARCHIVE[:-3]: tar(NESTED)}, NESTED, BATCHES]
)
def test_cifar10_is_read_packed_or_not(tmp_path, files):
    train, test = D.get_cifar10(scale=255, root=write(tmp_path, files))
    x, t = concat_examples(train[:] + test[:])
    np.testing.assert_array_equal(x, PHOTOS.astype(np.float32), strict=True)
    assert (len(test), t.dtype, t.tolist()) == (1, np.int32, [0, 1, 2, 3, 4, 5])


def test_cifar100_gives_the_fine_label(tmp_path):
    record = bytes([19, 99]) + PHOTOS[0].tobytes()
    write(tmp_path, {"train.bin": 2 * record, "test.bin": record})
    train, _ = D.get_cifar100(ndim=1, root=tmp_path)
    np.testing.assert_allclose(train[1][0], PHOTOS[0].ravel() / 255, rtol=2e-7)
    assert train[1][1] == 99


BOMB = 40 * gzip.compress(bytes(1 << 20))
BAD_FILES = [
    (IMAGES, b"", "damaged"),
    (IMAGES, b"<html>", "not an IDX"),
    (IMAGES, idx(PIXELS)[:-1], "promises 60 more bytes but holds 59"),
    (IMAGES, idx(PIXELS) + b"!", "1 bytes follow"),
    (IMAGES, idx(PIXELS[:2]), "2 images"),
    (IMAGES, header(0, 2**32 - 1, 2**32 - 1), "empty"),
    (IMAGES, header(*[2**32 - 1] * 3), "promises"),
    (IMAGES, GZIPPED[IMAGES][:-4], "damaged"),
    (IMAGES, GZIPPED[IMAGES][:-8] + bytes(8), "CRC"),
    (IMAGES, gzip.compress(header(15, 1024, 1024)), "holds 0"),
    (IMAGES, gzip.compress(header(40, 1024, 1024)) + BOMB, "bomb"),
    (IMAGES, GZIPPED[IMAGES] + BOMB, "bomb"),
    ("t10k-labels-idx1-ubyte.gz", header(1) + b"\x0a", "label 10"),
    (ARCHIVE, b"<html>" * 100, "not a tar"),
    (ARCHIVE, tar(NESTED)[:5000], "damaged"),
    (ARCHIVE, tar({"data_batch_1": b"pickle"}), "binary version"),
    (ARCHIVE, tar(BATCHES | {"test_batch.bin": b"short"}), "records of 3073"),
    (ARCHIVE, tar(BATCHES | {"test_batch.bin": b"\x0a" * 3073}), "label 10"),
    (ARCHIVE, tar_header(1 << 60), "promises"),
    (ARCHIVE, tar_header(-512), "damaged"),
    (ARCHIVE, tar_header(0) * 1001, "1000 members"),
    (ARCHIVE, gzip.compress(tar_header(40 << 20)) + BOMB, "bomb"),
]


@pytest.mark.parametrize(("name", "data", "message"), BAD_FILES, ids=[row[2] for row in BAD_FILES])
def test_a_bad_file_is_named_and_costs_little_memory(tmp_path, name, data, message):
    write(tmp_path, GZIPPED | {name: data})
    tracemalloc.start()
    try:
        with pytest.raises(ValueError) as error:
            (D.get_cifar10 if name == ARCHIVE else D.get_mnist)(root=tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
    text = str(error.value).replace(str(tmp_path), "")
    assert name in text and message in text


@pytest.mark.parametrize("files", [IDX, GZIPPED])
def test_no_changed_byte_gives_another_kind_of_error(tmp_path, files):
    for i in range(len(files[IMAGES])):
        data = bytearray(files[IMAGES])
        data[i] ^= 0xFF
        with suppress(ValueError):
            array = mnist.read_idx(write(tmp_path, {IMAGES: data}) / IMAGES, 3)
            assert array.shape == PIXELS.shape


@pytest.fixture
def mirror(server, monkeypatch):
    """Serves small files, whose checksums stand in for the real ones."""
    archive = {ARCHIVE: gzip.compress(tar(NESTED))}
    for source, files in (mnist._MNIST, GZIPPED), (cifar._CIFAR10.source, archive):
        for name, data in files.items():
            server.files[f"/{source.name}/{name}"] = data
            monkeypatch.setitem(source.files, name, (len(data), hashlib.sha256(data).hexdigest()))
    return server


def test_only_missing_files_are_downloaded(mirror, cache):
    write(cache / "mnist", {IMAGES[:-3]: IDX[IMAGES]})
    for _ in range(2):
        assert (len(D.get_mnist()[0]), len(D.get_cifar10()[0])) == (3, 5)
    assert len(mirror.requests) == 4


@pytest.mark.parametrize(
    ("data", "message"),
    [(GZIPPED[IMAGES][::-1], "SHA-256"), (bytes(999), "larger"), (b"", "ended")],
)
def test_a_wrong_download_is_not_kept(mirror, cache, data, message):
    mirror.files[f"/mnist/{IMAGES}"] = data
    with pytest.raises(OSError, match=message):
        D.get_mnist()
    assert list((cache / "mnist").iterdir()) == []


def test_offline_the_message_says_which_files_go_where(cache):
    with pytest.raises(OSError) as error:
        D.get_fashion_mnist()
    assert all(text in str(error.value) for text in [str(cache / "fashion-mnist"), *GZIPPED])
    write(cache / "fashion-mnist", GZIPPED)
    assert len(D.get_fashion_mnist()[0]) == 3


def test_the_systems_copy_is_used(tmp_path, cache):
    write(tmp_path / "system/fashion-mnist", GZIPPED)
    assert len(D.get_fashion_mnist()[0]) == 3 and not cache.exists()


def test_a_root_never_leads_to_a_download(mirror, tmp_path):
    with pytest.raises(FileNotFoundError, match="lacks train-labels"):
        D.get_mnist(root=write(tmp_path, {IMAGES: GZIPPED[IMAGES]}))
    assert mirror.requests == []
