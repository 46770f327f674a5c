"""Products in which a zero clears a NaN or an infinity, in every derivative too.

On the CPU they are slow, so a function takes them only when ``are_moderate`` says that it must.
"""

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module, widen
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._op import Arrays, Gradients, Indexes, Variables
from nnkit.functions.array import unbroadcast
from nnkit.functions.linear_algebra import transposed_matrices

_MODERATE = 1e15  # sums of products of such numbers fit float32


def are_moderate(*xs: Variable) -> bool:
    """Tells whether ordinary products of these are sure to be finite.

    On a GPU, looking would cost more than the clearing products do.
    """
    for x in {id(x._array): x._array for x in xs if x._array.size}.values():
        if array_module(x) is not np:
            return False
        if not (widen(x.max()) < _MODERATE) & (widen(x.min()) > -_MODERATE):
            return False
    return True


class ClearingMul(FunctionNode):
    """``a * b`` for arrays of one shape."""

    def forward(self, inputs: Arrays) -> Arrays:
        a, b = inputs
        self.retain_inputs((0, 1))
        with np.errstate(invalid="ignore", over="ignore"):
            return (array_module(a).where((a == 0) | (b == 0), a.dtype.type(0), a * b),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        factors = self.get_retained_inputs()
        return [ClearingMul().apply((grads[0], factors[1 - i]))[0] for i in indexes]


class ClearingMatMul(FunctionNode):
    """``a @ b`` for stacks of matrices that broadcast."""

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        with np.errstate(invalid="ignore", over="ignore"):
            return (self.product(*inputs),)

    def product(self, a: Array, b: Array) -> Array:
        return _kernels.clearing_matmul(a, b)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (a, b), (gy,) = self.get_retained_inputs(), grads
        pairs = (gy, transposed_matrices(b)), (transposed_matrices(a), gy)
        gradients = {i: ClearingMatMul().apply(pairs[i])[0] for i in indexes}
        return [unbroadcast(gradients[i], self.inputs[i].shape) for i in indexes]


class GradientClearingMatMul(ClearingMatMul):
    """An ordinary product, whose gradients are clearing ones."""

    def product(self, a: Array, b: Array) -> Array:
        return a @ b
