"""The ops of layer, RMS and group normalization.

An ordinary pass runs fused kernels. A backward pass that is itself recorded, and any pass over
squares that are out of range, is composed of ops around ``Standardize``.
"""

import math

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, Shape, array_module, widen
from nnkit._base.configuration import config
from nnkit._kernels.formula import normalize
from nnkit._kernels.rescaling import rescaled_eps, rescaling, rescaling_on_host
from nnkit.core.deferral import LEAST_TO_DEFER, Deferred, defer
from nnkit.core.exposure import is_sealed
from nnkit.core.function_node import FunctionNode
from nnkit.core.ownership import Overwriting
from nnkit.core.variable import Variable, wrap
from nnkit.functions._op import Arrays, Gradients, Indexes, Variables
from nnkit.functions._pointwise import widened
from nnkit.functions.array import with_dtype, with_shape
from nnkit.functions.reduction import mean, sum


class Standardize(FunctionNode):
    """x -> (y, inv_std), where ``y`` has a mean square of 1 along ``axis``, and perhaps mean 0.

    As an output, ``inv_std`` stays in the graph, so ``backward`` is right to any order.
    """

    def __init__(self, axis: int, centered: bool, eps: float) -> None:
        self.axis, self.centered, self.eps = axis, centered, eps

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_outputs((0, 1))
        return self.standardized(inputs[0])

    def standardized(self, x: Array) -> Arrays:
        with np.errstate(over="ignore", invalid="ignore"):
            y, var = self.deviations(x)
        factors, eps = rescaling(var, self.eps), self.eps
        if factors is not None:
            (y, var), eps = self.deviations(x * factors), rescaled_eps(eps, factors)
        inv_std = (var + eps) ** -0.5
        return y * inv_std, inv_std if factors is None else inv_std * factors

    def deviations(self, x: Array) -> Arrays:
        """Returns ``x``, less its means if centered, and the mean squares of that."""
        if self.centered:
            x = x - mean(x, self.axis, keepdims=True).array
        return x, mean(x * x, self.axis, keepdims=True).array

    def through_y(self, gy: Variable, y: Variable, inv_std: Variable) -> Variable:
        gx = gy - y * mean(gy * y, self.axis, keepdims=True)
        return (gx - mean(gy, self.axis, keepdims=True) if self.centered else gx) * inv_std

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (y, inv_std), (gy, ginv_std) = self.get_retained_outputs(), grads
        gx = None if gy is None else self.through_y(gy, y, inv_std)
        if ginv_std is not None:
            through_std = y * (ginv_std * inv_std * inv_std * (-1 / y.shape[self.axis]))
            gx = through_std if gx is None else gx + through_std
        return (gx,)


