"""The order of the elements along the last axis. NaN counts as the largest."""

import numpy as np

from nnkit._base.arrays import Array, array_module, is_gpu_array
from nnkit._kernels.cpu.along import leaders

_LEAST_TO_PARTITION = 256  # elements of a row


def _order_by_keys(x: np.ndarray, descending: bool) -> np.ndarray:
    """Sorts float32s, as integers with their places in the low half: NumPy does that fastest."""
    x = np.where(np.isnan(x), np.float32(np.nan), x + np.float32(0))  # one NaN, and one zero
    bits = x.view(np.int32)
    bits ^= (bits >> 31) & 0x7FFFFFFF
    keys = np.left_shift(~bits if descending else bits, 32, dtype=np.int64, order="C")
    keys |= np.arange(x.shape[-1])
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys


def _order(x: Array, descending: bool) -> Array:
    if not is_gpu_array(x) and x.dtype == np.float32 and x.shape[-1] < 2**32:
        return _order_by_keys(x, descending)
    argsort = array_module(x).argsort
    if not descending:
        return argsort(x, kind="stable")
    # Reversed before and after, which keeps equal elements in their order.
    return x.shape[-1] - 1 - argsort(x[..., ::-1], kind="stable")[..., ::-1]


def _candidates(x: np.ndarray, count: int, descending: bool) -> np.ndarray | None:
    """Returns the places of the first ``count``, rising, or None if a tie leaves them open."""
    rank = x.shape[-1] - count if descending else count - 1
    last = np.partition(x, rank)[..., rank, None]
    is_chosen = ~(x < last) if descending else x <= last
    if (is_chosen.sum(-1) != count).any():
        return None
    return (np.flatnonzero(is_chosen) % x.shape[-1]).reshape(*x.shape[:-1], count)


def first_in_order(x: Array, count: int | None, descending: bool) -> Array:
    """Returns the places of the first ``count`` elements, or of all, in a stable sort."""
    if count and not is_gpu_array(x) and (places := leaders(x, count, descending)) is not None:
        return places
    is_long = not is_gpu_array(x) and x.shape[-1] >= _LEAST_TO_PARTITION
    are_few = is_long and count and count <= x.shape[-1] // 4
    if count and are_few and (places := _candidates(x, count, descending)) is not None:
        return np.take_along_axis(places, _order(np.take_along_axis(x, places, -1), descending), -1)
    return _order(x, descending)[..., :count]
