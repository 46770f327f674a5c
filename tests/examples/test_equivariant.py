import re

import numpy as np
import pytest

import nnkit
from examples import equivariant
from examples.make_sample import SAMPLE

CPU = nnkit.get_device(-1)


def test_only_the_equivariant_net_knows_turned_images(tmp_path, capsys, monkeypatch):
    train, test = nnkit.datasets.get_fashion_mnist(ndim=3, root=SAMPLE)
    # A quarter of the pixels, 12×12, which still halves evenly twice.
    small = [[(x[:, 2:26:2, 2:26:2], t) for x, t in part] for part in (train[:640], test[:200])]
    monkeypatch.setattr(nnkit.datasets, "get_fashion_mnist", lambda **_: small)
    monkeypatch.setattr(equivariant, "BATCH_SIZE", 16)
    equivariant.main(["--steps", "50", "--out", str(tmp_path)])
    accuracies = re.findall(r"([\d.]+)%", capsys.readouterr().out)
    plain, _, rotating = np.array(accuracies, float).reshape(3, 4)
    assert np.ptp(rotating) <= 0.5  # rounding may tip one image
    assert rotating.min() > max(35, plain[1:].max() + 10)
    assert (tmp_path / "accuracy.png").read_bytes().startswith(b"\x89PNG")


def test_turn_rotates_the_pixels_and_shifts_the_orientations():
    maps = np.random.standard_normal((2, 3, 4, 5, 6))
    for quarters in range(-4, 5):
        expected = np.roll(np.rot90(maps, quarters, (3, 4)), quarters, 2)
        np.testing.assert_array_equal(equivariant.turn(maps, quarters).array, expected)


@pytest.mark.parametrize("wrong", [0, 1], ids=["x", "W"])
def test_the_check_catches_a_wrong_gradient(monkeypatch, wrong):
    right = equivariant.RotatingConvolution.backward

    def backward(*args):
        return tuple(1.01 * g if i == wrong else g for i, g in enumerate(right(*args)))

    monkeypatch.setattr(equivariant.RotatingConvolution, "backward", backward)
    with pytest.raises(AssertionError):
        equivariant.check(CPU)


def test_the_check_catches_a_convolution_that_is_not_equivariant(monkeypatch):
    convolve = equivariant.rotating_convolution
    monkeypatch.setattr(
        equivariant, "rotating_convolution", lambda *args: convolve(*args)[..., ::-1]
    )
    with pytest.raises(AssertionError, match="not equivariant"):
        equivariant.check(CPU)
