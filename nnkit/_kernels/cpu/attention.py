"""Attention by blocks. It reads heads where a projection left them, and writes them likewise."""

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._ext.attention import Plan
from nnkit._ext.tensor import empty
from nnkit._kernels.cpu.layout import C_ORDER, in_order, native
from nnkit._kernels.cpu.reduction import scaled_sum
from nnkit._kernels.reference.attention import Weighing
from nnkit._kernels.reference.pointwise import drop_threshold
from nnkit._kernels.registry import KERNELS


def _in_rows(x: np.ndarray) -> np.ndarray:
    """Returns ``x``, or a copy if it is unaligned or its last axis has gaps."""
    return x if x.strides[3] == x.itemsize and x.flags.aligned else in_order(x, C_ORDER)


def _readable(mask: np.ndarray | None) -> np.ndarray | None:
    return mask if mask is None or mask.flags.aligned else mask.copy()


def _new_heads(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Each step's heads lie side by side, so that joining them copies nothing."""
    samples, heads, steps, size = shape
    return empty((samples, steps, heads, size), dtype, C_ORDER).swapaxes(1, 2)


def _plan(inputs: tuple, weighing: Weighing) -> Plan:
    scale, causal, ratio, key = weighing
    return Plan(*inputs, causal, scale, key, drop_threshold(ratio), 1 / (1 - ratio))


@native(wide_result=True)
def attention(
    query: np.ndarray,
    key: np.ndarray,
    value: np.ndarray,
    mask: np.ndarray | None,
    weighing: Weighing,
) -> tuple[np.ndarray, ...]:
    samples, heads, queries, _ = query.shape
    inputs = _in_rows(query), _in_rows(key), _in_rows(value), _readable(mask)
    y = _new_heads((samples, heads, queries, value.shape[3]), query.dtype)
    statistics = empty((samples, heads, 2, queries), query.dtype, C_ORDER)
    is_finite = _plan(inputs, weighing).forward(y, statistics)
    if not is_finite and mask is None and not weighing.causal:
        # The sums are divided last, so those of huge values can overflow where their mean does not.
        y = KERNELS["attention"].reference(*inputs, weighing)[0]
        is_finite = np.isfinite(y).all()
    return y, statistics, np.array(is_finite)


@native(wide_result=True)
def attention_grad(
    query: np.ndarray,
    key: np.ndarray,
    value: np.ndarray,
    mask: np.ndarray | None,
    weighing: Weighing,
    y: np.ndarray,
    statistics: np.ndarray,
    gy: np.ndarray,
    with_mask: bool,
) -> tuple[np.ndarray, ...]:
    samples, heads, queries, _ = query.shape
    inputs = _in_rows(query), _in_rows(key), _in_rows(value), _readable(mask)
    outputs = _in_rows(y), _in_rows(statistics), _in_rows(gy)
    plan = _plan(inputs, weighing)
    parts, g_mask = plan.parts(), None
    if mask is not None and with_mask:
        parts = parts if mask.shape[2] == queries else 1  # parts would add to one row at once
        sums = plan.mask_sums(*mask.shape[:2]) if parts == 1 else (samples, heads)
        g_mask = np.zeros((*sums, mask.shape[2], key.shape[2]), query.dtype)
    g_query = _new_heads(query.shape, query.dtype)
    shared = [_new_heads((parts * samples, *x.shape[1:]), x.dtype) for x in (key, value)]
    is_finite = plan.backward(*outputs, parts, g_query, *shared, g_mask)
    if parts > 1:
        shared = [_sum_of_parts(partial, parts) for partial in shared]
    if mask is not None and g_mask is not None and g_mask.shape[:2] != mask.shape[:2]:
        g_mask = scaled_sum(g_mask, tuple(axis for axis in (0, 1) if mask.shape[axis] == 1), 1.0)
    return g_query, *shared, *([] if g_mask is None else [g_mask]), np.array(is_finite)


def _sum_of_parts(partial: np.ndarray, parts: int) -> np.ndarray:
    stored = partial.swapaxes(1, 2)
    total = scaled_sum(stored.reshape(parts, -1), (0,), 1.0)
    return total.reshape(-1, *stored.shape[1:]).swapaxes(1, 2)
