"""The blocks that transformers are made of."""

from collections.abc import Callable
from typing import Any

import nnkit.functions as F
import nnkit.links as L
from nnkit.core import Chain, Link, Variable
from nnkit.models._layers import ACTIVATIONS, InitialWeights, Scale, dense


def attention(width: int, heads: int, dropout: float, **options: Any) -> L.MultiHeadAttention:
    return L.MultiHeadAttention(
        width, heads, dropout_ratio=dropout, initialW=InitialWeights(), **options
    )


def embedding(count: int, width: int) -> L.EmbedID:
    return L.EmbedID(count, width, InitialWeights())


def dropout(x: Variable, ratio: float) -> Variable:
    return F.dropout(x, ratio) if ratio else x


class MLP(Chain):
    """Widens each step's vector, and narrows it again."""

    def __init__(self, width: int, hidden: int, activation: str) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[activation]
        with self.init_scope():
            self.up, self.down = dense(width, hidden), dense(hidden, width)

    def forward(self, x: Variable) -> Variable:
        return self.down(self.activation(self.up(x)))


class GatedMLP(Chain):
    """An MLP in which one layer's activation gates another layer (Shazeer, 2020)."""

    def __init__(self, width: int, hidden: int, activation: str, bias: bool) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[activation]
        with self.init_scope():
            self.gate, self.up = dense(width, hidden, bias), dense(width, hidden, bias)
            self.down = dense(hidden, width, bias)

    def forward(self, x: Variable) -> Variable:
        return self.down(self.activation(self.gate(x)) * self.up(x))


class Block(Chain):
    """Attention and an MLP. Each reads the normalized stream, and adds its result to the stream.

    ``scaled`` is the width, if each result has a learned factor per feature. In training,
    ``dropout`` drops features of the results, and ``skip`` the results of whole samples.
    """

    def __init__(
        self,
        attention: L.MultiHeadAttention,
        mlp: Link,
        norm: Callable[[], Link],
        dropout: float = 0.0,
        skip: float = 0.0,
        scaled: int | None = None,
    ) -> None:
        super().__init__()
        self.dropout, self.skip = dropout, skip
        with self.init_scope():
            self.norm1, self.attention, self.norm2, self.mlp = norm(), attention, norm(), mlp
            self.scale1, self.scale2 = (Scale(scaled) if scaled else None for _ in range(2))

    def forward(self, x: Variable, **how: Any) -> Variable:
        """(N, T, width) -> (N, T, width). ``how`` goes to the attention."""
        x = x + self._finished(self.attention(self.norm1(x), **how), self.scale1)
        return x + self._finished(self.mlp(self.norm2(x)), self.scale2)

    def _finished(self, h: Variable, scale: Scale | None) -> Variable:
        h = dropout(h, self.dropout)
        h = h if scale is None else scale(h)
        return F.stochastic_depth(h, self.skip) if self.skip else h
