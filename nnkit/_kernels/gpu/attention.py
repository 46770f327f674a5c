"""Attention, a bounded number of scores at a time: cuBLAS's products around one kernel each way.

Arrays are taken as (N, K, T, G, ...), where G counts the heads that share a key head. All their
queries are then the rows of one product. A hidden NaN or infinity is cleared on the device, so the
host need not look at the results.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np

from nnkit._base.arrays import Array, wide_dtype
from nnkit._kernels.gpu import layout
from nnkit._kernels.gpu.lines import Lines
from nnkit._kernels.gpu.map import accumulate, assign
from nnkit._kernels.gpu.matmul import CLEARED_DOT, gemm, repair
from nnkit._kernels.gpu.pointwise import DROPPING, dropout_numbers
from nnkit._kernels.gpu.reduction import scaled_sum
from nnkit._kernels.reference.attention import Weighing
from nnkit._kernels.registry import override

MOST_SCORES = 1 << 26
CAUSAL_QUERIES = 256  # in a chunk, which then leaves out the keys that none of them sees

_HELPERS = f"""{DROPPING}{CLEARED_DOT}
__device__ W masked(W score, bool is_seen) {{ return is_seen ? score : -INFINITE; }}
__device__ W masked(W score, long long no_mask) {{ return score; }}
__device__ W masked(W score, W added) {{ return added == -INFINITE ? added : score + added; }}

