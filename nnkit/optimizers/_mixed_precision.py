"""What lets optimizers train in float16: loss scaling, and steps taken in float32."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnkit import _kernels
from nnkit._base.arrays import FLOAT16, FLOAT32, Array
from nnkit._base.devices import HOST, device_of, on_device_of
from nnkit.core import Parameter
from nnkit.core.serializer import AbstractSerializer, Deserializer

MASTER = "fp32_param"  # the master weights' name in a rule's state
LARGEST_SCALE = float(np.finfo(FLOAT16).max)


class LossScale:
    """A factor for the loss. It is fixed if ``interval`` is None, and else follows overflows."""

    def __init__(self, value: float, interval: float | None) -> None:
        self.value, self.interval = value, interval
        self.growth = 2.0  # fast, until the first overflow shows where the limit is

    @property
    def may_shrink(self) -> bool:
        """If so, an overflow is how the scale finds its limit, and no fault."""
        return self.interval is not None and self.value > 1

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


def squared_norms(params: Iterable[Parameter]) -> list[tuple[Array, float]]:
    """Returns the gradients' sums of squares, as few as their devices allow, with their scales."""
    groups = defaultdict(list)
    for param in params:
        grad = param.grad
        groups[device_of(grad), grad.dtype, param._loss_scale or 1.0].append(grad)
    sums = []
    for (device, _, scale), grads in groups.items():
        with device.create_context():
            sums.append((_kernels.squared_norm(*grads), scale))
    return sums


def gradients_are_finite(params: Collection[Parameter]) -> bool:
    """Reads one number from each GPU, not one for each parameter."""
    on_host = [param.grad for param in params if param.xp is np]
    sums = squared_norms([param for param in params if param.xp is not np])
    return all(np.isfinite(x).all() for x in on_host + [HOST.send(total) for total, _ in sums])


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
        with _kernels.batching():
            for param, array, grad, scale in before:
                with on_device_of(array):
                    if array.dtype == FLOAT16 and id(array) not in wide:
                        wide[id(array)] = _wide_values(array, param.update_rule)
                    _assign(param, wide.get(id(array), array), _kernels.unscale(grad, scale or 1))
                changed.append((param, array, scale if keep_scale else None))
        yield
    finally:
        after = [(param.array, param.grad) for param, _, _ in changed]
        with _kernels.batching():
            for (param, array, scale), (values, grad) in zip(changed, after):
                with on_device_of(array):
                    if array.dtype == FLOAT16:
                        _keep_as_master(values, param.update_rule)
                        _kernels.assign(array, values)
                        values = array
                    if scale is not None and grad is not None:
                        grad = param.xp.asarray(grad * scale)
                    _assign(param, values, grad, scale)


def _assign(param: Parameter, array: Array, grad: Array | None, scale: float | None = None) -> None:
    # Not through ``param.array``, which would take the gradients of its twins for the wrong dtype.
    param._array, param._loss_scale = array, None
    if param._node is not None:
        param._node.dtype = array.dtype
    is_ready = grad is None or grad.dtype == array.dtype
    param.grad = grad if is_ready else _kernels.convert(grad, array.dtype)
    param._loss_scale = scale


def _wide_values(half: Array, rule: Any) -> Array:
    """Returns the master weights, save where the parameter has been written to since."""
    master = rule and rule._master
    if master is None or master.shape != half.shape:
        return _kernels.convert(half, FLOAT32)
    return _kernels.refresh_master(half, device_of(half).send_array(master))


def _keep_as_master(values: Array, rule: Any) -> None:
    if rule is not None and rule._keeps_master and rule.state is not None:
        rule._master = values
