"""The update of a whole link: gradients, loss scaling, hooks, then each parameter's rule."""

from __future__ import annotations

import copy
import functools
import itertools
import warnings
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext
from typing import Any, Self

import numpy as np

from nnkit import _kernels
from nnkit._base import faults, numbers
from nnkit._base.configuration import config, using_config
from nnkit._base.devices import on_device_of
from nnkit.core import Link, Parameter, Variable
from nnkit.core.backprop import has_graph, left_out_while_frozen
from nnkit.core.observers import run_step, watching
from nnkit.core.parameter import before_step
from nnkit.core.serializer import AbstractSerializer, Deserializer
from nnkit.core.sharing import note_change
from nnkit.optimizers._hookable import Hookable
from nnkit.optimizers._hyperparameter import Hyperparameter
from nnkit.optimizers._mixed_precision import (
    LossScale,
    gradients_are_finite,
    in_full_precision,
    pass_master,
)
from nnkit.optimizers._own_rules import OwnRules
from nnkit.optimizers._rule import UpdateRule, set_unchecked
from nnkit.optimizers.groups import Group, Members, checked_settings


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
    _thaws_seen = 0
    _is_stepping = False  # whether the rules are in place, and the loss scale divided out

    def setup(self, link: Link) -> Self:
        """Starts afresh on ``link``, whose shapes need not be known yet. Returns the optimizer."""
        if not isinstance(link, Link):
            raise TypeError(
                f"{type(self).__name__}.setup: needs a Link, got {type(link).__name__}. Pass the "
                f"model itself."
            )
        note_change()  # a list that the link holds may have grown unseen
        link._check_registered(f"{type(self).__name__}.setup")
        self.target, self.t, self.epoch = link, 0, 0
        return self

    def update(self, lossfun: Callable[..., Any] | None = None, *args: Any, **kwds: Any) -> None:
        """Takes one step."""
        raise NotImplementedError(f"{type(self).__name__} does not define update.")

    def _compute_gradients(self, loss: Any) -> None:
        self._check_loss(loss)
        self.target.cleargrads()
        self._add_gradients(loss)

    def _check_loss(self, loss: Any) -> None:
        if not isinstance(loss, Variable):
            raise TypeError(
                f"{type(self).__name__}.update: lossfun must return the loss as a Variable, got "
                f"{type(loss).__name__}. Compute it with nnkit.functions, without taking .array."
            )

    def _add_gradients(self, loss: Variable) -> None:
        if not has_graph(loss):
            return  # an error, unless another rank has gradients
        if self._thaws_seen != Parameter._thaws:
            self._thaws_seen = Parameter._thaws
            self._warn_of_frozen_pass(loss)
        if self._scaling is None:
            loss.backward()
        else:
            checking = using_config("debug", config.debug and not self._scaling.may_shrink)
            with checking, np.errstate(over="ignore", invalid="ignore"):  # the step is skipped then
                loss.backward(loss_scale=self._scaling.value)

    def _warn_of_frozen_pass(self, loss: Variable) -> None:
        if left_out_while_frozen(loss).intersection(self.target.params()):
            warnings.warn(
                f"{type(self).__name__}.update: a part of the loss was computed while the model "
                f"was frozen, and will not train it. Call the model again after enable_update().",
                RuntimeWarning,
                stacklevel=5,
            )

    def _check_trained_by(self, loss: Variable, params: Iterable[Parameter]) -> None:
        for param in params:
            if param._grad is not None:
                return
        are_frozen = [not param.requires_grad for param in params]
        if are_frozen and all(are_frozen):
            return  # as meant, for a model that waits its turn
        if any(are_frozen):
            cause = (
                "depends on no parameter of the link but frozen ones. Call enable_update(), or "
                "compute it outside no_backprop_mode"
            )
        elif not has_graph(loss):
            cause = "has no graph. Compute it outside no_backprop_mode, from the model's Variables"
        else:
            cause = "depends on no parameter of the link given to setup. Compute it with that link"
        raise ValueError(
            f"{type(self).__name__}.update: nothing would be trained, because the loss {cause}, "
            f"without taking .array on the way."
        )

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
            if (rule := self._rule_to_serialize(param, branch)) is not None:
                rule._loading_for = param
                pass_master(param.update_rule, rule)
                try:
                    rule.serialize(branch)
                finally:
                    rule._loading_for = None
                pass_master(rule, param.update_rule)

    def _rule_to_serialize(self, param: Parameter, serializer: AbstractSerializer) -> Any:
        return param.update_rule

    def call_hooks(self, timing: str = "pre") -> None:
        """Calls the hooks of one timing."""
        for hook in self._hooks_at(timing):
            self.call_hook(hook)

    def call_hook(self, hook: Callable[..., None]) -> None:
        """Calls one hook, in the way that ``add_hook`` describes."""
        if self._is_stepping:
            self._call_hook(hook)
            return
        scaled = [param for param in self._params_to_update() if param._loss_scale is not None]
        with in_full_precision(scaled, keep_scale=True):
            self._call_hook(hook)

    def _call_hook(self, hook: Callable[..., None]) -> None:
        if not getattr(hook, "call_for_each_param", False):
            hook(self)
            return
        # Outside a step, a hook has the loss scale to see to. A subclass may do anything.
        is_plain = self._is_stepping and vars(type(hook)).get("_is_one_kernel")
        with _kernels.batching() if is_plain else nullcontext():
            for param in self._params_to_update():
                with on_device_of(param._array):
                    hook(param.update_rule, param)

    def _take_params(self) -> Collection[Parameter]:
        """Returns each parameter once, with this optimizer's rule as its ``update_rule``."""
        return self.target._distinct_params("update")

    def _params_to_update(self) -> list[Parameter]:
        """Returns, once each, the parameters that have a gradient and are not frozen."""
        return [
            param
            for param in self._take_params()
            if param._grad is not None and (param.update_rule is None or param.update_rule.enabled)
        ]


