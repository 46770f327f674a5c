"""Which arrays may be read late: those that nobody can write to unseen.

The result of a built-in op is *sealed* until its array first reaches a user's code. Then all the
deferred results that wait on it are computed, and it is *exposed* for good. The state lies on the
heap's block, which all views share: ``readers`` is a list while it is sealed, and then False.

A layer's weights were the user's all along. They may be read late while their reference count
shows no unknown holder, since any write must then begin by exposing them.
"""

from collections.abc import Sequence
from functools import partial
from sys import getrefcount
from typing import Any
from weakref import ref

from numpy import ndarray

from nnkit._base.arrays import Array
from nnkit._kernels import block_of, is_frozen

LEAST_TO_SEAL = 1 << 15  # elements; a smaller array is quick to copy

weight_readers: dict[int, ref] = {}  # the layer that waits on each array, by the array's id
_retained_weights: dict[int, ref] = {}  # graphs' entries, by the array's id plus their index


class _Entry(list):
    """[index, array] among an op's retained inputs."""

    __slots__ = ("__weakref__",)


def seal(y: Array, inputs: Sequence[Any]) -> None:
    """Seals an op's result, unless it lies in the memory of an input."""
    block = block_of(y)
    if block is not None and block.readers is None and block not in map(block_of, inputs):
        block.readers = []


def is_sealed(x: Any) -> bool:
    """Tells whether an array is as the op that made it left it."""
    return (block := block_of(x)) is not None and type(block.readers) is list


def add_reader(x: Array, reader: Any) -> bool:
    """Has ``reader.settle()`` called before ``x`` is exposed. Tells whether that is possible."""
    block = block_of(x)
    if block is None or type(readers := block.readers) is not list:
        return is_frozen(x)
    if len(readers) >= 32:
        readers[:] = [each for each in readers if each() is not None]
    readers.append(ref(reader))
    return True


def _holders(arrays: list, index: int) -> int:
    return getrefcount(arrays[index])


_HELD_TWICE = _holders([object()] * 2, 0)


def retained_weights(index: int, W: Array) -> Any:
    """Returns an op's entry for a large parameter. Ops share those of their first two inputs, so
    graphs count as known holders. The last step's would else make this one copy the weights."""
    if index > 1:
        return index, W
    entry = _retained_entry(key := id(W) + index)
    if entry is None:
        entry = _Entry((index, W))
        _retained_weights[key] = ref(entry, partial(_forget, _retained_weights, key))
    return entry


def _retained_entry(key: int) -> _Entry | None:
    return None if (found := _retained_weights.get(key)) is None else found()


def add_weight_reader(arrays: list, index: int, reader: Any) -> bool:
    """``add_reader`` for weights. Tells whether only this list, their Variable and graphs hold
    them. The reader is settled either way, so that other holders do not change what is fused."""
    key = id(arrays[index])
    earlier = weight_readers.setdefault(
        key, mine := ref(reader, partial(_forget, weight_readers, key))
    )
    first, second = _retained_entry(key), _retained_entry(key + 1)
    known = _HELD_TWICE + (first is not None) + (second is not None)
    # The count comes last, or another thread could take the array in between.
    return earlier is mine and arrays[index].base is None and _holders(arrays, index) == known


def _forget(table: dict[int, ref], key: int, reference: ref) -> None:
    if table.get(key) is reference:
        table.pop(key, None)


def remove_weight_reader(W: Array, reader: Any) -> None:
    if (found := weight_readers.get(id(W))) is not None and found() is reader:
        _forget(weight_readers, id(W), found)


def expose(array: Any) -> Any:
    """Returns an array that a user's code may now write to, or anything else as it is."""
    if type(array) is ndarray and (weight_readers or array.base is not None):
        _settle([weight_readers.get(id(array)), weight_readers.get(id(array.base))])
        if (block := block_of(array)) is not None:
            _settle(block.readers or ())
            block.readers = False
    return array


def _settle(readers: Sequence[ref | None]) -> None:
    for each in readers:
        if each is not None and (reader := each()) is not None:
            reader.settle()
