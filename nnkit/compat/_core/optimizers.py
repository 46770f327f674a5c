"""The members of optimizers and update rules that libraries reach for."""

import warnings
from typing import Any

from nnkit._base.numbers import choice
from nnkit.compat._deprecation import deprecated, warn_of
from nnkit.compat._members import add, method_of
from nnkit.compat._registry import patches, provides
from nnkit.optimizers import hooks
from nnkit.optimizers._fused import FusedRule, zero_state
from nnkit.optimizers._mixed_precision import gradients_are_finite
from nnkit.optimizers._optimizer import GradientMethod, Optimizer
from nnkit.optimizers._rule import UpdateRule
from nnkit.optimizers.adam import AdamRule

add(
    UpdateRule,
    _state=property(lambda rule: rule.state, lambda rule, state: setattr(rule, "state", state)),
    is_elementwise=False,
)


@patches(AdamRule, "init_state")
def _with_all_of_the_state(original: Any) -> Any:
    """A library may move the state to shared memory before the first update."""

    def init_state(self: AdamRule, param: Any) -> None:
        original(self, param)
        if self.hyperparam.amsgrad:
            self.state["vhat"] = zero_state(param)

    return init_state


@patches(UpdateRule, "update")
def _even_without_a_gradient(original: Any) -> Any:
    """An optimizer supplies zeros first, so this is for a program that calls the rule itself."""

    def update(self: UpdateRule, param: Any) -> None:
        if param._grad is not None or not self.enabled:
            return original(self, param)
        if self.state is None and param._array is not None:
            self._create_state(param)
        self.t += 1
        if not isinstance(self, FusedRule):
            self.update_core(param)

    return update


@patches(GradientMethod, "_step")
def _leaving_out_the_shapeless(original: Any) -> Any:
    return lambda self, params: original(self, [p for p in params if p._array is not None])


def _checking_the_hook(original: Any) -> Any:
    def add_hook(self: Any, hook: Any, name: str | None = None, timing: str = "auto") -> None:
        is_optimizer = isinstance(self, Optimizer)
        if callable(hook) and is_optimizer and self.target is None:
            raise RuntimeError(f"{type(self).__name__}: call setup(model) before add_hook.")
        if callable(hook) and not (name or getattr(hook, "name", "") or hasattr(hook, "__name__")):
            raise ValueError(f"add_hook: this {type(hook).__name__} has no name. Pass one.")
        if timing == "auto" and getattr(hook, "timing", "pre") not in ("pre", "post"):
            timing = "pre"
            if is_optimizer:
                warnings.warn(f"add_hook: took the timing {hook.timing!r} as 'pre'.", stacklevel=2)
        original(self, hook, name, timing)

    return add_hook


patches(Optimizer, "add_hook")(_checking_the_hook)
patches(UpdateRule, "add_hook")(_checking_the_hook)


@patches(Optimizer, "call_hooks")
def _checking_the_timing(original: Any) -> Any:
    def call_hooks(self: Optimizer, timing: str = "pre") -> None:
        choice("call_hooks", "timing", timing, ("pre", "post"))
        original(self, timing)

    return call_hooks


@patches(Optimizer, "new_epoch")
def _taking_auto(original: Any) -> Any:
    def new_epoch(self: Any, auto: bool = False) -> None:
        if bool(auto) != bool(self.use_auto_new_epoch):
            raise RuntimeError(
                f"new_epoch: auto is {auto}, but use_auto_new_epoch is {self.use_auto_new_epoch}. "
                f"Either the updater counts the epochs, or the program does."
            )
        original(self)

    return new_epoch


@method_of(GradientMethod)
def use_cleargrads(self: GradientMethod, use: bool = True) -> None:
    """Changes nothing: ``update`` gives the same result after clearing as after zeroing."""
    warn_of("use_cleargrads is deprecated, and has no effect.")


# The steps of dynamic loss scaling, for an optimizer that writes its own ``update``.
add(
    Optimizer,
    _has_overflowed=False,
    _loss_scale=property(vars(GradientMethod)["loss_scale"].fget, GradientMethod.set_loss_scale),
    is_safe_to_update=lambda self: not self._has_overflowed,
    loss_scaling=GradientMethod.loss_scaling,
    set_loss_scale=GradientMethod.set_loss_scale,
    use_auto_new_epoch=False,
)


@method_of(Optimizer)
def check_nan_in_grads(self: Any) -> None:
    is_dynamic = self._scaling is not None and self._scaling.interval is not None
    self._has_overflowed = is_dynamic and not gradients_are_finite(self._params_to_update())
    if self._has_overflowed:
        warnings.warn(f"A gradient is not finite at loss scale {self._loss_scale}.", stacklevel=2)


@method_of(Optimizer)
def update_loss_scale(self: Any) -> None:
    if self._scaling is not None:
        (self._scaling.after_overflow if self._has_overflowed else self._scaling.after_good_step)()


# Before version 4 the hooks were in ``chainer.optimizer``.
for _name in ["GradientClipping", "GradientHardClipping", "GradientNoise", "Lasso", "WeightDecay"]:
    if _hook := getattr(hooks, _name, None):
        _members = {
            "__init__": deprecated(f"chainer.optimizer_hooks.{_name}")(_hook.__init__),
            "__module__": "chainer.optimizer",
            "_is_one_kernel": vars(_hook).get("_is_one_kernel"),
        }
        provides(f"optimizer.{_name}")(type(_name, (_hook,), _members))
