"""Makes the class-balanced sample in examples/data from the full Fashion-MNIST."""

import argparse
import gzip
import struct
from pathlib import Path

import numpy as np
from fashion_mnist import CLASSES, SAMPLE, file_names, idx_magic, load

IMAGES_PER_CLASS = {"train": 500, "t10k": 100}


def write_idx(path: Path, array: np.ndarray) -> None:
    header = idx_magic(array.ndim) + struct.pack(f">{array.ndim}I", *array.shape)
    path.write_bytes(gzip.compress(header + array.tobytes(), mtime=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the four full IDX files")
    folder = parser.parse_args().data
    for split, count in IMAGES_PER_CLASS.items():
        images, labels = load(folder, split)
        chosen = np.sort(np.ravel([np.flatnonzero(labels == c)[:count] for c in range(CLASSES)]))
        for name, array in zip(file_names(split), (images, labels)):
            write_idx(SAMPLE / f"{name}.gz", array[chosen])


if __name__ == "__main__":
    main()
