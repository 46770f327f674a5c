"""Hooks that change the gradients before each step: ``optimizer.add_hook(WeightDecay(1e-4))``.

They run in the order in which they were added, and skip parameters that are frozen or have no
gradient. All but ``GradientClipping`` can also go on one parameter's ``update_rule``.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._arrays import FLOAT64, Array, Shape, wide_dtype, widen
from nnkit._checks import real_number
from nnkit._devices import on_device_of
from nnkit._kernels.reference.pointwise import mix_bits

if TYPE_CHECKING:
    from nnkit.core import Parameter
    from nnkit.optimizer import Optimizer, UpdateRule

__all__ = ["GradientClipping", "GradientHardClipping", "GradientNoise", "Lasso", "WeightDecay"]


def _number(owner: object, name: str, value: Any, least: float = -math.inf) -> float:
    op = type(owner).__name__
    number = real_number(op, name, value)
    if not number >= least:
        allowed = "a number" if least == -math.inf else f"at least {least}"
        raise ValueError(f"{op}: {name} must be {allowed}, got {value}.")
    return number


class _ParameterHook:
    """A hook that changes each gradient apart from the others."""

    timing = "pre"
    call_for_each_param = True

    def __call__(self, rule: UpdateRule, param: Parameter) -> None:
        if param.grad is not None:
            with on_device_of(param.array):
                # A new array: the old one may be the caller's, or read-only.
                param.grad = self._changed(rule, param).astype(param.dtype, copy=False)

    def _changed(self, rule: UpdateRule, param: Parameter) -> Array:
        raise NotImplementedError


class WeightDecay(_ParameterHook):
    """L2 regularization: ``grad += rate * param``.

    Adaptive optimizers rescale this term with the rest of the gradient. ``AdamW`` does not.

    >>> model = L.Linear(1, 1, initialW=1.0)
    >>> optimizer = nnkit.optimizers.SGD(lr=1).setup(model)
    >>> optimizer.add_hook(nnkit.optimizer_hooks.WeightDecay(0.25))
    >>> model.zerograds()
    >>> optimizer.update()
    >>> model.W.array
    array([[0.75]], dtype=float32)
    """

    name = "WeightDecay"

    def __init__(self, rate: float) -> None:
        self.rate = _number(self, "rate", rate)

    def _changed(self, rule: UpdateRule, param: Parameter) -> Array:
        total = widen(param.array) * float(self.rate)
        total += param.grad
        return total


class Lasso(_ParameterHook):
    """L1 regularization: ``grad += rate * sign(param)``."""

    name = "Lasso"

    def __init__(self, rate: float) -> None:
        self.rate = _number(self, "rate", rate)

    def _changed(self, rule: UpdateRule, param: Parameter) -> Array:
        return param.xp.sign(widen(param.array)) * float(self.rate) + param.grad


class GradientHardClipping(_ParameterHook):
    """Clips each cell of each gradient to the range from ``lower_bound`` to ``upper_bound``."""

    name = "GradientHardClipping"

    def __init__(self, lower_bound: float, upper_bound: float) -> None:
        self.lower_bound = _number(self, "lower_bound", lower_bound)
        self.upper_bound = _number(self, "upper_bound", upper_bound, least=self.lower_bound)

    def _changed(self, rule: UpdateRule, param: Parameter) -> Array:
        return widen(param.grad).clip(float(self.lower_bound), float(self.upper_bound))


def exponential_decay_noise(
    xp: Any, shape: Shape, dtype: np.dtype, hook: GradientNoise, opt: UpdateRule
) -> Array:
    """Hashes one key with each cell's index, so that only the key comes from the host."""
    index = xp.arange(math.prod(shape)).astype(xp.uint32)
    first, *others = np.random.randint(2**32, size=3, dtype=np.uint32)
    bits = mix_bits(index + first)
    u, v = ((mix_bits(bits ^ key).astype(FLOAT64) + 0.5) / 2**32 for key in others)
    normal = xp.sqrt(-2 * xp.log(u)) * xp.cos(2 * math.pi * v)  # Box and Muller's method
    deviation = math.sqrt(hook.eta / (1 + opt.t) ** 0.55)
    return (deviation * normal).astype(dtype).reshape(shape)


class GradientNoise(_ParameterHook):
    """Adds Gaussian noise of variance ``eta / (1 + t) ** 0.55`` (Neelakantan et al., 2015).

    ``t`` is that of the parameter's rule. ``np.random.seed`` fixes the noise, on any device.

    Args:
        eta: The variance at the first step.
        noise_func: Called as ``noise_func(xp, shape, dtype, hook, rule)`` to make the noise.
    """

    name = "GradientNoise"

    def __init__(
        self, eta: float, noise_func: Callable[..., Array] = exponential_decay_noise
    ) -> None:
        if not callable(noise_func):
            raise TypeError(
                f"GradientNoise: noise_func must be callable, got {type(noise_func).__name__}."
            )
        self.eta, self.noise_func = _number(self, "eta", eta, least=0), noise_func

    def _changed(self, rule: UpdateRule, param: Parameter) -> Array:
        noise = self.noise_func(param.xp, param.shape, wide_dtype(param.dtype), self, rule)
        return widen(param.grad) + noise


class GradientClipping:
    """Scales all gradients by one factor, so that their joint L2 norm is at most ``threshold``::

        grad *= min(1, threshold / norm)

    It goes on an optimizer, not on a rule.
    """

    name = "GradientClipping"
    timing = "pre"

    def __init__(self, threshold: float) -> None:
        self.threshold = _number(self, "threshold", threshold)
        if self.threshold <= 0:
            raise ValueError(f"GradientClipping: threshold must be above 0, got {threshold}.")

    def __call__(self, opt: Optimizer, param: Parameter | None = None) -> None:
        if param is not None:
            raise TypeError(
                "GradientClipping: needs all the gradients, but was added to one parameter's "
                "update_rule. Add it to the optimizer."
            )
        params = opt._params_to_update()
        if not params:
            return
        # The factor stays an array: reading it would make the host wait for a GPU.
        home, squares = params[0].device, [_sum_of_squares(p.grad) for p in params]
        with home.create_context():
            norm = home.xp.sqrt(sum(home.send(squares)))
            factor = 1 / home.xp.maximum(norm / float(self.threshold), 1)
        for p in params:
            with on_device_of(p.array):
                grad = widen(p.grad) * p.device.send_array(factor).astype(wide_dtype(p.dtype))
                p.grad = grad.astype(p.dtype, copy=False)


def _sum_of_squares(grad: Array) -> Array:
    """In float64, since the exploding gradients that need clipping overflow float32 if squared."""
    with on_device_of(grad):
        squares = grad.astype(FLOAT64)
        squares *= squares
        return squares.sum()
