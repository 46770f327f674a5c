"""Layers whose parameters are wider than their input, such as normalizations under ``mixed16``."""

import functools
import inspect
from typing import Any

import numpy as np

from nnkit import links as L
from nnkit._base.configuration import using_config
from nnkit.compat._registry import ADDED, patches
from nnkit.links import vision


def _widened(dtype: Any) -> np.dtype:
    return ADDED["get_dtype"](dtype, map_mixed16=np.float32)


@patches(vision, "depthwise_convolution_2d")
def _mixing_dtypes(original: Any) -> Any:
    return lambda *args: ADDED.get("functions.depthwise_convolution_2d", original)(*args)


@patches(L.BatchNormalization, "__init__")
def _widening_its_dtype(original: Any) -> Any:
    place = list(inspect.signature(original).parameters).index("dtype")

    @functools.wraps(original)
    def __init__(*args: Any, **kwargs: Any) -> None:
        if len(args) > place:
            args = *args[:place], _widened(args[place]), *args[place + 1 :]
        else:
            kwargs["dtype"] = _widened(kwargs.get("dtype"))
        original(*args, **kwargs)

    return __init__


@patches(L.GroupNormalization, "__init__")
def _widening_the_default(original: Any) -> Any:
    @functools.wraps(original)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        dtype = _widened(None)
        with using_config("dtype", dtype):
            original(self, *args, **kwargs)
        for param in self.gamma, self.beta:  # it is settled now, even if the size must wait
            if getattr(param.initializer, "dtype", dtype) is None:
                param.initializer.dtype = dtype

    return __init__
