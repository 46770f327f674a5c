"""The attention layer of a transformer, and its memory of earlier steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit._base.configuration import config
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import fraction, integer
from nnkit.core import Chain, Variable
from nnkit.functions._appending import Append, Room
from nnkit.functions._arguments import alike, like, variable
from nnkit.functions._clearing import are_moderate
from nnkit.functions._op import Operand
from nnkit.functions._pointwise import masked
from nnkit.functions.array import Reshape, Transpose
from nnkit.functions.attention import scaled_dot_product_attention
from nnkit.functions.rotary import Base, Rotary, checked_base
from nnkit.links.linear import Linear

__all__ = ["KeyValueCache", "MultiHeadAttention"]


class KeyValueCache:
    """The keys and values of the steps so far, so that a decoder projects each step only once.

    Give each attention layer a new cache for each batch of sequences. On average, adding a step
    takes the same time however many there are. ``copy.copy`` makes an independent branch. Gradients
    flow through a cache, so generate under ``no_backprop_mode``, or the graph grows with it.

    Attributes:
        key: (N, heads, steps, E), or None at first.
        value: (N, heads, steps, V), or None at first.

    >>> attention, cache = L.MultiHeadAttention(16, n_heads=4), L.KeyValueCache()
    >>> prompt, token = np.ones((8, 5, 16), np.float32), np.ones((8, 1, 16), np.float32)
    >>> [attention(x, causal=True, cache=cache).shape for x in (prompt, token)], cache.steps
    ([(8, 5, 16), (8, 1, 16)], 6)
    """

    def __init__(self) -> None:
        self.key: Variable | None = None
        self.value: Variable | None = None
        self._rooms: tuple[Room | None, ...] = None, None

    @property
    def steps(self) -> int:
        """How many steps it holds, which is the position of the next."""
        return 0 if self.key is None else self.key.shape[2]

    def append(self, key: Operand, value: Operand) -> tuple[Variable, Variable]:
        """Adds steps, and returns all the keys and values, for an attention layer of your own.

        Args:
            key: (N, heads, new steps, E).
            value: (N, heads, new steps, V).
        """
        op = "KeyValueCache.append"
        key, value = alike(op, key=key, value=value)
        if not key.ndim == value.ndim == 4 or key.shape[:3] != value.shape[:3]:
            raise ValueError(
                f"{op}: needs key (N, heads, steps, E) and value (N, heads, steps, V), got "
                f"{key.shape} and {value.shape}."
            )
        olds = self._before("key", self.key, key), self._before("value", self.value, value)
        keys, values = Append(self._rooms[0]), Append(self._rooms[1])
        key, value = keys.apply((olds[0], key))[0], values.apply((olds[1], value))[0]
        self.key, self.value, self._rooms = key, value, (keys.room, values.room)
        return key, value

    def select(self, samples: Any) -> None:
        """Keeps the samples that an index of the batch axis picks, as a beam search needs.

        Args:
            samples: A slice, or a 1-d array of bools or of indices, which may repeat.
        """
        if not isinstance(samples, slice) and np.ndim(samples) != 1:
            raise ValueError(
                f"KeyValueCache.select: samples must be a slice or have one axis, got "
                f"{np.ndim(samples)} axes. To keep sample i alone, pass [i]."
            )
        if self.key is not None and self.value is not None:
            self.key, self.value, self._rooms = self.key[samples], self.value[samples], (None, None)

    def _before(self, name: str, old: Variable | None, new: Variable) -> Variable:
        if old is None:
            return new[:, :, :0]
        like("KeyValueCache.append", name, new, "the cache", old)
        if (old.shape[:2], old.shape[3]) != (new.shape[:2], new.shape[3]):
            raise ValueError(
                f"KeyValueCache.append: {name} has shape {new.shape}, but the cache holds "
                f"{old.shape}; only the steps, on axis 2, may differ. Use a new cache for each "
                f"layer and each batch."
            )
        return old


class MultiHeadAttention(Chain):
    """Projects queries, keys and values, attends in each head, and projects the joined heads.

    Args:
        n_units: The number of features of the queries and of the result.
        n_heads: The number of heads.
        key_size: The number of features of the keys. The default is ``n_units``.
        value_size: The number of features of the values. The default is ``key_size``.
        dropout_ratio: The share of the attention weights to drop in training.
        nobias: Whether to leave out the biases.
        initialW: An initializer for the weights, as in ``Linear``.
        initial_bias: The same for the biases.
        n_key_heads: The number of heads of the keys and values, each of which serves
            ``n_heads / n_key_heads`` consecutive heads. The default is ``n_heads``.
        head_size: The number of features of a head. The default is ``n_units / n_heads``.
        rotary_base: If given, such as 10000, queries and keys get rotary positions with that
            base, as from ``F.rotary_embedding``. The queries are the last steps of the keys.

    Attributes:
        query: The ``Linear`` for the queries.
        key: The one for the keys.
        value: The one for the values.
        output: The one for the result.

    >>> attention = L.MultiHeadAttention(16, n_heads=4)
    >>> attention(np.ones((8, 5, 16), np.float32), causal=True).shape
    (8, 5, 16)
    """

    rotary_base: Base | None = None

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
        *,
        n_key_heads: int | None = None,
        head_size: int | None = None,
        rotary_base: float | Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        self.n_units = n_units = integer(op, "n_units", n_units, minimum=1)
        self.n_heads = n_heads = integer(op, "n_heads", n_heads, minimum=1)
        if head_size is None and n_units % n_heads:
            raise ValueError(f"{op}: n_units, {n_units}, must be a multiple of n_heads, {n_heads}.")
        shared = n_heads if n_key_heads is None else integer(op, "n_key_heads", n_key_heads, 1)
        if n_heads % shared:
            raise ValueError(
                f"{op}: n_heads, {n_heads}, must be a multiple of n_key_heads, {shared}."
            )
        size = n_units // n_heads if head_size is None else integer(op, "head_size", head_size, 1)
        self.n_key_heads, joined, width = shared, size * n_heads, size * shared
        if rotary_base is not None:
            self.rotary_base = checked_base(op, "rotary_base", rotary_base, size)
            if size % 2:
                raise ValueError(
                    f"{op}: rotary positions turn pairs of features, but a head has {size}. "
                    f"Make n_units / n_heads even."
                )
        self.dropout_ratio = fraction(op, "dropout_ratio", dropout_ratio)
        key_size = n_units if key_size is None else integer(op, "key_size", key_size, 1)
        value_size = key_size if value_size is None else integer(op, "value_size", value_size, 1)
        sizes = (n_units, joined), (key_size, width), (value_size, width), (joined, n_units)
        with self.init_scope():
            self.query, self.key, self.value, self.output = (
                Linear(*pair, nobias, initialW, initial_bias) for pair in sizes
            )

    def forward(
        self,
        query: Operand,
        key: Operand | None = None,
        value: Operand | None = None,
        mask: Operand | None = None,
        causal: bool = False,
        *,
        cache: KeyValueCache | None = None,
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
            cache: Receives these keys and values. The queries then attend to all that it holds,
                and the ``S`` of ``mask`` and ``causal`` counts all those. To attend again to an
                encoder's states, pass none of their steps: ``states[:, :0]``.
        """
        if cache is not None and not isinstance(cache, KeyValueCache):
            raise TypeError(
                f"{type(self).__name__}: cache must be an L.KeyValueCache(), got "
                f"{type(cache).__name__}."
            )
        key = query if key is None else key
        value = key if value is None else value
        if mask is not None and variable(type(self).__name__, "mask", mask).ndim == 3:
            mask = mask[:, None]
        if query is key is value and self.query.in_size == self.key.in_size == self.value.in_size:
            inputs = [self._checked_input("query", query)] * 3
        else:
            inputs = list(map(self._checked_input, ("query", "key", "value"), (query, key, value)))
        hides = mask is not None or causal
        may_leak = hides and config.enable_backprop and not are_moderate(*inputs)
        heads = [
            self._heads(_projected(link, x, may_leak))
            for link, x in zip((self.query, self.key, self.value), inputs)
        ]
        if self.rotary_base is not None:
            earlier, base = 0 if cache is None else cache.steps, self.rotary_base
            first_query = earlier + heads[1].shape[2] - heads[0].shape[2]
            heads[0] = Rotary(first_query, base, False, False).apply((heads[0],))[0]
            heads[1] = Rotary(earlier, base, False, False).apply((heads[1],))[0]
        if cache is not None:
            grown = KeyValueCache()  # a call that fails must leave the cache as it was
            vars(grown).update(vars(cache))
            heads[1:] = grown.append(heads[1], heads[2])
        y = scaled_dot_product_attention(
            heads[0], heads[1], heads[2], mask, causal, dropout_ratio=self.dropout_ratio
        )
        if cache is not None:
            vars(cache).update(vars(grown))
        return _projected(self.output, _swapped(y), may_leak)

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
        """(N, steps, heads * size) -> (N, heads, steps, size)."""
        (batch, steps, width), size = x.shape, self.query.out_size // self.n_heads
        return _swapped(Reshape((batch, steps, width // size, size)).apply((x,))[0])


def _swapped(x: Variable) -> Variable:
    """Exchanges the axes of the heads and the steps."""
    return Transpose((0, 2, 1, 3)).apply((x,))[0]


def _projected(link: Linear, x: Variable, may_leak: bool) -> Variable:
    """Applies ``link`` to each step. A NaN in one that gets no gradient must not reach ``W``'s."""
    if not may_leak:
        return link(x, n_batch_axes=2)
    xp = x.xp
    with on_device_of(x._array), np.errstate(invalid="ignore", over="ignore"):
        is_finite = xp.isfinite(x.array).all(axis=tuple(range(2, x.ndim)), keepdims=True)
        y = link(masked(x, is_finite), n_batch_axes=2)
        return y + xp.where(is_finite, 0.0, np.nan).reshape(*x.shape[:2], 1)
