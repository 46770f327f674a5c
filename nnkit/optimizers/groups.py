"""Groups of parameters that have settings of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from nnkit._base.numbers import real
from nnkit.core import Link, Parameter
from nnkit.optimizers._hyperparameter import Hyperparameter

Members: TypeAlias = (
    Link | Parameter | Iterable[Link | Parameter] | Callable[[str, Parameter], bool]
)


def norms_and_biases(path: str, param: Parameter) -> bool:
    """Chooses, for ``add_group``, the parameters that usually get no weight decay.

    They are those of fewer than two axes, and any that is named ``b``, ``beta`` or ``gamma``.
    """
    return param.ndim < 2 or path.rpartition("/")[2] in ("b", "beta", "gamma")


class Group:
    """Which parameters belong to it, and their checked ``settings``."""

    def __init__(self, members: Any, settings: dict[str, Any]) -> None:
        self.settings = settings
        is_one = isinstance(members, Link | Parameter | str) or not isinstance(members, Iterable)
        self._predicate = members if callable(members) and not isinstance(members, Link) else None
        self._parts = [] if self._predicate else [members] if is_one else list(members)
        for part in self._parts:
            if not isinstance(part, Link | Parameter):
                raise TypeError(
                    f"add_group: needs links, parameters, or a function of a path and a parameter, "
                    f"got {type(part).__name__}. To choose by name, pass "
                    f"lambda path, param: path.startswith('/head/')."
                )

    def members_in(self, model: Link) -> set[Parameter]:
        """A predicate is asked only about parameters that have a shape."""
        if self._predicate is not None:
            return {p for path, p in model.namedparams(False) if self._predicate(path, p)}
        parts = (part.params() if isinstance(part, Link) else [part] for part in self._parts)
        return {param for params in parts for param in params}

    def check_against(self, model: Link) -> None:
        members, params = self.members_in(model), set(model.params())
        if not members <= params:
            raise ValueError(
                "add_group: a parameter of the group is not in the link given to setup. Choose "
                "parts of that link."
            )
        may_grow = self._predicate is not None and not all(p.is_initialized for p in params)
        if not members and not may_grow:
            paths = [path for path, _ in model.namedparams()]
            raise ValueError(
                f"add_group: the group has no parameter. The model's paths begin with {paths[:5]}."
            )


def checked_settings(shared: Hyperparameter, given: dict[str, Any]) -> dict[str, Any]:
    """Holds a group's settings to the names and ranges of its optimizer's ``shared`` ones."""
    if not given:
        raise TypeError("add_group: needs a setting, such as lr_scale=0.1 or weight_decay=0.")
    settings = {}
    for name, value in given.items():
        if name in ("lr", shared._rate_name()):
            raise ValueError(
                f"add_group: a fixed {name} would not follow a schedule. Pass lr_scale, a factor "
                f"on the optimizer's rate."
            )
        if name == "lr_scale" and shared._rate_name() is not None:
            settings[name] = real("add_group", name, value, minimum=0, finite=True)
        elif hasattr(shared, name) or (name, value) == ("weight_decay", 0):  # for the hook
            settings[name] = shared._checked(name, value)
        else:
            raise TypeError(
                f"add_group: the optimizer has no use for {name}. Its hyperparameters are "
                f"{', '.join(shared.get_dict())}."
            )
    if settings.get("weight_decay") == 0 and hasattr(shared, "weight_decay_rate"):
        settings.setdefault("weight_decay_rate", 0)
    return settings
