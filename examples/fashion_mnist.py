"""Reads Fashion-MNIST, or any data set in MNIST's IDX files."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

SAMPLE = Path(__file__).parent / "data"
CLASSES = 10


def file_names(split: str) -> tuple[str, str]:
    """The names of the image and label files of ``split``, which is "train" or "t10k"."""
    return f"{split}-images-idx3-ubyte", f"{split}-labels-idx1-ubyte"


def idx_magic(ndim: int) -> bytes:
    """The first four bytes of an IDX file of unsigned bytes. One size per axis follows them."""
    return bytes([0, 0, 8, ndim])


def read_idx(path: Path, ndim: int) -> np.ndarray:
    """Returns the bytes in ``path`` or ``path.gz`` as an array with ``ndim`` axes."""
    if not path.is_file():
        path = path.with_name(path.name + ".gz")
    if not path.is_file():
        raise ValueError(f"{path.parent} has neither {path.stem} nor {path.name}.")
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.decompress(data)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is damaged ({error}). Download it again.") from None
    start = 4 + 4 * ndim
    if not data.startswith(idx_magic(ndim)) or len(data) < start:
        raise ValueError(f"{path} is not an IDX file of bytes with {ndim} axes.")
    shape = struct.unpack(f">{ndim}I", data[4:start])
    if len(data) - start != math.prod(shape):
        raise ValueError(
            f"{path} promises an array of shape {shape} but holds {len(data) - start} bytes. "
            f"Download it again."
        )
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)


def load(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the images of ``split``, (N, height, width), and their labels, (N,), as uint8."""
    image_file, label_file = file_names(split)
    images, labels = read_idx(folder / image_file, 3), read_idx(folder / label_file, 1)
    if len(images) != len(labels) or len(labels) == 0:
        raise ValueError(
            f"{folder} has {len(images)} {split} images and {len(labels)} labels. "
            f"It needs at least one image, and a label for each."
        )
    if labels.max() >= CLASSES:
        raise ValueError(f"{label_file} has the label {labels.max()}; the last is {CLASSES - 1}.")
    return images, labels