class GradientMethod(Optimizer):
    """An optimizer that updates each parameter from its gradient.

    A subclass sets ``self.hyperparam`` and overrides ``create_update_rule``. A parameter that has
    no gradient or is frozen is skipped, state and all; a shared one is updated once.

    Several optimizers may train one parameter, each with its own rule and state.
    ``param.update_rule`` is the rule of the one that was last set up or stepped.
    """

    _keeps_master = True
    _rules: OwnRules
    _groups: tuple[Group, ...] = ()

    def __init__(self) -> None:
        self.hyperparam = Hyperparameter()

    def create_update_rule(self) -> UpdateRule:
        """Returns a new rule, for one parameter."""
        raise NotImplementedError(f"{type(self).__name__} does not define create_update_rule.")

    def setup(self, link: Link) -> Self:
        super().setup(link)
        self._rules = OwnRules()
        for param in link.params():
            self._rules.install(param, self._new_rule(param))
        return self

    def add_group(self, members: Members, **settings: Any) -> None:
        """Gives some of the parameters other settings. Call it after ``setup``.

        Where groups overlap, the later one's value holds. What is set on a parameter's own
        ``update_rule.hyperparam`` wins over both.

        Args:
            members: A link, a parameter or a list of these. Or a function ``(path, param)``, such
                as ``norms_and_biases``, which is asked about each parameter once it has a shape.
            **settings: ``lr_scale``, a factor on the optimizer's rate, which so follows any
                schedule; and any other hyperparameter. ``weight_decay=0`` also exempts the group
                from ``weight_decay_rate`` and from the ``WeightDecay`` hook.

        >>> model = nnkit.Sequential(L.Linear(3, 8), F.relu, L.Linear(8, 1))
        >>> optimizer = nnkit.optimizers.AdamW(lr=0.5, weight_decay=0.01).setup(model)
        >>> optimizer.add_group(nnkit.optimizers.norms_and_biases, weight_decay=0)
        >>> optimizer.add_group(model[0], lr_scale=0.1)
        >>> own = model[0].b.update_rule.hyperparam
        >>> own.lr, own.weight_decay
        (0.05, 0)
        """
        if self.target is None:
            raise RuntimeError(f"{type(self).__name__}: call setup(model) before add_group.")
        group = Group(members, checked_settings(self.hyperparam, settings))
        group.check_against(self.target)
        self._groups += (group,)
        self._take_params()

    def _apply_groups(self, params: Iterable[Parameter]) -> None:
        """Sees to the parameters that have come, or got their shapes, since the last call."""
        count = len(self._groups)
        new = [p for p in params if p.update_rule._groups_seen != count and p._array is not None]
        for number, group in enumerate(self._groups if new else ()):
            for param in group.members_in(self.target).intersection(new):
                if number >= param.update_rule._groups_seen:
                    param.update_rule.hyperparam._join(group.settings)
        for param in new:
            param.update_rule._groups_seen = count

    def _new_rule(self, param: Parameter) -> UpdateRule:
        rule = self.create_update_rule()
        if param._frozen:
            rule.enabled = False
        if not self._keeps_master:
            rule.use_fp32_update(False)
        return rule

    def _take_params(self) -> Collection[Parameter]:
        params, rules = self.target._distinct_params("update"), self._rules
        for param in params:
            if param._rule_owner is not rules or param.update_rule is None:
                rules.activate(param, self._new_rule)
        if self._groups:
            self._apply_groups(params)
        return params

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the counts, each rule and a dynamic loss scale; not the settings."""
        super().serialize(serializer)
        if self._scaling is not None:
            self._scaling.serialize(serializer["_loss_scale"])

    def _rule_to_serialize(self, param: Parameter, serializer: AbstractSerializer) -> Any:
        rule = self._rules.find(param)
        if not isinstance(serializer, Deserializer):
            return rule or self._new_rule(param)
        if rule is None:  # the parameter was added after setup
            self._rules.activate(param, self._new_rule)
            return param.update_rule
        if _holds_state_of(serializer, param.update_rule, rule, param):
            # In format version 1, each optimizer of a parameter may hold the state of the last to
            # be set up, which has it in its own file too. This one's rule had never stepped.
            rule.t, rule.state = 0, None
            stand_in = copy.copy(param.update_rule)
            stand_in.state = None
            return stand_in
        return rule

    def use_fp32_update(self, flag: bool = True) -> None:
        """Sets whether float16 parameters have float32 master weights, as they do by default."""
        self._keeps_master = numbers.flag("use_fp32_update", "flag", flag)
        for param in () if self.target is None else self.target.params():
            if (rule := self._rules.find(param)) is not None:
                rule.use_fp32_update(flag)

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
            steps = numbers.real("loss_scaling", "interval", interval, minimum=1, finite=True)
            self._scaling = LossScale(1.0, steps)
        else:
            self.set_loss_scale(scale)

    def set_loss_scale(self, loss_scale: float) -> None:
        """``loss_scaling`` with a fixed scale."""
        scale = numbers.real("loss_scaling", "scale", loss_scale, above=0, finite=True)
        self._scaling = LossScale(scale, None)

    @property
    def loss_scale(self) -> float | None:
        """The scale for the next ``loss.backward(loss_scale=...)``, or None without scaling."""
        return None if self._scaling is None else self._scaling.value

    def update(self, lossfun: Callable[..., Any] | None = None, *args: Any, **kwds: Any) -> None:
        """Takes one step along the gradients.

        With ``lossfun``, they are first computed afresh from ``lossfun(*args, **kwds)``. A loss
        that gives no parameter a gradient is an error, unless all of them are frozen.
        """
        if self.target is None:
            raise RuntimeError(f"{type(self).__name__}: call setup(model) before update.")
        if lossfun is None:
            params = self._take_params()
        else:
            self._compute_gradients(loss := lossfun(*args, **kwds))
            self._check_trained_by(loss, params := self._take_params())
            del loss  # its graph holds the activations
        if watching:
            arrays = [param._array for param in params]
            step = functools.partial(self._follow_gradients, params)
            run_step(type(self).__name__, "update", arrays, step)
        else:
            self._follow_gradients(params)

    def _follow_gradients(self, params: Collection[Parameter]) -> None:
        imprecise, scaling = [], self._scaling
        for param in params if faults.unread else ():
            if param._grad is not None and param.xp is not np:
                faults.guard_for(param._array)  # which must not raise once steps are queued
        for param in params:
            if param._grad is not None and (
                param._loss_scale is not None
                or (param._array.itemsize == 2 and param.update_rule._keeps_master)
            ):
                imprecise.append(param)

        if scaling is not None:
            if not gradients_are_finite(self._params_to_update()):
                self.t += 1
                scaling.after_overflow()
                return
            scaling.after_good_step()
        before_step(params)
        if imprecise:
            with in_full_precision(imprecise):
                self._step(params)
        else:
            self._step(params)
        if self._hooks:
            self._call_hooks_in_step("post")

    def _step(self, params: Iterable[Parameter]) -> None:
        if self._hooks:
            self._call_hooks_in_step("pre")
        self._add_weight_decay(params)
        set_unchecked(self, "t", self.t + 1)
        for is_plain, run in itertools.groupby(params, _has_plain_rule):
            with _kernels.batching() if is_plain else nullcontext():
                for param in run:
                    param.update_rule.update(param)

    def _add_weight_decay(self, params: Iterable[Parameter]) -> None:
        """The built-in optimizers override this."""

    def _call_hooks_in_step(self, timing: str) -> None:
        if self._hooks_at(timing):
            set_unchecked(self, "_is_stepping", True)
            try:
                self.call_hooks(timing)
            finally:
                set_unchecked(self, "_is_stepping", False)


def _has_plain_rule(param: Parameter) -> bool:
    """Tells whether a GPU may put its step off: it is one kernel, and no user's code follows it."""
    if type(param._array) is np.ndarray:
        return False
    rule = param.update_rule
    return type(rule).__module__.startswith("nnkit.optimizers.") and not rule._hooks


def _holds_state_of(
    saved: Deserializer, other: UpdateRule | None, own: UpdateRule, param: Parameter
) -> bool:
    """Tells whether a saved state has the names of the ``other`` rule's, and not of ``own``."""
    if other is None or other is own or "t" not in saved:
        return False
    theirs, mine = (set(rule._fresh_state(rule._model_for(param))) for rule in (other, own))
    found = {name for name in theirs | mine if name in saved}
    return found == theirs != mine and saved("t", 0) > 0
