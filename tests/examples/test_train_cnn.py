import json

import numpy as np
import pytest

import nnkit
from examples.make_sample import SAMPLE, write_sample
from tests.examples.clothes import write_photos
from tests.kernels.process import error_of, output_of

# Runs the example, and interrupts it in its third epoch.
INTERRUPTED = """
import sys, nnkit
sys.path.insert(0, "examples")
update = nnkit.training.StandardUpdater.update
def interrupted(self):
    if self.epoch_detail > 2:
        raise SystemExit(0)
    update(self)
nnkit.training.StandardUpdater.update = interrupted
import train_cnn
train_cnn.main()
"""


def accuracies(out):
    return [entry["test/main/accuracy"] for entry in json.loads((out / "log").read_text())]


def test_the_sample_is_balanced():
    for part, per_class in zip(nnkit.datasets.get_fashion_mnist(ndim=2, root=SAMPLE), (500, 100)):
        images, labels = nnkit.dataset.concat_examples(part[:])
        assert images.shape == (10 * per_class, 28, 28)
        assert np.bincount(labels).tolist() == [per_class] * 10


def test_it_learns_from_idx_files(tmp_path):
    write_sample(SAMPLE, tmp_path, 64, 20)
    output_of("examples/train_cnn.py", "--data", tmp_path, "--epochs", 5, "--out", tmp_path)
    assert len(accuracies(tmp_path)) == 5 and accuracies(tmp_path)[-1] > 0.7
    assert (tmp_path / "predictions.png").read_bytes().startswith(b"\x89PNG")


def test_a_fresh_run_keeps_the_last_ones_snapshot(tmp_path):
    write_sample(SAMPLE, tmp_path, 1, 1)
    command = "examples/train_cnn.py", "--data", tmp_path, "--epochs", 1, "--out", tmp_path
    output_of(*command)
    first = (tmp_path / "snapshot.npz").read_bytes()
    output_of(*command, "--seed", 1)
    assert (tmp_path / "earlier_1/snapshot.npz").read_bytes() == first


def test_it_learns_from_photos_and_resumes(tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    options = "--data", write_photos(tmp_path / "photos", 70), "--size", 16, "--epochs", 10
    output_of("examples/train_cnn.py", *options, "--out", whole)
    assert accuracies(whole)[-1] > 0.8

    output_of("-c", INTERRUPTED, *options, "--out", broken)
    assert len(accuracies(broken)) == 2
    # Another seed: the weights could only be equal by way of the snapshot.
    output_of("examples/train_cnn.py", *options, "--out", broken, "--resume", "--seed", 1)
    with np.load(whole / "model.npz") as expected, np.load(broken / "model.npz") as resumed:
        np.testing.assert_equal(dict(resumed), dict(expected))


@pytest.mark.parametrize("name", ["missing", "."])
def test_a_folder_without_data_is_named(tmp_path, name):
    options = "--data", tmp_path / "data" / name, "--out", tmp_path / "out"
    (tmp_path / "data").mkdir()
    assert str(tmp_path / "data") in error_of("examples/train_cnn.py", *options)
