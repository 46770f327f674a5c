"""Chainer's way with the built-in update rules and optimizer hooks."""

import functools
import math
import numbers
from typing import Any

import numpy as np

from nnkit._base.arrays import Array, Shape
from nnkit.compat._members import add, method_of
from nnkit.compat._registry import patches, provides
from nnkit.core import Parameter
from nnkit.optimizers import adam, hooks
from nnkit.optimizers._fused import FusedRule, zero_state
from nnkit.optimizers._settings import SWITCH, Settings

add(FusedRule, is_elementwise=True)
add(hooks._Hook, _range=lambda self, name: {"finite": True})  # a negative decay, too


@patches(Settings, "_checked")
def _taking_numbers_as_switches(original: Any) -> Any:
    def _checked(self: Settings, name: str, value: Any) -> Any:
        is_switch = self._owner._ranges.get(name, {}) is SWITCH
        return (
            value if is_switch and isinstance(value, numbers.Real) else original(self, name, value)
        )

    return _checked


@method_of(adam.AdamRule)
def init_state(self: adam.AdamRule, param: Parameter) -> None:
    """Makes all of the state at once, for programs that move it to shared memory."""
    FusedRule.init_state(self, param)
    if self.hyperparam.amsgrad:
        self.state["vhat"] = zero_state(param)


def _bounds(rule: adam.AdamRule) -> tuple[float, float]:
    """AdaBound's limits on the rate of the latest update."""
    if rule.t == 0:
        raise RuntimeError("Adam: the bounds are not defined before the first update.")
    return adam._bounds(rule.hyperparam, rule.t, rule.initial_alpha)


add(adam.AdamRule, bounds=property(_bounds))


@provides("optimizer_hooks.gradient_noise.exponential_decay_noise")
def exponential_decay_noise(xp: Any, shape: Shape, dtype: np.dtype, hook: Any, opt: Any) -> Array:
    """Takes each number from ``xp.random``, so that a seed gives Chainer's noise."""
    return xp.random.normal(0, math.sqrt(hook.eta / (1 + opt.t) ** 0.55), shape).astype(dtype)


@patches(hooks.GradientNoise, "__init__")
def _with_that_noise(original: Any) -> Any:
    @functools.wraps(original)
    def __init__(self: Any, eta: float, noise_func: Any = exponential_decay_noise) -> None:
        original(self, eta, noise_func)

    return __init__
