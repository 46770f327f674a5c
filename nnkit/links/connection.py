"""Embedding and bilinear layers."""

from typing import Any

from nnkit._base.configuration import config
from nnkit._base.numbers import flag, integer
from nnkit.core import Link, Parameter, Variable, initializers
from nnkit.functions._op import Operand
from nnkit.functions.connection import bilinear, embed_id
from nnkit.functions.indexing import ignored_label

__all__ = ["Bilinear", "EmbedID"]


class EmbedID(Link):
    """A learned vector for each word or other id: ``F.embed_id`` with its own weights.

    Args:
        in_size: The number of ids.
        out_size: The length of a vector.
        initialW: An initializer, number or array. The default is ``Normal(1.0)``.
        ignore_label: An id, such as -1 for padding, that gives zeros.

    Attributes:
        W: (in_size, out_size).

    >>> L.EmbedID(1000, 16)(np.array([[4, 7, 7], [0, 1, 2]])).shape
    (2, 3, 16)
    """

    W: Parameter

    def __init__(
        self, in_size: int, out_size: int, initialW: Any = None, ignore_label: int | None = None
    ) -> None:
        super().__init__()
        self.ignore_label = ignored_label("EmbedID", ignore_label)
        shape = (
            integer("EmbedID", "in_size", in_size, minimum=1),
            integer("EmbedID", "out_size", out_size, minimum=0),
        )
        initialW = initializers.Normal(1.0) if initialW is None else initialW
        self.add_param("W", shape, config.dtype, initialW)

    def forward(self, x: Operand) -> Variable:
        """Integers (...) -> (..., out_size)."""
        return embed_id(x, self.W, self.ignore_label)


class Bilinear(Link):
    """A layer that multiplies two inputs: ``F.bilinear`` with its own parameters.

    Args:
        left_size: The number of features of the first input.
        right_size: That of the second.
        out_size: That of the output.
        nobias: Whether to leave out ``V1``, ``V2`` and ``b``.
        initialW: An initializer, number or array. The default is ``LeCunNormal``.
        initial_bias: A tuple of three of those, for ``V1``, ``V2`` and ``b``. The defaults are
            ``LeCunNormal``, ``LeCunNormal`` and 0.

    Attributes:
        W: (left_size, right_size, out_size).
        V1: (left_size, out_size), or None.
        V2: (right_size, out_size), or None.
        b: (out_size,), or None.

    >>> L.Bilinear(2, 3, 5)(np.ones((8, 2), np.float32), np.ones((8, 3), np.float32)).shape
    (8, 5)
    """

    W: Parameter
    V1: Parameter | None
    V2: Parameter | None
    b: Parameter | None

    def __init__(
        self,
        left_size: int,
        right_size: int,
        out_size: int,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: tuple[Any, Any, Any] | None = None,
    ) -> None:
        super().__init__()
        left = integer("Bilinear", "left_size", left_size, minimum=0)
        right = integer("Bilinear", "right_size", right_size, minimum=0)
        out = integer("Bilinear", "out_size", out_size, minimum=0)
        if initial_bias is None:
            initial_bias = None, None, None
        if not isinstance(initial_bias, tuple) or len(initial_bias) != 3:
            raise ValueError(
                f"Bilinear: initial_bias must be a tuple of initializers for (V1, V2, b), got "
                f"{initial_bias!r}."
            )
        self.in_sizes, self.nobias = (left, right), flag("Bilinear", "nobias", nobias)
        self._add("W", (left, right, out), initialW)
        if nobias:
            self.V1 = self.V2 = self.b = None
        else:
            V1, V2, b = initial_bias
            self._add("V1", (left, out), V1)
            self._add("V2", (right, out), V2)
            self._add("b", (out,), 0 if b is None else b)

    def _add(self, name: str, shape: tuple[int, ...], initial: Any) -> None:
        self.add_param(name, shape, config.dtype, initializers.as_initializer(initial))

    def forward(self, e1: Operand, e2: Operand) -> Variable:
        """(N, left_size) and (N, right_size) -> (N, out_size)."""
        return bilinear(e1, e2, self.W, self.V1, self.V2, self.b)
