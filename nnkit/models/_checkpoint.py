"""A published model: its settings, and its tensors, which are read one at a time."""

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import PurePosixPath
from typing import Any, TypeVar

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._base.numbers import choice, flag, fraction, integer, real
from nnkit.core import Link
from nnkit.models._finding import CONFIG, WEIGHTS, Folder, no_weights
from nnkit.models._layers import ACTIVATIONS
from nnkit.models._names import dotted
from nnkit.serializers._mismatch import MismatchError, listed
from nnkit.serializers._saving import values_of
from nnkit.serializers._stored import Stored, parsing
from nnkit.serializers.safetensors import open_safetensors

Settings = TypeVar("Settings")
_INDEX = f"{WEIGHTS}.index.json"


class Checkpoint:
    """A family renames ``tensors`` after its own layers, builds those, and has them filled.

    Attributes:
        config: What config.json holds.
        tensors: The file's, by their names so far.
    """

    def __init__(self, folder: Folder, config: dict[str, Any], tensors: dict[str, Stored]) -> None:
        self.folder, self.config, self.tensors = folder, config, tensors
        self._file_names: dict[str, str] = {}

    @property
    def task(self) -> str:
        """The class that transformers saved, such as ``BertForMaskedLM``, if it is known."""
        return str((self.config.get("architectures") or [""])[0])

    def settings(self, kind: type[Settings], **fixed: Any) -> Settings:
        """Fills a dataclass from the config, which may have only the ``fixed`` values besides."""
        for name, value in fixed.items():
            if self.config.get(name) not in (None, value):
                raise unsupported(f"{name}={self.config[name]!r}")
        given = {}
        for field in dataclasses.fields(kind):  # type: ignore[arg-type]
            if (value := self.config.get(field.name)) is not None:
                given[field.name] = _checked(field, value)
        return kind(**given)

    def check_sizes(self, **found: Any) -> None:
        """Where the weights give a size, the config must not say another."""
        for name, size in found.items():
            if self.config.get(name) not in (None, size):
                given = self.config[name]
                raise MismatchError(f"its {CONFIG} has {name}={given}, but its weights {size}.")

    def rename(self, rules: Mapping[str, str]) -> None:
        """Applies each rule, a regular expression and its replacement, in turn to each name."""
        renamed: dict[str, Stored] = {}
        for old, stored in self.tensors.items():
            new = old
            for pattern, replacement in rules.items():
                new = re.sub(pattern, replacement, new)
            if renamed.setdefault(new, stored) is not stored:
                raise MismatchError(f"{old} and {self._file_names[new]} are the same weights.")
            self._file_names[new] = self._file_names.get(old, old)
        self.tensors = renamed

    def drop(self, pattern: str) -> None:
        """Forgets the tensors whose names match: buffers, and parts that are not built."""
        self.tensors = {k: t for k, t in self.tensors.items() if not re.search(pattern, k)}

    def transpose(self, pattern: str) -> None:
        for name, t in self.tensors.items():
            if re.search(pattern, name):
                self.tensors[name] = _derived(t, t.shape[::-1], np.transpose)

    def split(self, layer: str, parts: Iterable[str]) -> None:
        """Cuts each ``layer`` that is several linear layers in one into those, by rows."""
        parts = [f".{part}." for part in parts]
        for name in [name for name in self.tensors if f".{layer}." in name]:
            whole = self.tensors.pop(name)
            rows = math.prod(whole.shape[:1]) // len(parts)
            for i, part in enumerate(parts):
                self.tensors[name.replace(f".{layer}.", part)] = _rows(whole, i * rows, rows)

    def has(self, layer: str) -> bool:
        return any(f"{name}.".startswith(f"{layer}.") for name in self.tensors)

    def count(self, layers: str) -> int:
        """Counts the numbered layers ``layers.0``, ``layers.1`` and so on."""
        return next(i for i in range(len(self.tensors) + 1) if not self.has(f"{layers}.{i}"))

    def shape(self, name: str) -> Shape:
        if name not in self.tensors:
            raise MismatchError(f"its weights have no {name}, so they are of another network.")
        return self.tensors[name].shape

    def outputs(self, layer: str) -> int:
        """The number of a layer's outputs, or 0 if there is no such layer."""
        return self.shape(f"{layer}.weight")[0] if self.has(layer) else 0

    def untie(self, head: str, embedding: str, is_tied: bool) -> bool:
        """Tells whether ``head`` has weights of its own. Tied ones may be under either name."""
        own, shared = self.tensors.get(head), self.tensors.get(embedding)
        if own is None or not is_tied:
            return own is not None
        if shared is not None and not np.array_equal(own.read(), shared.read()):
            return True
        self.tensors[embedding] = self.tensors.pop(head)
        return False

    def fill(self, model: Link, names: Callable[[str], str | None] = dotted) -> None:
        """Gives each array of ``model`` its tensor. All must fit, and none may be left."""
        self.drop(r"\.num_batches_tracked$")
        arrays = {name: array for key, array in values_of(model).items() if (name := names(key))}
        extra = sorted(self._file_names.get(k, k) for k in self.tensors.keys() - arrays.keys())
        unfit = [
            f"{self._file_names.get(name, name)} has shape {t.shape}, not {arrays[name].shape}"
            for name, t in self.tensors.items()
            if name in arrays and _squeezed(t.shape) != _squeezed(arrays[name].shape)
        ]
        if faults := [
            *listed("Missing", [name for name in arrays if name not in self.tensors]),
            *listed("Of no layer", extra),
            *listed("Not fitting", unfit),
            *listed("Not floats", [k for k, t in self.tensors.items() if t.dtype.kind != "f"]),
        ]:
            title = f"its weights are not those of the network that its {CONFIG} describes."
            raise MismatchError("\n".join([title, *faults]))
        # The largest come first, while the pages of the others are still untouched.
        for name in sorted(arrays, key=lambda name: -arrays[name].size):
            with parsing(self._file_names.get(name, name)):
                arrays[name][...] = self.tensors[name].read().reshape(arrays[name].shape)


