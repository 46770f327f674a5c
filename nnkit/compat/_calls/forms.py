"""Forms of arguments that Chainer takes and nnkit does not, and the other way round."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit._base.configuration import config
from nnkit._base.numbers import must_be
from nnkit.compat._calls._revising import Call, around, revise
from nnkit.compat._functions._common import InvalidInput
from nnkit.compat._registry import patches
from nnkit.core import Variable, as_array


def _form(x: Any) -> Any:
    """What has the shape and dtype of ``x``. Unlike its array, this does not end a deferral."""
    return x._form if isinstance(x, Variable) else x


def _is_list(value: Any) -> bool:
    return isinstance(value, list)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape")


def _is_unsorted(axis: Any) -> bool:
    return isinstance(axis, tuple) and list(axis) != sorted(axis)


def _differ_in_rank(xs: Any) -> bool:
    return isinstance(xs, list | tuple) and len({getattr(x, "ndim", None) for x in xs}) > 1


_TUPLE = "an integer or a tuple"

# Functions, an argument's position and name, a test for what Chainer refuses, and its error.
_REFUSED: list[tuple[str, int, str, Callable[[Any], bool], type[Exception], str]] = [
    ("average logsumexp max mean min prod squeeze sum", 1, "axis", _is_list, TypeError, _TUPLE),
    ("repeat", 1, "repeats", _is_list, TypeError, _TUPLE),
    ("repeat", 2, "axis", lambda axis: isinstance(axis, bool), TypeError, "an integer"),
    ("tile", 1, "reps", _is_list, TypeError, _TUPLE),
    ("batch_normalization", 99, "axis", _is_unsorted, RuntimeError, "in rising order"),
    ("dstack hstack vstack", 0, "xs", _differ_in_rank, InvalidInput, "of one rank"),
    ("connectionist_temporal_classification", 0, "x", _is_array, TypeError, "a list of steps"),
]


def _refusing(
    op: str, at: int, name: str, is_refused: Call, kind: type, allowed: str, function: Call
) -> Call:
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_refused(value := args[at] if at < len(args) else kwargs.get(name)):
            raise kind(must_be(op, name, allowed, value))
        return function(*args, **kwargs)

    return call


for _row in _REFUSED:
    for _name in _row[0].split():
        revise(_name, functools.partial(_refusing, _name, *_row[1:]))


@around("bilinear")
def _all_terms_or_none(
    bilinear: Call, e1: Any, e2: Any, W: Any, V1: Any = None, V2: Any = None, b: Any = None
) -> Variable:
    if len({term is None for term in (V1, V2, b)}) > 1:
        raise ValueError("bilinear: give all of V1, V2 and b, or none of them.")
    return bilinear(e1, e2, W, V1, V2, b)


@around("average", "mean")
def _weights_on_one_axis(
    average: Call, x: Any, axis: Any = None, weights: Any = None, keepdims: bool = False
) -> Variable:
    if weights is not None and isinstance(axis, tuple):
        raise ValueError(must_be("average", "axis", "one integer or None, beside weights", axis))
    return average(x, axis, weights, keepdims)


@around("batch_matmul")
def _deprecated(batch_matmul: Call, *args: Any, **kwargs: Any) -> Variable:
    message = "batch_matmul is deprecated: call matmul."
    warnings.warn(message, DeprecationWarning, stacklevel=4)  # past the wrappers
    return batch_matmul(*args, **kwargs)


@around("clip")
def _open_interval(clip: Call, x: Any, x_min: Any, x_max: Any) -> Variable:
    if x_min is x_max or (np.isscalar(x_min) and np.isscalar(x_max) and x_min == x_max):
        raise ValueError(f"clip: needs x_min below x_max, got {x_min!r} for both.")
    return clip(x, x_min, x_max)


@around("ceil", "fix", "floor", "sign")
def _of_integers(function: Call, x: Any) -> Variable:
    if getattr(_form(x), "dtype", np.dtype(float)).kind == "f":
        return function(x)
    return Variable(function(as_array(x).astype(float)).array.astype(x.dtype))


@around("repeat")
def _scalar_as_vector(repeat: Call, x: Any, repeats: Any, axis: Any = None) -> Variable:
    return repeat(x, repeats, None if getattr(x, "ndim", 1) == 0 and axis in (0, -1) else axis)


@around("broadcast_to", "reshape", "sum_to")
def _itself_if_shaped(function: Call, x: Any, shape: Any) -> Variable:
    is_shaped = type(shape) is tuple and getattr(_form(x), "shape", None) == shape
    return x if is_shaped and isinstance(x, Variable) else function(x, shape)


@around("cast")
def _itself_if_typed(cast: Call, x: Any, typ: Any) -> Variable:
    y = cast(x, typ)
    return x if isinstance(x, Variable) and y.dtype == x.dtype and not config.enable_backprop else y


def _as_tuple_index(slices: Any) -> Any:
    """A list that holds more than numbers is a tuple of indices, as in NumPy before 1.23."""
    is_nested = type(slices) is list and not all(isinstance(s, int | np.generic) for s in slices)
    return tuple(slices) if is_nested else slices


@around("get_item")
def _get_by_list(get_item: Call, x: Any, slices: Any) -> Variable:
    return get_item(x, _as_tuple_index(slices))


@around("scatter_add")
def _add_by_list(scatter_add: Call, a: Any, slices: Any, b: Any) -> Variable:
    return scatter_add(a, _as_tuple_index(slices), b)


@patches(Variable, "__getitem__")
def _index_by_list(get_item: Call) -> Call:
    return lambda x, slices: get_item(
        x, _as_tuple_index(slices) if type(slices) is list else slices
    )
