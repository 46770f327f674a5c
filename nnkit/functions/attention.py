"""Attention: each query takes a mean of the values, weighted by how well their keys match it."""

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._base.checks import check_device, kind_error
from nnkit._base.configuration import config
from nnkit._base.numbers import flag, fraction, real
from nnkit._kernels import Weighing
from nnkit.core.variable import Variable
from nnkit.functions._arguments import alike, dtype_error, variable
from nnkit.functions._attending import Attention
from nnkit.functions._op import Operand
from nnkit.functions._pointwise import widened
from nnkit.functions.array import broadcast_to, with_dtype

__all__ = ["scaled_dot_product_attention"]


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
    its result nor the gradients that pass through it. The scores are made a block at a time,
    so memory grows with T + S, not T * S, except for second derivatives and a mask's gradient.

    Args:
        query: (..., T, E). The leading axes, such as batch and heads, broadcast.
        key: (..., S, E). If the query is (..., N, H, T, E), the keys and values may have K heads,
            where K divides H. Each then serves H / K consecutive heads.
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
    leading, group = _leading_axes(op, query.shape, key.shape, value.shape)
    scale = max(query.shape[-1], 1) ** -0.5 if scale is None else real(op, "scale", scale)
    dropout_ratio = fraction(op, "dropout_ratio", dropout_ratio)
    inputs = [widened(query), widened(key), widened(value)]
    if mask is not None:
        mask = _checked_mask(op, mask, (*leading, query.shape[-2], key.shape[-2]), query)
        inputs.append(mask if mask.dtype.kind == "b" else widened(mask))
    if query.shape[:-2] != leading:
        inputs[0] = broadcast_to(inputs[0], leading + query.shape[-2:])

    weighing = Weighing(scale, causal and query.shape[-2] > 1)  # the last query sees every key
    if dropout_ratio and config.train:
        dropout_key = int(np.random.randint(2**64, dtype=np.uint64))
        weighing = weighing._replace(dropout_ratio=dropout_ratio, dropout_key=dropout_key)
    return with_dtype(Attention(weighing, group).apply(inputs)[0], query.dtype)


def _broadcast(*shapes: Shape) -> Shape | None:
    try:
        return shapes[0] if shapes[0] == shapes[1] else np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def _leading_axes(op: str, query: Shape, key: Shape, value: Shape) -> tuple[Shape, int]:
    """Returns those of the result, and how many heads share each of several key heads."""
    fits = min(map(len, (query, key, value))) > 1 and query[-1] == key[-1] and key[-2] == value[-2]
    shared, group = _broadcast(key[:-2], value[:-2]) if fits else None, 1
    if shared and len(query) > 3 and 1 < shared[-1] < query[-3] and query[-3] % shared[-1] == 0:
        shared, group = (*shared[:-1], query[-3]), query[-3] // shared[-1]
    leading = None if shared is None else _broadcast(query[:-2], shared)
    if leading is None:
        raise ValueError(
            f"{op}: needs query (..., T, E), key (..., S, E) and value (..., S, V), whose leading "
            f"axes broadcast; got {query}, {key} and {value}. Put the steps on axis -2 and the "
            f"features last. Fewer key heads, on axis -3, must divide the query's heads."
        )
    return leading, group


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
    check_device(op, "mask", mask._array, "query", query.device)
    return mask
