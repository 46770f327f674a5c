"""Schedules set one of an optimizer's attributes as a function of ``t``.

``t`` is the number of times that the schedule has run: iterations, unless it is given a trigger.
"""

import math
from collections.abc import Iterable
from typing import Any

from nnkit._base.numbers import real
from nnkit.core.serializer import AbstractSerializer
from nnkit.optimizers._hyperparameter import Hyperparameter
from nnkit.training._state import has, serialize_float
from nnkit.training.extension import Extension
from nnkit.training.trainer import Trainer


def _setting_behind(optimizer: Any, attr: str) -> str:
    """Adam's ``lr`` is its ``alpha``, and schedules of either name must know of each other."""
    settings: Any = getattr(optimizer, "hyperparam", None)
    is_rate = attr == "lr" and isinstance(settings, Hyperparameter) and hasattr(settings, "lr")
    return (is_rate and settings._rate_name()) or attr


class Schedule(Extension):
    """A subclass gives ``_value_at``, and may let the attribute alone at some calls."""

    _is_warm_up = False  # which holds against a decay, whichever of them was added first
    _target: Any = None

    def __init__(self, attr: str, init: float | None, optimizer: Any) -> None:
        self._attr, self._optimizer = attr, optimizer
        self._init: Any = init
        self._t = 0
        self._saved = dict[str, float | None].fromkeys(["_last_value", "_init", "_own_value"])
        self._in_use: Any = None  # the optimizer, once the run has begun
        self._given: Any = None  # the attribute's value before any schedule set it
        self._earlier: list[Schedule] = []  # those that run before this one, on the same attribute

    def _value_at(self, t: int) -> float:
        raise NotImplementedError

    def _acts_at(self, t: int) -> bool:
        return True

    def initialize(self, trainer: Trainer) -> None:
        optimizer = self._optimizer or trainer.updater.get_optimizer("main")
        name = _setting_behind(optimizer, self._attr)
        peers = getattr(trainer, "_schedules", {}).setdefault((id(optimizer), name), [])
        if self not in peers:
            peers.append(self)
        self._start_on(optimizer, peers[: peers.index(self)])

    def _start_on(self, optimizer: Any, earlier: list["Schedule"]) -> None:
        if not hasattr(optimizer, self._attr):
            raise AttributeError(
                f"{type(self).__name__}: {type(optimizer).__name__} has no attribute "
                f"{self._attr!r} to schedule."
            )
        self._earlier = earlier
        self._given = earlier[0]._given if earlier else getattr(optimizer, self._attr)
        if self._init is None:
            self._init = self._default_init()
        try:
            setattr(optimizer, self._attr, self._value_in_force())
        except AttributeError as error:
            raise AttributeError(
                f"{type(self).__name__}: {type(optimizer).__name__}.{self._attr} cannot be set. "
                f"Schedule a hyperparameter, such as 'alpha' for Adam's step size."
            ) from error
        self._in_use = optimizer

    def _default_init(self) -> float:
        """What the attribute would be before this schedule's first value, but for a warm-up."""
        if self._saved["_init"] is not None and self._given == self._saved["_last_value"]:
            return self._saved["_init"]  # the optimizer has the saved run's value, not a first one
        decays = [each for each in self._earlier if not each._is_warm_up]
        return decays[-1]._value_at(0) if decays else self._given

    def _value_in_force(self) -> Any:
        """The saved value, which anything may have set, unless a schedule has new arguments."""
        everyone = [*self._earlier, self]
        if all(each._is_as_saved() for each in everyone):
            return self._saved["_last_value"]
        acting = [each for each in everyone if each._acts_at(each._t) and not each._yields()]
        last = (acting or everyone)[-1]
        return last._value_at(last._t)

    def _is_as_saved(self) -> bool:
        in_force, init, own = self._saved.values()  # older files lack the last two
        is_same = init in (None, self._init) and own in (None, self._value_at(self._t))
        return in_force is not None and is_same

    def _yields(self) -> bool:
        warming = (each._is_warm_up and each._acts_at(each._t) for each in self._earlier)
        return not self._is_warm_up and any(warming)

    def __call__(self, trainer: Trainer) -> None:
        if self._in_use is None:  # another extension calls this one
            self._init = self._saved["_init"] if self._init is None else self._init
            self._start_on(self._optimizer or trainer.updater.get_optimizer("main"), [])
        self._t += 1
        if self._acts_at(self._t) and not (self._earlier and self._yields()):
            setattr(self._in_use, self._attr, self._value_at(self._t))

    def serialize(self, serializer: AbstractSerializer) -> None:
        values = list(self._saved.values())
        if self._in_use is not None:
            values = [getattr(self._in_use, self._attr), self._init, self._value_at(self._t)]
        self._t = serializer("_t", self._t)
        self._saved = {
            key: serialize_float(serializer, key, value) if has(serializer, key) else None
            for key, value in zip(self._saved, values)
        }

    def _check(self, name: str, value: float, least: float) -> Any:
        real(type(self).__name__, name, value, minimum=least)
        return value

    def _scaled(self, t: int, base: float, power: float, grows: bool) -> float:
        """Returns ``init * base ** power``, whose size goes no further than the target's."""
        try:
            value = self._init * base**power
        except (OverflowError, ZeroDivisionError):
            value = math.copysign(math.inf, self._init) if self._init else 0.0
        if self._target is None or t == 0:
            return value
        sign = math.copysign(1, self._init)
        return self._target if (sign * value > sign * self._target) == grows else value


