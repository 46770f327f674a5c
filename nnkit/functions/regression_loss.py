"""Losses on real values: errors, distances between embeddings, and likelihoods.

Each computes in float32 for a float16 input. The mean of no elements is 0.
"""

import math
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, Shape
from nnkit._base.checks import check_device
from nnkit._base.devices import on_device_of
from nnkit._base.faults import Complaint
from nnkit._base.numbers import choice, real
from nnkit._kernels import formula as formulas
from nnkit.core.variable import Variable
from nnkit.functions._arguments import alike, floating, variable
from nnkit.functions._loss import reduced, same_shaped
from nnkit.functions._op import Operand, Variables
from nnkit.functions._pointwise import Broadcasting, Fused, masked, weighted, widened
from nnkit.functions.activation import relu, sigmoid
from nnkit.functions.arithmetic import absolute, converted
from nnkit.functions.array import with_dtype
from nnkit.functions.elementwise import clip, square
from nnkit.functions.exponential import exp, expm1, sqrt
from nnkit.functions.reduction import sum

__all__ = [
    "absolute_error",
    "bernoulli_nll",
    "contrastive",
    "gaussian_kl_divergence",
    "gaussian_nll",
    "huber_loss",
    "mean_absolute_error",
    "mean_squared_error",
    "squared_difference",
    "squared_error",
    "triplet",
]


def _difference(op: str, **pair: Operand) -> tuple[Variable, np.dtype]:
    """Returns the first argument minus the second, widened, and their own dtype."""
    a, b = same_shaped(op, **pair)
    return widened(a) - widened(b), a.dtype


def squared_error(x0: Operand, x1: Operand) -> Variable:
    """Returns ``(x0 - x1) ** 2``, elementwise. The two have one shape."""
    error, dtype = _difference("squared_error", x0=x0, x1=x1)
    return with_dtype(square(error), dtype)


def squared_difference(x1: Operand, x2: Operand) -> Variable:
    """Another name for ``squared_error``."""
    error, dtype = _difference("squared_difference", x1=x1, x2=x2)
    return with_dtype(square(error), dtype)


def absolute_error(x0: Operand, x1: Operand) -> Variable:
    """Returns ``|x0 - x1|``, elementwise. The two have one shape."""
    error, dtype = _difference("absolute_error", x0=x0, x1=x1)
    return with_dtype(absolute(error), dtype)


def mean_squared_error(x0: Operand, x1: Operand) -> Variable:
    """Returns the mean of ``(x0 - x1) ** 2`` over all elements. The two have one shape.

    >>> F.mean_squared_error(np.array([1.0, 3.0]), np.zeros(2)).item()
    5.0
    """
    error, dtype = _difference("mean_squared_error", x0=x0, x1=x1)
    return reduced(square(error), "mean", dtype)


def mean_absolute_error(x0: Operand, x1: Operand) -> Variable:
    """Returns the mean of ``|x0 - x1|`` over all elements. The two have one shape."""
    error, dtype = _difference("mean_absolute_error", x0=x0, x1=x1)
    return reduced(absolute(error), "mean", dtype)


def _check_has_rows(op: str, name: str, x: Variable) -> None:
    if x.ndim < 2:
        raise ValueError(
            f"{op}: {name} must have shape (batch, features), got {x.shape}. Add the missing "
            f"axis: {name}[:, None] for one feature, or {name}[None] for one sample."
        )


class Huber(Fused):
    def __init__(self, delta: float) -> None:
        self.delta, self.scalars = delta, (-delta, delta)

    @staticmethod
    def formula(xp: Any, x: Array, low: float, high: float) -> Array:
        slope = xp.clip(x, low, high)
        return slope * (x - slope * 0.5)

    @staticmethod
    def grad_formula(xp: Any, x: Array, gy: Array, low: float, high: float) -> Array:
        return gy * xp.clip(x, low, high)

    def gradient(self, x: Variable, gy: Variable) -> Variable:
        return gy * clip(x, -self.delta, self.delta)


