"""What data sets and iterators are, how examples become a batch, and where downloads are kept.

A data set is anything with ``len`` and an integer index. ``nnkit.datasets`` has ready-made ones.
"""

from nnkit.datasets.cache import (
    cache_or_load_file,
    cached_download,
    get_dataset_directory,
    get_dataset_root,
    set_dataset_root,
)
from nnkit.datasets.containers import DatasetMixin
from nnkit.datasets.convert import Converter, concat_examples, converter, to_device
from nnkit.datasets.iterator import Iterator

__all__ = [
    "Converter",
    "DatasetMixin",
    "Iterator",
    "cache_or_load_file",
    "cached_download",
    "concat_examples",
    "converter",
    "get_dataset_directory",
    "get_dataset_root",
    "set_dataset_root",
    "to_device",
]
