"""Batch renormalization and decorrelated batch normalization."""

import math
import warnings
from typing import Any

import numpy as np

from nnkit import functions as F
from nnkit._base.arrays import FLOAT64, Array, wide_dtype
from nnkit._base.devices import HOST, device_of, on_device_of
from nnkit._base.numbers import integer
from nnkit.compat._functions._common import need, public
from nnkit.compat._registry import ADDED
from nnkit.core import FunctionNode, Variable, as_array
from nnkit.functions._arguments import alike, floating, like
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._pointwise import widened
from nnkit.functions.array import with_dtype


def _blend(running: Array | None, value: Variable, decay: float, factor: float = 1.0) -> None:
    """Moves a running average, in place, towards ``factor * value``."""
    if running is not None:
        with on_device_of(running):
            running *= decay
            running += (1 - decay) * factor * value.array.reshape(running.shape)


def _bessel(count: int) -> float:
    return count / max(count - 1, 1)


@public
def batch_renormalization(
    x: Operand,
    gamma: Operand,
    beta: Operand,
    rmax: float,
    dmax: float,
    eps: float = 2e-5,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    decay: float = 0.9,
    update_statistics: bool = False,
) -> Variable:
    """Batch normalization, corrected towards the running statistics (Ioffe, 2017).

    Args:
        x: (N, *C, ...).
        gamma: The scale, of shape C.
        beta: The shift, of shape C.
        rmax: The correction scales by a factor from ``1 / rmax`` to ``rmax``.
        dmax: It shifts by at most this.
        eps: Added to the variances.
        running_mean: Of shape C. It must be given.
        running_var: Likewise.
        decay: How much of the running statistics an update keeps.
        update_statistics: Whether to update them in place.
    """
    op = "batch_renormalization"
    if running_mean is None or running_var is None:
        raise TypeError(f"{op}: needs running_mean and running_var. Start from zeros and ones.")
    x, (gamma, beta) = floating(op, "x", x), alike(op, gamma=gamma, beta=beta)
    is_met = x.ndim > gamma.ndim and x.shape[1 : 1 + gamma.ndim] == gamma.shape == beta.shape
    need(op, is_met, "x (N, *C, ...), and gamma and beta of shape C", x=x, gamma=gamma, beta=beta)
    axes = (0, *range(1 + gamma.ndim, x.ndim))
    dtype = wide_dtype(np.result_type(x.dtype, gamma.dtype))
    wide = with_dtype(x, dtype)
    mean = F.mean(wide, axes, keepdims=True)
    centered = wide - mean
    var = F.mean(F.square(centered), axes, keepdims=True)
    std = F.sqrt(var + eps)
    with on_device_of(x.array):  # on arrays, since the correction has no gradient
        target = (running_var.astype(dtype).reshape(mean.shape) + eps) ** 0.5
        r = (std.array / target).clip(1 / rmax, rmax)
        d = ((mean.array - running_mean.reshape(mean.shape)) / target).clip(-dmax, dmax)
    if update_statistics:
        _blend(running_mean, mean, decay)
        _blend(running_var, var, decay, _bessel(x.size // max(gamma.size, 1)))
    gamma, beta = (with_dtype(each, dtype).reshape(mean.shape) for each in (gamma, beta))
    return with_dtype((centered / std * r + d) * gamma + beta, x.dtype)


@public
def fixed_batch_renormalization(
    x: Operand, gamma: Operand, beta: Operand, mean: Operand, var: Operand, eps: float = 2e-5
) -> Variable:
    """An old name of ``fixed_batch_normalization``."""
    message = "fixed_batch_renormalization is deprecated: call fixed_batch_normalization."
    warnings.warn(message, DeprecationWarning, stacklevel=3)  # past the wrapper
    return ADDED["functions.fixed_batch_normalization"](x, gamma, beta, mean, var, eps)


class InverseRoot(FunctionNode):
    """``a ** -0.5`` for each of a stack of positive definite matrices, computed on the host."""

    def forward(self, inputs: Arrays) -> Arrays:
        (a,) = inputs
        values, self.vectors = np.linalg.eigh(HOST.send(a).astype(FLOAT64))
        self.roots = np.sqrt(values)[:, None]
        y = self.vectors / self.roots @ self.vectors.swapaxes(1, 2)
        return (device_of(a).send(y.astype(a.dtype)),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        # The divided differences of a ** -0.5, in a form that allows equal eigenvalues.
        (gy,), p, q = grads, self.roots, self.roots.swapaxes(1, 2)
        vectors, slopes = (
            Variable(gy.device.send(each.astype(gy.dtype)), requires_grad=False)
            for each in (self.vectors, -1 / (p * q * (p + q)))
        )
        turned = F.matmul(vectors, gy, transa=True) @ vectors
        return Final().apply((F.matmul(vectors @ (turned * slopes), vectors, transb=True),))


class Final(FunctionNode):
    """Marks a gradient whose own derivative would lack the terms of the eigenvectors."""

    def forward(self, inputs: Arrays) -> Arrays:
        return inputs

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        raise NotImplementedError("decorrelated_batch_normalization has no second derivative.")


def _grouped(op: str, x: Variable, groups: int) -> Variable:
    """(N, C, ...) -> (groups, C / groups, samples)."""
    groups = integer(op, "groups", groups, minimum=1)
    is_met = x.ndim >= 2 and x.shape[1] % groups == 0
    need(op, is_met, f"x (N, C, ...) with C a multiple of {groups} groups", x=x)
    shape = (groups, x.shape[1] // groups, len(x) * math.prod(x.shape[2:]))
    return F.swapaxes(widened(x), 0, 1).reshape(shape)


def _ungrouped(y: Variable, x: Variable) -> Variable:
    return with_dtype(F.swapaxes(y.reshape(x.shape[1], len(x), *x.shape[2:]), 0, 1), x.dtype)


@public
def decorrelated_batch_normalization(
    x: Operand,
    *,
    groups: int = 16,
    eps: float = 2e-5,
    running_mean: Any = None,
    running_projection: Any = None,
    decay: float = 0.9,
) -> Variable:
    """Whitens each group of channels by the batch's statistics (Huang et al., 2018).

    Args:
        x: (N, C, ...).
        groups: G, which divides C.
        eps: Added to the diagonal of the covariances.
        running_mean: (G, C / G), updated in place.
        running_projection: (G, C / G, C / G), updated in place.
        decay: How much of those an update keeps.
    """
    op = "decorrelated_batch_normalization"
    x = floating(op, "x", x)
    rows = _grouped(op, x, groups)
    _, size, count = rows.shape
    mean = F.mean(rows, 2, keepdims=True)
    centered = rows - mean
    ridge = x.device.send(np.eye(size, dtype=rows.dtype) * eps)
    (projection,) = InverseRoot().apply(
        (F.matmul(centered, centered, transb=True) / count + ridge,)
    )
    _blend(as_array(running_mean), mean, decay)
    _blend(as_array(running_projection), projection, decay, _bessel(count))
    return _ungrouped(projection @ centered, x)


@public
def fixed_decorrelated_batch_normalization(
    x: Operand, mean: Operand, projection: Operand, groups: int = 16
) -> Variable:
    """Whitens (N, C, ...) by a ``mean`` (G, C / G) and a ``projection`` (G, C / G, C / G)."""
    op = "fixed_decorrelated_batch_normalization"
    x = floating(op, "x", x)
    mean, projection = like(op, "mean", mean, "x", x), like(op, "projection", projection, "x", x)
    rows = _grouped(op, x, groups)
    shape = rows.shape[:2]
    is_met = mean.shape == shape and projection.shape == (*shape, shape[1])
    need(
        op,
        is_met,
        f"mean {shape} and projection {(*shape, shape[1])}",
        mean=mean,
        projection=projection,
    )
    return _ungrouped(widened(projection) @ (rows - widened(mean)[..., None]), x)