def huber_loss(
    x: Operand, t: Operand, delta: float, reduce: str = "sum_along_second_axis"
) -> Variable:
    """Returns ``e ** 2 / 2`` for errors ``e = x - t`` up to ``delta``, and a straight line beyond.

    Args:
        x: (N, K, ...), or with ``reduce="no"`` any shape.
        t: Targets of the same shape.
        delta: The size of error at which the gradient stops growing.
        reduce: "sum_along_second_axis" for (N, ...), or "no" for a loss per element.

    >>> F.huber_loss(np.array([1.0, 10.0]), np.zeros(2), 2, reduce="no").array.tolist()
    [0.5, 18.0]
    """
    op = "huber_loss"
    choice(op, "reduce", reduce, ("sum_along_second_axis", "no"))
    error, dtype = _difference(op, x=x, t=t)
    (losses,) = Huber(real(op, "delta", delta, above=0)).apply((error,))
    if reduce != "no":
        _check_has_rows(op, "x", losses)
        losses = sum(losses, axis=1)
    return with_dtype(losses, dtype)


def contrastive(
    x0: Operand, x1: Operand, y: Operand, margin: float = 1, reduce: str = "mean"
) -> Variable:
    """Pulls similar pairs together and pushes others apart.

    For a pair at distance ``d`` the loss is ``(y * d**2 + (1 - y) * max(margin - d, 0)**2) / 2``.

    Args:
        x0: Embeddings, (N, K).
        x1: Their partners, (N, K).
        y: (N,) labels: 1 for a similar pair, 0 for another.
        margin: The distance beyond which a dissimilar pair costs nothing.
        reduce: "mean" for one number, or "no" for (N,).
    """
    op = "contrastive"
    choice(op, "reduce", reduce, ("mean", "no"))
    margin, y = real(op, "margin", margin, above=0), variable(op, "y", y)
    offset, dtype = _difference(op, x0=x0, x1=x1)
    if offset.ndim != 2 or y.shape != offset.shape[:1]:
        raise ValueError(
            f"{op}: needs embeddings (N, K) and labels (N,), got {offset.shape} and {y.shape}. "
            f"Flatten each embedding, and give one label for each pair."
        )
    check_device(op, "y", y._array, "x0", offset.device)
    with on_device_of(y._array):
        advice = ", but needs 1 for a similar pair and 0 for another."
        complaint = Complaint(ValueError, f"{op}: y holds the label ", advice)
        if y.xp is not np and y.dtype.kind in "iu":  # a GPU checks these without a wait
            _kernels.scan_ids(y.array, 0, 2, None, complaint)
        elif (invalid := (y.array != 0) & (y.array != 1)).any():
            raise complaint.about(y.array[int(invalid.argmax())])
        # Clipped, a dissimilar pair stays beyond the margin, and its squares cannot overflow.
        squared = sum(square(clip(offset, -margin, margin)), axis=1)
        # The root has no slope at zero, where there is no direction to push in either.
        distance = masked(sqrt(squared + (squared.array == 0)), squared.array != 0)
        pulls = sum(square(masked(offset, y.array[:, None] == 1)), axis=1)
        losses = pulls + masked(square(relu(margin - distance)), y.array == 0)
    return reduced(losses / 2, reduce, dtype)


def triplet(
    anchor: Operand, positive: Operand, negative: Operand, margin: float = 0.2, reduce: str = "mean"
) -> Variable:
    """Returns ``max(|anchor - positive|**2 - |anchor - negative|**2 + margin, 0)``.

    Args:
        anchor: Embeddings, (N, K).
        positive: (N, K), which should lie near them.
        negative: (N, K), which should lie farther away.
        margin: By how much, in squared distance.
        reduce: "mean" for one number, or "no" for (N,).
    """
    op = "triplet"
    choice(op, "reduce", reduce, ("mean", "no"))
    margin = real(op, "margin", margin, above=0)
    inputs = same_shaped(op, anchor=anchor, positive=positive, negative=negative)
    _check_has_rows(op, "anchor", inputs[0])
    a, p, n = map(widened, inputs)
    losses = relu(sum((n - p) * ((a - p) + (a - n)), axis=1) + margin)  # the squares may overflow
    return reduced(losses, reduce, inputs[0].dtype)


