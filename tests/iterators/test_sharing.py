"""What workers must not share: positions in files, generators, and CUDA."""

import gzip
import io
import os
import random
import tarfile
import tempfile
import threading
import time
import zipfile
from contextlib import ExitStack

import h5py
import numpy as np
import pytest

from nnkit.iterators import MultiprocessIterator, MultithreadIterator, SerialIterator
from tests.iterators.test_processes import Calling, fork, pytestmark  # noqa: F401
from tests.kernels.process import output_of

RECORDS = [bytes([i]) * 3000 for i in range(48)]


class Records(Calling):
    def __len__(self):
        return len(RECORDS)


def seek_and_read(file, index):
    file.seek(3000 * index)
    time.sleep(0.001)  # lets the other workers in
    return file.read(3000)


def make_reader(kind, path, stack):
    path.write_bytes(b"".join(RECORDS))
    if kind == "lazy":
        files = []

        def read(i):
            if not files:
                files.append(stack.enter_context(path.open("rb")))
            return seek_and_read(files[0], i)

        return read
    if kind == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            for i, record in enumerate(RECORDS):
                archive.writestr(str(i), record)
        archive = stack.enter_context(zipfile.ZipFile(path))
        return lambda i: archive.read(str(i))
    if kind == "tar":
        with tarfile.open(path, "w") as archive:
            for i, record in enumerate(RECORDS):
                (info := tarfile.TarInfo(str(i))).size = len(record)
                archive.addfile(info, io.BytesIO(record))
        archive = stack.enter_context(tarfile.TarFile(path))
        return lambda i: archive.extractfile(str(i)).read()
    if kind == "hdf5":
        with h5py.File(path, "w") as file:
            file["x"] = np.array([list(record) for record in RECORDS], np.uint8)
        rows = stack.enter_context(h5py.File(path))["x"]
        return lambda i: rows[i].tobytes()
    if kind == "gzip":
        path.write_bytes(gzip.compress(path.read_bytes()))
        file = stack.enter_context(gzip.GzipFile(path))
    elif kind == "deleted":
        file = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))  # noqa: SIM115
        file.write(path.read_bytes())
    else:
        file = stack.enter_context(path.open("rb", buffering=0 if kind == "unbuffered" else -1))
    seek_and_read(file, 1)
    return lambda i: seek_and_read(file, i)


@pytest.mark.parametrize(
    "kind", ["buffered", "unbuffered", "deleted", "lazy", "gzip", "zip", "tar", "hdf5"]
)
@pytest.mark.parametrize("workers", [MultiprocessIterator, MultithreadIterator])
def test_every_record_of_an_open_file_is_right(tmp_path, kind, workers):
    with ExitStack() as stack:
        read = make_reader(kind, tmp_path / "records", stack)
        data = Records(lambda i: read(i) == RECORDS[i])
        it, beside = stack.enter_context(workers(data, 12, True, True, 3)), SerialIterator(data, 3)
        assert all(all(it.next()) and all(beside.next()) for _ in range(6))


def test_threads_still_share_the_work_of_other_data_sets(tmp_path):
    barrier = threading.Barrier(2, timeout=60)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        data = Calling(lambda _: archive and barrier.wait())
        with MultithreadIterator(data, 2, repeat=False, n_threads=2) as it:
            assert [sorted(batch) for batch in it] == [[0, 1]] * 4


def test_without_proc_an_open_file_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr("nnkit.iterators._inheritance._DESCRIPTORS", str(tmp_path / "none"))
    with open(__file__) as file, pytest.raises(RuntimeError, match=r"open file.*each item"):
        MultiprocessIterator(Calling(file.seek), 2).next()


GLOBAL = np.random.default_rng(0)


class Slotted:
    __slots__ = ("generators",)
    of_class = np.random.RandomState(0)

    def __init__(self):
        self.generators = {"a": [random.Random(0), np.random.Generator(np.random.Philox(0))]}

    def __call__(self, index, default=np.random.default_rng(0).random):  # noqa: B008
        held = [self.of_class, *self.generators["a"], GLOBAL]
        return [default(), *(generator.random() for generator in held)]


def test_the_generators_of_a_data_set_differ_by_item_and_not_by_worker():
    runs = []
    for n_processes in 1, 3:
        np.random.seed(0)
        with MultiprocessIterator(Calling(Slotted()), 8, n_processes=n_processes) as it:
            runs.append([it.next() for _ in range(2)])
    assert runs[0] == runs[1] and len(np.unique(runs[0])) == 2 * 8 * 5


AFTER_CUDA = """
import collections, importlib.util, multiprocessing, os, sys, threading, types
import numpy as np, nnkit.compat, settings
nnkit.compat.install()
import chainer
from nnkit.datasets import TransformDataset
from nnkit.iterators import MultiprocessIterator, _parcel

multiprocessing.set_start_method("fork")
sys.modules["cupy"] = types.ModuleType("cupy")
Item = collections.namedtuple("Item", "value is_fork dtype")
settings.scale, settings.Shift.by, nnkit.config.dtype = 10, 5, np.float64
_parcel.MAX_BYTES = 10**5

def first_batch(held):
    change = lambda x: Item(settings.Shift()(x), "cupy" in sys.modules, chainer.get_dtype().name)
    data = TransformDataset([1, 2], change)
    data.held = held
    with MultiprocessIterator(data, 2, shuffle=False, n_processes=1) as it:
        batch = it.next()
    assert type(batch[0]) is Item
    return [*(item.value for item in batch), *batch[0][1:]]

def by_path(name):
    spec = importlib.util.spec_from_file_location(name, settings.__file__)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

with open(__file__) as file:
    loaded = by_path("conf").Shift(), by_path("colorsys")  # no module's name, and another's
    for held in None, threading.Lock(), file, np.ones(10**5), *loaded:
        print(*first_batch(held))
"""
SETTINGS = """
scale = 1
class Shift:
    by = 0
    def __call__(self, x): return x * scale + self.by
"""


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="forks with an open file")
def test_after_cupy_workers_start_afresh_if_the_data_set_can_be_sent(tmp_path):
    (tmp_path / "settings.py").write_text(SETTINGS)
    (tmp_path / "unguarded.py").write_text(AFTER_CUDA)
    lines = output_of(tmp_path / "unguarded.py").splitlines()
    assert lines == ["15 25 False float64"] + ["15 25 True float64"] * 5
