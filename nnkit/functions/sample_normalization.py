"""Normalizations that treat each sample alone, and so are the same in training and evaluation."""

import math

import numpy as np

from nnkit._base.arrays import Array, array_module
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import integer, real
from nnkit._kernels.rescaling import largest_square, rescaled_eps, rescaling
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating, variable
from nnkit.functions._images import layout_advice
from nnkit.functions._op import Arrays, Axes, Gradients, Indexes, Operand, Variables
from nnkit.functions._pointwise import masked, widened
from nnkit.functions._shapes import axes_of
from nnkit.functions.array import broadcast_to, where, with_dtype, with_shape
from nnkit.functions.exponential import sqrt
from nnkit.functions.normalization import FixedBatchNormalization, checked_eps, per_channel_inputs
from nnkit.functions.reduction import mean, sum

__all__ = [
    "group_normalization",
    "layer_normalization",
    "local_response_normalization",
    "normalize",
]


def _group_means(x: Operand, groups: int) -> Variable:
    """Returns the mean of each sample's groups, shaped to broadcast against ``x``, (N, C, ...)."""
    if groups == 1:
        return mean(x, range(1, x.ndim), keepdims=True)
    # Pixels first and channels second, so that the large sum runs along memory in either order.
    by_channel = mean(x, range(2, x.ndim), keepdims=True)
    grouped = with_shape(by_channel, (x.shape[0], groups, x.shape[1] // groups))
    return with_shape(
        broadcast_to(mean(grouped, 2, keepdims=True), grouped.shape), by_channel.shape
    )


class Standardize(FunctionNode):
    """x -> (y, inv_std), where each group of ``y`` has mean 0 and variance 1.

    As an output, ``inv_std`` stays in the graph, so ``backward`` is right to any order.
    """

    def __init__(self, groups: int, eps: float) -> None:
        self.groups, self.eps = groups, eps

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        self.retain_outputs((0, 1))
        with np.errstate(over="ignore", invalid="ignore"):
            y, var = self.centered(x)
        factors, eps = rescaling(var, self.eps), self.eps
        if factors is not None:
            (y, var), eps = self.centered(x * factors), rescaled_eps(eps, factors)
        inv_std = (var + eps) ** -0.5
        y *= inv_std
        return y, inv_std if factors is None else inv_std * factors

    def centered(self, x: Array) -> Arrays:
        """Returns ``x`` less the means of its groups, and their variances."""
        y = x - _group_means(x, self.groups).array
        return y, _group_means(y * y, self.groups).array

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        (y, inv_std), (gy, ginv_std) = self.get_retained_outputs(), grads
        gx = None
        if gy is not None:
            along_y = _group_means(gy * y, self.groups)
            gx = (gy - _group_means(gy, self.groups) - y * along_y) * inv_std
        if ginv_std is not None:
            share = -inv_std.size / max(y.size, 1)
            through_std = y * (_group_means(ginv_std, self.groups) * inv_std * inv_std * share)
            gx = through_std if gx is None else gx + through_std
        return (gx,)


def check_group_size(op: str, x: Variable, groups: int) -> None:
    if math.prod(x.shape[1:]) == groups:
        raise ValueError(
            f"{op}: each mean would be taken over one value, so the result would be beta, whatever "
            f"x is. Normalize more values together, or leave this layer out."
        )


def _standardized(
    op: str, x: Variable, groups: int, gamma: Variable, beta: Variable, eps: float
) -> Variable:
    check_group_size(op, x, groups)
    y, _ = Standardize(groups, eps).apply((widened(x),))
    xp = array_module(y.array)
    with on_device_of(y.array):
        zeros, ones = xp.zeros(gamma.shape, y.dtype), xp.ones(gamma.shape, y.dtype)
    # With these statistics, batch norm's kernels compute gamma * y + beta in one pass.
    return with_dtype(FixedBatchNormalization(0.0).apply((y, gamma, beta, zeros, ones))[0], x.dtype)


def group_normalization(
    x: Operand, groups: int, gamma: Operand, beta: Operand, eps: float = 1e-5
) -> Variable:
    """Returns ``gamma * (x - mean) / sqrt(var + eps) + beta``, for groups of channels.

    The statistics are taken over one sample's elements in one group.

    Args:
        x: (N, C, ...).
        groups: Into how many equal runs the channels are split. ``C`` gives instance norm.
        gamma: (C,). For float16 ``x``, it may be float32.
        beta: Like ``gamma``.
        eps: Keeps the divisor away from zero.

    >>> F.group_normalization(np.array([[1.0, 3, 9, 5]]), 2, np.ones(4), np.zeros(4), 0).array
    array([[-1.,  1.,  1., -1.]])
    """
    op = "group_normalization"
    x, groups = variable(op, "x", x), integer(op, "groups", groups, minimum=1)
    gamma, beta = per_channel_inputs(op, x, gamma=gamma, beta=beta)
    if x.ndim < 2 or gamma.shape != x.shape[1:2] or 0 in x.shape[1:]:
        raise ValueError(
            f"{op}: gamma has shape {gamma.shape}, which must be that of axis 1 of x, of shape "
            f"{x.shape}, whose samples must not be empty. "
            f"{layout_advice(x.shape, max(x.ndim - 2, 0), gamma.size)}"
        )
    if gamma.size % groups:
        raise ValueError(
            f"{op}: x of shape {x.shape} has {gamma.size} channels, which do not split into "
            f"groups={groups}. Use a divisor of {gamma.size}."
        )
    return _standardized(op, x, groups, gamma, beta, checked_eps(op, eps))


def layer_normalization(x: Operand, gamma: Operand, beta: Operand, eps: float = 1e-5) -> Variable:
    """Returns ``gamma * (x - mean) / sqrt(var + eps) + beta``, along the last axis.

    ``x`` is (N, ..., D), and ``gamma`` and ``beta`` are (D,). For float16 ``x`` they may be
    float32. To normalize whole images, use ``group_normalization`` with one group.

    >>> F.layer_normalization(np.array([[1.0, 5.0]]), np.ones(2), np.zeros(2), eps=0).array
    array([[-1.,  1.]])
    """
    op = "layer_normalization"
    x = variable(op, "x", x)
    gamma, beta = per_channel_inputs(op, x, gamma=gamma, beta=beta)
    if x.ndim < 2 or gamma.shape != x.shape[-1:] or not gamma.size:
        raise ValueError(
            f"{op}: x must have shape (N, ..., D) and gamma (D,), with D at least 1, got "
            f"{x.shape} and {gamma.shape}. Put the batch first and the features last."
        )
    rows = with_shape(x, (math.prod(x.shape[:-1]), gamma.size))
    return with_shape(_standardized(op, rows, 1, gamma, beta, checked_eps(op, eps)), x.shape)


class NeighborSum(FunctionNode):
    """Adds to each channel those up to ``reach`` away. It is its own adjoint."""

    def __init__(self, reach: int) -> None:
        self.reach = reach

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        total = x.copy(order="K")
        for shift in range(1, min(self.reach + 1, x.shape[1])):
            total[:, shift:] += x[:, :-shift]
            total[:, :-shift] += x[:, shift:]
        return (total,)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return NeighborSum(self.reach).apply(grads)


def local_response_normalization(
    x: Operand, n: int = 5, k: float = 2, alpha: float = 1e-4, beta: float = 0.75
) -> Variable:
    """Returns ``x / (k + alpha * sum(x ** 2)) ** beta``, summing over neighboring channels.

    ``x`` is (N, C, ...). The sum reaches ``n // 2`` channels to each side. Unlike PyTorch's,
    ``alpha`` is not divided by ``n``.

    >>> F.local_response_normalization(np.ones((1, 4)), n=3, k=2, alpha=1, beta=1).array
    array([[0.25, 0.2 , 0.2 , 0.25]])
    """
    op = "local_response_normalization"
    x, n = floating(op, "x", x), integer(op, "n", n, minimum=1)
    k, alpha, beta = real(op, "k", k), real(op, "alpha", alpha), real(op, "beta", beta)
    if x.ndim < 2:
        raise ValueError(
            f"{op}: x must have a batch axis and a channel axis, got shape {x.shape}. "
            f"{layout_advice(x.shape, 0)}"
        )
    wide = widened(x)

    def energy_of(x: Variable) -> Variable:
        return NeighborSum(n // 2).apply((x * x,))[0]

    with np.errstate(over="ignore"):
        energy = energy_of(wide)
    factors = rescaling(energy._array, math.inf)
    if factors is None:
        return with_dtype(wide * (energy * alpha + k) ** -beta, x.dtype)
    # A huge element is in reach of huge sums only, so the others are computed without it.
    limit = largest_square(wide.dtype)
    with on_device_of(factors):
        is_huge = factors < 1
        usual, shrunk = masked(wide, abs(wide.array) < limit**0.5), wide / limit
        y = usual * (energy_of(usual) * alpha + k) ** -beta
        huge = shrunk * (energy_of(shrunk) * alpha + k / limit / limit + ~is_huge) ** -beta
    growth = limit ** (0.5 - beta)
    return with_dtype(where(is_huge, huge * growth * growth, y), x.dtype)


class IsZero(FunctionNode):
    """1 where x is 0, and 0 elsewhere. As an op, it is seen by an export."""

    def forward(self, inputs: Arrays) -> Arrays:
        return ((inputs[0] == 0).astype(inputs[0].dtype),)


def normalize(x: Operand, eps: float = 1e-5, axis: Axes = 1) -> Variable:
    """Returns ``x / (norm + eps)``, with the Euclidean norm over ``axis``, in the shape of ``x``.

    >>> F.normalize(np.array([[3.0, 4.0]]), eps=0).array.tolist()
    [[0.6, 0.8]]
    """
    x, eps = floating("normalize", "x", x), checked_eps("normalize", eps)
    wide, axes = widened(x), axes_of("normalize", axis, x.shape)
    with np.errstate(over="ignore"):
        squares = sum(wide * wide, axes, keepdims=True)
    factors, floor = rescaling(squares._array, eps * eps), eps
    if factors is not None:
        with on_device_of(factors):
            wide, floor = wide * factors, factors * eps
        squares = sum(wide * wide, axes, keepdims=True)
    (is_zero,) = IsZero().apply((squares._array,))
    # The root's slope at 0 is infinite, so a zero vector takes the root of 1 and then drops it.
    norm = sqrt(squares + is_zero) - is_zero
    return with_dtype(wide / (norm + floor), x.dtype)
