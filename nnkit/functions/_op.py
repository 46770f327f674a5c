"""What every op is written with: its types and base classes.

A public function checks its arguments and applies an op. The op trusts them, so the ops that
make up a backward pass pay for no checks. Those are in ``_arguments``, ``_shapes``, ``_images`` and
``nnkit._base.numbers``.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from nnkit._base.arrays import Array
from nnkit._base.configuration import config
from nnkit.core.deferral import LEAST_TO_DEFER, Deferred, compute_now, defer, defer_gradient, forced
from nnkit.core.function_node import FunctionNode
from nnkit.core.summing import SparseGradient
from nnkit.core.variable import Variable, wrap

Operand: TypeAlias = Variable | Array
Axes: TypeAlias = int | Sequence[int] | None
Arrays: TypeAlias = tuple[Array, ...]
Indexes: TypeAlias = tuple[int, ...]  # the inputs whose gradients are wanted
Variables: TypeAlias = tuple[Variable, ...]
Gradients: TypeAlias = Sequence[Variable | SparseGradient | None]


class AlongAxis(FunctionNode):
    """An op that works along one axis."""

    def __init__(self, axis: int) -> None:
        self.axis = axis


class PerElement(FunctionNode):
    """An op that gives ``formula(xp, *inputs, *scalars)``, and so can be fused with others."""

    formula: Any
    scalars: Any = ()
    _takes_deferred = _broadcasts = True

    def retain(self, inputs: Sequence[Any]) -> None:
        """Retains what ``backward`` needs."""

    def call_on(self, inputs: Sequence[Any]) -> tuple:
        """Returns a formula and its operands, as ``defer`` takes them."""
        return self.formula, *inputs, *self.scalars

    def _defer(self, inputs: list) -> Deferred | Array | None:
        call = self.call_on(inputs)
        y: Any = defer(*call)
        if y is not None or (y := compute_now(*call)) is not None:
            self.retain(inputs)
        return y


class Product(FunctionNode):
    """An op that is linear in each of its first two inputs, so each gradient needs the other.

    It retains an input only if the other needs a gradient.
    """

    def _record(
        self, inputs: Sequence[Any], arrays: Sequence[Array], outputs: Sequence[Variable]
    ) -> None:
        targets = self._targets
        self._input_indexes = (1,) if 1 not in targets else (0,) if 0 not in targets else (0, 1)
        FunctionNode._record(self, inputs, arrays, outputs)

    def factors(self) -> tuple[Variable, Variable]:
        """Returns the first two inputs. One that no gradient needs is only a stand-in."""
        retained = self.get_retained_inputs()
        return retained[0], retained[-1]

    def factor_arrays(self) -> tuple[Array, Array]:
        """``factors``, as arrays."""
        retained = self._retained_inputs
        return forced(retained[0][1]), forced(retained[-1][1])


def gradient_by(op: FunctionNode, first: Variable, second: Variable | None = None) -> Variable:
    """Applies an op of one or two inputs and one output, for use in ``backward``.

    The backward pass has chosen the device and checks the results, so unless the pass is itself
    recorded, ``forward`` is all that need run. It must return an array, not a NumPy scalar.
    """
    if config.enable_backprop:
        return op.apply((first,) if second is None else (first, second))[0]
    if isinstance(op, PerElement):
        forms = (first._form,) if second is None else (first._form, second._form)
        is_large = forms[0].size >= LEAST_TO_DEFER or forms[-1].size >= LEAST_TO_DEFER
        if is_large and (y := defer_gradient(op.formula, *forms, *op.scalars)) is not None:
            return wrap(y)
    arrays = (first._array,) if second is None else (first._array, second._array)
    return wrap(op.forward(arrays)[0])
