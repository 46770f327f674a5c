import re

import numpy as np
from PIL import Image

from examples import siamese


def test_like_images_gather(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(siamese, "PAIRS_PER_STEP", 24)
    siamese.main(["--steps", "80", "--out", str(tmp_path)])
    before, after = map(float, re.findall(r"([\d.]+)% of held-out", capsys.readouterr().out))
    assert after > max(40, before + 10)
    with Image.open(tmp_path / "embedding.png") as picture:
        assert np.std(picture.convert("L")) > 0


def test_about_half_of_the_pairs_are_alike():
    labels = np.arange(1000) % 10
    first, second = siamese.draw_pairs(labels, 1000)
    assert 0.5 <= np.mean(labels[first] == labels[second]) < 0.6


def test_a_point_is_not_its_own_neighbour():
    points = np.array([[0.0, 0], [1, 0], [5, 0], [6, 0]])
    assert siamese.neighbour_accuracy(points, np.array([0, 0, 1, 2])) == 0.5
