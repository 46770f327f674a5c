"""Data sets: containers, splits, image files and ready-made ones.

A data set is anything with ``len`` and an integer index. ``nnkit.dataset`` names the rest of this
package: the base classes, the converters and the cache of downloads.
"""

from nnkit.datasets.cifar import get_cifar10, get_cifar100
from nnkit.datasets.containers import (
    ConcatenatedDataset,
    DictDataset,
    TransformDataset,
    TupleDataset,
)
from nnkit.datasets.images.decoding import read_image
from nnkit.datasets.images.folder import ImageFolder
from nnkit.datasets.images.listed import ImageDataset, LabeledImageDataset
from nnkit.datasets.mnist import get_fashion_mnist, get_fashion_mnist_labels, get_mnist
from nnkit.datasets.splits import (
    SubDataset,
    get_cross_validation_datasets,
    get_cross_validation_datasets_random,
    split_dataset,
    split_dataset_n,
    split_dataset_n_random,
    split_dataset_random,
)

__all__ = [
    "ConcatenatedDataset",
    "DictDataset",
    "ImageDataset",
    "ImageFolder",
    "LabeledImageDataset",
    "SubDataset",
    "TransformDataset",
    "TupleDataset",
    "get_cifar10",
    "get_cifar100",
    "get_cross_validation_datasets",
    "get_cross_validation_datasets_random",
    "get_fashion_mnist",
    "get_fashion_mnist_labels",
    "get_mnist",
    "read_image",
    "split_dataset",
    "split_dataset_n",
    "split_dataset_n_random",
    "split_dataset_random",
]