def unsupported(what: str) -> ValueError:
    return ValueError(
        f"nnkit cannot build a network with {what}. Use a checkpoint without that, or write the "
        f"network and fill it with serializers.load_safetensors."
    )


def _checked(field: dataclasses.Field, value: Any) -> Any:
    name = field.name
    if field.type is bool:
        return flag(CONFIG, name, value)
    if field.type is str:
        return choice(CONFIG, name, value, field.metadata.get("choices", ACTIVATIONS))
    if field.type is int:
        return integer(CONFIG, name, value, minimum=0 if name.endswith("_id") else 1)
    if field.type == tuple[int, ...]:
        return tuple(integer(CONFIG, name, each, minimum=1) for each in value)
    return fraction(CONFIG, name, value) if "drop" in name else real(CONFIG, name, value, above=0)


def _squeezed(shape: Shape) -> Shape:
    """A linear layer and a 1×1 convolution may stand for each other."""
    return tuple(size for size in shape if size != 1)


def _derived(stored: Stored, shape: Shape, change: Callable[[np.ndarray], np.ndarray]) -> Stored:
    return Stored(shape, stored.dtype, lambda: change(stored.read()))


def _rows(stored: Stored, start: int, count: int) -> Stored:
    return _derived(stored, (count, *stored.shape[1:]), lambda array: array[start : start + count])


@contextmanager
def open_checkpoint(folder: Folder, config: dict[str, Any]) -> Iterator[Checkpoint]:
    with ExitStack() as stack:
        tensors: dict[str, Stored] = {}
        for name in _weight_files(folder):
            if (path := folder.file(name)) is None:
                raise FileNotFoundError(f"{folder.name} lacks {name}, which its {_INDEX} lists.")
            shard = stack.enter_context(open_safetensors(path))
            if twice := tensors.keys() & shard.keys():
                raise ValueError(f"{min(twice)} is in {name} and in another file too.")
            tensors |= {key: stored for key, stored in shard.items() if stored}
        yield Checkpoint(folder, config, tensors)


def _weight_files(folder: Folder) -> list[str]:
    error: OSError = no_weights(folder)
    try:
        if folder.file(WEIGHTS):
            return [WEIGHTS]
    except ConnectionError as offline:  # the shards may be in the cache
        error = offline
    index = None
    with suppress(ConnectionError):
        index = folder.json(_INDEX)
    if index is None:
        raise error
    names = sorted(set(index["weight_map"].values()))
    for name in names:
        check_inside(name, _INDEX)
    return names


def check_inside(name: str, listing: str) -> None:
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise ValueError(f"its {listing} names {name}, which is outside the model's folder.")
