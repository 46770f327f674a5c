"""Rotary positions."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import Array, array_module, wide_dtype
from nnkit._base.checks import check_device
from nnkit._base.devices import Device, device_of
from nnkit._base.numbers import flag, integer, is_sequence, must_be, real
from nnkit.core.function_node import FunctionNode
from nnkit.core.variable import Variable
from nnkit.functions._arguments import floating, integral
from nnkit.functions._op import Arrays, Gradients, Indexes, Operand, Variables

__all__ = ["rotary_embedding"]

Base = float | tuple[float, ...]


def checked_base(op: str, name: str, base: Any, width: int) -> Base:
    if not is_sequence(base):
        return real(op, name, base, above=0, finite=True)
    if len(base) != width // 2:
        allowed = f"a number, or the angles per step of all {width // 2} pairs"
        raise ValueError(must_be(op, name, allowed, base))
    return tuple(real(op, name, rate, finite=True) for rate in base)


def frequencies(width: int, base: Base, interleaved: bool) -> np.ndarray:
    """Returns each element's angle per step. It is negative for the first of a pair, which gives
    the sines their signs."""
    rates = base if isinstance(base, tuple) else base ** -(np.arange(0, width, 2) / width)
    signed = np.outer([-1, 1], rates)
    return (signed.T if interleaved else signed).ravel()


def _turns(positions: Array, rates: Array, dtype: np.dtype) -> Array:
    """(...) -> (..., 2 D). Angles are float64, since late positions would lose their digits."""
    xp, angles = array_module(positions), positions[..., None] * rates
    return xp.concatenate([xp.cos(angles), xp.sin(angles)], axis=-1).astype(dtype)


@functools.lru_cache(maxsize=4)  # the layers of a net all ask for the same steps
def _consecutive_turns(
    steps: range, width: int, base: Base, interleaved: bool, dtype: np.dtype, device: Device
) -> Array:
    positions = np.arange(steps.start, steps.stop)
    return device.send(_turns(positions, frequencies(width, base, interleaved), dtype))


class Rotary(FunctionNode):
    """Turns pairs of features. A second input gives the positions, which otherwise count up.

    The gradient of a rotation is the inverse rotation.
    """

    def __init__(self, offset: int, base: Base, interleaved: bool, inverse: bool) -> None:
        self.offset, self.base, self.interleaved, self.inverse = offset, base, interleaved, inverse

    def consecutive_turns(self, x: Array) -> Array:
        steps = range(self.offset, self.offset + x.shape[-2])
        settings = x.shape[-1], self.base, self.interleaved, wide_dtype(x.dtype)
        return _consecutive_turns(steps, *settings, device_of(x))

    def forward(self, inputs: Arrays) -> Arrays:
        x = inputs[0]
        if len(inputs) == 1:
            turns = self.consecutive_turns(x)
        else:
            self.retain_inputs((1,))
            positions = inputs[1].astype(np.float64) + self.offset
            rates = device_of(x).send(frequencies(x.shape[-1], self.base, self.interleaved))
            turns = _turns(positions, rates, wide_dtype(x.dtype))
        return (_kernels.rotary(x, turns, self.interleaved, self.inverse),)

    def backward(self, indexes: Indexes, grads: Variables) -> Gradients:
        positions = self.get_retained_inputs() if len(self.inputs) == 2 else ()
        back = Rotary(self.offset, self.base, self.interleaved, not self.inverse)
        return (back.apply((grads[0], *positions))[0], None)[: len(self.inputs)]


def rotary_embedding(
    x: Operand,
    offset: int = 0,
    *,
    positions: Operand | None = None,
    base: float | Sequence[float] = 10000.0,
    interleaved: bool = False,
) -> Variable:
    """Turns pair ``i`` of each step's features by the angle ``position * base ** (-2 * i / D)``.

    Applied to queries and to keys, it makes their products depend on how far apart they are (Su et
    al., 2021).

    Args:
        x: (..., T, D), where D is even.
        offset: Added to every position. With a cache, it is the number of steps that came before.
        positions: Integers that broadcast to (..., T), such as (B, 1, T) for padded sequences with
            heads. The default is 0 to T - 1.
        base: The slowest pair takes about ``2 * pi * base`` steps to come round. For positions
            that are scaled to longer texts, give the D / 2 angles per step in its place.
        interleaved: Whether pair ``i`` is the features ``2 * i`` and ``2 * i + 1``. Otherwise it
            is ``i`` and ``i + D / 2``. Pretrained weights work only with their own pairing.

    Returns:
        The shape of ``x``.

    >>> F.rotary_embedding(np.array([[1.0, 0.0], [1.0, 0.0]])).array.round(4).tolist()
    [[1.0, 0.0], [0.5403, 0.8415]]
    """
    op = "rotary_embedding"
    x = floating(op, "x", x)
    offset = integer(op, "offset", offset, hint="Give an array as positions=.")
    if x.ndim < 2 or x.shape[-1] % 2:
        raise ValueError(
            f"{op}: x must have shape (..., steps, features) with an even number of features, got "
            f"{x.shape}. For a single step, add its axis with x[..., None, :]."
        )
    base = checked_base(op, "base", base, x.shape[-1])
    node = Rotary(offset, base, flag(op, "interleaved", interleaved), inverse=False)
    if positions is None:
        return node.apply((x,))[0]
    positions = integral(op, "positions", positions)
    check_device(op, "positions", positions._array, "x", x.device)
    sizes = zip(reversed(positions.shape), reversed(x.shape[:-1]))
    if positions.ndim >= x.ndim or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(
            f"{op}: positions of shape {positions.shape} do not broadcast to {x.shape[:-1]}, the "
            f"steps of x. Add an axis for the heads with positions[:, None]."
        )
    return node.apply((x, positions))[0]
