"""Checks of axes and shapes."""

import functools
from collections.abc import Callable
from itertools import zip_longest
from typing import Any, TypeVar, cast

from nnkit._base.arrays import Shape
from nnkit._base.numbers import integer, integers
from nnkit.functions._op import Axes, Variables

Check = TypeVar("Check", bound=Callable[..., Any])


def memoized(check: Check) -> Check:
    """Remembers what a function of shapes and sizes returned, since every step repeats them."""
    cached = functools.lru_cache(maxsize=1024, typed=True)(check)

    @functools.wraps(check)
    def lookup(*args: Any) -> Any:
        for arg in args:
            if isinstance(arg, tuple):
                for size in arg:
                    # As a key, (1.0, 1.0) would pass for (1, 1). An inner tuple is a shape.
                    if type(size) is not int and type(size) is not tuple:
                        return check(*args)
        try:
            return cached(*args)
        except TypeError:
            pass  # Lists and arrays cannot be keys. A TypeError from the check is raised below.
        return check(*args)

    return cast(Check, lookup)


def axes_of(op: str, axis: Axes, shape: Shape) -> tuple[int, ...]:
    """Returns distinct axes of ``shape``, counted from the front. None means all of them."""
    ndim = len(shape)
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    given = integers(op, "axis", axis)
    axes = tuple([a % ndim for a in given if -ndim <= a < ndim])
    if len(set(axes)) != len(given):
        raise ValueError(
            f"{op}: axis {axis!r} does not suit an input of shape {shape}. Name each axis at "
            f"most once, counting from 0, or from -1 at the end."
        )
    return axes


def one_axis(op: str, axis: int, shape: Shape, name: str = "axis") -> int:
    """Returns an axis of ``shape``, counted from the front."""
    if type(axis) is int and -len(shape) <= axis < len(shape):
        return axis % len(shape)
    return axes_of(op, integer(op, name, axis), shape)[0]


def new_axis(op: str, axis: int, shape: Shape) -> int:
    """Returns the place of an axis that is added to ``shape``, counted from the front."""
    axis, ndim = integer(op, "axis", axis), len(shape) + 1
    if not -ndim <= axis < ndim:
        raise ValueError(
            f"{op}: a new axis in shape {shape} must be from {-ndim} to {ndim - 1}, got {axis}."
        )
    return axis % ndim


@memoized
def common_shape(op: str, *shapes: Shape) -> Shape:
    """Returns the shape that these broadcast to."""
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any(len(sizes) > 1 for sizes in axes):
        raise ValueError(
            f"{op}: shapes {' and '.join(map(str, shapes))} do not broadcast. Aligned at their "
            f"last axes, sizes must be equal or 1: add axes with x[:, None] or F.reshape."
        )
    return tuple(max(sizes, default=1) for sizes in reversed(axes))


def check_joinable(op: str, xs: Variables, axis: int) -> None:
    """Raises a ValueError unless all of ``xs`` have ``axis``, and differ on no other."""
    first = xs[0].shape
    for i, x in enumerate(xs):
        shape = x._form.shape
        is_alike = shape == first or (
            shape[:axis] == first[:axis] and shape[axis + 1 :] == first[axis + 1 :]
        )
        if len(shape) <= axis or not is_alike:
            raise ValueError(
                f"{op}: xs[{i}] has shape {shape} and xs[0] has shape {first}, but all need an "
                f"axis {axis} and the same sizes on the other axes. Check the axis, or crop or "
                f"pad the arrays."
            )
