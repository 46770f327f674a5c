"""Trains a convnet with an installed nnkit and prints JSON, for checks.install and cibuildwheel."""

import json
import platform
import sys
from pathlib import Path

import numpy as np

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit._kernels.cpu.isa import get_isa

MIN_ACCURACY = 0.95


def make_batch(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns noisy images with a horizontal line (label 0) or a vertical one (label 1)."""
    x = np.random.normal(0, 0.2, (size, 1, 8, 8)).astype(np.float32)
    labels = np.random.randint(2, size=size)
    for image, is_vertical in zip(x[:, 0], labels):
        (image.T if is_vertical else image)[np.random.randint(8)] += 1
    return x, labels


def trained_accuracy() -> float:
    np.random.seed(0)
    model = nnkit.Sequential(
        L.Convolution2D(1, 16, ksize=3, pad=1),
        L.BatchNormalization(16),
        F.relu,
        lambda x: F.max_pooling_2d(x, 2),
        L.Convolution2D(16, 16, ksize=3, pad=1),
        F.relu,
        L.Linear(None, 2),
    )
    optimizer = nnkit.optimizers.Adam(alpha=0.01).setup(model)
    for _ in range(50):
        x, labels = make_batch(16)
        model.cleargrads()
        F.softmax_cross_entropy(model(x), labels).backward()
        optimizer.update()
    x, labels = make_batch(200)
    with nnkit.using_config("train", False):
        return float(F.accuracy(model(x), labels).array)


def main() -> None:
    if not Path(nnkit.__file__).resolve().is_relative_to(Path(sys.prefix).resolve()):
        sys.exit(f"nnkit was imported from {nnkit.__file__}, outside this environment.")
    accuracy = trained_accuracy()
    if accuracy < MIN_ACCURACY:
        sys.exit(f"The accuracy is {accuracy:.3f}, under {MIN_ACCURACY}.")
    versions = {"python": platform.python_version(), "numpy": np.__version__}
    print(json.dumps({**versions, "isa": get_isa(), "accuracy": accuracy}))


if __name__ == "__main__":
    main()
