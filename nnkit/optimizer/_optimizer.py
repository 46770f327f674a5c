"""The update of a whole link: gradients, loss scaling, hooks, then each parameter's rule."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np

from nnkit._arrays import FLOAT16
from nnkit._checks import real_number
from nnkit._devices import on_device_of
from nnkit._mixed_precision import LossScale, gradients_are_finite, in_full_precision
from nnkit.core import Link, Parameter
from nnkit.core.profiling import current_profile, profiles
from nnkit.optimizer._hookable import Hookable
from nnkit.optimizer._hyperparameter import Hyperparameter
from nnkit.optimizer._rule import UpdateRule
from nnkit.serializer import AbstractSerializer, Deserializer


class Optimizer(Hookable):
    """Trains a link. Most optimizers derive from ``GradientMethod``.

    Attributes:
        target: The link, or None before ``setup``.
        t: The number of updates so far.
        epoch: The number of calls of ``new_epoch``.
    """

    target: Any = None
    t = 0
    epoch = 0
    _scaling: LossScale | None = None

    def setup(self, link: Link) -> Self:
        """Starts afresh on ``link``, whose shapes need not be known yet. Returns the optimizer."""
        if not isinstance(link, Link):
            raise TypeError(
                f"{type(self).__name__}.setup: needs a Link, got {type(link).__name__}. Pass the "
                f"model itself."
            )
        self.target, self.t, self.epoch = link, 0, 0
        return self

    def update(self, lossfun: Callable[..., Any] | None = None, *args: Any, **kwds: Any) -> None:
        """Takes one step."""
        raise NotImplementedError(f"{type(self).__name__} does not define update.")

    def _compute_gradients(self, loss: Any) -> None:
        self.target.cleargrads()
        if self._scaling is None:
            loss.backward()
        else:
            with np.errstate(over="ignore", invalid="ignore"):  # the update then skips the step
                loss.backward(loss_scale=self._scaling.value)

    def new_epoch(self) -> None:
        """Counts one more epoch."""
        self.epoch += 1

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads ``t``, ``epoch`` and each rule; not the link, nor the hyperparameters."""
        if self.target is None:
            raise RuntimeError(
                f"{type(self).__name__}: call setup(model) before saving or loading."
            )
        self.t = serializer("t", self.t)
        self.epoch = serializer("epoch", self.epoch)
        for branch, param in self.target._saved_params(serializer):
            if (rule := self._rule_to_serialize(param, serializer)) is not None:
                rule._loading_for = param
                try:
                    rule.serialize(branch)
                finally:
                    rule._loading_for = None

    def _rule_to_serialize(self, param: Parameter, serializer: AbstractSerializer) -> Any:
        return param.update_rule

    def call_hooks(self, timing: str = "pre") -> None:
        """Calls the hooks of one timing."""
        for hook in self._hooks_at(timing):
            self.call_hook(hook)

    def call_hook(self, hook: Callable[..., None]) -> None:
        """Calls one hook, in the way that ``add_hook`` describes."""
        if not getattr(hook, "call_for_each_param", False):
            hook(self)
            return
        for param in self._params_to_update():
            with on_device_of(param._array):
                hook(param.update_rule, param)

    def _params_to_update(self) -> list[Parameter]:
        """Returns, once each, the parameters that have a gradient and are not frozen."""
        return [
            param
            for param in dict.fromkeys(self.target.params())
            if param._grad is not None and (param.update_rule is None or param.update_rule.enabled)
        ]


