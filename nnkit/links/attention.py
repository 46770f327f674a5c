"""The attention layer of a transformer."""

from typing import Any

import numpy as np

from nnkit._base.configuration import config
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import fraction, integer
from nnkit.core import Chain, Variable
from nnkit.functions._arguments import like, variable
from nnkit.functions._clearing import are_moderate
from nnkit.functions._op import Operand
from nnkit.functions._pointwise import masked
from nnkit.functions.array import reshape, transpose
from nnkit.functions.attention import scaled_dot_product_attention
from nnkit.links.linear import Linear

__all__ = ["MultiHeadAttention"]


class MultiHeadAttention(Chain):
    """Projects queries, keys and values, attends in each head, and projects the joined heads.

    Args:
        n_units: The number of features of the queries and of the result.
        n_heads: The number of heads, which share ``n_units`` equally.
        key_size: The number of features of the keys. The default is ``n_units``.
        value_size: The number of features of the values. The default is ``key_size``.
        dropout_ratio: The share of the attention weights to drop in training.
        nobias: Whether to leave out the biases.
        initialW: An initializer for the weights, as in ``Linear``.
        initial_bias: The same for the biases.

    Attributes:
        query: The ``Linear`` for the queries.
        key: The one for the keys.
        value: The one for the values.
        output: The one for the result.

    >>> attention = L.MultiHeadAttention(16, n_heads=4)
    >>> attention(np.ones((8, 5, 16), np.float32), causal=True).shape
    (8, 5, 16)
    """

    def __init__(
        self,
        n_units: int,
        n_heads: int,
        key_size: int | None = None,
        value_size: int | None = None,
        dropout_ratio: float = 0.0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        self.n_units = n_units = integer(op, "n_units", n_units, minimum=1)
        self.n_heads = n_heads = integer(op, "n_heads", n_heads, minimum=1)
        if n_units % n_heads:
            raise ValueError(f"{op}: n_units, {n_units}, must be a multiple of n_heads, {n_heads}.")
        self.dropout_ratio = fraction(op, "dropout_ratio", dropout_ratio)
        key_size = n_units if key_size is None else integer(op, "key_size", key_size, 1)
        value_size = key_size if value_size is None else integer(op, "value_size", value_size, 1)
        with self.init_scope():
            self.query, self.key, self.value, self.output = (
                Linear(size, n_units, nobias, initialW, initial_bias)
                for size in (n_units, key_size, value_size, n_units)
            )

    def forward(
        self,
        query: Operand,
        key: Operand | None = None,
        value: Operand | None = None,
        mask: Operand | None = None,
        causal: bool = False,
    ) -> Variable:
        """Returns (N, T, n_units).

        Args:
            query: (N, T, n_units).
            key: (N, S, key_size). The default is ``query``: self-attention.
            value: (N, S, value_size). The default is ``key``.
            mask: (T, S), (N, T, S) or (N, n_heads, T, S), where any size may be 1. Bools, true
                where a query may see a key, or floats to add to the scores. To hide padding,
                pass ``is_token[:, None]``.
            causal: Whether query ``i`` sees only the keys up to ``i + S - T``: the queries are
                the last steps of the keys.
        """
        key = query if key is None else key
        value = key if value is None else value
        if mask is not None and variable(type(self).__name__, "mask", mask).ndim == 3:
            mask = mask[:, None]
        inputs = list(map(self._checked_input, ("query", "key", "value"), (query, key, value)))
        hides = mask is not None or causal
        may_leak = hides and config.enable_backprop and not are_moderate(*inputs)
        heads = [
            self._heads(_projected(link, x, may_leak))
            for link, x in zip((self.query, self.key, self.value), inputs)
        ]
        y = scaled_dot_product_attention(
            heads[0], heads[1], heads[2], mask, causal, dropout_ratio=self.dropout_ratio
        )
        return _projected(self.output, transpose(y, (0, 2, 1, 3)), may_leak)

    def _checked_input(self, name: str, x: Operand) -> Variable:
        op = type(self).__name__
        W = self[name].W
        x = like(op, name, x, "the layer", W)
        if x.shape[2:] != W.shape[1:]:
            raise ValueError(
                f"{op}: {name} must have shape (batch, steps, {W.shape[1]}), got {x.shape}. Add "
                f"a missing batch axis with {name}[None], or check the layer's sizes."
            )
        return x

    def _heads(self, x: Variable) -> Variable:
        """(N, steps, n_units) -> (N, n_heads, steps, n_units / n_heads)."""
        shape = (*x.shape[:2], self.n_heads, self.n_units // self.n_heads)
        return transpose(reshape(x, shape), (0, 2, 1, 3))


def _projected(link: Linear, x: Variable, may_leak: bool) -> Variable:
    """Applies ``link`` to each step. A NaN in one that gets no gradient must not reach ``W``'s."""
    if not may_leak:
        return link(x, n_batch_axes=2)
    xp = x.xp
    with on_device_of(x.array), np.errstate(invalid="ignore", over="ignore"):
        is_finite = xp.isfinite(x.array).all(axis=tuple(range(2, x.ndim)), keepdims=True)
        y = link(masked(x, is_finite), n_batch_axes=2)
        return y + xp.where(is_finite, 0.0, np.nan).reshape(*x.shape[:2], 1)