#define SCORE (ahead > last_seen ? -INFINITE : masked(weights * scale, mask))
#define WEIGHT(score) (score == -INFINITE ? W(0) : exp(score - peak) * share)
#define DROPPED(value) (threshold == 0 ? value : IS_KEPT(i) ? value * boost : W(0))
"""

# ``ahead`` is a key's number less its query's, and ``i`` a score's place in C order.
_SCORING = "mask, index ahead, index i, last_seen, scale, key_low, key_high, threshold, boost"

_WEIGHTS = Lines(
    "attention_weights",
    _SCORING,
    "weights, line kept_peak, line kept_share",
    """
    W peak = -INFINITE, powers = 0;
    FOR_EACH { peak = maximum(peak, SCORE); }
    peak = largest(peak);
    if (peak == -INFINITE) peak = 0;
    FOR_EACH { powers += exp(SCORE - peak); }
    const W share = 1 / maximum(total(powers), 1);  // the peak alone gives 1, if there is one
    if (is_first) kept_peak = peak, kept_share = share;
    FOR_EACH { const W score = SCORE; weights = DROPPED(WEIGHT(score)); }
    """,
    _HELPERS,
)

# Turns the scores into the weights that were used, and their gradient into that of the scores.
_WEIGHTS_GRAD = Lines(
    "attention_weights_grad",
    f"{_SCORING}, line peak, line share, raw gy, raw value, width, clears",
    "weights, g",
    """
    W mean = 0;
    FOR_EACH {
        const W score = SCORE, weight = WEIGHT(score);
        W slope = g;
        if (clears && !isfinite(slope))
            g = slope = weight == 0 ? 0 : cleared_dot(gy, 1, value, 1, width);
        slope = DROPPED(slope);
        if (!clears || slope != 0) mean += weight * slope;
    }
    mean = total(mean);
    FOR_EACH {
        const W score = SCORE, weight = WEIGHT(score), excess = DROPPED(W(g)) - mean;
        g = clears && (weight == 0 || excess == 0) ? 0 : weight * excess;
        weights = DROPPED(weight);
    }
    """,
    _HELPERS,
)


class _Chunk(NamedTuple):
    queries: tuple[slice, ...]  # of the samples, key heads and queries
    keys: tuple[slice, ...]
    scoring: tuple[Any, ...]  # the arguments in _SCORING
    is_first: bool  # of those that share these keys. It sees them all


def _grouped(x: Array, key_heads: int) -> Array:
    """(N, H, T, ...) -> (N, K, T, G, ...), a view."""
    return x.reshape(len(x), key_heads, -1, *x.shape[2:]).swapaxes(2, 3)


def _packed(x: Array) -> Array:
    if x.flags.c_contiguous and x.itemsize > 2:
        return x
    assign(packed := cupy.empty(x.shape, wide_dtype(x.dtype)), x)
    return packed


def _rows(x: Array) -> Array:
    """(N, K, T, G, D) -> (N, K, T * G, D), a view of a packed array."""
    return x.reshape(*x.shape[:2], -1, x.shape[4])


def _new_heads(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """The heads of a step lie side by side, so that joining them needs no copy."""
    return layout.empty(shape, dtype, (0, 2, 1, 3))


def _chunks(query: Array, key: Array, mask: Array | None, weighing: Weighing) -> Iterator[_Chunk]:
    (samples, key_heads, queries, group, _), keys = query.shape, key.shape[2]
    if mask is not None:
        mask = cupy.broadcast_to(mask, (samples, key_heads * group, queries, keys))
        mask = _grouped(mask, key_heads)
    rows = min(queries, CAUSAL_QUERIES if weighing.causal else queries)
    rows = max(min(rows, MOST_SCORES // (group * keys)), 1)
    heads = max(MOST_SCORES // (rows * group * keys), 1)
    steps = max(heads // key_heads, 1), heads, rows
    in_c_order = (
        key_heads * group * queries * keys,
        group * queries * keys,
        keys,
        queries * keys,
        1,
    )
    key_low, *dropout = dropout_numbers(weighing.dropout_key, weighing.dropout_ratio)
    firsts = range(0, samples, steps[0]), range(0, key_heads, heads), range(0, queries, rows)[::-1]
    for starts in itertools.product(*firsts):
        place = tuple([slice(start, start + step) for start, step in zip(starts, steps)])
        last_seen = starts[2] + keys - queries if weighing.causal else keys
        seen = slice(max(last_seen + rows, 1))
        first = sum([start * step for start, step in zip(starts, in_c_order)])
        own_mask = 0 if mask is None else mask[(*place, slice(None), seen)]
        scoring = own_mask, (0, 0, -1, 0, 1), in_c_order, last_seen, float(weighing.scale)
        dropping = (key_low + first) % 2**32, *dropout
        yield _Chunk(place, (*place[:2], seen), scoring + dropping, starts[2] == firsts[2][0])


def _scores(rows: Array, keys: Array) -> Array:
    scores = cupy.empty((*rows.shape[:4], keys.shape[2]), rows.dtype)
    gemm(_rows(rows), keys.swapaxes(2, 3), _rows(scores))
    return scores


def _mix(
    a: Array, b: Array, y: Array, clears: bool, scale: float = 1.0, adds: bool = False
) -> None:
    """``y = a @ b * scale``, where ``y`` may have the rows as two axes."""
    gemm(a, b, product := cupy.empty((*a.shape[:3], b.shape[3]), a.dtype))
    if y.ndim == 5:
        product, a, b = product.reshape(y.shape), a.reshape(*y.shape[:4], -1), b[:, :, None]
    repair(product, a, b, y, float(scale), adds, clears)


@override("gpu")
def attention(
    query: Array, key: Array, value: Array, mask: Array | None, weighing: Weighing
) -> tuple[Array, Array, Array]:
    (samples, heads, queries, _), key_heads = query.shape, key.shape[1]
    query, key, value = _packed(_grouped(query, key_heads)), _packed(key), _packed(value)
    y = _new_heads((samples, heads, queries, value.shape[3]), query.dtype)
    statistics = cupy.empty((samples, heads, 2, queries), query.dtype)
    results, peaks, shares = (
        _grouped(x, key_heads) for x in (y, *statistics.transpose(2, 0, 1, 3))
    )
    clears = weighing.causal or mask is not None
    for rows, seen, scoring, _ in _chunks(query, key, mask, weighing):
        weights = _scores(query[rows], key[seen])
        _WEIGHTS(*scoring, weights, peaks[rows], shares[rows], axes=(4,))
        _mix(_rows(weights), value[seen], results[rows], clears)
        del weights
    return y, statistics, np.array(True)


def _add_to_mask(g_mask: Array, key_heads: int, chunk: _Chunk, g: Array) -> None:
    """Adds a chunk's gradient to the mask's, summed along the axes that share the mask."""
    grouped = _grouped(g_mask, min(key_heads, g_mask.shape[1]))
    shared = tuple([axis for axis in range(4) if grouped.shape[axis] == 1])
    place = [slice(None) if axis in shared else part for axis, part in enumerate(chunk.queries)]
    accumulate(grouped[(*place, slice(None), chunk.keys[2])], scaled_sum(g, shared, 1.0))


@override("gpu")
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
    key_heads, dtype, scale = key.shape[1], wide_dtype(query.dtype), weighing.scale
    gradients = [_new_heads(x.shape, dtype) for x in (query, key, value)]
    g_query, g_key, g_value = _grouped(gradients[0], key_heads), *gradients[1:]
    if mask is not None and with_mask:
        gradients.append(cupy.zeros((*mask.shape[:3], key.shape[2]), dtype))
    query, gy = (_packed(_grouped(x, key_heads)) for x in (query, gy))
    key, value = _packed(key), _packed(value)
    peaks, shares = (_grouped(x, key_heads) for x in statistics.transpose(2, 0, 1, 3))
    clears = weighing.causal or mask is not None
    for chunk in _chunks(query, key, mask, weighing):
        rows, seen, adds = chunk.queries, chunk.keys, not chunk.is_first
        queries, keys, values, gys = query[rows], key[seen], value[seen], gy[rows]
        weights, g = _scores(queries, keys), _scores(gys, values)
        factors = gys[..., :1], values[:, :, None, None, :, 0], value.shape[3], clears
        _WEIGHTS_GRAD(*chunk.scoring, peaks[rows], shares[rows], *factors, weights, g, axes=(4,))
        _mix(_rows(weights).swapaxes(2, 3), _rows(gys), g_value[seen], clears, 1.0, adds)
        _mix(_rows(g).swapaxes(2, 3), _rows(queries), g_key[seen], clears, scale, adds)
        _mix(_rows(g), keys, g_query[rows], clears, scale)
        if len(gradients) == 4:
            _add_to_mask(gradients[3], key_heads, chunk, g)
        del weights, g
    return *gradients, np.array(True)
