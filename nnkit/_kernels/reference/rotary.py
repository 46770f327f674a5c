"""Rotary positions."""

import numpy as np

from nnkit._base.arrays import Array, widen
from nnkit._kernels.registry import kernel


def partners(width: int, interleaved: bool) -> np.ndarray:
    """Returns, for each element of a row, the index of the other one of its pair."""
    return np.arange(width) ^ 1 if interleaved else np.roll(np.arange(width), width // 2)


@kernel
def rotary(x: Array, turns: Array, interleaved: bool, inverse: bool) -> Array:
    """(..., T, D) -> the same shape: ``x * cos + partner * sin``, or ``-`` if ``inverse``.

    An element's partner is its neighbor if ``interleaved``, and else half a row away. A row of
    ``turns`` has the D cosines and then the D sines, and its other axes broadcast to ``x``.
    """
    wide, turns, width = widen(x), widen(turns), x.shape[-1]
    if interleaved:
        partner = wide.reshape(*x.shape[:-1], width // 2, 2)[..., ::-1]
    else:
        partner = wide.reshape(*x.shape[:-1], 2, width // 2)[..., ::-1, :]
    along, across = wide * turns[..., :width], partner.reshape(x.shape) * turns[..., width:]
    return (along - across if inverse else along + across).astype(x.dtype, copy=False)