class ExponentialShift(Schedule):
    """Sets ``attr`` to ``init * rate ** t``, where ``t`` counts the calls of this extension.

    Args:
        attr: The optimizer's attribute, such as ``"lr"``.
        rate: The factor of each call.
        init: The first value. The default is the optimizer's when the run begins.
        target: A value to stop at.
        optimizer: The default is the updater's main one.
    """

    def __init__(
        self,
        attr: str,
        rate: float,
        init: float | None = None,
        target: float | None = None,
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, init, optimizer)
        self._rate, self._target = self._check("rate", rate, 0), target

    def _value_at(self, t: int) -> float:
        return self._scaled(t, float(self._rate), t, self._rate > 1)


class StepShift(Schedule):
    """Sets ``attr`` to ``init * gamma ** (t // step)``. See ``ExponentialShift``."""

    def __init__(
        self,
        attr: str,
        gamma: float,
        step: int,
        init: float | None = None,
        target: float | None = None,
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, init, optimizer)
        self._gamma, self._step = self._check("gamma", gamma, 0), self._check("step", step, 1)
        self._target = target

    def _value_at(self, t: int) -> float:
        return self._scaled(t, float(self._gamma), t // self._step, self._gamma > 1)


class MultistepShift(Schedule):
    """Scales ``init`` by ``gamma`` at each ``t`` in ``step_value``. See ``ExponentialShift``."""

    def __init__(
        self,
        attr: str,
        gamma: float,
        step_value: Iterable[int],
        init: float | None = None,
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, init, optimizer)
        self._gamma, self._steps = self._check("gamma", gamma, 0), list(step_value)

    def _steps_until(self, t: int) -> int:
        return sum(step <= t for step in self._steps)

    def _value_at(self, t: int) -> float:
        return self._init * self._gamma ** self._steps_until(t)

    def serialize(self, serializer: AbstractSerializer) -> None:
        super().serialize(serializer)
        serializer("_current_step", self._steps_until(self._t))  # Chainer's layout has it


class PolynomialShift(Schedule):
    """Sets ``attr`` to ``init * max(1 - t / max_count, 0) ** rate``. See ``ExponentialShift``."""

    def __init__(
        self,
        attr: str,
        rate: float,
        max_count: int,
        init: float | None = None,
        target: float | None = None,
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, init, optimizer)
        self._rate, self._target = rate, target
        self._max_count = self._check("max_count", max_count, 1)

    def _value_at(self, t: int) -> float:
        return self._scaled(t, max(1 - t / self._max_count, 0.0), self._rate, self._rate < 0)


class InverseShift(Schedule):
    """Sets ``attr`` to ``init * (1 + gamma * t) ** -power``. See ``ExponentialShift``."""

    def __init__(
        self,
        attr: str,
        gamma: float,
        power: float,
        init: float | None = None,
        target: float | None = None,
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, init, optimizer)
        self._gamma, self._power, self._target = self._check("gamma", gamma, 0), power, target

    def _value_at(self, t: int) -> float:
        return self._scaled(t, 1.0 + self._gamma * t, -self._power, self._power < 0)


class CosineShift(Schedule):
    """Takes ``attr`` from ``init`` to ``target`` along half a cosine, which ends at ``max_count``.

    The value is ``target + (init - target) * (1 + cos(pi * t / max_count)) / 2``, and ``target``
    afterwards. See ``ExponentialShift`` for the arguments and ``WarmupShift`` for a warm-up.
    """

    def __init__(
        self,
        attr: str,
        max_count: int,
        init: float | None = None,
        target: float = 0.0,
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, init, optimizer)
        self._max_count, self._target = self._check("max_count", max_count, 1), target

    def _value_at(self, t: int) -> float:
        share = (1 + math.cos(math.pi * min(t / self._max_count, 1))) / 2
        return share * self._init + (1 - share) * self._target


class LinearShift(Schedule):
    """Takes ``attr`` along a straight line, and holds it at either end.

    Args:
        attr: The optimizer's attribute.
        value_range: The first and the last value.
        time_range: The ``t`` at which the line starts and ends. See ``ExponentialShift``.
        optimizer: The default is the updater's main one.
    """

    def __init__(
        self,
        attr: str,
        value_range: tuple[float, float],
        time_range: tuple[float, float],
        optimizer: Any = None,
    ) -> None:
        super().__init__(attr, value_range[0], optimizer)
        self._value_range, self._time_range = value_range, time_range
        self._check("the end of time_range", time_range[1], time_range[0])

    def _value_at(self, t: int) -> float:
        (first, last), (start, end) = self._value_range, self._time_range
        if t <= start:
            return first
        return last if t >= end else first + (t - start) / (end - start) * (last - first)


class WarmupShift(Schedule):
    """Takes ``attr`` from ``warmup_start`` to ``init`` in ``warmup_iter`` calls, then leaves it.

    Until then it overrides any other schedule of the same attribute.
    """

    _is_warm_up = True

    def __init__(
        self, attr: str, warmup_start: float, warmup_iter: int, init: float, optimizer: Any = None
    ) -> None:
        super().__init__(attr, init, optimizer)
        self._start, self._length = warmup_start, self._check("warmup_iter", warmup_iter, 0)

    def _value_at(self, t: int) -> float:
        if t >= self._length:
            return self._init
        return (t * self._init + (self._length - t) * self._start) / self._length

    def _acts_at(self, t: int) -> bool:
        return t <= self._length
