"""The optimizer's removed methods, and Chainer's way with rules, settings and parameters."""

import functools
import math
from typing import Any

from nnkit._base.devices import HOST
from nnkit.compat._members import add, method_of
from nnkit.compat._registry import patches, removes
from nnkit.core import Parameter
from nnkit.optimizers import adam, adaptive
from nnkit.optimizers import hooks as optimizer_hooks
from nnkit.optimizers._fused import FusedMethod
from nnkit.optimizers._hyperparameter import Hyperparameter
from nnkit.optimizers._optimizer import GradientMethod, Optimizer
from nnkit.optimizers._own_rules import OwnRules
from nnkit.optimizers._rule import UpdateRule
from nnkit.optimizers._settings import Settings


@method_of(Optimizer)
def zero_grads(self: Optimizer) -> None:
    self.target.zerograds()


@method_of(Optimizer)
def compute_grads_norm(self: Optimizer) -> float:
    """Returns the L2 norm of all gradients together."""
    grads = (p.grad.astype(float) / (p._loss_scale or 1) for p in self._params_to_update())
    return math.sqrt(sum(float((grad * grad).sum()) for grad in grads))


@method_of(Optimizer)
def clip_grads(self: Optimizer, maxnorm: float) -> None:
    self.call_hook(optimizer_hooks.GradientClipping(maxnorm))


@method_of(GradientMethod)
def weight_decay(self: Any, decay: float) -> None:
    self.reallocate_cleared_grads()
    self.call_hook(optimizer_hooks.WeightDecay(decay))


@method_of(GradientMethod)
def reallocate_cleared_grads(self: GradientMethod) -> None:
    for param in self.target.params():
        if param._grad is None:
            param.zerograd()


@patches(GradientMethod, "_step")
def _moving_idle_parameters(original: Any) -> Any:
    """Momentum and weight decay go on for a parameter that this batch did not use."""

    def _step(self: GradientMethod, params: Any) -> None:
        for param in params:
            if param._grad is None or param._grad._is_unset:
                param.zerograd()
        original(self, params)

    return _step


@method_of(Optimizer)
def _params_to_update(self: Optimizer) -> list[Parameter]:
    """Hooks see frozen parameters too, so their gradients count towards a clipped norm."""
    return [param for param in self._take_params() if param._grad is not None]


@method_of(OwnRules)
def _owns(self: OwnRules, param: Parameter) -> bool:
    """A parameter has one rule, so a second ``setup`` on a part of a model sets that part's."""
    return True


@method_of(Optimizer)
def _check_trained_by(self: Optimizer, loss: Any, params: Any) -> None:
    """A program may return a constant loss for a batch that has nothing to learn from."""


@method_of(Hyperparameter, Settings)
def _check_range(self: Hyperparameter, name: str, value: float) -> None:
    """A negative rate is a way to climb the gradient."""


@method_of(Settings, optimizer_hooks._Hook)
def _check_new_name(self: Any, name: str) -> None:
    """Programs keep numbers of their own on optimizers, hyperparameters and hooks."""


add(optimizer_hooks.GradientClipping, _report=lambda self, model: None)  # logs keep their keys
add(adam.AdamRule, _settings=Settings)  # ``hyperparam.lr`` is such a number, and not ``alpha``
add(adam.Adam, lr=adam.Adam.alpha_t)  # the bias-corrected step, which cannot be set
add(adam.AdamRule, lr=adam.AdamRule.alpha_t)

# ``weight_decay`` is a method here, or else a setting that a program's subclass sees to itself.
for _optimizer in [*FusedMethod.__subclasses__(), adam.AdamW]:
    if _optimizer.__module__.startswith("nnkit."):
        removes(_optimizer, "weight_decay")


@patches(FusedMethod, "_add_weight_decay")
def _unless_subclassed(original: Any) -> Any:
    def _add_weight_decay(self: FusedMethod, params: Any) -> None:
        if type(self).__module__.startswith("nnkit."):
            original(self, params)

    return _add_weight_decay


@patches(adaptive.AdaDelta, "__init__")
def _without_a_rate(original: Any) -> Any:
    """Programs ask whether an optimizer has an ``lr``."""

    @functools.wraps(original)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if "lr" not in kwargs:
            del self.hyperparam.lr

    return __init__


class DelegatingRule(UpdateRule):
    """Runs a Chainer 1 optimizer, which had ``init_state`` and ``update_one`` and no rules."""

    def __init__(self, optimizer: Any) -> None:
        super().__init__()
        self.optimizer = optimizer

    def _method(self, name: str, param: Parameter) -> Any:
        variant = f"{name}_cpu" if param.device == HOST else f"{name}_gpu"
        return getattr(self.optimizer, name, None) or getattr(self.optimizer, variant, None)

    def init_state(self, param: Parameter) -> None:
        if method := self._method("init_state", param):
            method(param, self.state)

    def update_core(self, param: Parameter) -> None:
        method = self._method("update_one", param)
        if method is None:
            name = type(self.optimizer).__name__
            raise NotImplementedError(f"{name} has no update_one for {param.device}.")
        method(param, self.state)


def _or_delegating(original: Any) -> Any:
    def create_update_rule(self: GradientMethod) -> UpdateRule:
        is_old = any(hasattr(self, f"update_one{where}") for where in ("", "_cpu", "_gpu"))
        return DelegatingRule(self) if is_old else original(self)

    return create_update_rule


patches(GradientMethod, "create_update_rule")(_or_delegating)
patches(FusedMethod, "create_update_rule")(_or_delegating)


@patches(Optimizer, "setup")
def _dropping_hooks(original: Any) -> Any:
    """A program that sets an optimizer up again also adds its hooks again."""

    def setup(self: Optimizer, link: Any) -> Any:
        is_again = self.target is not None
        original(self, link)
        if is_again:
            self._hooks = {}
        return self

    return setup
