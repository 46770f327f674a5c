"""What cell-by-cell ops share, and the way to compose ops in float32 for a float16 input."""

from typing import Any

from nnkit._arrays import Array, array_module, wide_dtype, widen
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables, floating
from nnkit.functions.array import cast


def widened(x: Variable) -> Variable:
    """Returns a float16 Variable as float32, and any other as it is."""
    dtype = wide_dtype(x.dtype)
    return x if dtype == x.dtype else cast(x, dtype)


class Cellwise(FunctionNode):
    """A function of each cell of one array. Subclasses never see float16."""

    def value(self, xp: Any, x: Array) -> Array:
        raise NotImplementedError

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        """Returns ``gy`` times the slope at ``x``."""
        raise NotImplementedError

    def of(self, op: str, x: Operand) -> Variable:
        """Checks the argument of the public function ``op``, and applies this to it."""
        return self.apply((floating(op, "x", x),))[0]

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_inputs((0,))
        return (self.value(array_module(x), widen(x)).astype(x.dtype, copy=False),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (x,), (gy,) = self.get_retained_inputs(), grads
        return (cast(self.gradient(widened(x), widened(gy)), x.dtype),)


class Masked(FunctionNode):
    def __init__(self, mask: Array) -> None:
        self.mask = mask

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        return (array_module(x).where(self.mask, x, x.dtype.type(0)),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Masked(self.mask).apply(grads)


def masked(x: Variable, mask: Array) -> Variable:
    """Returns ``x`` where ``mask``, which broadcasts to it, is true, and elsewhere zero.

    Unlike a product with the mask, this also clears infinities and NaNs.
    """
    return Masked(mask).apply((x,))[0]
