"""Recurrent layers that take one time step at each call."""

from typing import Any

from nnkit._base.arrays import Array
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import integer
from nnkit.core import Chain, Link, Variable, as_array, initializers
from nnkit.core.parameter import initializing
from nnkit.core.serializer import AbstractSerializer, Deserializer
from nnkit.core.transfer import Move
from nnkit.functions._arguments import floating, like, matching
from nnkit.functions._op import Operand
from nnkit.functions.activation import sigmoid, tanh
from nnkit.functions.array import copy
from nnkit.functions.linear_algebra import split_batch
from nnkit.functions.recurrent import lstm, with_first_rows
from nnkit.links.linear import Linear

__all__ = ["GRU", "LSTM", "StatefulGRU", "StatelessGRU", "StatelessLSTM"]


class _InQuarters(initializers.Initializer):
    """Fills each quarter of an LSTM's parameter by its own initializer.

    As in Chainer, a quarter of a bias is one gate, but a quarter of the weights is a block of rows.
    """

    def __init__(self, dtype: Any, *choices: Any) -> None:
        super().__init__(dtype)
        self.choices = [initializers.as_initializer(choice) for choice in choices]

    def fill(self, array: Array, k: int) -> None:
        size = len(array) // 4
        with on_device_of(array):
            self.choices[k](array[k::4] if array.ndim == 1 else array[k * size : (k + 1) * size])

    def __call__(self, array: Array) -> None:
        for k in range(4):
            self.fill(array, k)


def _checked_state(link: Any, name: str, state: Operand, x: Variable, longer: bool) -> Variable:
    """Returns a state that suits ``x``. If ``longer``, it may have more rows."""
    op = type(link).__name__
    state = like(op, name, state, "x", x)
    fits = state.shape[1:] == (link.state_size,)
    if not (fits and (len(state) >= len(x) if longer else len(state) == len(x))):
        advice = "Call reset_state() before a new batch of sequences."
        raise ValueError(
            f"{op}: {name} has shape {state.shape}, but x of shape {x.shape} needs "
            f"{'at least ' * longer}{len(x)} rows of {link.state_size} units. "
            f"{advice if isinstance(link, Stateful) else 'Give one row for each sequence.'}"
        )
    return state


def _checked_input(link: Link, x: Operand, W: Variable) -> Variable:
    """Returns ``x`` as a batch with the dtype and device of ``W``."""
    op = type(link).__name__
    x = matching(op, x, W, None)[0]
    split_batch(op, x.shape, 1)
    return x


class Stateful(Chain):
    """A link that carries some Variables from each call to the next."""

    _states: tuple[str, ...]

    def reset_state(self) -> None:
        """Forgets the state, so that the next call starts new sequences."""
        for name in self._states:
            setattr(self, name, None)

    def _set_states(self, *states: Operand) -> None:
        op, device = f"{type(self).__name__}.set_state", self.device
        given = [floating(op, name, state) for name, state in zip(self._states, states)]
        for name, state in zip(self._states, given):
            setattr(self, name, state if state.device == device else copy(state, device))

    def _serialize_memory(self, serializer: AbstractSerializer) -> None:
        for name in self._states:
            if not isinstance(serializer, Deserializer):
                serializer(name, as_array(getattr(self, name)))
            elif name in serializer:
                array = self.device.send(serializer(name, None))
                setattr(self, name, None if array is None else Variable(array))

    def _plan_move(self, move: Move) -> None:
        super()._plan_move(move)
        for name in self._states:
            if name in self.__dict__:
                move.entry(self.__dict__, name)


