"""Recurrent layers beyond the LSTM and the GRU. Inputs are (N, in_size), states (N, out_size)."""

from collections.abc import Sequence
from typing import Any

from nnkit import functions as F
from nnkit._base.devices import using_device
from nnkit.compat._functions.cells import tree_lstm
from nnkit.compat._functions.noise import zoneout
from nnkit.compat._registry import provides
from nnkit.core import Chain, Variable
from nnkit.functions._arguments import variable
from nnkit.functions._op import Operand
from nnkit.links import Linear
from nnkit.links.recurrent import Stateful


def _or_zeros(state: Any, like: Operand, size: int) -> Any:
    """Returns ``state``, or for None a row of zeros for each row of ``like``."""
    if state is not None:
        return state
    like = variable("forward", "x", like)
    with using_device(like.device):
        return Variable(like.xp.zeros((len(like), size), like.dtype), requires_grad=False)


class _LSTMVariant(Stateful):
    _states = ("c", "h")
    c: Any = None
    h: Any = None

    def __init__(self, in_size: int | None, out_size: int) -> None:
        super().__init__()
        self.state_size = out_size
        with self.init_scope():
            self.upward = Linear(in_size, 4 * out_size)
            self.lateral = Linear(out_size, 4 * out_size, nobias=True)

    def set_state(self, c: Operand, h: Operand) -> None:
        self._set_states(c, h)

    def _gates(self, x: Operand) -> Sequence[Variable]:
        """The inputs of the gates a, i, f and o, which alternate as in ``F.lstm``."""
        gates = self.upward(x) if self.h is None else self.upward(x) + self.lateral(self.h)
        return F.separate(F.reshape(gates, (len(gates), self.state_size, 4)), 2)


@provides("links.StatefulPeepholeLSTM")
class StatefulPeepholeLSTM(_LSTMVariant):
    """An LSTM whose gates also see the cell: i and f the old one, and o the new."""

    def __init__(self, in_size: int | None, out_size: int) -> None:
        super().__init__(in_size, out_size)
        with self.init_scope():
            self.peep_i = Linear(out_size, out_size, nobias=True)
            self.peep_f = Linear(out_size, out_size, nobias=True)
            self.peep_o = Linear(out_size, out_size, nobias=True)

    def forward(self, x: Operand) -> Variable:
        a, i, f, o = self._gates(x)
        c = _or_zeros(self.c, a, self.state_size)
        self.c = F.tanh(a) * F.sigmoid(i + self.peep_i(c)) + F.sigmoid(f + self.peep_f(c)) * c
        self.h = F.sigmoid(o + self.peep_o(self.c)) * F.tanh(self.c)
        return self.h


@provides("links.StatefulZoneoutLSTM")
class StatefulZoneoutLSTM(_LSTMVariant):
    """An LSTM in whose training each unit of c and h keeps its old value, with these ratios."""

    def __init__(
        self, in_size: int | None, out_size: int, c_ratio: float = 0.5, h_ratio: float = 0.5
    ) -> None:
        super().__init__(in_size, out_size)
        self.c_ratio, self.h_ratio = c_ratio, h_ratio

    def forward(self, x: Operand) -> Variable:
        a, i, f, o = self._gates(x)
        c, h = (_or_zeros(state, a, self.state_size) for state in (self.c, self.h))
        new_c = F.tanh(a) * F.sigmoid(i) + F.sigmoid(f) * c
        self.c = zoneout(c, new_c, self.c_ratio)
        self.h = zoneout(h, F.sigmoid(o) * F.tanh(new_c), self.h_ratio)
        return self.h


@provides("links.rnn.mgu.MGUBase", "links.connection.mgu.MGUBase")
class MGUBase(Chain):
    """The minimal gated unit (Zhou et al., 2016): a GRU with one gate for both purposes."""

    def __init__(self, n_inputs: int, n_units: int) -> None:
        super().__init__()
        with self.init_scope():
            self.W_f = Linear(n_inputs + n_units, n_units)
            self.W_h = Linear(n_inputs + n_units, n_units)

    def _step(self, h: Operand, x: Operand) -> Variable:
        f = F.sigmoid(self.W_f(F.concat([h, x])))
        return F.linear_interpolate(f, F.tanh(self.W_h(F.concat([f * h, x]))), h)


