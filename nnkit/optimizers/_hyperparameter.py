"""Settings that a parameter's rule inherits from its optimizer."""

from __future__ import annotations

import math
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit._base.numbers import real


class Hyperparameter:
    """Named settings. One that is not set here has the value that it has in ``parent``.

    >>> shared = nnkit.optimizer.Hyperparameter()
    >>> own = nnkit.optimizer.Hyperparameter(shared)
    >>> shared.lr = 0.1
    >>> own.lr
    0.1
    """

    # Reads far outnumber writes. So a write is handed down to the children at once, and
    # __dict__ always holds the values in force.
    __slots__ = ("__dict__", "__weakref__", "_children", "_group", "_own", "_parent")
    _children: weakref.WeakSet[Hyperparameter]
    _group: dict[str, Any]  # from ``add_group``: these stand between the parent's and its own
    _own: set[str]
    _parent: Hyperparameter | None

    def __init__(self, parent: Hyperparameter | None = None) -> None:
        object.__setattr__(self, "_children", weakref.WeakSet())
        object.__setattr__(self, "_group", {})
        object.__setattr__(self, "_own", set())
        object.__setattr__(self, "_parent", parent)
        if parent is not None:
            parent._children.add(self)
            self.__dict__.update(parent.__dict__)

    @property
    def parent(self) -> Hyperparameter | None:
        """Where the settings that are not set here come from."""
        return self._parent

    def get_dict(self) -> dict[str, Any]:
        """Returns all settings, inherited ones included."""
        return dict(self.__dict__)

    def _checked(self, name: str, value: Any) -> Any:
        """Refuses what is wrong for any optimizer."""
        if isinstance(value, np.generic):  # a NumPy float64 would promote float32 arrays
            value = value.item()
        if isinstance(value, float) and math.isnan(value):
            raise ValueError(f"The hyperparameter {name} must be a number, got nan.")
        if name == "lr" and isinstance(value, int | float):
            self._check_range(name, value)
        return value

    def _check_range(self, name: str, value: float) -> None:
        real("Hyperparameter", name, value, minimum=0, finite=True)

    def __setattr__(self, name: str, value: Any) -> None:
        self.__dict__[name] = self._checked(name, value)
        self._own.add(name)
        for child in self._children:
            child._inherit(name)

    def __delattr__(self, name: str) -> None:
        if name not in self._own:
            raise AttributeError(f"The hyperparameter {name} is not set here.")
        self._own.remove(name)
        self._inherit(name)

    def _inherit(self, name: str) -> None:
        if name in self._own:
            return
        if name in self._group:
            self.__dict__[name] = self._group[name]
        elif self._parent is not None and name in self._parent.__dict__:
            value = self._parent.__dict__[name]
            is_scaled = "lr_scale" in self._group and name == self._rate_name()
            self.__dict__[name] = value * self._group["lr_scale"] if is_scaled else value
        else:
            del self.__dict__[name]
        for child in self._children:
            child._inherit(name)

    def _rate_name(self) -> str | None:
        """Under which name the learning rate is kept, if there is one."""
        return "lr" if "lr" in self.__dict__ else "alpha" if "alpha" in self.__dict__ else None

    def _join(self, settings: dict[str, Any]) -> None:
        """Takes on a group's settings, over those of earlier groups."""
        self._group.update(settings)
        for name in (self._parent.__dict__ if self._parent else {}) | self._group:
            if name != "lr_scale":
                self._inherit(name)

    def __reduce__(self) -> tuple:
        own = {name: self.__dict__[name] for name in sorted(self._own)}
        return type(self), (self._parent,), (self._group, own)

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        self._join(state[0] or {})
        for name, value in state[1].items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in sorted(self.__dict__.items()))
        return f"Hyperparameter({', '.join(settings)})"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class HyperparameterProxy:
    """A class attribute that makes ``optimizer.lr`` stand for ``optimizer.hyperparam.lr``."""

    def __init__(self, attr_name: str) -> None:
        self._name = attr_name

    def __get__(self, obj: Any, owner: type | None = None) -> Any:
        return self if obj is None else getattr(obj.hyperparam, self._name)

    def __set__(self, obj: Any, value: Any) -> None:
        setattr(obj.hyperparam, self._name, value)
