"""The weights of a convolution in small groups, in the order that its kernels read them."""

import functools

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._ext.grouped import BLOCK_CHANNELS
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import C_ORDER


@functools.lru_cache(maxsize=64)
def _positions(channels: int, members: int, taps: int, backward: bool) -> np.ndarray:
    """Returns where each is in ``W``: (blocks, taps, members, channels of a block)."""
    source = np.arange(channels + -channels % BLOCK_CHANNELS).reshape(-1, 1, 1, BLOCK_CHANNELS)
    source %= channels  # padding may hold any weight
    target = source ^ np.arange(members)[:, None]
    outputs, inputs = (source, target) if backward else (target, source)
    return (outputs * members + inputs % members) * taps + np.arange(taps)[:, None, None]


@functools.lru_cache(maxsize=64)
def _first_places(channels: int, members: int, taps: int) -> np.ndarray:
    return np.unique(_positions(channels, members, taps, False), return_index=True)[1]


def room(like: np.ndarray, W_shape: Shape, taps: int) -> np.ndarray:
    """Returns an array for the weights in that order."""
    return empty(_positions(*W_shape[:2], taps, False).shape, like.dtype, C_ORDER)


def packed(W: np.ndarray, backward: bool) -> np.ndarray:
    """(C, members, ...) -> (blocks, taps, members, channels of a block)."""
    positions = _positions(*W.shape[:2], taps := W[0, 0].size, backward)
    return W.take(positions, out=room(W, W.shape, taps), mode="clip")


def unpack(blocks: np.ndarray, W: np.ndarray) -> np.ndarray:
    """Undoes the forward pass's packing, into the C-contiguous ``W``."""
    places = _first_places(*W.shape[:2], blocks.shape[1])
    return blocks.take(places.reshape(W.shape), out=W, mode="clip")
