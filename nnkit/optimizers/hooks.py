"""Hooks that change the gradients before each step: ``optimizer.add_hook(WeightDecay(1e-4))``."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import FLOAT64, Array, Shape, wide_dtype, widen
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import real
from nnkit._kernels.formula import Formula, clip, multiply
from nnkit._kernels.reference.pointwise import mix_bits
from nnkit.core.reporter import get_current_reporter
from nnkit.optimizers._mixed_precision import squared_norms
from nnkit.optimizers._settings import POSITIVE, Range

if TYPE_CHECKING:
    from nnkit.core import Link, Parameter
    from nnkit.optimizers._optimizer import Optimizer
    from nnkit.optimizers._rule import UpdateRule

__all__ = ["GradientClipping", "GradientHardClipping", "GradientNoise", "Lasso", "WeightDecay"]


class _Hook:
    """Checks each setting as it is assigned."""

    timing = "pre"
    _settings: tuple[str, ...]  # the names of the numbers

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._settings:
            value = value.item() if getattr(value, "shape", None) == () else value
            value = real(type(self).__name__, name, value, **self._range(name))
        elif isinstance(value, numbers.Number) and not hasattr(type(self), name):
            self._check_new_name(name)
        super().__setattr__(name, value)

    def _range(self, name: str) -> Range:
        """Returns the bounds of a setting."""
        return {"minimum": 0, "finite": True}

    def _check_new_name(self, name: str) -> None:
        if type(self).__module__ == __name__:  # a user's subclass may have settings of its own
            raise AttributeError(
                f"{type(self).__name__} has no setting {name!r}, so setting it would change "
                f"nothing. Set {' or '.join(self._settings)}."
            )


class _ParameterHook(_Hook):
    """A hook that changes each gradient apart from the others."""

    call_for_each_param = True
    _is_one_kernel = False  # if so, a GPU takes all the parameters in one launch

    def __call__(self, rule: UpdateRule, param: Parameter) -> None:
        grad, scale = param.grad, param._loss_scale
        if grad is not None:
            with on_device_of(grad):
                if scale is None:
                    param.grad = self._changed(rule, param, grad).astype(grad.dtype, copy=False)
                else:  # called by hand, before the step that divides the scale out
                    _replace_grad(param, self._changed(rule, param, widen(grad) / scale) * scale)

    def _changed(self, rule: UpdateRule, param: Parameter, grad: Array) -> Array:
        """Returns a new array: ``grad`` may be the caller's, or read-only."""
        raise NotImplementedError


def _replace_grad(param: Parameter, grad: Array) -> None:
    """Assigns a gradient that carries the same loss scale as the present one."""
    scale, param._loss_scale = param._loss_scale, None
    param.grad = grad.astype(param.dtype, copy=False)
    param._loss_scale = scale


def _decayed(xp: Any, grad: Any, param: Any, rate: Any) -> Any:
    return param * rate + grad


def _shrunk(xp: Any, grad: Any, param: Any, rate: Any) -> Any:
    return xp.sign(param) * rate + grad


def _pulled(grad: Array, formula: Formula, param: Parameter, rate: float) -> Array:
    return _kernels.evaluate(grad, formula, param.array.astype(grad.dtype, copy=False), rate)


def with_decay(grad: Array, param: Parameter, rate: float) -> Array:
    return _pulled(grad, _decayed, param, rate)


class WeightDecay(_ParameterHook):
    """L2 regularization: ``grad += rate * param``.

    Adaptive optimizers rescale this term with the rest of the gradient. ``AdamW`` does not. A
    group with ``weight_decay=0`` is left out.

    >>> model = L.Linear(1, 1, initialW=1.0)
    >>> optimizer = nnkit.optimizers.SGD(lr=1).setup(model)
    >>> optimizer.add_hook(nnkit.optimizer_hooks.WeightDecay(0.25))
    >>> model.zerograds()
    >>> optimizer.update()
    >>> model.W.array
    array([[0.75]], dtype=float32)
    """

    name = "WeightDecay"
    _is_one_kernel = True
    _settings = ("rate",)

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def _changed(self, rule: UpdateRule, param: Parameter, grad: Array) -> Array:
        is_exempt = rule is not None and rule.hyperparam._group.get("weight_decay") == 0
        return grad if is_exempt else with_decay(grad, param, self.rate)


