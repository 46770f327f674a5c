"""Gives a lazily shaped parameter the same values on all ranks, before it is first used."""

import zlib
from collections.abc import Hashable
from typing import Any

import numpy as np

from nnkit import initializers
from nnkit._devices import HOST, copyto
from nnkit.distributed._channel import Channel, OutOfStepError


class SharedInitializer(initializers.Initializer):
    """Stands in for a parameter's initializer. Rank 0 posts what it draws; the others take that.

    It is mail rather than a collective, since ranks may meet their layers at different times, and
    some may not meet a layer at all.
    """

    def __init__(self, original: Any, channel: Channel, path: str, seed: int, tag: Hashable):
        self.original, self.tag = original, tag
        self.dtype = getattr(original, "dtype", None)
        self._channel, self._path, self._seed = channel, path, seed
        self._is_spent = False

    def __call__(self, array: Any) -> None:
        self.original(array)  # on all ranks, so that their random streams move on as they would
        if self._is_spent:
            return
        self._is_spent = True
        if self._channel.rank == 0:
            for rank in range(1, self._channel.size):
                self._channel.send(HOST.send(array), rank, self.tag)
            return
        try:
            values = self._channel.receive(0, self.tag, f"initializing {self._path}")
        except OutOfStepError:  # rank 0 went another way: those who came this way draw alike
            state = np.random.get_state()
            np.random.seed([self._seed, zlib.crc32(self._path.encode())])
            try:
                self.original(array)
            finally:
                np.random.set_state(state)
        else:
            if values.shape == array.shape:  # else the next update names the parameter
                copyto(array, values)

    def __reduce__(self) -> tuple:
        return _same, (self.original,)  # a copy of the model is no part of the job


def _same(value: Any) -> Any:
    return value
