"""What lets optimizers train in float16: loss scaling, and steps taken in float32."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnkit._base.arrays import FLOAT16, FLOAT32, Array, array_module
from nnkit._base.devices import Device, device_of, on_device_of
from nnkit.core import Parameter
from nnkit.core.serializer import AbstractSerializer, Deserializer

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


def pass_master(source: Any, target: Any) -> None:
    """Hands the master weights from one of a parameter's rules to another. Either may be None."""
    if source and target and source is not target and source._keeps_master and target._keeps_master:
        target._master = source._master


@contextmanager
def in_full_precision(params: Iterable[Parameter], keep_scale: bool = False) -> Iterator[None]:
    """Divides the loss scale out of the gradients, and makes float16 parameters float32 meanwhile.

    Dividing in float16 would flush to zero the very gradients that the scale was there to save.
    This way hooks and rules, users' own too, see true gradients and need know nothing of scales.
    With ``keep_scale``, the gradients carry it again afterwards, for the step that is yet to come.
    """
    before = [(param, param.array, param.grad, param._loss_scale) for param in params]
    wide: dict[int, Array] = {}  # parameters that share an array go on sharing one
    changed = []
    try:
        for param, array, grad, scale in before:
            with on_device_of(array):
                values = array
                if array.dtype == FLOAT16:
                    if id(array) not in wide:
                        wide[id(array)] = _wide_values(array, param.update_rule)
                    values, grad = wide[id(array)], grad.astype(FLOAT32)
                _assign(param, values, grad if scale is None else grad / scale, None)
            changed.append((param, array, scale if keep_scale else None))
        yield
    finally:
        after = [(param.array, param.grad) for param, _, _ in changed]
        for (param, array, scale), (values, grad) in zip(changed, after):
            with on_device_of(array):
                if array.dtype == FLOAT16:
                    _keep_as_master(values, param.update_rule)
                    array[...] = values
                    values = array
                if scale is not None and grad is not None:
                    grad = grad * scale
                _assign(param, values, grad, scale)


def _assign(param: Parameter, array: Array, grad: Array | None, scale: float | None) -> None:
    # Not through ``param.array``, which would take the gradients of its twins for the wrong dtype.
    param._array, param._loss_scale = array, None
    if param._node is not None:
        param._node.dtype = array.dtype
    param.grad = None if grad is None else grad.astype(array.dtype, copy=False)
    param._loss_scale = scale


def _wide_values(half: Array, rule: Any) -> Array:
    """Returns the master weights, save where the parameter has been written to since."""
    master = rule and rule._master
    if master is None or master.shape != half.shape:
        return half.astype(FLOAT32)
    values = device_of(half).send_array(master).copy()
    was_written = values.astype(FLOAT16).view(np.uint16) != half.view(np.uint16)  # bits are quicker
    array_module(half).copyto(values, half, where=was_written)
    return values


def _keep_as_master(values: Array, rule: Any) -> None:
    if rule is not None and rule._keeps_master and rule.state is not None:
        rule._master = values
