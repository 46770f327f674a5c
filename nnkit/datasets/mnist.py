"""MNIST and Fashion-MNIST, from their IDX files."""

import math
import struct
from pathlib import Path
from typing import Any

import numpy as np

from nnkit._base.files import PathLike
from nnkit._base.numbers import choice
from nnkit.datasets._sources import Source, scaled
from nnkit.datasets._unpack import reading
from nnkit.datasets.containers import TupleDataset

_CLASSES = 10
IDX_FILES = [
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
]
_MNIST_CHECKS = [
    (9_912_422, "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"),
    (28_881, "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"),
    (1_648_877, "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"),
    (4_542, "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"),
]
_FASHION_CHECKS = [
    (26_421_880, "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"),
    (29_515, "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"),
    (4_422_102, "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"),
    (5_148, "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"),
]
_MNIST = Source(
    "mnist",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    dict(zip(IDX_FILES, _MNIST_CHECKS)),
)
_FASHION = Source(
    "fashion-mnist",
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
    dict(zip(IDX_FILES, _FASHION_CHECKS)),
)


def get_mnist(
    withlabel: bool = True,
    ndim: int = 1,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    rgb_format: bool = False,
    *,
    root: PathLike | None = None,
) -> tuple[Any, Any]:
    """Returns MNIST's 60,000 training and 10,000 test digits, downloading them if need be.

    Args:
        withlabel: Whether each part is a ``TupleDataset`` of (image, label) or an array of images.
        ndim: 1, 2 or 3, for images of shape (784,), (28, 28) or (1, 28, 28).
        scale: Pixels run from 0 to this.
        dtype: That of the images, by default ``config.dtype``.
        label_dtype: That of the labels.
        rgb_format: With ``ndim=3``, repeats the channel to give (3, 28, 28).
        root: A folder that holds the four IDX files, gzipped or not, with any number and size of
            images. Nothing is downloaded then.
    """
    return load_images(_MNIST, root, withlabel, ndim, scale, dtype, label_dtype, rgb_format)


def get_fashion_mnist(
    withlabel: bool = True,
    ndim: int = 1,
    scale: float = 1.0,
    dtype: Any = None,
    label_dtype: Any = np.int32,
    rgb_format: bool = False,
    *,
    root: PathLike | None = None,
) -> tuple[Any, Any]:
    """Returns Fashion-MNIST's pictures of clothing. Sizes and arguments are ``get_mnist``'s."""
    return load_images(_FASHION, root, withlabel, ndim, scale, dtype, label_dtype, rgb_format)


def get_fashion_mnist_labels() -> list[str]:
    """Returns the names of Fashion-MNIST's classes, in the order of their labels."""
    return [
        "T-shirt/top",
        "Trouser",
        "Pullover",
        "Dress",
        "Coat",
        "Sandal",
        "Shirt",
        "Sneaker",
        "Bag",
        "Ankle boot",
    ]


def load_images(
    source: Source,
    root: PathLike | None,
    withlabel: bool,
    ndim: int,
    scale: float,
    dtype: Any,
    label_dtype: Any,
    rgb_format: bool,
) -> tuple[Any, Any]:
    choice(source.name, "ndim", ndim, (1, 2, 3))

    def part(image_file: Path, label_file: Path) -> Any:
        pixels, labels = _read_pair(image_file, label_file)
        if ndim == 1:
            pixels = pixels.reshape(len(pixels), -1)
        elif ndim == 3:
            pixels = pixels[:, None].repeat(3, axis=1) if rgb_format else pixels[:, None]
        images = scaled(pixels, scale, dtype)
        return TupleDataset(images, labels.astype(label_dtype)) if withlabel else images

    paths = source.paths(root, _find)
    return part(*paths[:2]), part(*paths[2:])


def _find(folder: Path, name: str) -> Path | None:
    plain = name.removesuffix(".gz")
    # Some unpackers take the name inside the gzip file, which has a dot before "idx".
    spellings = [plain, plain.replace("-idx", ".idx"), name]
    return next(filter(Path.is_file, (folder / spelling for spelling in spellings)), None)


def _read_pair(image_file: Path, label_file: Path) -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = read_idx(image_file, 3), read_idx(label_file, 1)
    if len(pixels) != len(labels):
        raise ValueError(
            f"{image_file} has {len(pixels)} images, but {label_file} has {len(labels)} labels."
        )
    if labels.max() >= _CLASSES:
        raise ValueError(f"{label_file} has the label {labels.max()}; the last is {_CLASSES - 1}.")
    return pixels, labels


def read_idx(path: Path, ndim: int) -> np.ndarray:
    """Reads an IDX file: two zeros, 8 for unsigned bytes, the rank, each size, then the data."""
    with reading(path) as reader:
        if reader.read(4) != bytes([0, 0, 8, ndim]):
            raise ValueError(f"{path} is not an IDX file of bytes with {ndim} axes.")
        shape = struct.unpack(f">{ndim}I", reader.read(4 * ndim))
        if 0 in shape:
            raise ValueError(f"{path} is empty: its array has the shape {shape}.")
        data = reader.read(math.prod(shape))
        if extra := reader.skip_rest():
            raise reader.damaged(f"{extra} bytes follow its array of shape {shape}")
    return np.frombuffer(data, np.uint8).reshape(shape)
