"""One direction of one recurrent layer, over whole sequences, as a single op."""

from typing import Any

from nnkit import _kernels
from nnkit._base.configuration import config
from nnkit._kernels.reference.recurrent import CELLS, Steps
from nnkit.core.backprop import grad
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable, wrap
from nnkit.functions._op import Arrays, Gradients, Indexes, Variables
from nnkit.functions.activation import relu, sigmoid, tanh
from nnkit.functions.array import Reshape
from nnkit.functions.joining import concat, split_axis
from nnkit.functions.linear_algebra import linear
from nnkit.functions.recurrent import with_first_rows


class Recurrence(FunctionNode):
    """``(x, state, W_in, b_in, W, b) -> (y, last state)``, in float32 or float64.

    ``x`` has a row for each step of each sequence. ``_kernels/reference/recurrent.py`` describes
    ``cell``, ``steps`` and the rows.
    """

    def __init__(self, cell: str, steps: Steps) -> None:
        self.cell, self.steps = cell, steps

    def forward(self, inputs: Arrays) -> Arrays:
        x, state, W_in, b_in, W, b = inputs
        self.retain_inputs(range(len(inputs)))
        projected = _kernels.matmul(x, W_in.T, b_in)
        y, last, self.saved = _kernels.recur(projected, W, b, state, self.cell, self.steps)
        return y, last

    def backward(self, indexes: Indexes, grads: Any) -> Gradients:
        inputs = self.get_retained_inputs()
        if config.enable_backprop:
            return self._recorded_backward(inputs, indexes, grads)
        x, state, W_in, _, W, _ = (variable._array for variable in inputs)
        gy, g_last = (None if g is None else g._array for g in grads)
        if g_last is None:
            g_last = inputs[1].xp.zeros(state.shape, state.dtype)
        g_projected, g_recurrent, g_state = _kernels.recur_grad(
            self.saved, W, gy, g_last, self.cell, self.steps
        )
        gradients = {1: g_state}
        if 0 in indexes:
            gradients[0] = _kernels.matmul(g_projected, W_in, None)
        if 2 in indexes:
            gradients[2] = _kernels.matmul(g_projected.T, x, None)
        if 4 in indexes:
            previous_h = self.saved[:, : W.shape[1]]
            gradients[4] = _kernels.matmul(g_recurrent.T, previous_h, None)
        if 3 in indexes or 5 in indexes:
            gradients[3] = gradients[5] = _kernels.channel_sum(g_projected)
            if g_recurrent is not g_projected:
                gradients[5] = _kernels.channel_sum(g_recurrent)
        return [wrap(gradients[i]) for i in indexes]

    def _recorded_backward(self, inputs: Variables, indexes: Indexes, grads: Any) -> Gradients:
        """Differentiates the same layer made of ordinary ops, whose gradients have gradients."""
        # Each input gets a node of its own, or ``grad`` would also follow paths between them.
        inputs = tuple(Reshape(x.shape).apply((x,))[0] for x in inputs)
        used = [(y, g) for y, g in zip(self._composed(*inputs), grads) if g is not None]
        outputs, gys = zip(*used)
        return grad(outputs, [inputs[i] for i in indexes], gys, enable_double_backprop=True)

    def _composed(self, x: Variable, state: Variable, *weights: Variable) -> Variables:
        W_in, b_in, W, b = weights
        in_row_order = sorted(self.steps)
        starts = [start for start, _ in in_row_order[1:]]
        projected = dict(zip(in_row_order, split_axis(linear(x, W_in, b_in), starts, 0)))
        states, ys = split_axis(state, CELLS[self.cell].states, 1), {}
        for step in self.steps:
            active = [part[: step[1]] for part in states]
            new = _next_states(self.cell, projected[step], linear(active[0], W, b), *active)
            states, ys[step] = tuple(map(with_first_rows, states, new)), new[0]
        return concat([ys[step] for step in in_row_order], 0), concat(states, 1)


def _next_states(
    cell: str, projected: Variable, recurrent: Variable, *states: Variable
) -> Variables:
    if cell == "lstm":
        i, f, a, o = split_axis(projected + recurrent, 4, 1)
        c = sigmoid(f) * states[1] + sigmoid(i) * tanh(a)
        return sigmoid(o) * tanh(c), c
    if cell == "gru":
        (r, z, a), (r_h, z_h, a_h) = split_axis(projected, 3, 1), split_axis(recurrent, 3, 1)
        z = sigmoid(z + z_h)
        return ((1 - z) * tanh(a + sigmoid(r + r_h) * a_h) + z * states[0],)
    return ((tanh if cell == "tanh" else relu)(projected + recurrent),)