def _likelihood_inputs(op: str, reduce: str, **named: Operand) -> tuple[Variables, np.dtype]:
    """Returns arguments that broadcast together, widened, and their own dtype."""
    choice(op, "reduce", reduce, ("sum", "mean", "no"))
    inputs = alike(op, **named)
    shapes = {name: x.shape for name, x in zip(named, inputs)}
    try:
        common = np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(
            f"{op}: the shapes do not broadcast: {_listed(shapes)}. Make them equal."
        ) from None
    check_no_pairing(op, shapes, common)
    return tuple(map(widened, inputs)), inputs[0].dtype


def check_no_pairing(op: str, shapes: dict[str, Shape], common: Shape) -> None:
    """One argument must have the whole shape: (N, 1) against (N,) would compare all pairs."""
    if all(math.prod(shape) != math.prod(common) for shape in shapes.values()):
        raise ValueError(
            f"{op}: the shapes {_listed(shapes)} would compare all pairs, in shape {common}. "
            f"Reshape them alike, or if you mean that, pass them through F.broadcast."
        )


def _listed(shapes: dict[str, Shape]) -> str:
    return ", ".join(f"{name} {shape}" for name, shape in shapes.items())


class BernoulliNLL(Broadcasting):
    """(y, x) -> ``softplus(y) - x * y``, without the difference of two large numbers."""

    @staticmethod
    def formula(xp: Any, y: Array, x: Array) -> Array:
        error = (y > 0) - x
        return formulas.softplus(xp, -abs(y)) + xp.where(error == 0, error, y) * error

    grad_formulas = (
        lambda xp, y, x, gy: gy * (formulas.sigmoid(xp, y) - x),
        lambda xp, y, x, gy: xp.where(gy == 0, 0, -y * gy),
    )

    def gradient(self, index: int, inputs: Variables, gy: Variable) -> Variable:
        y, x = inputs
        return -weighted(y, gy) if index else gy * (sigmoid(y) - x)


def bernoulli_nll(x: Operand, y: Operand, reduce: str = "sum") -> Variable:
    """Returns ``-(x * log(p) + (1 - x) * log(1 - p))``, where ``p = sigmoid(y)``.

    Args:
        x: Data from 0 to 1. An array may be of any dtype.
        y: Scores before the sigmoid, whose shape broadcasts to that of ``x``, or the reverse.
        reduce: "sum" or "mean" over all elements, or "no".
    """
    op = "bernoulli_nll"
    y = floating(op, "y", y)
    if not isinstance(x, Variable):
        x = converted(op, y, x)
    (y, x), dtype = _likelihood_inputs(op, reduce, y=y, x=x)
    return reduced(BernoulliNLL().on((y, x)), reduce, dtype)


def gaussian_nll(x: Operand, mean: Operand, ln_var: Operand, reduce: str = "sum") -> Variable:
    """Returns ``((x - mean) ** 2 / exp(ln_var) + ln_var + log(2 pi)) / 2``.

    The three broadcast to the shape of the largest. ``reduce`` is "sum" or "mean" over all
    elements, or "no".
    """
    inputs, dtype = _likelihood_inputs("gaussian_nll", reduce, x=x, mean=mean, ln_var=ln_var)
    x, mean, ln_var = inputs
    losses = (square(x - mean) * exp(-ln_var) + (ln_var + math.log(math.tau))) / 2
    return reduced(losses, reduce, dtype)


def gaussian_kl_divergence(mean: Operand, ln_var: Operand, reduce: str = "sum") -> Variable:
    """Returns ``(mean ** 2 + exp(ln_var) - ln_var - 1) / 2``: how far a normal is from N(0, 1).

    One broadcasts to the shape of the other. ``reduce`` is "sum" or "mean" over all elements, or
    "no".

    >>> F.gaussian_kl_divergence(np.array([0.0, 2.0]), np.zeros(2), reduce="no").array.tolist()
    [0.0, 2.0]
    """
    op = "gaussian_kl_divergence"
    (mean, ln_var), dtype = _likelihood_inputs(op, reduce, mean=mean, ln_var=ln_var)
    return reduced((square(mean) + (expm1(ln_var) - ln_var)) / 2, reduce, dtype)
