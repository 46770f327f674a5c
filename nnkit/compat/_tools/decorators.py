"""``utils.final`` and ``utils.cache.cached_property``."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from nnkit import config
from nnkit.compat._registry import provides


@provides("utils.final")
def final(method: Any = None, *, action: Any = TypeError) -> Any:
    """Has overriding a method raise or warn ``action``, below a base from ``enable_final``."""
    if method is None:
        return functools.partial(final, action=action)
    method._on_override = action
    return method


class _Final(type):
    def __init__(cls, name: str, bases: tuple, members: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(name, bases, members, **kwargs)
        for key in members:
            for base in cls.__mro__[1:]:
                action = getattr(vars(base).get(key), "_on_override", None)
                if isinstance(action, type):
                    complaint = action(f"{name} overrides {base.__name__}.{key}, which is final.")
                    if not isinstance(complaint, Warning):
                        raise complaint
                    warnings.warn(complaint, stacklevel=2)


@provides("utils.enable_final")
def enable_final(base: Any = (), meta_base: Any = ()) -> type:
    bases, metas = (tuple(x) if isinstance(x, tuple | list) else (x,) for x in (base, meta_base))
    metas = tuple(each for each in dict.fromkeys([*metas, *map(type, bases)]) if each is not type)
    meta = type("Final", (*metas, _Final), {}) if metas else _Final
    return meta("WithFinal", bases, {})


@provides("utils.cache.cached_property")
class cached_property:
    """Keeps a value with a graph apart from one without."""

    def __init__(self, func: Callable[[Any], Any]) -> None:
        self.func, self.__doc__ = func, func.__doc__

    def __get__(self, obj: Any, owner: type | None = None) -> Any:
        if obj is None:
            return self
        values = vars(obj).setdefault(f"_cached_{self.func.__qualname__}", {})
        if config.enable_backprop not in values:
            values[config.enable_backprop] = self.func(obj)
        return values[config.enable_backprop]

    def __set__(self, obj: Any, value: Any) -> NoReturn:
        raise AttributeError(f"{self.func.__name__} is computed, and cannot be set.")
