"""What the built-in optimizers share. Each is a constructor, and a rule that calls one kernel."""

import inspect
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

from nnkit import _kernels
from nnkit._base.arrays import Array, wide_dtype
from nnkit._base.devices import on_device_of
from nnkit.core import Parameter
from nnkit.optimizers._hyperparameter import Hyperparameter, HyperparameterProxy
from nnkit.optimizers._optimizer import GradientMethod
from nnkit.optimizers._rule import UpdateRule
from nnkit.optimizers._settings import NOT_NEGATIVE, Range, RefusesStraySettings, Settings
from nnkit.optimizers.hooks import with_decay


class FusedRule(RefusesStraySettings, UpdateRule):
    """After the parent, it takes the arguments of its optimizer. One that is None is inherited."""

    state_names: ClassVar[tuple[str, ...]] = ()
    _ranges: ClassVar[dict[str, Range | None]] = {}  # of each hyperparameter
    _settings: ClassVar[type[Settings]] = Settings
    _decays_gradient = True  # or else ``update_core`` sees to ``weight_decay``
    _optimizer: ClassVar[type["FusedMethod"]]

    def __init__(
        self, parent_hyperparam: Hyperparameter | None = None, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__()
        parent = parent_hyperparam or self._optimizer().hyperparam
        self.hyperparam = self._settings(parent, type(self))
        if args or kwargs:
            given = inspect.signature(self._optimizer).bind(*args, **kwargs).arguments
            for name, value in given.items():
                if value is not None:
                    setattr(self.hyperparam, name, value)

    def init_state(self, param: Parameter) -> None:
        for name in self.state_names:
            self.state[name] = zero_state(param)


class FusedMethod(RefusesStraySettings, GradientMethod):
    """A class declared with ``rule=``, and that rule, have an attribute for each hyperparameter."""

    _rule: ClassVar[type[FusedRule]]
    _ranges: ClassVar[dict[str, Range | None]]

    def __init_subclass__(cls, rule: type[FusedRule] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if rule is not None:
            rule._ranges = {**rule._ranges, "weight_decay": NOT_NEGATIVE}
            cls._rule, cls._ranges, rule._optimizer = rule, rule._ranges, cls
            for name in rule._ranges:
                setattr(cls, name, HyperparameterProxy(name))
                setattr(rule, name, HyperparameterProxy(name))

    def __init__(self, weight_decay: float = 0, **hyperparams: float) -> None:
        super().__init__()
        self.hyperparam = self._rule._settings(None, type(self))
        for name, value in hyperparams.items():
            setattr(self.hyperparam, name, value)
        if weight_decay != 0:
            self.hyperparam.weight_decay = weight_decay

    def _add_weight_decay(self, params: Iterable[Parameter]) -> None:
        """A pass of its own, before the rules, so that a GPU takes each in one launch."""
        if not (self._groups or getattr(self.hyperparam, "_has_decay", True)):
            return
        with _kernels.batching():
            for param in params:
                rule = param.update_rule
                if param._grad is None or not (isinstance(rule, FusedRule) and rule.enabled):
                    continue
                if rule._decays_gradient and (rate := rule.hyperparam.weight_decay):
                    with on_device_of(param._array):
                        param.grad = with_decay(param._grad._array, param, rate)

    def create_update_rule(self) -> UpdateRule:
        return self._rule(self.hyperparam)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def zero_state(param: Parameter) -> Array:
    """Returns zeros for a state array, which is float32 for a float16 parameter."""
    return param.xp.zeros(param.shape, wide_dtype(param.dtype))