class _LSTMBase(Chain):
    def __init__(
        self,
        in_size: int | None,
        out_size: int | None = None,
        lateral_init: Any = None,
        upward_init: Any = None,
        bias_init: Any = None,
        forget_bias_init: Any = None,
    ) -> None:
        super().__init__()
        if out_size is None:
            in_size, out_size = None, in_size
        self.state_size = size = integer(type(self).__name__, "out_size", out_size, minimum=0)
        self.lateral_init, self.upward_init = lateral_init, upward_init
        self.bias_init = 0 if bias_init is None else bias_init
        self.forget_bias_init = 1 if forget_bias_init is None else forget_bias_init
        with self.init_scope():
            self.upward = Linear(in_size, 4 * size, initialW=0)
            self.lateral = Linear(size, 4 * size, nobias=True, initialW=0)
        if in_size is not None:
            self._draw_parameters()

    def _set_initializers(self) -> tuple[_InQuarters, _InQuarters, _InQuarters]:
        """The parameters keep these, for ``copy("init")``."""
        lateral, upward, bias = self.lateral.W, self.upward.W, self.upward.b
        assert bias is not None
        dtype, usual = lateral.dtype, self.bias_init
        lateral.initializer = _InQuarters(dtype, *[self.lateral_init] * 4)
        upward.initializer = _InQuarters(dtype, *[self.upward_init] * 4)
        bias.initializer = _InQuarters(dtype, usual, usual, self.forget_bias_init, usual)
        return lateral.initializer, upward.initializer, bias.initializer

    def _draw_parameters(self) -> None:
        """Values that were loaded or set before the first input stay. The others are still 0."""
        lateral_init, upward_init, bias_init = self._set_initializers()
        assert self.upward.b is not None
        lateral, bias = self.lateral.W.array, self.upward.b.array
        with on_device_of(lateral):
            before = lateral.copy(), bias.copy()
            for k in range(4):
                lateral_init.fill(lateral, k)
                upward_init.fill(self.upward.W.array, k)
            bias_init(bias)
            for array, given in zip((lateral, bias), before):
                self.xp.copyto(array, given, where=given != 0)

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the weights. As in Chainer, the state c and h is not saved."""
        was_lazy = not self.upward.W.is_initialized
        super().serialize(serializer)
        if was_lazy and isinstance(serializer, Deserializer) and self.upward.W.is_initialized:
            self._set_initializers()

    def _step(self, c: Any, h: Any, x: Operand) -> tuple[Variable, Variable]:
        x = _checked_input(self, x, self.lateral.W)
        if h is not None:
            h = _checked_state(self, "h", h, x, longer=True)
        if c is not None:
            c = _checked_state(self, "c", c, x, longer=True)
        else:
            with on_device_of(x._array):
                c = x.xp.zeros((len(x if h is None else h), self.state_size), x.dtype)
        with initializing.held:  # W has an array before all is drawn
            if not self.upward.W.is_initialized:
                self.upward.W.initialize((4 * self.state_size, split_batch("LSTM", x.shape, 1)[1]))
                self._draw_parameters()
        gates = self.upward(x)
        if h is not None:
            gates = gates + self.lateral(h if len(h) == len(x) else h[: len(x)])
        return lstm(c, gates)


class StatelessLSTM(_LSTMBase):
    """One step of ``F.lstm`` on ``upward(x) + lateral(h)``. The caller keeps c and h.

    Args:
        in_size: The number of input features, or None to take it from the first input.
            ``StatelessLSTM(10)`` is short for ``StatelessLSTM(None, 10)``.
        out_size: The number of units.
        lateral_init: An initializer, number or array for each block of out_size rows of the
            weights on h. The default is ``LeCunNormal``.
        upward_init: The same for the weights on x.
        bias_init: The same for the biases of the gates a, i and o. The default is 0.
        forget_bias_init: The same for the forget gate. The default is 1.

    Attributes:
        upward: A ``Linear`` from x to the 4 * out_size gates.
        lateral: A ``Linear`` without a bias, from h to the gates.

    >>> c, h = L.StatelessLSTM(3, 5)(None, None, np.ones((2, 3), np.float32))
    >>> c.shape, h.shape
    ((2, 5), (2, 5))
    """

    def forward(
        self, c: Operand | None, h: Operand | None, x: Operand
    ) -> tuple[Variable, Variable]:
        """Returns the next c and h, (N, out_size), for x, (N, in_size). None stands for zeros."""
        return self._step(c, h, x)


class LSTM(_LSTMBase, Stateful):
    """A ``StatelessLSTM`` that keeps its own state. It takes the same arguments.

    The batch may shrink from call to call, as sequences end: sort them from long to short. For
    whole sequences ``NStepLSTM`` is faster.

    Attributes:
        c: The cell state, (N, out_size), or None before the first step.
        h: The last output of each sequence, likewise.

    >>> layer = L.LSTM(3, 5)
    >>> [layer(np.ones((batch, 3), np.float32)).shape for batch in (4, 2)], layer.h.shape
    ([(4, 5), (2, 5)], (4, 5))
    """

    _states = ("c", "h")
    c: Variable | None = None
    h: Variable | None = None

    def set_state(self, c: Operand, h: Operand) -> None:
        """Sets the state, and brings it to the link's device."""
        self._set_states(c, h)

    def forward(self, x: Operand) -> Variable:
        """(N, in_size) -> (N, out_size): takes one step."""
        c, y = self._step(self.c, self.h, x)
        self.c, self.h = c, y if self.h is None else with_first_rows(self.h, y)
        return y


