"""Gives lazily shaped parameters the same values on all ranks, before they are first used.

Rank 0 posts what it draws, and the others take that. It is mail rather than a collective, since
ranks may meet their layers at different times, and some may not meet a layer at all.
"""

import functools
import pickle
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit._base.arrays import Array
from nnkit._base.seeding import seeded
from nnkit.core import Link, initializers
from nnkit.distributed import _replicas, _staging
from nnkit.distributed._channel import Channel, OutOfStepError


def share_first_draws(channel: Channel, model: Link) -> None:
    """Arms whatever has no shape yet, and disarms the rest. All ranks must call it."""
    state = zlib.crc32(pickle.dumps(np.random.get_state()))  # a seed that uses up no draw
    seed = channel.share(state, "choosing a seed")[0]
    for path, param in _replicas.distinct_params(model).items():
        if isinstance(param.initializer, _SharedInitializer):
            param.initializer.draw.cancel()
            param.initializer = param.initializer.original
        if not param.is_initialized:
            param.initializer = _SharedInitializer(param.initializer, _Draw(channel, path, seed))
    for path, link in model.namedlinks():
        if hasattr(link, "_draw_parameters"):
            vars(link).pop("_draw_parameters", None)
            if not all(param.is_initialized for param in link.params()):
                vars(link)["_draw_parameters"] = _SharedRedraw(link, _Draw(channel, path, seed))


class _Draw:
    """One drawing of initial values, which all ranks share."""

    def __init__(self, channel: Channel, path: str, seed: int) -> None:
        self._channel, self._path, self._seed = channel, path, seed
        self._tag = "initial values", channel._begun, path
        self._is_over = False

    def cancel(self) -> None:
        self._is_over = True
        self._channel.discard(0, self._tag)

    def run(self, fill: Callable[[], None], arrays: list[Array]) -> None:
        fill()  # on all ranks, so that their random streams move on as they would
        if self._is_over:
            return
        self._is_over = True
        if self._channel.rank == 0:
            values = _staging.on_host(arrays)
            for rank in range(1, self._channel.size):
                self._channel.send(values, rank, self._tag)
            return
        try:
            values = self._channel.receive(0, self._tag, f"initializing {self._path}")
        except OutOfStepError:  # rank 0 went another way: those who came this way draw alike
            with seeded([self._seed, zlib.crc32(self._path.encode())]):
                fill()
            return
        if [a.shape for a in values] == [a.shape for a in arrays]:  # else the update names it
            _staging.write(arrays, values)


class _SharedInitializer(initializers.Initializer):
    def __init__(self, original: Any, draw: _Draw) -> None:
        self.original, self.draw = original, draw
        self.dtype = getattr(original, "dtype", None)

    def __call__(self, array: Array) -> None:
        self.draw.run(lambda: self.original(array), [array])

    def __reduce__(self) -> tuple:
        return _same, (self.original,)  # a copy of the model is no part of the job


class _SharedRedraw:
    """For an LSTM, which draws all its parameters in one go when it learns its input's size."""

    def __init__(self, link: Any, draw: _Draw) -> None:
        self._link, self._draw = link, draw
        self._plain = functools.partial(type(link)._draw_parameters, link)

    def __call__(self) -> None:
        self._draw.run(self._plain, [param.array for param in self._link.params(False)])

    def __reduce__(self) -> tuple:
        return _same, (self._plain,)


def _same(value: Any) -> Any:
    return value
