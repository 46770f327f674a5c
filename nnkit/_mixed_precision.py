"""What lets optimizers train in float16: loss scaling, and steps taken in float32."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from nnkit._arrays import FLOAT16, FLOAT32, Array, array_module
from nnkit._devices import Device, on_device_of
from nnkit.core import Parameter
from nnkit.serializer import AbstractSerializer, Deserializer

MASTER = "fp32_param"  # the master weights' name in a rule's state
LARGEST_SCALE = float(np.finfo(FLOAT16).max)


class LossScale:
    """A factor for the loss. It is fixed if ``interval`` is None, and else follows overflows."""

    def __init__(self, value: float, interval: float | None) -> None:
        self.value, self.interval = value, interval
        self.growth = 2.0  # fast, until the first overflow shows where the limit is

    def serialize(self, serializer: AbstractSerializer) -> None:
        """A fixed scale is a setting, and is not saved. Chainer's files have no scale."""
        is_absent = isinstance(serializer, Deserializer) and "value" not in serializer
        if self.interval is not None and not is_absent:
            self.value = serializer("value", self.value)
            self.growth = serializer("growth", self.growth)

    def after_good_step(self) -> None:
        if self.interval is not None:
            self.value = min(self.value * self.growth, LARGEST_SCALE)

    def after_overflow(self) -> None:
        if self.interval is None or self.value == 1:
            fix = "Lower the scale, or look" if self.value > 1 else "Look"
            warnings.warn(
                f"update: skipped a step, because a gradient is infinite or NaN at loss scale "
                f"{self.value:g}. {fix} for the cause with config.debug.",
                RuntimeWarning,
                stacklevel=3,
            )
        if self.interval is not None:
            self.value, self.growth = max(self.value / 2, 1.0), 2 ** (1 / self.interval)


def gradients_are_finite(params: Iterable[Parameter]) -> bool:
    """Reads one flag from each device, not one for each parameter."""
    flags: dict[Device, Array] = {}
    for param in params:
        with on_device_of(param.grad):
            flag = param.xp.isfinite(param.grad).all()
            flags[param.device] = flag & flags.get(param.device, True)
    return all(flags.values())


@contextmanager
def in_full_precision(params: Iterable[Parameter]) -> Iterator[None]:
    """Divides the loss scale out of the gradients, and makes float16 parameters float32 meanwhile.

    Dividing in float16 would flush to zero the very gradients that the scale was there to save.
    This way hooks and rules, users' own too, see true gradients and need know nothing of scales.
    """
    halves: dict[Parameter, Array] = {}
    try:
        for param in params:
            with on_device_of(param.array):
                scale = param._loss_scale
                if param.dtype == FLOAT16:
                    half, grad = param.array, param.grad.astype(FLOAT32)
                    wide = _wide_values(param)
                    halves[param] = half
                    param.array, param.grad = wide, grad
                if scale is not None:
                    param.grad = (param.grad / scale).astype(param.dtype, copy=False)
                    param._loss_scale = None
        yield
    finally:
        for param, half in halves.items():
            with on_device_of(half):
                _narrow(param, half)


def _wide_values(param: Parameter) -> Array:
    """Returns the master weights, save where the parameter has been written to since."""
    half, master = param.array, (param.update_rule.state or {}).get(MASTER)
    if master is None or master.shape != half.shape:
        return half.astype(FLOAT32)
    return array_module(half).where(master.astype(FLOAT16) == half, master, half)


def _narrow(param: Parameter, half: Array) -> None:
    """Gives the parameter its float16 array back, with the new values."""
    wide, grad, rule = param.array, param.grad, param.update_rule
    param.array = half
    half[...] = wide
    param.grad = None if grad is None else grad.astype(FLOAT16)
    if rule._keeps_master and rule.state is not None:
        rule.state[MASTER] = wide