class _GRUBase(Chain):
    def __init__(
        self,
        in_size: int | None,
        out_size: int,
        init: Any = None,
        inner_init: Any = None,
        bias_init: Any = None,
    ) -> None:
        super().__init__()
        self.state_size = size = integer(type(self).__name__, "out_size", out_size, minimum=0)
        with self.init_scope():
            self.W_r = Linear(in_size, size, False, init, bias_init)
            self.U_r = Linear(size, size, False, inner_init, bias_init)
            self.W_z = Linear(in_size, size, False, init, bias_init)
            self.U_z = Linear(size, size, False, inner_init, bias_init)
            self.W = Linear(in_size, size, False, init, bias_init)
            self.U = Linear(size, size, False, inner_init, bias_init)

    def _step(self, h: Operand | None, x: Operand) -> Variable:
        x = _checked_input(self, x, self.U.W)
        if h is None:
            return sigmoid(self.W_z(x)) * tanh(self.W(x))
        h = _checked_state(self, "h", h, x, longer=False)
        r, z = sigmoid(self.W_r(x) + self.U_r(h)), sigmoid(self.W_z(x) + self.U_z(h))
        return (1 - z) * h + z * tanh(self.W(x) + self.U(r * h))


class StatelessGRU(_GRUBase):
    """One step of a gated recurrent unit, made of six ``Linear`` links. The caller keeps h::

        r = sigmoid(W_r(x) + U_r(h))
        z = sigmoid(W_z(x) + U_z(h))
        h = (1 - z) * h + z * tanh(W(x) + U(r * h))

    ``NStepGRU`` has another form: it applies r after U, and its z is this one's ``1 - z``.

    Args:
        in_size: The number of input features, or None to take it from the first input.
        out_size: The number of units.
        init: An initializer, number or array for the weights on x. The default is ``LeCunNormal``.
        inner_init: The same for the weights on h.
        bias_init: The same for the biases. The default is 0.
    """

    def forward(self, h: Operand | None, x: Operand) -> Variable:
        """Returns the next h, (N, out_size), for x, (N, in_size).

        If h is None, all terms with h are left out, along with their biases.
        """
        return self._step(h, x)


class StatefulGRU(_GRUBase, Stateful):
    """A ``StatelessGRU`` that keeps its own state. It takes the same arguments.

    Attributes:
        h: The last output, (N, out_size), or None before the first step.

    >>> L.StatefulGRU(3, 5)(np.ones((2, 3), np.float32)).shape
    (2, 5)
    """

    _states = ("h",)
    h: Variable | None = None

    def set_state(self, h: Operand) -> None:
        """Sets the state, and brings it to the link's device."""
        self._set_states(h)

    def forward(self, x: Operand) -> Variable:
        """(N, in_size) -> (N, out_size): takes one step."""
        self.h = h = self._step(self.h, x)
        return h


class GRU(StatefulGRU):
    """Another name for ``StatefulGRU``."""
