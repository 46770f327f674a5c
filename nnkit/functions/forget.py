"""Trading computation for memory: a part of the graph is dropped, and made again in backward."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from nnkit._base.arrays import Array
from nnkit._base.configuration import LocalConfig, config, using_config
from nnkit._base.devices import HOST, copy_of, on_device_of
from nnkit.core.backprop import grad
from nnkit.core.function_node import FunctionNode
from nnkit.core.graph import VariableNode
from nnkit.core.parameter import Parameter
from nnkit.core.reporter import Discarding
from nnkit.core.variable import Variable, wrap
from nnkit.functions._arguments import variable
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions.array import Identity

__all__ = ["forget"]


class Forget(FunctionNode):
    """Stands for a call of ``func``. Its inputs are the arguments, then the leaves that it read."""

    _runs_user_code = True

    def __init__(self, func: Callable[..., Any]) -> None:
        self.func = func
        self.random_state = np.random.get_state(legacy=False)
        self.settings = {name: getattr(config, name) for name in LocalConfig.__annotations__}
        self.settings |= vars(config)

    def record(self, xs: Variables) -> Variables:
        """Calls ``func``, and keeps of its graph only which leaves that leads to."""
        self.n_arguments, draws = len(xs), Parameter._draws
        arguments = [wrap(x.array, None, x.requires_grad) for x in xs]
        for x, argument in zip(xs, arguments):
            if x.node.lender is None:  # an op's result, which nobody refills, need not be copied
                argument.node.lender = None
        ys = _call(self.func, arguments)
        if Parameter._draws != draws:
            # A link drew its weights. It will not again, so the numbers after those would shift.
            self.random_state = np.random.get_state(legacy=False)
            with using_config("in_recomputing", True):
                ys = _call(self.func, arguments)
        leaves = [node.get_variable_or_none() for node in _leaves(ys, arguments)]
        self.parameters = [x for x in leaves if isinstance(x, Parameter)]
        self.results = tuple(y.array for y in ys)
        self.samples = [copy_of(_sample(y)) for y in self.results]
        return self.apply((*xs, *(leaf for leaf in leaves if leaf is not None)))

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(range(len(inputs)))
        results, self.results = self.results, ()
        return results

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        inputs, is_recorded = list(self.get_retained_inputs()), config.enable_backprop
        count = self.n_arguments
        with (
            _shielded(inputs[:count]) as arguments,
            _as_retained(inputs[count:]),
            self.as_at_first_call(),
        ):
            inputs[:count] = arguments
            with using_config("in_recomputing", True), Discarding():
                ys = _call(self.func, arguments)
            trained = {x.node for x in self.parameters if x.requires_grad}  # not frozen since
            if trained.difference(_leaves(ys, arguments)):
                raise RuntimeError(
                    "forget: func did not use the same parameters when it was called again. A "
                    "lambda made in a loop sees only the loop's last link: pass the link itself, "
                    "or use functools.partial."
                )
            if len(ys) != len(self.samples) or not all(map(_agrees, ys, self.samples)):
                raise RuntimeError(
                    "forget: func gave another result when it was called again, so its gradient "
                    "would be wrong. Pass a recurrent state, and any array that changes before "
                    "backward, as an argument."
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


@contextmanager
def _as_retained(retained: Sequence[Variable]) -> Iterator[None]:
    """Gives the leaves that have changed since the first call their old values, for the block."""
    with ExitStack() as stack:
        for old in retained:
            leaf = old.node.get_variable_or_none()
            if leaf is not None and leaf._array is not old._array and not _equal(leaf, old):
                stack.callback(setattr, leaf, "_array", leaf._array)
                leaf._array = old._array
        yield


def _equal(a: Variable, b: Variable) -> bool:
    with on_device_of(a._array):
        return a.device == b.device and bool(a.xp.array_equal(a._array, b._array))


def _call(func: Callable[..., Any], xs: Sequence[Variable]) -> Variables:
    result = func(*xs)
    ys = result if isinstance(result, tuple) else (result,)
    for y in ys:
        if not isinstance(y, Variable):
            raise TypeError(
                f"forget: func must return a Variable or a tuple of them, got {type(y).__name__}."
            )
    return ys


def _sample(y: Array) -> Array:
    """A few elements along each axis, by which a result is recognized without being kept."""
    return y[(*[slice(None, None, size // 4 + 1) for size in y.shape], ...)]


def _agrees(y: Variable, sample: Array) -> bool:
    again, first = (HOST.send(x).astype(np.float64) for x in (_sample(y.array), sample))
    rounding = 1e-2 if y.dtype == np.float16 else 1e-4  # of sums taken in another order
    atol = rounding * abs(first[np.isfinite(first)]).max(initial=0)
    return again.shape == first.shape and np.allclose(again, first, 0, atol, equal_nan=True)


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
        func: A link or function that returns a Variable, or a tuple of them. If it does not
            compute the same again, as with a recurrent state of its own, backward raises an error.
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
