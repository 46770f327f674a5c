"""Attention, a bounded number of scores at a time.

Both kernels take ``query`` (N, H, T, E), ``key`` (N, K, S, E) and ``value`` (N, K, S, V), none of
them empty; each of the K key heads serves H / K consecutive heads. ``mask`` is None, or has four
axes and broadcasts to (N, H, T, S): bools that are true for what may be seen, or floats to add.

Results are float32 for float16. The last is a 0-d bool on the host, which is false if a hidden NaN
or infinity may have reached ``y``, or the first three gradients.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnkit._base.arrays import Array, Shape, array_module, widen
from nnkit._kernels.reference.pointwise import dropout
from nnkit._kernels.registry import kernel

MOST_SCORES = 1 << 25

Chunk = tuple[slice, ...]  # of the samples, the key heads, the heads of a group and the queries


class Weighing(NamedTuple):
    """How scores become weights. Dropout is the kernel of that name, on all (N, H, T, S)."""

    scale: float
    causal: bool = False  # query i sees the keys up to i + S - T
    dropout_ratio: float = 0.0
    dropout_key: int = 0


def _grouped(x: Array, key_heads: int) -> Array:
    """(N, H, ...) -> (N, K, H / K, ...)."""
    return x.reshape(len(x), key_heads, -1, *x.shape[2:])


def _chunks(shape: Shape) -> Iterator[tuple[Chunk, int]]:
    """Cuts grouped scores into runs in C order. Yields each with the index of its first score."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(4)]
    steps = [max(MOST_SCORES // stride, 1) for stride in strides]
    for starts in itertools.product(*map(range, [0] * 4, shape, steps)):
        chunk = tuple(slice(start, start + step) for start, step in zip(starts, steps))
        yield chunk, sum(start * stride for start, stride in zip(starts, strides))


def _scores(
    query: Array, key: Array, mask: Array | None, causal: bool
) -> Iterator[tuple[Chunk, int, Array]]:
    """``_chunks``, each with its scores, for grouped arrays. Hidden scores are -inf."""
    xp, hidden = array_module(query), query.dtype.type(-np.inf)
    samples, key_heads, group, queries, keys = shape = (*query.shape[:4], key.shape[3])
    if mask is not None:
        mask = xp.broadcast_to(mask, (samples, key_heads * group, queries, keys))
        mask = _grouped(mask, key_heads)
    for chunk, first in _chunks(shape):
        scores = query[chunk] @ key[chunk[:2]].swapaxes(3, 4)
        if mask is not None and mask.dtype.kind == "b":
            scores = xp.where(mask[chunk], scores, hidden)
        elif mask is not None:
            scores = xp.where(mask[chunk] == hidden, hidden, scores + mask[chunk])
        if causal:
            last_seen = xp.arange(keys - queries, keys)[chunk[3], None]
            scores = xp.where(xp.arange(keys) <= last_seen, scores, hidden)
        yield chunk, first, scores


def _dropped(x: Array, first: int, weighing: Weighing) -> Array:
    if not weighing.dropout_ratio:
        return x
    high, low = divmod(weighing.dropout_key, 2**32)  # the low half is added to each index
    return dropout(x, high * 2**32 + (low + first) % 2**32, weighing.dropout_ratio)


def _add_shared(g_mask: Array, key_heads: int, chunk: Chunk, g_scores: Array) -> None:
    """Adds a chunk to the mask's gradient, summed along the axes that share the mask."""
    grouped = _grouped(g_mask, min(key_heads, g_mask.shape[1]))
    shared = tuple(axis for axis in range(4) if grouped.shape[axis] == 1)
    place = tuple(slice(None) if axis in shared else chunk[axis] for axis in range(4))
    grouped[place] += g_scores.sum(axis=shared, keepdims=True)


def _are_finite(*arrays: Array) -> Array:
    xp = array_module(arrays[0])
    return xp.asarray(xp.stack([xp.isfinite(x).all() for x in arrays]).all())


@kernel
def attention(
    query: Array, key: Array, value: Array, mask: Array | None, weighing: Weighing
) -> tuple[Array, Array, Array]:
    """Returns ``y`` (N, H, T, V), the statistics (N, H, 2, T) and the flag.

    A query's statistics are its ``peak`` and ``share``: a weight is ``exp(score - peak) * share``.
    As one logarithm, a huge peak would round the share away. With no key to see, they are 0 and 1.
    """
    xp, (samples, heads, queries, _) = array_module(query), query.shape
    with np.errstate(invalid="ignore", over="ignore"):
        query, key, value = (_grouped(widen(x), key.shape[1]) for x in (query, key, value))
        y = xp.empty((*query.shape[:4], value.shape[4]), query.dtype)
        peaks, shares = (xp.empty((*query.shape[:4], 1), query.dtype) for _ in range(2))
        for chunk, first, scores in _scores(query * weighing.scale, key, mask, weighing.causal):
            peak = scores.max(axis=4, keepdims=True)
            peaks[chunk] = xp.where(peak == -np.inf, y.dtype.type(0), peak)
            scores -= peaks[chunk]
            weights = xp.exp(scores, out=scores)
            # The peak alone gives 1, if there is one.
            shares[chunk] = 1 / xp.maximum(weights.sum(axis=4, keepdims=True), 1)
            weights *= shares[chunk]
            y[chunk] = _dropped(weights, first, weighing) @ value[chunk[:2]]
    statistics = xp.stack([x.reshape(samples, heads, queries) for x in (peaks, shares)], 2)
    return y.reshape(samples, heads, queries, -1), statistics, _are_finite(y)


@kernel
def attention_grad(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    weighing: Weighing,
    y: Array,
    statistics: Array,
    gy: Array,
    with_mask: bool,
) -> tuple[Array, ...]:
    """Returns the gradients of the query, key and value, ``with_mask`` the mask's, and the flag.

    ``y`` and ``statistics`` are what ``attention`` gave. The mask's gradient has the mask's
    first three sizes, and then S.
    """
    xp, shapes = array_module(query), (query.shape, key.shape, value.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        query, key, value, y, gy, peaks, shares = (
            _grouped(widen(x), key.shape[1])
            for x in (query, key, value, y, gy, *(statistics[:, :, i, :, None] for i in range(2)))
        )
        query, means = query * weighing.scale, (gy * y).sum(axis=4, keepdims=True)
        g_query, g_key, g_value = (xp.zeros(x.shape, x.dtype) for x in (query, key, value))
        of_mask = []
        if mask is not None and with_mask:
            of_mask = [xp.zeros((*mask.shape[:3], key.shape[3]), query.dtype)]
        for chunk, first, scores in _scores(query, key, mask, weighing.causal):
            scores -= peaks[chunk]
            weights = xp.exp(scores, out=scores)
            weights *= shares[chunk]
            used = _dropped(weights, first, weighing)
            g_value[chunk[:2]] += (used.swapaxes(3, 4) @ gy[chunk]).sum(axis=2, keepdims=True)
            g_scores = _dropped(gy[chunk] @ value[chunk[:2]].swapaxes(3, 4), first, weighing)
            g_scores -= means[chunk]
            g_scores *= weights
            g_query[chunk] = g_scores @ key[chunk[:2]] * weighing.scale
            g_key[chunk[:2]] += (g_scores.swapaxes(3, 4) @ query[chunk]).sum(axis=2, keepdims=True)
            if of_mask:
                _add_shared(of_mask[0], key.shape[1], chunk, g_scores)
    gradients = [g.reshape(shape) for g, shape in zip((g_query, g_key, g_value), shapes)]
    return *gradients, *of_mask, _are_finite(*gradients)
