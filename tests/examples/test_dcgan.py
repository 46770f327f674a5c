import re

import numpy as np
import pytest
from PIL import Image

import nnkit
import nnkit.functions as F
from examples import dcgan
from examples.make_sample import SAMPLE


@pytest.fixture
def few_images(monkeypatch):
    train, test = nnkit.datasets.get_fashion_mnist(withlabel=False, ndim=3, root=SAMPLE)
    monkeypatch.setattr(nnkit.datasets, "get_fashion_mnist", lambda **_: (train[:200], test[:200]))
    monkeypatch.setattr(dcgan, "BATCH_SIZE", 8)


@pytest.mark.parametrize("options", [[], ["--gradient-penalty"]], ids=["plain", "penalty"])
def test_the_samples_approach_real_images(few_images, options, tmp_path, capsys):
    dcgan.main(["--steps", "75", "--out", str(tmp_path), *options])
    distances = re.search(r"([\d.]+) before training, ([\d.]+) after", capsys.readouterr().out)
    before, after = map(float, distances.groups())
    assert after < before / 2
    with Image.open(tmp_path / "samples.png") as grid:
        assert grid.size == (560, 560)
        assert np.std(grid) > 20  # an untrained generator draws an even grey


def test_the_penalty_is_the_squared_slope_and_reaches_the_weights():
    W = nnkit.Variable(np.array([[3.0, 4.0]]))
    x = nnkit.Variable(np.random.standard_normal((5, 2)))
    penalty = dcgan.gradient_penalty(F.linear(x, W), x)
    penalty.backward()
    np.testing.assert_allclose(penalty.array, 25)
    np.testing.assert_allclose(W.grad, [[6, 8]])


def test_the_option_adds_the_penalty_to_the_loss(few_images, tmp_path):
    def samples(*options):
        dcgan.main(["--steps", "3", "--out", str(tmp_path), *options])
        return (tmp_path / "samples.png").read_bytes()

    assert samples() == samples() != samples("--gradient-penalty")


@pytest.mark.parametrize(("scale", "shift", "expected"), [(1, 0, 0), (1, 2, 12), (3, 0, 12)])
def test_the_distance_sees_both_place_and_spread(scale, shift, expected):
    points = np.concatenate([np.eye(3), -np.eye(3)]) * np.sqrt(2.5)  # mean 0, covariance I
    distance = dcgan.frechet_distance(points, scale * points + shift)
    assert distance == pytest.approx(expected, abs=1e-9)
