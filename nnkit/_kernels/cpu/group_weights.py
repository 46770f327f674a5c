"""The weights of a convolution in small groups, in the order that its kernels read them."""

import functools
import math

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._ext.grouped import BLOCK_CHANNELS
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import C_ORDER


@functools.lru_cache(maxsize=16)
def _positions(members: int, taps: int, backward: bool) -> np.ndarray:
    """Returns where the weights of a packed block are, among those of its channels in ``W``."""
    source = np.arange(BLOCK_CHANNELS)
    target = source ^ np.arange(members)[:, None]
    outputs, inputs = (source, target) if backward else (target, source)
    return ((outputs * members + inputs % members) * taps + np.arange(taps)[:, None, None]).ravel()


@functools.lru_cache(maxsize=16)
def _packed_positions(members: int, taps: int) -> np.ndarray:
    return np.argsort(_positions(members, taps, False))


def room(W_shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Returns an array for packed weights: (blocks, taps, members, channels of a block)."""
    blocks = math.ceil(W_shape[0] / BLOCK_CHANNELS)
    return empty((blocks, math.prod(W_shape[2:]), W_shape[1], BLOCK_CHANNELS), dtype, C_ORDER)


def packed(W: np.ndarray, backward: bool) -> np.ndarray:
    """Returns ``W``, (C, members, ...), in such an array."""
    blocks = room(W.shape, W.dtype)
    count, taps, members, _ = blocks.shape
    padded = W if W.size == blocks.size else np.resize(W, blocks.size)
    positions, rows = _positions(members, taps, backward), blocks.reshape(count, -1)
    padded.reshape(count, -1).take(positions, 1, rows, "clip")
    return blocks


def unpack(blocks: np.ndarray, W: np.ndarray) -> np.ndarray:
    """Undoes the forward pass's packing, into ``W``."""
    count, taps, members, _ = blocks.shape
    padded = blocks.reshape(count, -1).take(_packed_positions(members, taps), 1)
    W[...] = padded.ravel()[: W.size].reshape(W.shape)
    return W
