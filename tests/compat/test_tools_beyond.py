"""What the oracle cannot show: downloads from local files, plots, and writers' errors."""

import gzip
import struct

import numpy as np
import pytest

from nnkit.datasets import cache, mnist


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_root", str(tmp_path / "cache"))
    monkeypatch.setenv("NNKIT_DATASET_MIRROR", tmp_path.as_uri())
    return tmp_path


def test_kuzushiji_mnist(chainer, mirror):
    (mirror / "kuzushiji-mnist").mkdir()
    images = struct.pack(">4I", 0x803, 1, 1, 2) + bytes([0, 255])
    labels = struct.pack(">2I", 0x801, 1) + bytes([7])
    for name, content in zip(mnist.IDX_FILES, [images, labels] * 2):
        (mirror / "kuzushiji-mnist" / name).write_bytes(gzip.compress(content))
    image, label = chainer.datasets.get_kuzushiji_mnist(ndim=2, scale=2)[1][0]
    assert (image.tolist(), label) == ([[0, 2]], 7)


def test_svhn(chainer, mirror):
    savemat = pytest.importorskip("scipy.io").savemat
    (mirror / "svhn").mkdir()
    pixels = np.arange(120, dtype=np.uint8).reshape(4, 5, 3, 2)
    for part in "train", "test", "extra":
        savemat(mirror / "svhn" / f"{part}_32x32.mat", {"X": pixels, "y": [[10], [3]]})
    *_, extra = sets = chainer.datasets.get_svhn(scale=255, add_extra=True)
    assert len(sets) == 3 and [label for _, label in extra] == [0, 3]
    np.testing.assert_array_equal(extra[1][0], pixels[..., 1].transpose(2, 0, 1))


def trainer_with(chainer, folder, extension):
    trainer = chainer.testing.get_trainer_with_mock_updater((3, "iteration"), 1)
    trainer.out = folder
    trainer.extend(extension)
    return trainer


def test_statistics_plot(chainer, tmp_path):
    pytest.importorskip("matplotlib")
    link = chainer.links.Linear(2, 1, nobias=True, initialW=np.float32([[1, 3]]))
    plot = chainer.training.extensions.VariableStatisticsPlot(
        link, report_grad=False, percentile_sigmas=100, trigger=(3, "iteration")
    )
    trainer_with(chainer, tmp_path, plot).run()
    assert plot._samples.get_data()[1].tolist() == [[[2, 1, 3]]] * 3
    assert (tmp_path / "statistics.png").read_bytes()[1:4] == b"PNG"


def refuse(path, target):
    raise OSError("the disk is full")


@pytest.mark.parametrize("kind", ["Thread", "ThreadQueue", "Process", "ProcessQueue"])
def test_a_background_writer_reports_errors_and_keeps_the_newest(chainer, tmp_path, kind):
    extensions = chainer.training.extensions
    make = getattr(extensions.snapshot_writers, f"{kind}Writer")
    with pytest.raises((OSError, RuntimeError), match=r"disk is full|ended with code 1"):
        trainer_with(chainer, tmp_path, extensions.snapshot(writer=make(refuse))).run()
    trainer_with(chainer, tmp_path, extensions.snapshot(writer=make(), n_retains=1)).run()
    assert [path.name for path in tmp_path.iterdir()] == ["snapshot_iter_3"]


def test_tables_concatenate_backwards(chainer):
    table = chainer.dataset.tabular.from_data(("a", [0, 1, 2, 3]))
    assert table.concat(table).slice[6:1:-2].fetch() == [2, 0, 2]


def test_console(chainer, capsys):
    util = chainer.training.extensions.util
    util.set_console_cursor_position(0, -2)
    util.erase_console(0, 0)
    assert capsys.readouterr().out == "\033[2A\033[0J"