class Lasso(_ParameterHook):
    """L1 regularization: ``grad += rate * sign(param)``."""

    name = "Lasso"
    _is_one_kernel = True
    _settings = ("rate",)

    def __init__(self, rate: float) -> None:
        self.rate = rate

    def _changed(self, rule: UpdateRule, param: Parameter, grad: Array) -> Array:
        return _pulled(grad, _shrunk, param, self.rate)


class GradientHardClipping(_ParameterHook):
    """Clips each element of each gradient to the range from ``lower_bound`` to ``upper_bound``."""

    name = "GradientHardClipping"
    _is_one_kernel = True
    _settings = ("lower_bound", "upper_bound")

    def __init__(self, lower_bound: float, upper_bound: float) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def _range(self, name: str) -> Range:
        if name == "lower_bound":
            return {"maximum": getattr(self, "upper_bound", math.inf)}
        return {"minimum": getattr(self, "lower_bound", -math.inf)}

    def _changed(self, rule: UpdateRule, param: Parameter, grad: Array) -> Array:
        return _kernels.evaluate(grad, clip, self.lower_bound, self.upper_bound)


def exponential_decay_noise(
    xp: Any, shape: Shape, dtype: np.dtype, hook: GradientNoise, opt: UpdateRule
) -> Array:
    """Hashes one key with each element's index, so that only the key comes from the host."""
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
    _settings = ("eta",)

    def __init__(
        self, eta: float, noise_func: Callable[..., Array] = exponential_decay_noise
    ) -> None:
        self.eta, self.noise_func = eta, noise_func

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "noise_func" and not callable(value):
            raise TypeError(
                f"GradientNoise: noise_func must be callable, got {type(value).__name__}."
            )
        super().__setattr__(name, value)

    def _changed(self, rule: UpdateRule, param: Parameter, grad: Array) -> Array:
        noise = self.noise_func(param.xp, param.shape, wide_dtype(param.dtype), self, rule)
        return widen(grad) + noise


class GradientClipping(_Hook):
    """Scales all gradients by one factor, so that their joint L2 norm is at most ``threshold``::

        grad *= min(1, threshold / norm)

    It goes on an optimizer, not on a rule. The norm before clipping is reported as the model's
    ``grad_norm``, so a trainer logs ``main/grad_norm``.
    """

    name = "GradientClipping"
    _settings = ("threshold",)
    _norm: Array = None

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold

    @property
    def norm(self) -> Array:
        """The latest norm before clipping, as a 0-d array on the model's device; or None."""
        return self._norm

    def _range(self, name: str) -> Range:
        return POSITIVE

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
        home, sums = params[0].device, squared_norms(params)
        with home.create_context():
            norm = home.xp.sqrt(sum([home.send(total) / scale**2 for total, scale in sums]))
            self._norm = home.xp.asarray(norm)
            factor = home.xp.asarray(1 / home.xp.maximum(norm / self.threshold, 1))
        self._report(opt.target)
        scale_gradients(params, factor)

    def _report(self, model: Link) -> None:
        with suppress(IndexError, KeyError):  # there is no reporter, or it does not know the model
            get_current_reporter().report({"grad_norm": self._norm}, model)


def scale_gradients(params: Sequence[Parameter], factor: Array) -> None:
    """Multiplies the gradients by a 0-d array, on any device. They keep their loss scale."""
    factors: dict[tuple, Array] = {}
    scaled = []
    with _kernels.batching():
        for p in params:
            with on_device_of(p.array):
                if (key := (p.device, wide_dtype(p.dtype))) not in factors:
                    factors[key] = p.device.send_array(factor).astype(key[1])
                scaled.append(_kernels.evaluate(widen(p.grad), multiply, factors[key]))
    for p, grad in zip(params, scaled):
        with on_device_of(grad):
            _replace_grad(p, grad)
