import gzip
import re
import struct

import numpy as np
import pytest

from examples import fashion_mnist
from tests.kernels.process import error_of, output_of

IMAGES, LABELS = fashion_mnist.file_names("train")


def idx(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


@pytest.fixture
def small_data(tmp_path):
    """A folder with the start of the sample, not gzipped."""
    for split, count in ("train", 640), ("t10k", 200):
        arrays = fashion_mnist.load(fashion_mnist.SAMPLE, split)
        for name, array in zip(fashion_mnist.file_names(split), arrays):
            (tmp_path / name).write_bytes(idx(array[:count]))
    return tmp_path


@pytest.mark.parametrize(("split", "per_class"), [("train", 500), ("t10k", 100)])
def test_the_sample_is_balanced(split, per_class):
    images, labels = fashion_mnist.load(fashion_mnist.SAMPLE, split)
    assert images.shape == (10 * per_class, 28, 28)
    assert np.bincount(labels).tolist() == [per_class] * 10


def test_train_cnn_learns(small_data):
    output = output_of("examples/train_cnn.py", "--data", small_data, "--epochs", 5)
    accuracies = re.findall(r"test accuracy ([\d.]+)%", output)
    assert len(accuracies) == 5
    assert float(accuracies[-1]) > 70


def test_train_cnn_names_a_missing_file(tmp_path):
    assert f"neither {IMAGES} nor" in error_of("examples/train_cnn.py", "--data", tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (IMAGES, b"", "not an IDX file"),
        (IMAGES, b"<html>Not found</html>", "not an IDX file"),
        (IMAGES, idx(np.zeros(640)), "not an IDX file of bytes with 3 axes"),
        (IMAGES, idx(np.zeros((2, 3, 3)))[:-1], r"shape \(2, 3, 3\) but holds 17 bytes"),
        (IMAGES, gzip.compress(idx(np.zeros((2, 3, 3))))[:-9], "damaged"),
        (LABELS, idx(np.zeros(7)), "640 train images and 7 labels"),
        (LABELS, idx(np.full(640, 10)), "label 10"),
    ],
    ids=["empty", "html", "swapped", "truncated", "truncated gzip", "few labels", "large label"],
)
def test_a_bad_file_is_explained(small_data, name, content, message):
    (small_data / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        fashion_mnist.load(small_data, "train")
