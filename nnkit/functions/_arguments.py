"""Turning the array arguments of a public function into Variables of the right dtype."""

from collections.abc import Iterable
from typing import Any

from numpy import ndarray

from nnkit._base.checks import check_device, kind_error, plain_array
from nnkit._base.devices import current_gpu_of
from nnkit.core.deferral import Deferred
from nnkit.core.variable import Variable, wrap
from nnkit.functions._op import Operand, Variables

_HOST_FORMS = ndarray, Deferred


def variable(op: str, name: str, value: Operand) -> Variable:
    """Returns an argument as a Variable that holds an array."""
    if not isinstance(value, Variable):
        return wrap(plain_array(op, value), None, False)
    if value._form is None:
        raise ValueError(f"{op}: {name} holds no array yet. Call its link once, or initialize it.")
    return value


def floating(op: str, name: str, value: Operand) -> Variable:
    """Returns an argument as a Variable of floats."""
    if not isinstance(value, Variable) or value._form is None:
        value = variable(op, name, value)
    if value._form.dtype.kind != "f":
        raise kind_error(op, name, value.dtype, "floats")
    return value


def integral(op: str, name: str, value: Operand) -> Variable:
    """Returns an argument as a Variable of integers."""
    value = variable(op, name, value)
    if value.dtype.kind not in "iu":
        raise kind_error(op, name, value.dtype, "integers")
    return value


def like(op: str, name: str, value: Operand, other_name: str, other: Variable) -> Variable:
    """Returns an argument as a Variable with the dtype and device of ``other``."""
    value = variable(op, name, value)
    array, model = value._form, other._form
    if array.dtype != model.dtype:
        raise dtype_error(op, name, array.dtype, other_name, model.dtype)
    if type(array) is not ndarray or type(model) is not ndarray:
        _check_same_device(op, name, value, other_name, other)
    return value


def _check_same_device(op: str, name: str, x: Variable, other_name: str, other: Variable) -> None:
    are_on_host = type(x._form) in _HOST_FORMS and type(other._form) in _HOST_FORMS
    if not are_on_host and x.device is not other.device:
        check_device(op, name, x._array, other_name, other.device)


def alike(op: str, **named: Operand) -> Variables:
    """Returns the arguments as Variables of one float dtype, on one device."""
    (first_name, first), *others = [(name, floating(op, name, x)) for name, x in named.items()]
    return first, *[like(op, name, x, first_name, first) for name, x in others]


def matching(op: str, x: Operand, W: Operand, b: Operand | None) -> Variables:
    """Returns a layer's input, weights and bias, if any, as Variables of one float dtype."""
    W, x = floating(op, "W", W), variable(op, "x", x)
    weights, array = W._form, x._form
    dtype = weights.dtype
    if array.dtype != dtype:
        raise dtype_error(op, "x", x.dtype, "W", W.dtype)
    if type(array) is not type(weights):
        _check_same_device(op, "x", x, "W", W)
    if b is None:
        return x, W
    b = variable(op, "b", b)
    if b._form.dtype != dtype:
        raise dtype_error(op, "b", b.dtype, "W", W.dtype)
    return x, W, b


def at_a_glance(xs: list) -> list[Variable]:
    """For a long list: returns it as Variables if they plainly have one dtype and device, and
    else nothing."""
    forms = [x._form if isinstance(x, Variable) else x for x in xs]
    is_plain = set(map(type, forms)).issubset(_HOST_FORMS) or current_gpu_of(forms)
    if not is_plain or len({form.dtype for form in forms}) > 1 or not forms[0].dtype.isnative:
        return []
    return [x if isinstance(x, Variable) else wrap(x, None, False) for x in xs]


def variable_list(op: str, xs: Iterable[Operand]) -> Variables:
    """Returns the argument ``xs`` as one or more Variables of one dtype and device."""
    if hasattr(xs, "shape") or not isinstance(xs, Iterable):
        raise TypeError(
            f"{op}: xs must be a list of Variables or arrays, got {type(xs).__name__}. "
            f"Write F.{op}([a, b])."
        )
    if not (given := list(xs)):
        raise ValueError(f"{op}: xs is empty, but needs at least one Variable or array.")
    if variables := at_a_glance(given):
        return tuple(variables)
    first = variable(op, "xs[0]", given[0])
    return first, *[like(op, f"xs[{i}]", x, "xs[0]", first) for i, x in enumerate(given[1:], 1)]


def dtype_error(op: str, name: str, dtype: Any, other_name: str, other_dtype: Any) -> TypeError:
    """Returns the error for an argument that should have the dtype of another."""
    scale = " / 255" if dtype == "uint8" else ""
    return TypeError(
        f"{op}: {name} is {dtype} but {other_name} is {other_dtype}. Convert an array with "
        f"{name}.astype(np.{other_dtype}){scale}, or a Variable with F.cast."
    )
