"""Normalizations that treat each sample alone, and so are the same in training and evaluation."""

import math

import numpy as np

from nnkit import _kernels
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import integer, real
from nnkit._kernels.rescaling import largest_square, rescaling
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating, variable
from nnkit.functions._images import layout_advice
from nnkit.functions._l2_normalizing import L2Normalization, composed_normalize
from nnkit.functions._op import Arrays, Axes, Gradients, Indexes, Operand, Variables
from nnkit.functions._pointwise import masked, widened
from nnkit.functions._shapes import axes_of, one_axis
from nnkit.functions._standardizing import AxisNormalization, GroupNormalization
from nnkit.functions.array import inverse_order, transpose, with_dtype, with_shape
from nnkit.functions.logic import where
from nnkit.functions.normalization import checked_eps, per_channel_inputs

__all__ = [
    "group_normalization",
    "instance_normalization",
    "layer_normalization",
    "local_response_normalization",
    "normalize",
    "rms_normalization",
]


def check_group_size(op: str, size: int) -> None:
    if size == 1:
        raise ValueError(
            f"{op}: each mean would be taken over one value, so the result would be beta, whatever "
            f"x is. Normalize more values together, or leave this layer out."
        )


def _grouped(
    op: str, x: Variable, groups: int | None, gamma: Operand, beta: Operand, eps: float
) -> Variable:
    """Without ``groups``, each channel is one."""
    gamma, beta = per_channel_inputs(op, x, gamma=gamma, beta=beta)
    if x.ndim < 2 or gamma.shape != x.shape[1:2] or 0 in x.shape[1:]:
        raise ValueError(
            f"{op}: gamma has shape {gamma.shape}, which must be that of axis 1 of x, of shape "
            f"{x.shape}, whose samples must not be empty. "
            f"{layout_advice(x.shape, max(x.ndim - 2, 0), gamma.size)}"
        )
    groups = groups or gamma.size
    if gamma.size % groups:
        raise ValueError(
            f"{op}: x of shape {x.shape} has {gamma.size} channels, which do not split into "
            f"groups={groups}. Use a divisor of {gamma.size}."
        )
    node = GroupNormalization(groups, checked_eps(op, eps))
    check_group_size(op, math.prod(x.shape[1:]) // groups)
    return node.apply((x, gamma, beta))[0]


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
    return _grouped(op, x, groups, gamma, beta, eps)


def instance_normalization(
    x: Operand, gamma: Operand, beta: Operand, eps: float = 1e-5
) -> Variable:
    """``group_normalization`` in which each channel of each sample is a group of its own.

    ``x`` is (N, C, ...), with at least one spatial axis, and ``gamma`` and ``beta`` are (C,).

    >>> F.instance_normalization(np.array([[[1.0, 3], [9, 5]]]), np.ones(2), np.zeros(2), 0).array
    array([[[-1.,  1.],
            [ 1., -1.]]])
    """
    op = "instance_normalization"
    return _grouped(op, variable(op, "x", x), None, gamma, beta, eps)


def _feature_axis(op: str, x: Variable, gamma: Variable, axis: int) -> int:
    shape = x.shape
    if len(shape) > 1:
        axis = one_axis(op, axis, shape)
    if len(shape) < 2 or gamma.shape != (shape[axis],) or not shape[axis]:
        raise ValueError(
            f"{op}: x must have a batch axis and D features on axis {axis}, and gamma shape (D,), "
            f"with D at least 1, got {shape} and {gamma.shape}. Put the batch first and the "
            f"features last, or say where they are: axis=1 for the channels of an image."
        )
    return axis


def layer_normalization(
    x: Operand, gamma: Operand, beta: Operand, eps: float = 1e-5, axis: int = -1
) -> Variable:
    """Returns ``gamma * (x - mean) / sqrt(var + eps) + beta``, along one axis.

    To normalize whole images, use ``group_normalization`` with one group.

    Args:
        x: (N, ..., D), or any shape with D on ``axis``.
        gamma: (D,). For float16 ``x``, it may be float32.
        beta: Like ``gamma``.
        eps: Keeps the divisor away from zero.
        axis: Where the features are. 1 normalizes the channels of each pixel of an image.

    >>> F.layer_normalization(np.array([[1.0, 5.0]]), np.ones(2), np.zeros(2), eps=0).array
    array([[-1.,  1.]])
    """
    op = "layer_normalization"
    x = variable(op, "x", x)
    gamma, beta = per_channel_inputs(op, x, gamma=gamma, beta=beta)
    node = AxisNormalization(_feature_axis(op, x, gamma, axis), checked_eps(op, eps))
    check_group_size(op, gamma.size)
    return node.apply((x, gamma, beta))[0]


def rms_normalization(x: Operand, gamma: Operand, eps: float = 1e-5, axis: int = -1) -> Variable:
    """Returns ``gamma * x / sqrt(mean(x ** 2) + eps)``, along one axis.

    ``x`` is (N, ..., D) and ``gamma`` is (D,). The arguments are those of ``layer_normalization``.

    >>> F.rms_normalization(np.array([[1.0, -7.0]]), np.ones(2), eps=0).array
    array([[ 0.2, -1.4]])
    """
    op = "rms_normalization"
    x = variable(op, "x", x)
    (gamma,) = per_channel_inputs(op, x, gamma=gamma)
    node = AxisNormalization(_feature_axis(op, x, gamma, axis), checked_eps(op, eps))
    return node.apply((x, gamma))[0]


class NeighborSum(FunctionNode):
    """Adds to each channel those up to ``reach`` away. It is its own adjoint."""

    def __init__(self, reach: int) -> None:
        self.reach = reach

    def forward(self, inputs: Arrays) -> Arrays:
        (x,) = inputs
        total = _kernels.copy(x)
        for shift in range(1, min(self.reach + 1, x.shape[1])):
            _kernels.accumulate(total[:, shift:], x[:, :-shift])
            _kernels.accumulate(total[:, :-shift], x[:, shift:])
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


def normalize(x: Operand, eps: float = 1e-5, axis: Axes = 1) -> Variable:
    """Returns ``x / (norm + eps)``, with the Euclidean norm over ``axis``, in the shape of ``x``.

    >>> F.normalize(np.array([[3.0, 4.0]]), eps=0).array
    array([[0.6, 0.8]])
    """
    x, eps = floating("normalize", "x", x), checked_eps("normalize", eps)
    axes = axes_of("normalize", axis, x.shape)
    if not (axes and x.size):
        return composed_normalize(x, axes, eps)
    if len(axes) == 1:
        return L2Normalization(axes[0], eps).apply((x,))[0]
    first, last = min(axes), max(axes)
    if last - first >= len(axes):  # other axes lie between them
        order = (*(axis for axis in range(x.ndim) if axis not in axes), *sorted(axes))
        y = normalize(transpose(x, order), eps, range(-len(axes), 0))
        return transpose(y, inverse_order(order))
    merged = with_shape(x, (*x.shape[:first], -1, *x.shape[last + 1 :]))
    return with_shape(L2Normalization(first, eps).apply((merged,))[0], x.shape)
