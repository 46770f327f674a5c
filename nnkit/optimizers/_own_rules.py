"""Lets each of several optimizers of one parameter keep a rule of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self
from weakref import WeakSet

from nnkit._base.devices import device_of, is_array
from nnkit.core import Parameter
from nnkit.optimizers._mixed_precision import pass_master
from nnkit.optimizers._rule import UpdateRule


class OwnRules:
    """The rules of one optimizer.

    ``param.update_rule``, even one that the user assigns, belongs to ``param._rule_owner``: the
    last optimizer that was set up on the parameter or stepped. Those of the others wait here, and
    so are freed with their optimizers.
    """

    _living: ClassVar[WeakSet[OwnRules]] = WeakSet()
    _waiting: dict[Parameter, tuple[UpdateRule, bool]] = {}

    def __new__(cls) -> Self:  # not __init__, which copies and pickles skip
        cls._living.add(rules := super().__new__(cls))
        return rules

    def __init__(self) -> None:
        # With each rule, whether its parameter was frozen when it had to give way.
        self._waiting = {}

    def _owns(self, param: Parameter) -> bool:
        return param._rule_owner in (None, self)

    def find(self, param: Parameter) -> UpdateRule | None:
        """Returns this optimizer's rule for ``param``, if it has one yet."""
        if self._owns(param):
            return param.update_rule
        return self._waiting[param][0] if param in self._waiting else None

    def others_train(self, param: Parameter) -> bool:
        """Tells whether a rule that waits would step ``param``, which then needs its gradient."""
        waiting = [rules._waiting[param] for rules in self._living if param in rules._waiting]
        return any(_is_enabled(param, *each) for each in waiting)

    def activate(self, param: Parameter, create: Callable[[Parameter], UpdateRule]) -> None:
        """Makes this optimizer's rule, or else a new one, ``param.update_rule``."""
        rule = self.find(param) or create(param)
        if param in self._waiting:
            rule.enabled = _is_enabled(param, *self._waiting.pop(param))
        self.install(param, rule)
        arrays = filter(is_array, (rule.state or {}).values())
        if any(device_of(array) != param.device for array in arrays):
            param.to_device(param.device)  # it moved while the rule waited

    def install(self, param: Any, rule: UpdateRule) -> None:
        """Makes ``rule`` both this optimizer's and ``param.update_rule``."""
        previous = param.update_rule
        if previous is not None and not self._owns(param):
            param._rule_owner._waiting[param] = previous, param._frozen
            param._had_other_rules = True
        pass_master(previous, rule)
        param.update_rule, param._rule_owner = rule, self


def _is_enabled(param: Parameter, rule: UpdateRule, was_frozen: bool) -> bool:
    """``disable_update`` and ``enable_update`` also hold for a rule that waited meanwhile."""
    return rule.enabled if was_frozen == param._frozen else not param._frozen