class GradientMethod(Optimizer):
    """An optimizer that updates each parameter from its gradient.

    A subclass sets ``self.hyperparam`` and overrides ``create_update_rule``. A parameter that has
    no gradient or is frozen is skipped, state and all; a shared one is updated once.
    """

    _keeps_master = False

    def __init__(self) -> None:
        self.hyperparam = Hyperparameter()

    def create_update_rule(self) -> UpdateRule:
        """Returns a new rule, for one parameter."""
        raise NotImplementedError(f"{type(self).__name__} does not define create_update_rule.")

    def setup(self, link: Link) -> Self:
        super().setup(link)
        for param in link.params():
            self._give_rule(param)
        return self

    def _give_rule(self, param: Parameter) -> None:
        param.update_rule = self.create_update_rule()
        if param._frozen:
            param.update_rule.enabled = False
        if self._keeps_master:
            param.update_rule.use_fp32_update()

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the counts, each rule and a dynamic loss scale; not the settings."""
        super().serialize(serializer)
        if self._scaling is not None:
            self._scaling.serialize(serializer["_loss_scale"])

    def _rule_to_serialize(self, param: Parameter, serializer: AbstractSerializer) -> Any:
        if param.update_rule is None and isinstance(serializer, Deserializer):
            self._give_rule(param)  # it was added after setup
        return param.update_rule or self.create_update_rule()

    def use_fp32_update(self, flag: bool = True) -> None:
        """Keeps a float32 master copy of each float16 parameter. See ``UpdateRule``."""
        self._keeps_master = bool(flag)
        for param in () if self.target is None else self.target.params():
            if param.update_rule is not None:
                param.update_rule.use_fp32_update(flag)

    def loss_scaling(self, interval: int = 1000, scale: float | None = None) -> None:
        """Makes ``update(lossfun)`` scale the loss, so that small float16 gradients survive.

        The scale is divided out in float32, before the hooks run. A step whose gradients are not
        all finite is skipped, with a warning unless lowering a dynamic scale may cure it.

        Args:
            interval: The number of good steps over which a dynamic scale doubles.
            scale: A fixed scale, or None for a dynamic one. That starts at 1, doubles at every
                step until the first overflow, halves at each overflow and stays from 1 to 65504.
        """
        if scale is None:
            self._scaling = LossScale(1.0, _positive("interval", interval, least=1))
        else:
            self._scaling = LossScale(_positive("scale", scale), None)

    def set_loss_scale(self, loss_scale: float) -> None:
        """``loss_scaling`` with a fixed scale."""
        self.loss_scaling(scale=_positive("scale", loss_scale))

    @property
    def loss_scale(self) -> float | None:
        """The scale for the next ``loss.backward(loss_scale=...)``, or None without scaling."""
        return None if self._scaling is None else self._scaling.value

    def update(self, lossfun: Callable[..., Any] | None = None, *args: Any, **kwds: Any) -> None:
        """Takes one step along the gradients.

        With ``lossfun``, they are first computed afresh from ``lossfun(*args, **kwds)``.
        """
        if self.target is None:
            raise RuntimeError(f"{type(self).__name__}: call setup(model) before update.")
        if lossfun is not None:
            self._compute_gradients(lossfun(*args, **kwds))
        if profiles and (profile := current_profile()):
            arrays = [param._array for param in self.target.params()]
            profile.step(type(self).__name__, "update", arrays, self._follow_gradients)
        else:
            self._follow_gradients()

    def _follow_gradients(self) -> None:
        params, imprecise, scaling = dict.fromkeys(self.target.params()), [], self._scaling
        for param in params:
            if param.update_rule is None:  # it was added after setup
                self._give_rule(param)
            if param._grad is not None and (
                param._loss_scale is not None
                or (param.update_rule._keeps_master and param.dtype == FLOAT16)
            ):
                imprecise.append(param)

        if scaling is not None:
            if not gradients_are_finite(self._params_to_update()):
                self.t += 1
                scaling.after_overflow()
                return
            scaling.after_good_step()
        if imprecise:
            with in_full_precision(imprecise):
                self._step(params)
        else:
            self._step(params)
        if self._hooks:
            self.call_hooks("post")

    def _step(self, params: Iterable[Parameter]) -> None:
        if self._hooks:
            self.call_hooks("pre")
        self.t += 1
        for param in params:
            param.update_rule.update(param)


def _positive(name: str, value: Any, least: float = 0) -> float:
    number = real_number("loss_scaling", name, value)
    if not (0 < number < math.inf and number >= least):
        allowed = f"at least {least}" if least else "above 0"
        raise ValueError(f"loss_scaling: {name} must be finite and {allowed}, got {value}.")
    return number