@provides("links.StatelessMGU")
class StatelessMGU(MGUBase):
    """Returns the next h."""

    def forward(self, h: Operand, x: Operand) -> Variable:
        return self._step(h, x)


@provides("links.StatefulMGU")
class StatefulMGU(MGUBase, Stateful):
    """Keeps its own ``h``, which starts at zero."""

    _states = ("h",)
    h: Any = None

    def __init__(self, in_size: int, out_size: int) -> None:
        super().__init__(in_size, out_size)

    def set_state(self, h: Operand) -> None:
        self._set_states(h)

    def forward(self, x: Operand) -> Variable:
        self.h = self._step(_or_zeros(self.h, x, self.W_h.out_size), x)
        return self.h


class _TreeLSTM(Chain):
    """Is called with each child's c, then each child's h, and x. None stands for zeros."""

    def __init__(self, in_size: int, out_size: int, gates: int) -> None:
        super().__init__()
        self.in_size, self.state_size = in_size, out_size
        with self.init_scope():
            self.W_x = Linear(in_size, gates * out_size)

    def _read(self, inputs: Sequence[Any], children: int) -> tuple[list[Any], list[Any], Variable]:
        """Returns the children's c and h, and ``W_x(x)``."""
        given = [each for each in inputs if each is not None]
        if not given or len(inputs) != 2 * children + 1:
            raise ValueError(
                f"{type(self).__name__}: needs c and h for each of {children} children and then "
                f"x, not all of them None, got {len(inputs)} arguments."
            )
        states = [_or_zeros(state, given[0], self.state_size) for state in inputs[:-1]]
        x = _or_zeros(inputs[-1], given[0], self.in_size)
        return states[:children], states[children:], self.W_x(x)


@provides("links.ChildSumTreeLSTM")
class ChildSumTreeLSTM(_TreeLSTM):
    """Returns (c, h) of a node with any number of unordered children (Tai et al., 2015)."""

    def __init__(self, in_size: int, out_size: int) -> None:
        super().__init__(in_size, out_size, gates=4)
        with self.init_scope():
            self.W_h_aio = Linear(out_size, 3 * out_size, nobias=True)
            self.W_h_f = Linear(out_size, out_size, nobias=True)

    def forward(self, *cshsx: Any) -> Sequence[Variable]:
        cs, hs, from_x = self._read(cshsx, len(cshsx) // 2)
        aio, f = F.split_axis(from_x, [3 * self.state_size], 1)
        if not hs:
            a, i, o = F.split_axis(aio, 3, 1)
            c = F.sigmoid(i) * F.tanh(a)
            return c, F.sigmoid(o) * F.tanh(c)
        gates = [aio + self.W_h_aio(sum(hs[1:], hs[0])), *(f + self.W_h_f(h) for h in hs)]
        return tree_lstm(*cs, F.concat(gates))


@provides("links.NaryTreeLSTM")
class NaryTreeLSTM(_TreeLSTM):
    """Returns (c, h) of a node with ``n_ary`` children, whose weights are W_h1, W_h2 and so on."""

    def __init__(self, in_size: int, out_size: int, n_ary: int = 2) -> None:
        super().__init__(in_size, out_size, gates=3 + n_ary)
        self.n_ary = n_ary
        for k in range(1, n_ary + 1):
            self.add_link(f"W_h{k}", Linear(out_size, (3 + n_ary) * out_size, nobias=True))

    def forward(self, *cshsx: Any) -> Sequence[Variable]:
        cs, hs, from_x = self._read(cshsx, self.n_ary)
        return tree_lstm(*cs, sum((self[f"W_h{k}"](h) for k, h in enumerate(hs, 1)), from_x))
