"""Functions that add randomness."""

import math
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, Shape, array_module, wide_dtype
from nnkit._base.configuration import config
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import fraction
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating, like, variable
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables
from nnkit.functions._pointwise import LARGE, weighted
from nnkit.functions.arithmetic import converted
from nnkit.functions.array import Identity, with_dtype
from nnkit.functions.exponential import exp

__all__ = ["dropout", "gaussian", "stochastic_depth"]

_DRAWS_OF_A_THREAD = 1 << 20


class Dropout(FunctionNode):
    """The mask follows from ``key``, so backward makes it again instead of keeping it."""

    def __init__(self, ratio: float, key: int) -> None:
        self.ratio, self.key = ratio, key

    def forward(self, inputs: Arrays) -> Arrays:
        return (_kernels.dropout(inputs[0], self.key, self.ratio),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        return Dropout(self.ratio, self.key).apply(grads)


def dropout(
    x: Operand, ratio: float = 0.5, *, mask: Operand | None = None, return_mask: bool = False
) -> Any:
    """Zeroes each element with probability ``ratio`` and scales the rest by ``1 / (1 - ratio)``.

    It changes nothing when ``config.train`` is false. ``np.random.seed`` fixes the masks.

    Args:
        x: Any shape.
        ratio: From 0 up to, but not including, 1.
        mask: Factors of the shape of ``x``, scale included, to use instead of random ones.
        return_mask: Whether to return also those factors, which are None outside training.

    >>> y, mask = F.dropout(np.ones(100), 0.5, return_mask=True)
    >>> sorted(set(y.array.tolist()))
    [0.0, 2.0]
    """
    x, ratio = floating("dropout", "x", x), fraction("dropout", "ratio", ratio)
    if not config.train:
        y, mask = Identity().apply((x,))[0], None
    elif mask is not None:
        if variable("dropout", "mask", mask).shape != x.shape:
            raise ValueError(
                f"dropout: mask has shape {mask.shape}, but x has shape {x.shape}. Give one "
                f"factor for each element."
            )
        y = weighted(x, converted("dropout", x, mask))
    else:
        key = int(np.random.randint(2**64, dtype=np.uint64))
        (y,) = Dropout(ratio, key).apply((x,))
        if return_mask:
            with on_device_of(x._array):
                mask = _kernels.dropout(array_module(x._array).ones_like(x.array), key, ratio)
    return (y, mask) if return_mask else y


def stochastic_depth(x: Operand, ratio: float) -> Variable:
    """Multiplies each sample by 0 with probability ``ratio``, and the rest by ``1 / (1 - ratio)``.

    In ``x + F.stochastic_depth(branch(x), 0.1)``, some samples skip the branch (Huang et al.,
    2016). It changes nothing when ``config.train`` is false. ``np.random.seed`` fixes the choice.

    Args:
        x: (N, ...).
        ratio: From 0 up to, but not including, 1.

    >>> y = F.stochastic_depth(np.ones((100, 2)), 0.5)
    >>> np.unique(y.array, axis=0).tolist()
    [[0.0, 0.0], [2.0, 2.0]]
    """
    x, ratio = floating("stochastic_depth", "x", x), fraction("stochastic_depth", "ratio", ratio)
    if x.ndim == 0:
        raise ValueError("stochastic_depth: x of shape () has no batch axis. Add it with x[None].")
    if not config.train or ratio == 0:
        return Identity().apply((x,))[0]
    is_kept = np.random.random_sample(x.shape[:1] + (1,) * (x.ndim - 1)) >= ratio
    return x * x.device.send((is_kept / (1 - ratio)).astype(x.dtype))


def _box_muller(xp: Any, u: Array, v: Array) -> Array:
    """A standard normal number, from two uniform ones in [0, 1)."""
    return xp.sqrt(xp.log(1 - u) * -2) * xp.cos(v * math.pi)


def _standard_normal(shape: Shape, dtype: np.dtype) -> np.ndarray:
    if math.prod(shape) < LARGE:
        return np.asarray(np.random.standard_normal(shape), dtype)
    # A generator takes a while to seed, but then draws several times as fast.
    u, v = uniform = np.empty((2, *shape), wide_dtype(dtype))
    parts = np.array_split(uniform.reshape(-1), math.ceil(uniform.size / _DRAWS_OF_A_THREAD))
    seeds = np.random.randint(2**64, size=len(parts), dtype=np.uint64)

    def draw(part: np.ndarray, seed: np.uint64) -> None:
        np.random.Generator(np.random.SFC64(seed)).random(dtype=part.dtype, out=part)

    if len(parts) == 1:
        draw(parts[0], seeds[0])
    else:
        from concurrent.futures import ThreadPoolExecutor  # which is slow to import

        with ThreadPoolExecutor(_kernels.get_num_threads()) as pool:
            list(pool.map(draw, parts, seeds))
    return _kernels.evaluate(u, _box_muller, v).astype(dtype, copy=False)


def gaussian(
    mean: Operand, ln_var: Operand, *, eps: Operand | None = None, return_eps: bool = False
) -> Any:
    """Draws from a normal distribution, differentiably: ``mean + exp(ln_var / 2) * eps``.

    It draws in evaluation too. The noise comes from ``numpy.random`` on every device.

    Args:
        mean: Any shape.
        ln_var: The logarithm of the variance, with the same shape.
        eps: Noise of that shape, to use instead of standard normal draws.
        return_eps: Whether to return also the noise.

    >>> F.gaussian(np.ones(2), np.zeros(2), eps=np.array([0.5, -2.0])).array.tolist()
    [1.5, -1.0]
    """
    mean = floating("gaussian", "mean", mean)

    def widened(name: str, value: Operand) -> Variable:
        value = like("gaussian", name, value, "mean", mean)
        if value.shape != mean.shape:
            raise ValueError(
                f"gaussian: {name} has shape {value.shape}, but mean has shape {mean.shape}. "
                f"Give one value for each element; F.broadcast_to repeats them."
            )
        return with_dtype(value, wide_dtype(mean.dtype))

    deviation = exp(widened("ln_var", ln_var) * 0.5)
    if eps is None:
        eps = mean.device.send(_standard_normal(mean.shape, mean.dtype))
    y = with_dtype(widened("mean", mean) + deviation * widened("eps", eps), mean.dtype)
    return (y, eps) if return_eps else y
