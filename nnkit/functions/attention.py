"""Attention: each query takes a mean of the values, weighted by how well their keys match it."""

import numpy as np

from nnkit._arrays import Array, Shape, array_module
from nnkit._checks import check_device, flag
from nnkit.core.variable import Variable
from nnkit.functions._cellwise import widened
from nnkit.functions._loss import alike
from nnkit.functions._op import Arrays, Operand, dtype_error, fraction, real, variable
from nnkit.functions.activation import Softmax
from nnkit.functions.array import cast
from nnkit.functions.linear_algebra import matmul
from nnkit.functions.noise import dropout

__all__ = ["scaled_dot_product_attention"]


class MaskedSoftmax(Softmax):
    """The softmax of the ``allowed`` cells of the last axis. A row with none gives zeros."""

    def __init__(self, allowed: Array | None, causal: bool) -> None:
        super().__init__(axis=-1)
        self.allowed, self.causal = allowed, causal

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_outputs((0,))
        if x.size == 0:
            return inputs
        xp = array_module(x)
        allowed = self.allowed
        if self.causal:
            earlier = xp.arange(x.shape[-1]) <= xp.arange(x.shape[-2])[:, None]
            allowed = earlier if allowed is None else allowed & earlier
        if allowed is not None:
            x = xp.where(allowed, x, x.dtype.type(-np.inf))
        y = x - xp.maximum(x.max(axis=-1, keepdims=True), np.finfo(x.dtype).min)
        xp.exp(y, out=y)
        y /= xp.maximum(y.sum(axis=-1, keepdims=True), 1)  # the peak alone gives 1, if there is one
        return (y,)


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

    A query that may see no key gives zeros.

    Args:
        query: (..., T, E). The leading axes, such as batch and heads, broadcast.
        key: (..., S, E).
        value: (..., S, V).
        mask: Broadcasts to (..., T, S). Bools, true where a query may see a key; or floats to add
            to the scores, where ``-inf`` hides a key.
        causal: Whether query ``i`` sees only the keys up to ``i``, besides what ``mask`` hides.
        scale: The default is ``1 / sqrt(E)``.
        dropout_ratio: The share of the weights to drop in training.

    Returns:
        (..., T, V).

    >>> same, values = np.ones((3, 1)), np.array([[2.0], [4.0], [6.0]])
    >>> F.scaled_dot_product_attention(same, same, values, causal=True).array.round(6).tolist()
    [[2.0], [3.0], [4.0]]
    """
    causal = flag("scaled_dot_product_attention", "causal", causal)
    op = "scaled_dot_product_attention"
    query, key, value = alike(op, query=query, key=key, value=value)
    shape = _shape_of_scores(op, query.shape, key.shape, value.shape)
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else real(op, "scale", scale)
    dropout_ratio = fraction(op, "dropout_ratio", dropout_ratio)
    if mask is not None:
        mask = _checked_mask(op, mask, shape, query)

    scores, allowed = matmul(widened(query) * scale, widened(key), transb=True), None
    if mask is not None and mask.dtype.kind == "b":
        allowed = mask.array
    elif mask is not None:
        scores = scores + widened(mask)
    (weights,) = MaskedSoftmax(allowed, bool(causal)).apply((scores,))
    if dropout_ratio:
        weights = dropout(weights, dropout_ratio)
    return cast(matmul(weights, widened(value)), query.dtype)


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
        raise TypeError(
            f"{op}: mask must hold bools or floats, got {mask.dtype}. If 1 marks the keys that "
            f"may be seen, pass mask != 0."
        )
    if mask.dtype.kind == "f" and mask.dtype != query.dtype:
        raise dtype_error(op, "mask", mask.dtype, "query", query.dtype)
    if _broadcast(mask.shape, shape) != shape:
        raise ValueError(
            f"{op}: mask of shape {mask.shape} does not broadcast to the scores, {shape}, whose "
            f"last axes are the queries and the keys. Add the missing axes with None."
        )
    check_device(op, "mask", mask.array, "query", query.device)
    return mask
