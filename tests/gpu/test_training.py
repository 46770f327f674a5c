"""Whole programs: the device must follow the CPU step by step."""

import functools
import json
import runpy
import sys

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from examples.make_sample import SAMPLE, write_sample
from tests import hostcuda
from tests.gpu import ways
from tests.gpu.test_optimizers import OPTIMIZERS


def convnet():
    return nnkit.Sequential(
        L.Convolution2D(None, 8, 3, pad=1, nobias=True),
        L.BatchNormalization(8),
        F.relu,
        functools.partial(F.max_pooling_2d, ksize=2),
        L.Convolution2D(None, 8, 3, pad=1, groups=8),
        L.Convolution2D(None, 12, 1),
        F.relu,
        functools.partial(F.average_pooling_2d, ksize=2),
        functools.partial(F.dropout, ratio=0.25),
        L.Linear(None, 4),
    )


def batches(count, dtype):
    """Noise around a pattern for each class, so that there is something to learn."""
    rng = np.random.default_rng(0)
    patterns = rng.standard_normal((4, 3, 8, 8))
    for _ in range(count):
        labels = rng.integers(4, size=16, dtype=np.int32)
        yield (patterns[labels] + rng.standard_normal((16, 3, 8, 8))).astype(dtype), labels


def train_step(net, optimizer, x, labels):
    net.cleargrads()
    loss = F.softmax_cross_entropy(net(x), labels)
    loss.backward()
    optimizer.update()
    return loss.array


def losses(dtype, cupy=None):
    """The losses of 20 training steps, and then one in evaluation, which shows the statistics."""
    np.random.seed(0)
    move = cupy.asarray if cupy else np.asarray
    *training, held_out = [tuple(map(move, batch)) for batch in batches(21, dtype)]
    with nnkit.using_config("dtype", np.dtype(dtype)):
        net = convnet().to_device(0) if cupy else convnet()
        optimizer = nnkit.optimizers.MomentumSGD(0.05).setup(net)
        results = [train_step(net, optimizer, *batch) for batch in training]
        with nnkit.using_config("train", False):
            results.append(F.softmax_cross_entropy(net(held_out[0]), held_out[1]).array)
    assert all(isinstance(loss, (cupy or np).ndarray) for loss in results)
    return [float(loss) for loss in results]


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float16, 2e-2), (np.float32, 1e-4), (np.float64, 1e-10)]
)
def test_twenty_steps_follow_the_cpu(cupy, dtype, tolerance):
    expected = losses(dtype)
    assert expected[19] < expected[0] / 2
    np.testing.assert_allclose(losses(dtype, cupy), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_step_transfers_nothing_but_one_small_read(cupy, on_host, kind):
    net = convnet().to_device(0)
    optimizer = kind().setup(net)
    first, second = [tuple(map(cupy.asarray, batch)) for batch in batches(2, np.float32)]
    train_step(net, optimizer, *first)  # which draws the weights on the host
    before = hostcuda.stats.copy()
    train_step(net, optimizer, *second)
    spent = hostcuda.stats - before
    assert spent["launched"] > 0
    assert spent["h2d"] == 0
    assert spent["d2h"] <= 1 and spent["d2h_bytes"] <= 16


def test_the_example_follows_the_cpu(tmp_path, monkeypatch):
    for package in "tqdm", "matplotlib":
        pytest.importorskip(package, reason=f"the example needs {package}")
    write_sample(SAMPLE, tmp_path, 2, 1)
    monkeypatch.syspath_prepend(SAMPLE.parent)  # for the example's `import common`

    def printed_losses(*options):
        folders = "--data", str(tmp_path), "--out", str(tmp_path)
        monkeypatch.setattr(sys, "argv", ["", *folders, "--epochs", "4", *options])
        runpy.run_path(str(SAMPLE.parent / "train_cnn.py"), run_name="__main__")
        return [entry["main/loss"] for entry in json.loads((tmp_path / "log").read_text())]

    expected, launched = printed_losses(), hostcuda.stats["launched"]
    assert len(expected) == 4
    np.testing.assert_allclose(printed_losses("--device", "0"), expected, rtol=0, atol=2e-3)
    assert hostcuda.stats["launched"] > launched or ways.choose().name == "gpu"
