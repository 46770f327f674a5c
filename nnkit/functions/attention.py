"""Attention: each query takes a mean of the values, weighted by how well their keys match it."""

import numpy as np

from nnkit._base.arrays import Array, Shape, array_module
from nnkit._base.checks import check_device, kind_error
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import flag, fraction, real
from nnkit.core.variable import Variable
from nnkit.functions._arguments import alike, dtype_error, variable
from nnkit.functions._clearing import (
    ClearingMatMul,
    ClearingMul,
    GradientClearingMatMul,
    are_moderate,
)
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._pointwise import masked, widened
from nnkit.functions.array import with_dtype
from nnkit.functions.linear_algebra import matmul, transposed_matrices
from nnkit.functions.noise import dropout
from nnkit.functions.reduction import sum
from nnkit.functions.softmax import Softmax

__all__ = ["scaled_dot_product_attention"]


class MaskedSoftmax(Softmax):
    """The softmax of the ``allowed`` elements of the last axis. A row with none gives zeros.

    Only ``forward`` reads ``allowed``.
    """

    def __init__(self, allowed: Array | None, causal: bool) -> None:
        super().__init__(axis=-1)
        self.allowed, self.causal = allowed, causal

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_outputs((0,))
        return (self.weights(self.hiding(x)) if x.size else x,)

    def hiding(self, x: Array) -> Array:
        """Returns the scores, with -inf for those that are hidden."""
        xp, allowed = array_module(x), self.allowed
        if self.causal:
            queries, keys = x.shape[-2:]
            earlier = xp.arange(keys) <= xp.arange(keys - queries, keys)[:, None]
            allowed = earlier if allowed is None else allowed & earlier
        return x if allowed is None else xp.where(allowed, x, x.dtype.type(-np.inf))

    def weights(self, x: Array) -> Array:
        xp = array_module(x)
        y = x - xp.maximum(x.max(axis=-1, keepdims=True), np.finfo(x.dtype).min)
        xp.exp(y, out=y)
        y /= xp.maximum(y.sum(axis=-1, keepdims=True), 1)  # the peak alone gives 1, if there is one
        return y


class ClearingSoftmax(MaskedSoftmax):
    """Keeps hidden weights and their gradients at zero, even beside a NaN."""

    def weights(self, x: Array) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            return array_module(x).where(x == -np.inf, x.dtype.type(0), super().weights(x))

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (y,), (gy,) = self.get_retained_outputs(), grads
        mean = sum(ClearingMul().apply((y, gy))[0], -1, keepdims=True)
        with np.errstate(invalid="ignore"):
            return ClearingMul().apply((y, gy - mean))


def scaled_dot_product_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    mask: Operand | None = None,
    causal: bool = False,
    *,
    scale: float | None = None,
    dropout_ratio: float = 0.0,
) -> Variable:
    """Returns ``softmax(query @ key.T * scale) @ value``, with the softmax over the keys.

    A query that may see no key gives zeros. What a query may not see, even a NaN, reaches neither
    its result nor the gradients that pass through it.

    Args:
        query: (..., T, E). The leading axes, such as batch and heads, broadcast.
        key: (..., S, E).
        value: (..., S, V).
        mask: Broadcasts to (..., T, S). Bools, true where a query may see a key; or floats to add
            to the scores, where ``-inf`` hides a key.
        causal: Whether to hide later keys, besides what ``mask`` hides. The last query and the
            last key are at the same step, so query ``i`` sees the keys up to ``i + S - T``.
        scale: The default is ``1 / sqrt(E)``.
        dropout_ratio: The share of the weights to drop in training.

    Returns:
        (..., T, V).

    >>> same, values = np.ones((3, 1)), np.array([[2.0], [4.0], [6.0]])
    >>> F.scaled_dot_product_attention(same, same, values, causal=True).array.round(6).tolist()
    [[2.0], [3.0], [4.0]]
    """
    op = "scaled_dot_product_attention"
    causal = flag(op, "causal", causal)
    query, key, value = alike(op, query=query, key=key, value=value)
    shape = _shape_of_scores(op, query.shape, key.shape, value.shape)
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else real(op, "scale", scale)
    dropout_ratio = fraction(op, "dropout_ratio", dropout_ratio)
    if mask is not None:
        mask = _checked_mask(op, mask, shape, query)

    dtype, query, key, value = query.dtype, widened(query) * scale, widened(key), widened(value)
    hides = mask is not None or (causal and shape[-2] > 1)  # the last query sees every key
    # A weight of 0 times a NaN or an infinity would let a hidden position through.
    may_leak = hides and not are_moderate(query, key, value)
    if may_leak:
        (scores,) = GradientClearingMatMul().apply((query, transposed_matrices(key)))
    else:
        scores = matmul(query, key, transb=True)
    allowed = None
    if mask is not None and mask.dtype.kind == "b":
        allowed = mask.array
    elif mask is not None:
        if may_leak:
            with on_device_of(mask.array):
                scores = masked(scores, mask.array != -np.inf)
        scores = scores + widened(mask)
    (weights,) = (ClearingSoftmax if may_leak else MaskedSoftmax)(allowed, causal).apply((scores,))
    if dropout_ratio:
        weights = dropout(weights, dropout_ratio)
    y = ClearingMatMul().apply((weights, value))[0] if may_leak else matmul(weights, value)
    return with_dtype(y, dtype)


def _broadcast(*shapes: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def _shape_of_scores(op: str, query: Shape, key: Shape, value: Shape) -> Shape:
    fits = min(map(len, (query, key, value))) > 1 and query[-1] == key[-1] and key[-2] == value[-2]
    if not fits or _broadcast(query[:-2], key[:-2], value[:-2]) is None:
        raise ValueError(
            f"{op}: needs query (..., T, E), key (..., S, E) and value (..., S, V), whose leading "
            f"axes broadcast; got {query}, {key} and {value}. Put the steps on axis -2 and the "
            f"features last."
        )
    return (*np.broadcast_shapes(query[:-2], key[:-2]), query[-2], key[-2])


def _checked_mask(op: str, mask: Operand, shape: Shape, query: Variable) -> Variable:
    mask = variable(op, "mask", mask)
    if mask.dtype.kind not in "bf":
        fix = "If 1 marks the keys that may be seen, pass mask != 0."
        raise kind_error(op, "mask", mask.dtype, "bools or floats", fix)
    if mask.dtype.kind == "f" and mask.dtype != query.dtype:
        raise dtype_error(op, "mask", mask.dtype, "query", query.dtype)
    if _broadcast(mask.shape, shape) != shape:
        raise ValueError(
            f"{op}: mask of shape {mask.shape} does not broadcast to the scores, {shape}, whose "
            f"last axes are the queries and the keys. Add the missing axes with None."
        )
    check_device(op, "mask", mask.array, "query", query.device)
    return mask
