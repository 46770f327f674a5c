"""``chainer.memory_layouts``. Ops take any memory order, so a layout only turns ``raw_array``."""

import functools
from typing import Any

from nnkit import functions
from nnkit._base.arrays import Array, Shape
from nnkit.compat._members import add, method_of
from nnkit.compat._registry import patches, provides
from nnkit.core import Parameter, Variable

_CHANNELS_LAST = "CUDNN_CHANNEL_LAST_X", "CUDNN_CHANNEL_LAST_W"
for _layout in _CHANNELS_LAST:
    provides(f"memory_layouts.{_layout}")(_layout)
    provides(f"memory_layouts.{_layout.replace('LAST', 'FIRST')}")(None)


def _check(layout: str, ndim: int) -> None:
    if layout not in _CHANNELS_LAST or ndim != 4:
        raise ValueError(f"A layout is None or, for 4 axes, one of {_CHANNELS_LAST}: {layout!r}.")


def _semantic(raw: Any, layout: str) -> Any:
    """Turns an array or a shape whose channels come last."""
    if hasattr(raw, "transpose"):
        _check(layout, raw.ndim)
        return raw.transpose(0, 3, 1, 2)
    _check(layout, len(raw))
    return raw[0], raw[3], raw[1], raw[2]


def _raw_array(self: Any) -> Array:
    array = self.array
    return array if array is None or self.layout is None else array.transpose(0, 2, 3, 1)


add(Variable, layout=None, raw_array=property(_raw_array))


@patches(Variable, "__init__")
def _taking_a_layout(original: Any) -> Any:
    @functools.wraps(original)
    def __init__(
        self: Any, data: Any = None, *args: Any, layout: Any = None, **kwargs: Any
    ) -> None:
        if layout is not None:
            self.layout, data = layout, None if data is None else _semantic(data, layout)
        original(self, data, *args, **kwargs)

    return __init__


@patches(Parameter, "__init__")
def _taking_a_layout_too(original: Any) -> Any:
    def __init__(
        self: Any, initializer: Any = None, shape: Any = None, name: Any = None, layout: Any = None
    ) -> None:
        if layout is not None:
            self.layout, shape = layout, None if shape is None else _semantic(shape, layout)
            if getattr(initializer, "ndim", 0):
                initializer = _semantic(initializer, layout)
        original(self, initializer, shape, name)

    return __init__


@method_of(Variable)
def as_layout(self: Any, layout: str | None) -> Variable:
    if layout == self.layout:
        return self
    if layout is not None:
        _check(layout, self.ndim)
    result: Any = functions.identity(self)
    result.layout = layout
    return result


@provides("memory_layouts.get_raw_shape")
def get_raw_shape(arr_or_var: Any) -> Shape:
    return getattr(arr_or_var, "raw_array", arr_or_var).shape


@provides("memory_layouts.get_semantic_shape")
def get_semantic_shape(arr_or_var: Any, *, assumed_layout: str | None = None) -> Shape:
    if isinstance(arr_or_var, Variable) or assumed_layout is None:
        return arr_or_var.shape
    return _semantic(arr_or_var.shape, assumed_layout)