class SampleNormalization(Overwriting):
    """(x, gamma, beta) -> y, with the parameters along ``axis``. Without beta, x is not centered.

    A subclass says which elements share their statistics, and calls its kernels.
    """

    axis: int
    eps: float
    statistics: Arrays = ()  # the mean and the variance, if the fused gradient can use them

    def lines(self, shape: Shape) -> tuple[Shape, int]:
        """Returns a shape for ``x``, and the axis of it along which statistics are taken."""
        raise NotImplementedError

    def fused(self, x: Array, gamma: Array, beta: Array | None) -> Arrays:
        raise NotImplementedError

    def fused_gradients(self, x: Array, gy: Array, gamma: Array, overwrite_gy: bool) -> Arrays:
        raise NotImplementedError

    def parameter_shape(self, ndim: int) -> Shape:
        return (-1,) + (1,) * (ndim - 1 - self.axis)

    def forward(self, inputs: Arrays) -> Arrays:
        self.retain_inputs((0, 1))
        self.centered = len(inputs) == 3
        x, gamma, beta = inputs[0], widen(inputs[1]), widen(inputs[2]) if self.centered else None
        if not x.size:
            return (array_module(x).empty_like(x),)
        y, center, var = self.fused(x, gamma, beta)
        if rescaling_on_host(var, self.eps) is None:
            self.statistics = center, var
        else:
            y = self.composed(widen(x), gamma, beta)
        return (y.astype(x.dtype, copy=False),)

    def composed(self, x: Array, gamma: Array, beta: Array | None) -> Array:
        (shape, axis), along = self.lines(x.shape), self.parameter_shape(x.ndim)
        unit, _ = Standardize(axis, self.centered, self.eps).standardized(x.reshape(shape))
        y = unit.reshape(x.shape) * gamma.reshape(along)
        return y if beta is None else y + beta.reshape(along)

    def backward(self, indexes: Indexes, grads: Variables, overwrite_gy: bool = False) -> Gradients:
        (x, gamma), (gy,) = self.get_retained_inputs(), grads
        if config.enable_backprop or not self.statistics:
            composed = self.composed_gradients(*map(widened, (x, gy, gamma)))
            return [with_dtype(composed[i], self.inputs[i].dtype) for i in indexes]
        fused = self.fused_gradients(x._array, gy._array, widen(gamma._array), overwrite_gy)
        return [wrap(fused[i].astype(self.inputs[i].dtype, copy=False)) for i in indexes]

    def composed_gradients(self, x: Variable, gy: Variable, gamma: Variable) -> Variables:
        shape, axis = self.lines(x.shape)
        standardize = Standardize(axis, self.centered, self.eps)
        unit, inv_std = standardize.apply((with_shape(x, shape),))
        gunit = with_shape(gy * with_shape(gamma, self.parameter_shape(x.ndim)), shape)
        gx = with_shape(standardize.through_y(gunit, unit, inv_std), x.shape)
        others = tuple(a for a in range(x.ndim) if a != self.axis)
        return gx, sum(gy * with_shape(unit, x.shape), others), sum(gy, others)


class AxisNormalization(SampleNormalization):
    """Layer and RMS normalization."""

    def __init__(self, axis: int, eps: float) -> None:
        self.axis, self.eps = axis, eps

    def lines(self, shape: Shape) -> tuple[Shape, int]:
        return shape, self.axis

    def fused(self, x: Array, gamma: Array, beta: Array | None) -> Arrays:
        return _kernels.axis_norm(x, gamma, beta, self.axis, self.eps)

    def fused_gradients(self, x: Array, gy: Array, gamma: Array, overwrite_gy: bool) -> Arrays:
        center, var = self.statistics
        return _kernels.axis_norm_grad(
            x, gy, gamma, center, var, self.axis, self.eps, self.centered, overwrite_gy
        )


class GroupNormalization(SampleNormalization):
    """Group and instance normalization."""

    axis = 1

    def __init__(self, groups: int, eps: float) -> None:
        self.groups, self.eps = groups, eps

    def lines(self, shape: Shape) -> tuple[Shape, int]:
        return (shape[0], self.groups, math.prod(shape[1:]) // self.groups), 2

    def fused(self, x: Array, gamma: Array, beta: Array | None) -> Arrays:
        return _kernels.group_norm(x, gamma, beta, self.groups, self.eps)

    def _defer(self, inputs: list) -> Deferred | None:
        x, gamma, beta = inputs
        if x.size < LEAST_TO_DEFER or not is_sealed(x):
            return None
        found = _kernels.group_norm_factors(x, gamma, beta, self.groups, self.eps)
        if found is None or rescaling_on_host(found[1], self.eps) is not None:
            return None
        self.retain_inputs((0, 1))
        self.centered, self.statistics = True, found[:2]
        return defer(normalize, x, *found[2:])

    def fused_gradients(self, x: Array, gy: Array, gamma: Array, overwrite_gy: bool) -> Arrays:
        center, var = self.statistics
        return _kernels.group_norm_grad(x, gy, gamma, center, var, self.eps, overwrite_gy)
