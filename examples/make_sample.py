"""Makes the class-balanced sample in examples/data from the full Fashion-MNIST."""

import argparse
import gzip
import struct
from pathlib import Path

import numpy as np

import nnkit

SAMPLE = Path(__file__).parent / "data"


def write_idx(path: Path, array: np.ndarray) -> None:
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes(), mtime=0))


def write_sample(source: Path, target: Path, train_per_class: int, test_per_class: int) -> None:
    """Copies the first images of each class from one folder of IDX files to another."""
    parts = nnkit.datasets.get_fashion_mnist(ndim=2, scale=255.0, root=source)
    for split, part, count in zip(("train", "t10k"), parts, (train_per_class, test_per_class)):
        images, labels = nnkit.dataset.concat_examples(part[:])
        chosen = np.sort(np.ravel([np.flatnonzero(labels == c)[:count] for c in range(10)]))
        write_idx(target / f"{split}-images-idx3-ubyte.gz", images[chosen])
        write_idx(target / f"{split}-labels-idx1-ubyte.gz", labels[chosen])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the four full IDX files")
    write_sample(parser.parse_args().data, SAMPLE, 500, 100)
