"""Checks of axes, dtypes and lists of arrays, for the functions that rearrange arrays."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from nnkit._base.arrays import Shape
from nnkit._base.checks import check_same_device
from nnkit.functions._op import Operand, Variables, axes_of, dtype_error, integer, variable


def one_axis(op: str, axis: int, shape: Shape, name: str = "axis") -> int:
    """Returns an axis of ``shape``, counted from the front."""
    return axes_of(op, integer(op, name, axis), shape)[0]


def new_axis(op: str, axis: int, shape: Shape) -> int:
    """Returns the place of an axis that is added to ``shape``, counted from the front."""
    axis, ndim = integer(op, "axis", axis), len(shape) + 1
    if not -ndim <= axis < ndim:
        raise ValueError(
            f"{op}: a new axis in shape {shape} must be from {-ndim} to {ndim - 1}, got {axis}."
        )
    return axis % ndim


def number_dtype(op: str, name: str, value: Any) -> np.dtype:
    """Returns an argument as a dtype of bools, integers or floats, in native byte order."""
    try:
        dtype = np.dtype(value).newbyteorder("=")
    except TypeError:
        dtype = np.dtype(object)
    if dtype.kind not in "biuf":
        raise TypeError(
            f"{op}: {name} must be a dtype of numbers, such as np.float32, got {value!r}."
        )
    return dtype


def variable_list(op: str, xs: Iterable[Operand]) -> Variables:
    """Returns the argument ``xs`` as one or more Variables of one dtype and device."""
    if hasattr(xs, "shape") or not isinstance(xs, Iterable):
        raise TypeError(
            f"{op}: xs must be a list of Variables or arrays, got {type(xs).__name__}. "
            f"Write F.{op}([a, b])."
        )
    variables = tuple([variable(op, f"xs[{i}]", x) for i, x in enumerate(xs)])
    if not variables:
        raise ValueError(f"{op}: xs is empty, but needs at least one Variable or array.")
    for i, x in enumerate(variables):
        if x.array.dtype != variables[0].array.dtype:
            raise dtype_error(op, f"xs[{i}]", x.dtype, "xs[0]", variables[0].dtype)
    check_same_device(op, [x.array for x in variables])
    return variables


def check_joinable(op: str, xs: Variables, axis: int) -> None:
    """Raises a ValueError unless all of ``xs`` have ``axis``, and differ on no other."""
    first = xs[0].shape
    for i, x in enumerate(xs):
        shape = x.array.shape
        is_alike = shape[:axis] == first[:axis] and shape[axis + 1 :] == first[axis + 1 :]
        if len(shape) <= axis or not is_alike:
            raise ValueError(
                f"{op}: xs[{i}] has shape {shape} and xs[0] has shape {first}, but all need an "
                f"axis {axis} and the same sizes on the other axes. Check the axis, or crop or "
                f"pad the arrays."
            )
