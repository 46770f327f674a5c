"""How a link gets its arrays late, and how often loading calls ``serialize``."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from nnkit._base.configuration import config
from nnkit._base.devices import is_array, is_numeric_array
from nnkit.compat._registry import patches
from nnkit.core import Link, Parameter, Variable
from nnkit.core.serializer import Deserializer
from nnkit.links import BatchNormalization
from nnkit.optimizers._optimizer import Optimizer
from nnkit.serializers import _loading


@patches(Link, "add_param")
def _leaving_the_dtype_open(original: Any) -> Any:
    """A parameter without a shape takes the ``config.dtype`` of the moment when it gets one."""

    def add_param(
        self: Link, name: str, shape: Any = None, dtype: Any = np.float32, initializer: Any = None
    ) -> None:
        if shape is None and is_array(initializer):
            shape = initializer.shape
        is_default = dtype is config.dtype or (dtype is np.float32 and initializer is not None)
        if shape is not None or not is_default or isinstance(self, BatchNormalization):
            return original(self, name, shape, dtype, initializer)
        original(self, name, None, None, initializer)
        if callable(initializer):
            getattr(self, name).initializer = initializer  # and not a copy

    return add_param


@patches(Link, "_load_param")
def _drawing_first(original: Any) -> Any:
    """Chainer initializes a parameter before it loads it, which moves the random generator on."""

    def _load_param(self: Link, deserializer: Deserializer, name: str, array: Any) -> None:
        if type(deserializer) is Deserializer and not is_array(array):
            return  # the answer of a mere callable, which Chainer does not look at
        param = getattr(self, name)
        is_lazy = param.array is None and not deserializer._is_undoing
        if is_lazy and is_numeric_array(array) and self._can_infer(name, array.shape):
            param.initialize(array.shape)
        original(self, deserializer, name, array)

    return _load_param


@patches(Parameter, "copydata")
def _drawing_before_a_copy(original: Any) -> Any:
    def copydata(self: Parameter, var: Variable) -> None:
        if self.array is None and var.array is not None:
            self.initialize(var.shape)
        original(self, var)

    return copydata


def _serializes_by_our_code(obj: Any) -> bool:
    if isinstance(obj, Link):
        parts: list[Any] = list(obj.links())
    elif isinstance(obj, Optimizer) and obj.target is not None:
        parts = [obj, *filter(None, (param.update_rule for param in obj.target.params()))]
    else:
        return False
    return all(getattr(x.serialize, "__module__", "").startswith("nnkit.") for x in parts)


@patches(_loading, "all_or_nothing")
def _unless_a_program_would_notice(original: Any) -> Any:
    """The backup for a failed load is made by ``serialize``, and a program's may have effects."""
    return lambda obj: original(obj) if _serializes_by_our_code(obj) else nullcontext()
