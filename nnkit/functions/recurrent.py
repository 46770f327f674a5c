"""One step of a long short-term memory."""

from typing import Any

from nnkit._base.arrays import Shape, array_module, wide_dtype, widen
from nnkit._base.configuration import config
from nnkit._kernels.reference.recurrent import logistic
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import alike
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand
from nnkit.functions.activation import sigmoid, tanh
from nnkit.functions.array import with_dtype, with_shape
from nnkit.functions.joining import concat, stack

__all__ = ["lstm"]


def with_first_rows(state: Variable, rows: Variable) -> Variable:
    """Replaces the first rows of ``state``. The others belong to sequences that have ended."""
    return rows if len(rows) == len(state) else concat((rows, state[len(rows) :]), axis=0)


def _by_gate(shape: Shape) -> Shape:
    return shape[0], shape[1] // 4, 4, *shape[2:]


def _step(c_prev: Any, x: Any, sigmoid: Any, tanh: Any) -> tuple[Any, ...]:
    """Returns the gates a, i, f and o, the new c, and its tanh, as arrays or as Variables."""
    x = x.reshape(_by_gate(x.shape))
    a, i, f, o = tanh(x[:, :, 0]), sigmoid(x[:, :, 1]), sigmoid(x[:, :, 2]), sigmoid(x[:, :, 3])
    c = f * c_prev + i * a
    return a, i, f, o, c, tanh(c)


def _step_back(c_prev: Any, step: tuple[Any, ...], gc: Any, gh: Any) -> tuple[Any, list[Any]]:
    """Returns the gradients of ``c_prev`` and of each gate's input, likewise."""
    a, i, f, o, _, t = step
    gc = gc + gh * o * (1 - t * t)
    gi, gf = gc * a * i * (1 - i), gc * c_prev * f * (1 - f)
    return gc * f, [gc * i * (1 - a * a), gi, gf, gh * t * o * (1 - o)]


class LSTM(FunctionNode):
    """``(c_prev, x) -> (c, h)``, for inputs with the same batch size."""

    def forward(self, inputs: Arrays) -> Arrays:
        c_prev, x = inputs
        self.retain_inputs((0, 1))
        self.step = _step(widen(c_prev), widen(x), logistic, array_module(x).tanh)
        *_, o, c, t = self.step
        return c.astype(x.dtype, copy=False), (o * t).astype(x.dtype, copy=False)

    def backward(self, indexes: Indexes, grads: Any) -> Gradients:
        c_prev, x = self.get_retained_inputs()
        wide = wide_dtype(x.dtype)
        c_prev = with_dtype(c_prev, wide)
        if config.enable_backprop:
            gc, gh = (0 if g is None else with_dtype(g, wide) for g in grads)
            step = _step(c_prev, with_dtype(x, wide), sigmoid, tanh)
            gc_prev, g_gates = _step_back(c_prev, step, gc, gh)
            gx = stack(g_gates, axis=2)
        else:
            gc, gh = (0 if g is None else widen(g.array) for g in grads)
            gc_prev, g_gates = _step_back(c_prev.array, self.step, gc, gh)
            gc_prev, gx = wrap(gc_prev), wrap(x.xp.stack(g_gates, axis=2))
        return with_dtype(gc_prev, x.dtype), with_dtype(with_shape(gx, x.shape), x.dtype)


def lstm(c_prev: Operand, x: Operand) -> tuple[Variable, Variable]:
    """Returns the next cell state and the output of a long short-term memory.

    ``c = tanh(a) * sigmoid(i) + c_prev * sigmoid(f)`` and ``h = tanh(c) * sigmoid(o)``.

    Args:
        c_prev: (N, H, ...).
        x: (M, 4 * H, ...), with a, i, f and o side by side for each unit: ``x[:, 2::4]`` is f.
            M may be less than N, once the last sequences of the batch have ended.

    Returns:
        c, (N, H, ...), whose rows past M are those of ``c_prev``, and h, (M, H, ...).

    >>> c, h = F.lstm(np.zeros((3, 5)), np.ones((2, 20)))
    >>> c.shape, h.shape
    ((3, 5), (2, 5))
    """
    x, c_prev = alike("lstm", x=x, c_prev=c_prev)
    shape = c_prev.shape
    if len(shape) < 2 or x.shape[1:] != (4 * shape[1], *shape[2:]) or len(x) > shape[0]:
        raise ValueError(
            f"lstm: c_prev has shape {shape} and x has shape {x.shape}, but they need to be "
            f"(N, H, ...) and (M, 4 * H, ...) with M <= N. Give the layer that makes x four "
            f"outputs for each unit, and sort the sequences from long to short."
        )
    c, h = LSTM().apply((c_prev if len(x) == shape[0] else c_prev[: len(x)], x))
    return with_first_rows(c_prev, c), h
