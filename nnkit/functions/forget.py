"""Trading computation for memory: a part of the graph is dropped, and made again in backward."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from nnkit.configuration import LocalConfig, config, using_config
from nnkit.core.backprop import grad
from nnkit.core.function_node import FunctionNode
from nnkit.core.graph import VariableNode
from nnkit.core.parameter import Parameter
from nnkit.core.variable import Variable, wrap
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables, variable
from nnkit.functions.array import Identity
from nnkit.reporter import Discarding

__all__ = ["forget"]


class Forget(FunctionNode):
    """Stands for a call of ``func``. Its inputs are the arguments, then the leaves that it read."""

    def __init__(self, func: Callable[..., Any]) -> None:
        self.func = func
        self.random_state = np.random.get_state(legacy=False)
        self.settings = {name: getattr(config, name) for name in LocalConfig.__annotations__}
        self.settings |= vars(config)

    def record(self, xs: Variables) -> Variables:
        """Calls ``func``, and keeps of its graph only which leaves that leads to."""
        self.n_arguments, draws = len(xs), Parameter._draws
        arguments = [wrap(x.array, None, x.requires_grad) for x in xs]
        ys = _call(self.func, arguments)
        if Parameter._draws != draws:
            # A link drew its weights. It will not again, so the numbers after those would shift.
            self.random_state = np.random.get_state(legacy=False)
            with using_config("in_recomputing", True):
                ys = _call(self.func, arguments)
        leaves = [node.get_variable_or_none() for node in _leaves(ys, arguments)]
        self.parameters = {x.node for x in leaves if isinstance(x, Parameter)}
        self.results = tuple(y.array for y in ys)
        return self.apply((*xs, *(leaf for leaf in leaves if leaf is not None)))

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(range(len(inputs)))
        results, self.results = self.results, ()
        return results

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        inputs, is_recorded = list(self.get_retained_inputs()), config.enable_backprop
        count = self.n_arguments
        with _shielded(inputs[:count]) as arguments, self.as_at_first_call():
            inputs[:count] = arguments
            with using_config("in_recomputing", True), Discarding():
                ys = _call(self.func, arguments)
            if self.parameters.difference(_leaves(ys, arguments)):
                raise RuntimeError(
                    "forget: func did not use the same parameters when it was called again. A "
                    "lambda made in a loop sees only the loop's last link: pass the link itself, "
                    "or use functools.partial."
                )
            used = [i for i, gy in enumerate(grads) if gy is not None]
            return grad(
                [ys[i] for i in used],
                [inputs[i] for i in indexes],
                [grads[i] for i in used],
                enable_double_backprop=is_recorded,
            )

    @contextmanager
    def as_at_first_call(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(np.random.set_state, np.random.get_state(legacy=False))
            np.random.set_state(self.random_state)
            for name, value in self.settings.items():
                stack.enter_context(using_config(name, value))
            yield


@contextmanager
def _shielded(xs: Sequence[Variable]) -> Iterator[list[Variable]]:
    """Gives aliases of ``xs`` at which gradients stop, until the block ends.

    A parameter may have helped to make ``xs`` too, and the outer pass adds that part.
    """
    aliases = [Identity().apply((x,))[0] for x in xs]
    gates = [(op, op._targets) for x in aliases if (op := x.creator_node) is not None]
    for op, _ in gates:
        op._targets = ()
    yield aliases
    for op, targets in gates:
        op._targets = targets


def _call(func: Callable[..., Any], xs: Sequence[Variable]) -> Variables:
    result = func(*xs)
    ys = result if isinstance(result, tuple) else (result,)
    for y in ys:
        if not isinstance(y, Variable):
            raise TypeError(
                f"forget: func must return a Variable or a tuple of them, got {type(y).__name__}."
            )
    return ys


def _leaves(ys: Sequence[Variable], xs: Sequence[Variable]) -> list[VariableNode]:
    """Returns the leaves that a gradient of ``ys`` would reach, other than through ``xs``."""
    leaves, seen = [], {x.node for x in xs}
    unvisited = [y.node for y in ys if y.requires_grad]
    while unvisited:
        node = unvisited.pop()
        if node not in seen:
            seen.add(node)
            if (op := node.creator_node) is None:
                leaves.append(node)
            else:
                unvisited += [op.inputs[i] for i in op._targets]
    return leaves


def forget(func: Callable[..., Any], *xs: Operand) -> Any:
    """Returns ``func(*xs)``, but keeps none of the arrays in between: backward calls it again.

    The second call has the same settings and draws the same numbers from ``numpy.random``, so
    dropout repeats its masks. ``config.in_recomputing`` is true during it, so batch normalization
    does not update its averages twice. Parameters that ``func`` uses get their gradients.

    Args:
        func: A link or function that returns a Variable, or a tuple of them. It must compute the
            same again, so it cannot keep a recurrent state.
        *xs: Its arguments. Pass all earlier results that it needs this way: the graph behind any
            other is walked once more.

    >>> x = nnkit.Variable(np.array(2.0))
    >>> y = F.forget(lambda x: x * x * x, x)
    >>> y.creator.label, nnkit.grad([y], [x])
    ('Forget', [variable(12.)])
    """
    if not callable(func):
        raise TypeError(
            f"forget: func must be a link or function, got {type(func).__name__}. Write "
            f"F.forget(f, x), not F.forget(f(x))."
        )
    inputs = tuple(variable("forget", f"xs[{i}]", x) for i, x in enumerate(xs))
    ys = Forget(func).record(inputs) if config.enable_backprop else _call(func, inputs)
    return ys[0] if len(ys) == 1 else ys
