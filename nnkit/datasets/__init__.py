"""Datasets: containers, splits, image files and ready-made data sets."""

from nnkit.datasets.cifar import get_cifar10, get_cifar100
from nnkit.datasets.containers import (
    ConcatenatedDataset,
    DictDataset,
    TransformDataset,
    TupleDataset,
)
from nnkit.datasets.image_dataset import ImageDataset, LabeledImageDataset
from nnkit.datasets.image_folder import ImageFolder
from nnkit.datasets.images import read_image
from nnkit.datasets.mnist import get_fashion_mnist, get_fashion_mnist_labels, get_mnist
from nnkit.datasets.sub_dataset import (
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
