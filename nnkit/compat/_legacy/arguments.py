"""Lets one callable take the arguments of Chainer 1 as well as those of Chainer 7.

Keywords are easy. Positions are not, because removing an argument moved those behind it. So a
call is read in both orders, and a reading is dropped if its values or keywords rule it out.
"""

import functools
import inspect
import math
import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from nnkit._base.arrays import Array
from nnkit._base.configuration import using_config
from nnkit.core import initializers

Arguments = dict[str, Any]

_WITHOUT_EFFECT = ("use_cudnn", "deterministic")  # they chose among cuDNN's algorithms
_SWITCHES = {
    "nobias",
    "cover_all",
    "normalize",
    "cache_score",
    "return_indices",
    "finetune",
    "enable_double_backprop",
}


def _is_bool(value: Any) -> bool:
    return isinstance(value, bool | np.bool_)


def _suits(name: str, value: Any) -> bool:
    """Tells whether a program could mean ``value`` for the argument ``name``."""
    if name in ("train", "test"):
        return not isinstance(value, str)
    if name in _WITHOUT_EFFECT:
        return _is_bool(value)
    if name in _SWITCHES:
        return value is None or _is_bool(value) or (isinstance(value, int) and value in (0, 1))
    if name == "wscale":
        return isinstance(value, Real) and not _is_bool(value) and value != 0
    return not _is_bool(value)


class Scaled(initializers.Initializer):
    """Another initializer, times a factor."""

    def __init__(self, initializer: Any, factor: float) -> None:
        self.initializer, self.factor = initializers.as_initializer(initializer), factor
        super().__init__(getattr(self.initializer, "dtype", None))

    def __call__(self, array: Array) -> None:
        self.initializer(array)
        array *= self.factor


class Signatures:
    """The present signature of a callable, and the order that its arguments once had."""

    def __init__(self, label: str, function: Callable[..., Any], old_order: str) -> None:
        self.label, self.old_order = label, old_order.split()
        self.parameters = inspect.signature(function).parameters
        self.order = [n for n, p in self.parameters.items() if p.kind is not p.KEYWORD_ONLY]
        self.removed = frozenset(self.old_order) - set(self.parameters)
        same = [old == new for old, new in zip(self.old_order, self.order)]
        self.shared = [*same, False].index(False)  # this many positions mean the same in both

    def read(self, rest: tuple, keywords: Arguments) -> Arguments:
        """Names the positional arguments that follow the shared ones, and adds the keywords."""
        if not rest:
            return keywords
        readings = []
        for order, known in ((self.old_order, self.old_order), (self.order, self.parameters)):
            named = dict(zip(order[self.shared :], rest))
            if (
                len(named) == len(rest)
                and all(_suits(name, value) for name, value in named.items())
                and all(name in known and name not in named for name in keywords)
            ):
                readings.append(named)
        if not readings:
            raise TypeError(
                f"{self.label}: the arguments fit neither Chainer 1's order "
                f"({_listed(self.old_order)}) nor Chainer 7's ({_listed(self.order)}). Pass "
                f"them by keyword."
            )
        if len(readings) == 2 and not self._mean_the_same(*readings):
            old, new = (_listed([f"{k}={v!r}" for k, v in named.items()]) for named in readings)
            message = (
                f"{self.label}: this call means {old} in Chainer 1, but {new} in Chainer 7. "
                f"Pass the one that you mean by keyword."
            )
            if "wscale" in readings[0] or "use_cudnn" not in readings[0]:
                raise TypeError(message)
            warnings.warn(f"{message} Chainer 7's holds.", stacklevel=1)  # so that it shows once
            return readings[1] | keywords
        return readings[0] | keywords

    def _mean_the_same(self, old: Arguments, new: Arguments) -> bool:
        defaults = {name: parameter.default for name, parameter in self.parameters.items()}
        old, new = defaults | self.modernized(old), defaults | new
        return old.keys() == new.keys() and all(old[name] is new[name] for name in old)

    def modernized(self, named: Arguments) -> Arguments:
        """Replaces the removed arguments by today's, except ``train``, which ``test`` becomes."""
        old = {name: named[name] for name in self.removed & named.keys()}
        new = {name: value for name, value in named.items() if name not in old}
        if "train" in old or "test" in old:
            new["train"] = bool(old["train"]) if "train" in old else not old["test"]
        if "bias" in old and new.get("initial_bias") is None:
            new["initial_bias"] = old["bias"]
        if old.get("wscale", 1) != 1:
            warnings.warn(
                "wscale multiplies the weights by its square root, as in Chainer 1.24. Early "
                "versions such as 1.8 multiplied by wscale itself: for that, pass its square.",
                stacklevel=1,  # so that it shows once
            )
            name = "initialW" if "initialW" in self.parameters else "conv_init"
            new[name] = Scaled(new.get(name), math.sqrt(old["wscale"]))
        return new


def _listed(names: list[str]) -> str:
    return ", ".join(name for name in names if name != "self")


def with_old_arguments(label: str, old_order: str, function: Callable[..., Any]) -> Any:
    """Returns ``function``, taking also the arguments that ``old_order`` names."""
    signatures = Signatures(label, function, old_order)
    shared, removed = signatures.shared, signatures.removed

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) <= shared and (not kwargs or removed.isdisjoint(kwargs)):
            return function(*args, **kwargs)
        named = signatures.modernized(signatures.read(args[shared:], kwargs))
        if "train" not in named or removed.isdisjoint(("train", "test")):
            return function(*args[:shared], **named)
        with using_config("train", named.pop("train")):
            return function(*args[:shared], **named)

    return call
