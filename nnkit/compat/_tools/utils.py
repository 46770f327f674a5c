"""Small helpers from ``utils`` and the top level."""

import collections.abc
import math
import platform
import sys
import tempfile
import warnings
from typing import Any, TextIO

import numpy as np

import nnkit
from nnkit import utils
from nnkit._base.devices import count_gpus, is_array, on_device_of
from nnkit.compat._registry import provides

provides("utils.collections_abc")(collections.abc)
provides("utils.tempdir")(tempfile.TemporaryDirectory)
provides("utils.size_of_shape")(math.prod)
provides("disable_experimental_feature_warning")(False)


@provides("utils.force_array")
def force_array(x: Any, dtype: Any = None) -> Any:
    """Like nnkit's, but what is neither a number nor an array passes through."""
    return x if dtype is None and not np.isscalar(x) else utils.force_array(x, dtype)


@provides("utils.force_type")
def force_type(dtype: Any, value: Any) -> Any:
    return value.astype(dtype, copy=False) if is_array(value) else np.dtype(dtype).type(value)


@provides("utils.sum_to")
def sum_to(x: Any, shape: tuple[int, ...]) -> Any:
    """Undoes the broadcasting of an array of ``shape``, by adding."""
    ones = (1,) * (x.ndim - len(shape))
    axes = tuple(axis for axis, n in enumerate((*ones, *shape)) if n == 1)
    with on_device_of(x):
        return x.sum(axes, keepdims=True).reshape(shape) if axes else x


@provides("utils.experimental")
def experimental(api_name: str) -> None:
    if not getattr(sys.modules.get("chainer"), "disable_experimental_feature_warning", False):
        warnings.warn(f"{api_name} is experimental, and may change.", FutureWarning, stacklevel=2)


@provides("utils.argument.check_unexpected_kwargs")
def check_unexpected_kwargs(kwargs: dict[str, Any], **unexpected: str) -> None:
    for name, message in unexpected.items():
        if name in kwargs:
            raise ValueError(message)


@provides("utils.argument.assert_kwargs_empty")
def assert_kwargs_empty(kwargs: dict[str, Any]) -> None:
    if kwargs:
        raise TypeError(f"Got unexpected keyword argument(s) {', '.join(map(repr, kwargs))}.")


@provides("utils.argument.parse_kwargs")
def parse_kwargs(kwargs: dict[str, Any], *name_and_values: Any, **unexpected: str) -> tuple:
    """Takes each ``(name, default)`` out of ``kwargs``, which must leave it empty."""
    values = tuple(kwargs.pop(name, default) for name, default in name_and_values)
    check_unexpected_kwargs(kwargs, **unexpected)
    assert_kwargs_empty(kwargs)
    return values


@provides(
    "static_graph",
    "static_code",
    "graph_optimizations.static_graph.static_graph",
    "graph_optimizations.static_graph_utilities.static_code",
)
def _unchanged(function: Any = None, **options: Any) -> Any:
    """A decorator, with or without options. Every call builds its graph anew."""
    return _unchanged if function is None else function


def usable_gpus() -> int:
    try:
        return count_gpus()
    except (ImportError, RuntimeError):  # no CuPy, or no driver
        return 0


@provides("print_runtime_info")
def print_runtime_info(out: TextIO | None = None) -> None:
    print(f"Platform: {platform.platform()}", file=out)
    print(f"Chainer: its API, run by nnkit {nnkit.__version__}", file=out)
    print(f"NumPy: {np.__version__}", file=out)
    print(f"GPUs: {usable_gpus()}", file=out)
