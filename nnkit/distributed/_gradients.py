"""Averages a model's gradients over the ranks, in one flat buffer for each dtype."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit._base.arrays import FLOAT16
from nnkit.core import Link, Parameter
from nnkit.core.variable import wrap
from nnkit.distributed import _replicas, _staging
from nnkit.distributed._channel import Channel


class _Buffer:
    """Memory that serves step after step, unless someone still holds the last step's gradients."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)
        self._last_loan: Callable[[], Any] = lambda: None

    def lend(self, size: int, dtype: np.dtype) -> np.ndarray:
        if self._last_loan() is not None or self._memory.size < size * dtype.itemsize:
            self._memory = np.empty(size * dtype.itemsize, np.uint8)
        # Made from a memoryview, the loan is the base of all its views, and lives as long as any.
        loan = np.frombuffer(self._memory.data, dtype, size)
        self._last_loan = weakref.ref(loan)
        return loan


class GradientExchange:
    """The buffers for one model. Its averaged gradients are views of them."""

    def __init__(self, channel: Channel, wire_dtype: np.dtype | None) -> None:
        self._channel, self._wire_dtype = channel, wire_dtype
        self._buffers: dict[np.dtype, _Buffer] = {}
        self._layout: list[tuple] | None = None

    def average(self, model: Link) -> None:
        if self._channel.size == 1:
            return
        params = _replicas.distinct_params(model)
        layout = [
            (path, param.is_initialized and param.shape, param.dtype, _is_frozen(param))
            for path, param in params.items()
        ]
        # For each gradient that this rank has: the factor that the loss was scaled by.
        scales = {
            index: param._loss_scale
            for index, param in enumerate(params.values())
            if param._grad is not None and not _is_frozen(param)
        }
        reports = self._channel.share((layout != self._layout, scales), "the gradient exchange")
        if any(has_changed for has_changed, _ in reports):
            self._check(model, params)
            self._layout = layout

        groups: dict[np.dtype, list[Parameter]] = {}
        for index, (path, param) in enumerate(params.items()):
            used = {theirs[index] for _, theirs in reports if index in theirs}
            if len(used) > 1:
                raise ValueError(
                    f"The ranks scaled the gradient of {path} by different factors, {used}. Use "
                    f"the same loss scale on every rank."
                )
            if used:
                param._loss_scale = used.pop()
                groups.setdefault(param.dtype, []).append(param)
        for dtype, group in groups.items():
            self._average(group, dtype)

    def _check(self, model: Link, params: dict[str, Parameter]) -> None:
        """Checks that the models agree, and fills in parameters that only some ranks have met."""
        shapes = _replicas.compare(self._channel, model)
        late = {path: param for path, param in params.items() if None in shapes[path]}
        _replicas.copy_params(self._channel, late, shapes)
        mine = {path for path, param in params.items() if _is_frozen(param)}
        frozen = self._channel.share(mine, "comparing the frozen parameters")
        for rank, theirs in enumerate(frozen):
            for path in sorted(theirs ^ frozen[0]):
                raise ValueError(
                    f"The ranks' models differ: parameter {path} is frozen on only one of ranks 0 "
                    f"and {rank}. Freeze the same parameters on every rank."
                )

    def _average(self, params: list[Parameter], dtype: np.dtype) -> None:
        shapes = [param.shape for param in params]
        flat = self._buffers.setdefault(dtype, _Buffer()).lend(sum(map(math.prod, shapes)), dtype)
        views = _staging.views_of(flat, shapes)
        for view, grad in zip(views, _staging.on_host([p.grad for p in params]), strict=True):
            view[...] = 0 if grad is None else grad

        if self._wire_dtype is None or self._wire_dtype == dtype or dtype == FLOAT16:
            self._channel.reduce(flat, mean=True)
        else:
            self._average_as(self._wire_dtype, flat, views)

        on_device = {
            device: _staging.views_of(device.send(flat), shapes)
            for device in {param.device for param in params}
        }
        for index, param in enumerate(params):
            param._grad = wrap(on_device[param.device][index])  # it keeps its loss scale

    def _average_as(self, dtype: np.dtype, flat: np.ndarray, views: list[np.ndarray]) -> None:
        """Scales each gradient by a power of two, so that it neither overflows nor vanishes."""
        mine = [np.maximum(view.max(initial=0), -view.min(initial=0)) for view in views]
        peaks = np.max(self._channel.share(np.array(mine), "the gradients' sizes"), axis=0)
        if not np.isfinite(peaks).all():  # no scale fits, and the optimizer must see the truth
            self._channel.reduce(flat, mean=True)
            return
        shifts = np.minimum(15 - np.frexp(peaks)[1], 126).tolist()  # float16 ends below 2 ** 16
        wire = np.empty(flat.size, dtype)
        parts = _staging.views_of(wire, [view.shape for view in views])
        for view, part, shift in zip(views, parts, shifts, strict=True):
            np.multiply(view, 2.0**shift, out=part)
        self._channel.reduce(wire, mean=True)
        for view, part, shift in zip(views, parts, shifts, strict=True):
            np.multiply(part, 2.0**-shift, out=view, dtype=view.dtype)


def _is_frozen(param: Parameter) -> bool:
    return param._frozen if param.update_rule is None else not param.update_rule.enabled
