"""One step of a long short-term memory."""

from functools import cache, partial, wraps
from typing import Any

from nnkit import _kernels
from nnkit._base.arrays import Array, Shape, widen
from nnkit._base.configuration import config
from nnkit._kernels import formula as formulas
from nnkit._kernels.formula import Formula
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import alike
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand
from nnkit.functions._pointwise import widened
from nnkit.functions.activation import sigmoid, tanh
from nnkit.functions.array import with_dtype, with_shape
from nnkit.functions.joining import concat, stack

__all__ = ["lstm"]


def with_first_rows(state: Variable, rows: Variable) -> Variable:
    """Replaces the first rows of ``state``. The others belong to sequences that have ended."""
    return rows if len(rows) == len(state) else concat((rows, state[len(rows) :]), axis=0)


def _by_gate(shape: Shape) -> Shape:
    return shape[0], shape[1] // 4, 4, *shape[2:]


def _gates(x: Any) -> list[Any]:
    """Returns the inputs of a, i, f and o, from an array or a Variable."""
    x = x.reshape(_by_gate(x.shape))
    return [x[:, :, gate] for gate in range(4)]


# These formulas compose ops when ``xp`` is None.


def _activated(xp: Any, c_prev: Any, a: Any, i: Any, f: Any, o: Any) -> tuple[Any, ...]:
    """Returns the gates a, i, f and o, the new c, and its tanh."""
    squash = tanh if xp is None else partial(formulas.tanh, xp)
    gate = sigmoid if xp is None else partial(formulas.sigmoid, xp)
    a, i, f, o = squash(a), gate(i), gate(f), gate(o)
    c = f * c_prev + i * a
    return a, i, f, o, c, squash(c)


def _results(xp: Any, c_prev: Any, a: Any, i: Any, f: Any, o: Any) -> tuple[Any, ...]:
    *_, o, c, t = _activated(xp, c_prev, a, i, f, o)
    return c, o * t


def _output_gradients(
    xp: Any, gc: Any, gh: Any, c_prev: Any, a: Any, i: Any, f: Any, o: Any
) -> tuple[Any, ...]:
    """Returns all that reaches the new c, and the gradient of o's input."""
    *_, o, _, t = _activated(xp, c_prev, a, i, f, o)
    return gc + gh * o * (1 - t * t), gh * t * o * (1 - o)


def _cell_gradients(
    xp: Any, gc: Any, c_prev: Any, a: Any, i: Any, f: Any, o: Any
) -> tuple[Any, ...]:
    """Returns the gradients of ``c_prev`` and of the inputs of a, i and f."""
    a, i, f, *_ = _activated(xp, c_prev, a, i, f, o)
    return gc * f, gc * i * (1 - a * a), gc * a * i * (1 - i), gc * c_prev * f * (1 - f)


@cache
def _one_by_one(formula: Formula, count: int) -> tuple[Formula, ...]:
    def result(k: int) -> Formula:
        return wraps(formula)(lambda *operands: formula(*operands)[k])

    return tuple(map(result, range(count)))


def _in_one_pass(formula: Formula, count: int, first: Array, *others: Array) -> Arrays:
    shapes = (first.shape,) * count
    return _kernels.evaluate_several(first, _one_by_one(formula, count), shapes, *others)


def _recorded_gradients(c_prev: Variable, x: Variable, grads: Any) -> tuple[Variable, Variable]:
    inputs = c_prev, *_gates(x)
    gc, gh = (0 if g is None else widened(g) for g in grads)
    gc, go = _output_gradients(None, gc, gh, *inputs)
    gc_prev, *others = _cell_gradients(None, gc, *inputs)
    return gc_prev, stack([*others, go], axis=2)


def _plain_gradients(c_prev: Variable, x: Variable, grads: Any) -> tuple[Variable, Variable]:
    inputs = c_prev._array, *_gates(x._array)
    gc, gh = (x.xp.zeros_like(inputs[0]) if g is None else widen(g._array) for g in grads)
    gc, go = _in_one_pass(_output_gradients, 2, gc, gh, *inputs)
    gc_prev, *others = _in_one_pass(_cell_gradients, 4, gc, *inputs)
    gx = x.xp.empty(x.shape, go.dtype)
    for place, values in zip(_gates(gx), (*others, go)):
        _kernels.assign(place, values)
    return wrap(gc_prev), wrap(gx)


class LSTM(FunctionNode):
    """``(c_prev, x) -> (c, h)``, for inputs with the same batch size."""

    def forward(self, inputs: Arrays) -> Arrays:
        c_prev, x = inputs
        self.retain_inputs((0, 1))
        return _in_one_pass(_results, 2, c_prev, *_gates(x))

    def backward(self, indexes: Indexes, grads: Any) -> Gradients:
        c_prev, x = self.get_retained_inputs()
        gradients = _recorded_gradients if config.enable_backprop else _plain_gradients
        gc_prev, gx = gradients(widened(c_prev), widened(x), grads)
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
