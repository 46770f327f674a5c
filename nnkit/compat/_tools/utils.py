"""Small helpers from ``utils`` and the top level."""

import collections.abc
import math
import platform
import shutil
import sys
import tempfile
import warnings
from typing import Any, TextIO

import numpy as np

import nnkit
from nnkit import utils
from nnkit._base.arrays import array_module
from nnkit._base.devices import HOST, count_gpus, is_array, on_device_of
from nnkit.compat._deprecation import deprecated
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
        warnings.warn(f"{api_name} is experimental. It may change.", FutureWarning, stacklevel=2)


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


@provides("utils.nondeterministic", "utils.nondeterministic.nondeterministic")
def nondeterministic(f_name: str) -> None:
    if getattr(nnkit.config, "warn_nondeterministic", False):
        warnings.warn(f"{f_name} may give other results in another run.", stacklevel=2)


@provides("utils.array.as_vec")
@deprecated("ravel")
def as_vec(x: Any) -> Any:
    return x.ravel()


@provides("utils.array.as_mat")
@deprecated("reshape")
def as_mat(x: Any) -> Any:
    return x.reshape(len(x), -1)


@provides("utils.array.empty_like")
@deprecated("xp.empty_like")
def empty_like(x: Any) -> Any:
    return array_module(x).empty_like(x)


@provides("utils.get_order")
def get_order(row: Any, col: Any) -> str:
    """Tells whether a sparse matrix's entries are sorted by row ("C") or by column ("F")."""
    if row.shape != col.shape:
        raise ValueError(f"get_order: row has shape {row.shape}, but col has {col.shape}.")
    for order, index in ("C", HOST.send(row)), ("F", HOST.send(col)):
        if ((index < 0) | (index == np.maximum.accumulate(index, axis=-1))).all():
            return order
    return "other"


@provides("utils.imgproc.oversample")
def oversample(images: Any, crop_dims: tuple[int, int]) -> np.ndarray:
    """Returns ten crops of each CHW image: the corners, the centre, and their mirror images."""
    (height, width), crops = crop_dims, []
    for image in images:
        y, x = image.shape[1] - height, image.shape[2] - width
        corners = (0, 0), (0, x), (y, 0), (y, x), (y // 2, x // 2)
        five = [image[:, top : top + height, left : left + width] for top, left in corners]
        crops += five + [crop[:, :, ::-1] for crop in five]
    return np.stack(crops)


@provides("computational_graph.DotNode")
class DotNode:
    """A variable's or function's node, with its attributes in Graphviz's language."""

    def __init__(self, node: Any, attribute: dict | None = None, show_name: bool = True) -> None:
        is_function = isinstance(node, nnkit.FunctionNode)
        name = f"{node.name}: " if show_name and not is_function and node.name is not None else ""
        self.node, self.id_ = node, id(node)
        self.attribute = {"label": name + node.label, "shape": "box" if is_function else "oval"}
        self.attribute |= attribute or {}

    @property
    def label(self) -> str:
        pairs = ",".join(f'{key}="{value}"' for key, value in self.attribute.items())
        return f"{self.id_} [{pairs}];"


@provides("training.extensions.computational_graph.is_graphviz_available")
def is_graphviz_available() -> bool:
    return shutil.which("dot") is not None
