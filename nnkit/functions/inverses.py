"""Inverses and determinants, which LAPACK computes on the host."""

from collections.abc import Callable

import numpy as np

from nnkit._base.arrays import FLOAT64, Array
from nnkit._base.devices import HOST, device_of
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating
from nnkit.functions._cofactors import cofactors
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._pointwise import widened
from nnkit.functions.array import with_dtype, with_shape
from nnkit.functions.linear_algebra import matmul

__all__ = ["batch_det", "batch_inv", "det", "inv"]


def _by_lapack(routine: Callable[..., Array], *arrays: Array) -> Array:
    """Runs a routine that needs ``numpy.linalg`` on the host, for arrays on any device."""
    result = routine(*[HOST.send(a).astype(FLOAT64) for a in arrays])
    return device_of(arrays[0]).send(np.asarray(result, arrays[0].dtype))


class Inv(FunctionNode):
    """The inverse of each matrix in a stack. ``op`` begins the error for a singular one."""

    def __init__(self, op: str) -> None:
        self.op = op

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_outputs((0,))
        try:
            return (_by_lapack(np.linalg.inv, inputs[0]),)
        except np.linalg.LinAlgError:
            raise ValueError(
                f"{self.op}: a matrix in a, of shape {inputs[0].shape}, is singular, so it has no "
                f"inverse. Add a small multiple of the identity."
            ) from None

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (y,), (gy,) = self.get_retained_outputs(), grads
        return (-matmul(matmul(y, gy, transa=True), y, transb=True),)


class Det(FunctionNode):
    """The determinant of each matrix in a stack."""

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0,))
        return (_by_lapack(np.linalg.det, inputs[0]),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (cofactors,), (gy,) = Cofactors().apply(self.get_retained_inputs()), grads
        return (with_shape(gy, (*gy.shape, 1, 1)) * cofactors,)


class Cofactors(FunctionNode):
    """(a, *directions) -> the gradient of det at ``a``, differentiated along each direction."""

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs(range(len(inputs)))
        return (_by_lapack(cofactors, *inputs),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        # Derivatives commute, so the gradient is one more direction, or takes the place of one.
        inputs = self.get_retained_inputs()
        kept = [inputs[:i] + inputs[i + 1 :] if i else inputs for i in indexes]
        return [Cofactors().apply(others + grads)[0] for others in kept]


def _of_square(op: str, function: FunctionNode, a: Operand, ndim: int) -> Variable:
    a = floating(op, "a", a)
    if a.ndim != ndim or a.shape[-1] != a.shape[-2]:
        raise ValueError(
            f"{op}: a must have shape {'(N, N)' if ndim == 2 else '(B, N, N)'}, got {a.shape}. "
            f"inv and det take one square matrix; batch_inv and batch_det take a batch."
        )
    return with_dtype(function.apply((widened(a),))[0], a.dtype)


def inv(a: Operand) -> Variable:
    """Returns the inverse of an (N, N) matrix. A singular one raises a ValueError.

    It is computed on the host, whatever the device of ``a``.

    >>> F.inv(np.array([[2.0, 0.0], [0.0, 4.0]])).array.tolist()
    [[0.5, 0.0], [0.0, 0.25]]
    """
    return _of_square("inv", Inv("inv"), a, 2)


def batch_inv(a: Operand) -> Variable:
    """``inv`` for each matrix of a batch: (B, N, N) -> (B, N, N)."""
    return _of_square("batch_inv", Inv("batch_inv"), a, 3)


def det(a: Operand) -> Variable:
    """Returns the determinant of a matrix: (N, N) -> ().

    It is computed on the host, whatever the device of ``a``.

    >>> F.det(np.array([[1.0, 2.0], [3.0, 4.0]])).array.round(6).tolist()
    -2.0
    """
    return _of_square("det", Det(), a, 2)


def batch_det(a: Operand) -> Variable:
    """``det`` for each matrix of a batch: (B, N, N) -> (B,)."""
    return _of_square("batch_det", Det(), a, 3)
