"""Stacks of recurrent layers that take whole sequences."""

from collections.abc import Sequence
from typing import Any

from nnkit._base.configuration import config
from nnkit._base.numbers import fraction, integer
from nnkit._kernels.reference.recurrent import CELLS
from nnkit.core import ChainList, Link, Parameter, Variable, initializers
from nnkit.functions._op import Operand
from nnkit.functions.n_step import Layers

__all__ = [
    "NStepBiGRU",
    "NStepBiLSTM",
    "NStepBiRNNReLU",
    "NStepBiRNNTanh",
    "NStepGRU",
    "NStepLSTM",
    "NStepRNNReLU",
    "NStepRNNTanh",
]


class NStep(ChainList):
    """A child for each direction of each layer, with the parameters w0, w1, ... and b0, b1, ..."""

    _cell: str
    direction = 1  # how many there are

    def __init__(
        self,
        n_layers: int,
        in_size: int,
        out_size: int,
        dropout: float,
        *,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        super().__init__()
        op, gates = type(self).__name__, CELLS[self._cell].gates
        self.n_layers = integer(op, "n_layers", n_layers, minimum=1)
        in_size = integer(op, "in_size", in_size, minimum=0)
        self.out_size = out_size = integer(op, "out_size", out_size, minimum=0)
        self.dropout, self.n_weights = fraction(op, "dropout", dropout), 2 * gates
        initialW = initializers.as_initializer(initialW)
        initial_bias = 0 if initial_bias is None else initial_bias
        for k in range(self.n_layers * self.direction):
            features = in_size if k < self.direction else self.direction * out_size
            child = Link()
            for j, width in enumerate([features] * gates + [out_size] * gates):
                child.add_param(f"w{j}", (out_size, width), config.dtype, initialW)
                child.add_param(f"b{j}", out_size, getattr(child, f"w{j}").dtype, initial_bias)
            self.append(child)

    def _table(self, letter: str) -> list[list[Parameter]]:
        return [[getattr(child, f"{letter}{j}") for j in range(self.n_weights)] for child in self]

    @property
    def ws(self) -> list[list[Parameter]]:
        """The weights, as the function of the same name takes them."""
        return self._table("w")

    @property
    def bs(self) -> list[list[Parameter]]:
        """The biases, likewise."""
        return self._table("b")

    def init_hx(self, xs: Sequence[Operand]) -> Variable:
        """Returns a state of zeros for these sequences."""
        weight, shape = self[0].w0, (len(self), len(xs), self.out_size)
        with weight.device.create_context():
            return Variable(weight.xp.zeros(shape, weight.dtype), requires_grad=False)

    def _run(self, states: Sequence[Operand | None], xs: Sequence[Operand]) -> Any:
        op = type(self).__name__
        layers = Layers(
            op, self._cell, self.direction, self.n_layers, self.dropout, self.ws, self.bs
        )
        xs = layers.matrices(xs, "sequence", "length")
        return layers.over_sequences([self.init_hx(xs) if s is None else s for s in states], xs)


class WithTwoStates(NStep):
    def forward(
        self, hx: Operand | None, cx: Operand | None, xs: Sequence[Operand]
    ) -> tuple[Variable, Variable, list[Variable]]:
        """Runs B sequences, in any order and of any lengths.

        Args:
            hx: The first h, (n_layers * directions, B, out_size), or None for zeros.
            cx: The first c, likewise.
            xs: For each sequence, (length, in_size).

        Returns:
            The last h, the last c, and for each sequence (length, directions * out_size).
        """
        return self._run((hx, cx), xs)


class WithOneState(NStep):
    def forward(self, hx: Operand | None, xs: Sequence[Operand]) -> tuple[Variable, list[Variable]]:
        """Runs B sequences, in any order and of any lengths.

        Args:
            hx: The first h, (n_layers * directions, B, out_size), or None for zeros.
            xs: For each sequence, (length, in_size).

        Returns:
            The last h, and for each sequence (length, directions * out_size).
        """
        return self._run((hx,), xs)


class NStepLSTM(WithTwoStates):
    """``F.n_step_lstm`` with its own parameters, on a list of sequences instead of time steps.

    Args:
        n_layers: The number of layers.
        in_size: The number of input features.
        out_size: The number of units in each layer.
        dropout: The ratio for dropout between the layers.
        initialW: An initializer, number or array for each matrix. The default is ``LeCunNormal``.
        initial_bias: The same for each bias. The default is 0.

    >>> xs = [np.ones((length, 3), np.float32) for length in (4, 7)]
    >>> hy, cy, ys = L.NStepLSTM(2, 3, 5, dropout=0.1)(None, None, xs)
    >>> hy.shape, [y.shape for y in ys]
    ((2, 2, 5), [(4, 5), (7, 5)])
    """

    _cell = "lstm"


class NStepBiLSTM(WithTwoStates):
    """``F.n_step_bilstm`` with its own parameters. It is made and called like ``NStepLSTM``."""

    _cell, direction = "lstm", 2


class NStepGRU(WithOneState):
    """``F.n_step_gru`` with its own parameters. It is like ``NStepLSTM``, without c.

    >>> hy, (y,) = L.NStepGRU(1, 3, 5, dropout=0)(None, [np.ones((4, 3), np.float32)])
    >>> hy.shape, y.shape
    ((1, 1, 5), (4, 5))
    """

    _cell = "gru"


class NStepBiGRU(WithOneState):
    """``F.n_step_bigru`` with its own parameters. It is made and called like ``NStepGRU``."""

    _cell, direction = "gru", 2


class NStepRNNTanh(WithOneState):
    """``F.n_step_rnn`` with tanh and its own parameters, made and called like ``NStepGRU``."""

    _cell = "tanh"


class NStepRNNReLU(WithOneState):
    """``F.n_step_rnn`` with ReLU and its own parameters, made and called like ``NStepGRU``."""

    _cell = "relu"


class NStepBiRNNTanh(WithOneState):
    """``F.n_step_birnn`` with tanh and its own parameters, made and called like ``NStepGRU``."""

    _cell, direction = "tanh", 2


class NStepBiRNNReLU(WithOneState):
    """``F.n_step_birnn`` with ReLU and its own parameters, made and called like ``NStepGRU``."""

    _cell, direction = "relu", 2
