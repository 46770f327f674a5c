"""Converters' helpers, and data sets of text and of pickles."""

import abc
import functools
import io
import itertools
import os
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from nnkit import datasets
from nnkit.compat._registry import provides
from nnkit.datasets import convert
from nnkit.datasets.cache import get_dataset_directory
from nnkit.datasets.containers import DatasetMixin
from nnkit.datasets.convert import concat_examples, stacked_field

provides("dataset.convert.concat_examples_func")(concat_examples)


class _ConverterType(abc.ABCMeta):
    def __instancecheck__(cls, obj: Any) -> bool:
        if cls is not Converter:
            return super().__instancecheck__(obj)
        return obj is concat_examples or isinstance(obj, convert.Converter)


@provides("dataset.Converter", "dataset.convert.Converter")
class Converter(convert.Converter, metaclass=_ConverterType):
    """Counts ``concat_examples`` as one, which thus stays the updaters' very default."""


@provides("dataset.convert._concat_arrays", "dataset.convert._concat_arrays_with_padding")
def _concat_arrays(arrays: Sequence[Any], padding: Any = None) -> Any:
    return stacked_field(arrays, None, padding)


def _warning_of_n_fold(split: Callable[..., Any]) -> None:
    @provides(f"datasets.{split.__name__}")
    @functools.wraps(split)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if "n_fold" in kwargs:
            warnings.warn("n_fold is now n_folds.", DeprecationWarning, stacklevel=2)
        return split(*args, **kwargs)


_warning_of_n_fold(datasets.get_cross_validation_datasets)
_warning_of_n_fold(datasets.get_cross_validation_datasets_random)


@provides("dataset.ConcatWithAsyncTransfer")
class ConcatWithAsyncTransfer:
    """``concat_examples``. It copies on the current stream, whichever ones are given."""

    def __init__(self, stream: Any = None, compute_stream: Any = None) -> None:
        pass

    def __call__(self, batch: Sequence[Any], device: Any = None, padding: Any = None) -> Any:
        return concat_examples(batch, device, padding)


class _Closing:
    def close(self) -> None:
        """Releases what is held open."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()


@provides("datasets.TextDataset")
class TextDataset(DatasetMixin, _Closing):
    """The lines of a file, or tuples of the lines of several, with their line ends.

    ``encoding``, ``errors`` and ``newline`` go to ``open``, and may be lists with one for each
    file. ``filter_func(*lines)`` tells which to keep. No file stays open, so workers share none.
    """

    def __init__(
        self,
        paths: Any,
        encoding: Any = None,
        errors: Any = None,
        newline: Any = None,
        filter_func: Callable[..., bool] | None = None,
    ) -> None:
        paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        options = [
            option if isinstance(option, list | tuple) else [option] * len(paths)
            for option in (encoding, errors, newline)
        ]
        if not paths or any(len(option) != len(paths) for option in options):
            raise ValueError(
                "TextDataset: needs at least one path, and one encoding, errors and newline for "
                "all paths or for each."
            )
        self._files = list(zip(map(os.path.abspath, paths), *options))
        starts = []
        with ExitStack() as stack:
            readers = [_lines(stack.enter_context(_open(*file))) for file in self._files]
            for row in itertools.zip_longest(*readers):
                if None in row:
                    raise ValueError(f"TextDataset: {paths} differ in their number of lines.")
                positions, lines = zip(*row)
                if filter_func is None or filter_func(*lines):
                    starts.append(positions)
        self._starts = starts

    def __len__(self) -> int:
        return len(self._starts)

    def get_example(self, idx: int) -> Any:
        if idx < 0:
            raise IndexError(f"TextDataset: an index must not be negative, got {idx}.")
        lines = []
        for file, start in zip(self._files, self._starts[idx]):
            with _open(*file) as stream:
                stream.seek(start)
                lines.append(stream.readline())
        return lines[0] if len(lines) == 1 else tuple(lines)


def _open(path: str, encoding: Any, errors: Any, newline: Any) -> Any:
    return open(path, encoding=encoding, errors=errors, newline=newline)


def _lines(stream: Any) -> Iterator[tuple[int, str]]:
    while True:
        start, line = stream.tell(), stream.readline()
        if not line:
            return
        yield start, line


@provides("datasets.PickleDatasetWriter")
class PickleDatasetWriter(_Closing):
    """Pickles one example after another into a binary file."""

    def __init__(self, writer: Any, protocol: int = pickle.HIGHEST_PROTOCOL) -> None:
        self._writer, self._protocol = writer, protocol

    def write(self, x: Any) -> None:
        self._writer.write(pickle.dumps(x, self._protocol))

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


@provides("datasets.PickleDataset")
class PickleDataset(DatasetMixin, _Closing):
    """What ``PickleDatasetWriter`` wrote. Unpickling runs code, so the file must be trusted."""

    def __init__(self, reader: Any) -> None:
        # A plain file is opened anew for each example, so that workers share no position.
        is_file = type(reader) is io.BufferedReader and isinstance(reader.name, str)
        self._reader, self._starts = reader, []
        self._path = os.path.abspath(reader.name) if is_file else None
        reader.seek(0)
        self._bytes = b"" if is_file else reader.read()
        with self._open() as stream:
            size = stream.seek(0, os.SEEK_END)
            stream.seek(0)
            while stream.tell() < size:
                self._starts.append(stream.tell())
                pickle.load(stream)

    def _open(self) -> Any:
        return io.BytesIO(self._bytes) if self._path is None else open(self._path, "rb")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_reader": None}

    def __len__(self) -> int:
        return len(self._starts)

    def get_example(self, index: int) -> Any:
        with self._open() as stream:
            stream.seek(self._starts[index])
            return pickle.load(stream)

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()


@provides("datasets.open_pickle_dataset")
def open_pickle_dataset(path: Any) -> PickleDataset:
    with open(path, "rb") as reader:
        return PickleDataset(reader)


@provides("datasets.open_pickle_dataset_writer")
def open_pickle_dataset_writer(path: Any, protocol: int = pickle.HIGHEST_PROTOCOL) -> Any:
    return PickleDatasetWriter(open(path, "wb"), protocol)


def _ptb_words(part: str) -> list[str]:
    path = Path(get_dataset_directory("ptb", create_directory=False), f"ptb.{part}.txt")
    if not path.is_file():
        raise FileNotFoundError(
            f"nnkit does not download the Penn Treebank. Put ptb.train.txt, ptb.valid.txt and "
            f"ptb.test.txt in {path.parent}."
        )
    with path.open(encoding="utf-8") as lines:
        return [word for line in lines for word in (*line.split(), "<eos>")]


@provides("datasets.get_ptb_words_vocabulary")
def get_ptb_words_vocabulary() -> dict[str, int]:
    """Numbers the words in the order in which the training text first has them."""
    return {word: i for i, word in enumerate(dict.fromkeys(_ptb_words("train")))}


@provides("datasets.get_ptb_words")
def get_ptb_words() -> tuple[np.ndarray, ...]:
    """Returns the training, validation and test texts as arrays of word numbers."""
    numbers = get_ptb_words_vocabulary()
    return tuple(
        np.array([numbers[word] for word in _ptb_words(part)], np.int32)
        for part in ("train", "valid", "test")
    )
