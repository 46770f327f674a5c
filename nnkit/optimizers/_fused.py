"""What the built-in optimizers share. Each is a constructor, and a rule that calls one kernel."""

import inspect
import math
import numbers
from typing import TYPE_CHECKING, Any, ClassVar

from nnkit._arrays import Array, wide_dtype
from nnkit._checks import flag
from nnkit.core import Parameter
from nnkit.optimizer import GradientMethod, Hyperparameter, HyperparameterProxy, UpdateRule

_SWITCHES = "amsgrad", "adabound", "eps_inside_sqrt"


class FusedRule(UpdateRule):
    """After the parent, it takes the arguments of its optimizer. One that is None is inherited."""

    state_names: ClassVar[tuple[str, ...]] = ()
    _optimizer: ClassVar[type["FusedMethod"]]

    def __init__(
        self, parent_hyperparam: Hyperparameter | None = None, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(parent_hyperparam or self._optimizer().hyperparam)
        if args or kwargs:
            given = inspect.signature(self._optimizer).bind(*args, **kwargs).arguments
            _set(self, {name: value for name, value in given.items() if value is not None})

    def init_state(self, param: Parameter) -> None:
        for name in self.state_names:
            self.state[name] = zero_state(param)


class FusedMethod(GradientMethod):
    """A class declared with ``rule=`` has an attribute for each argument of its constructor."""

    _rule: ClassVar[type[FusedRule]]

    def __init_subclass__(cls, rule: type[FusedRule] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if rule is not None:
            cls._rule, rule._optimizer = rule, cls
            for name in inspect.signature(cls).parameters:
                setattr(cls, name, HyperparameterProxy(name))

    def __init__(self, **hyperparams: float) -> None:
        super().__init__()
        _set(self, hyperparams)

    def create_update_rule(self) -> UpdateRule:
        return self._rule(self.hyperparam)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...


def zero_state(param: Parameter) -> Array:
    """Returns zeros for a state array, which is float32 for a float16 parameter."""
    return param.xp.zeros(param.shape, wide_dtype(param.dtype))


def _set(owner: FusedRule | FusedMethod, hyperparams: dict[str, Any]) -> None:
    op = type(owner).__name__
    for name, value in hyperparams.items():
        if name in _SWITCHES:
            value = flag(op, name, value)
        elif not isinstance(value, numbers.Real):
            raise TypeError(
                f"{op}: {name} must be a number, got {type(value).__name__}. The model goes to "
                f"setup(model)."
            )
        if not math.isfinite(value) or (name == "eps" and value < 0):
            allowed = "at least 0" if name == "eps" else "finite"
            raise ValueError(f"{op}: {name} must be {allowed}, got {value}.")
        setattr(owner.hyperparam, name, value)
