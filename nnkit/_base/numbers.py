"""Checks of the numbers, flags, choices and dtypes that users pass, returned as plain values.

An error names the caller (``op``), the parameter, what it may be and what it was. The wrong kind
of value is a TypeError, and one out of range a ValueError. ``hint`` is a sentence that ends either.
"""

import math
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

from nnkit._base.arrays import as_integer

T = TypeVar("T")


def must_be(op: str, name: str, allowed: str, value: Any, hint: str = "") -> str:
    """Returns the message for an argument that is not what is ``allowed``."""
    return f"{op}: {name} must be {allowed}, got {value!r}. {hint}".rstrip()


def integer(
    op: str,
    name: str,
    value: Any,
    minimum: int | None = None,
    maximum: int | None = None,
    hint: str = "",
) -> int:
    """Returns a Python integer. The bounds are inclusive."""
    if type(value) is not int:
        try:
            value = as_integer(value)
        except TypeError:
            raise TypeError(must_be(op, name, "an integer", value, hint)) from None
    if (minimum is not None and value < minimum) or (maximum is not None and value > maximum):
        raise ValueError(must_be(op, name, _range(minimum, maximum), value, hint))
    return value


def is_sequence(value: Any) -> bool:
    """Tells several values from a single one, which may be a 0-d array."""
    return hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0


def integers(op: str, name: str, value: Any, minimum: int | None = None) -> tuple[int, ...]:
    """Returns one integer, or a sequence of them, as a tuple of Python integers."""
    if type(value) is int and minimum is None:
        return (value,)
    if type(value) is tuple and minimum is None and set(map(type, value)) == {int}:
        return value
    try:
        values = tuple(map(as_integer, value if is_sequence(value) else [value]))
    except TypeError:
        raise TypeError(must_be(op, name, "an integer, or a sequence of them", value)) from None
    if minimum is not None and min(values, default=minimum) < minimum:
        raise ValueError(must_be(op, name, _range(minimum, None), value))
    return values


def real(
    op: str,
    name: str,
    value: Any,
    minimum: float | None = None,
    maximum: float | None = None,
    above: float | None = None,
    below: float | None = None,
    finite: bool = False,
    hint: str = "",
) -> float:
    """Returns a Python float, which never promotes an array as NumPy's do.

    ``minimum`` and ``maximum`` are inclusive, and ``above`` and ``below`` are not. NaN is outside
    every bound.
    """
    if type(value) not in (float, int) and not _is_real(value):
        raise TypeError(must_be(op, name, "a number", value, hint))
    number = float(value)
    if (
        (minimum is None or number >= minimum)
        and (maximum is None or number <= maximum)
        and (above is None or number > above)
        and (below is None or number < below)
        and (not finite or math.isfinite(number))
    ):
        return number
    allowed = _range(minimum, maximum, above, below, finite)
    raise ValueError(must_be(op, name, allowed, value if type(value) is int else number, hint))


def fraction(op: str, name: str, value: Any) -> float:
    """Returns a share, such as a dropout ratio, as a float from 0 to below 1."""
    return real(op, name, value, minimum=0, below=1)


def flag(op: str, name: str, value: Any) -> bool:
    """Returns a switch as a bool. Any other value was probably meant for another argument."""
    if value is True or value is False:
        return value
    if value is None or (isinstance(value, int | np.integer | np.bool_) and value in (0, 1)):
        return bool(value)
    hint = "Check the order of the arguments, or pass them by name."
    raise TypeError(must_be(op, name, "True or False", value, hint))


def choice(op: str, name: str, value: T, choices: Collection[Any], hint: str = "") -> T:
    """Returns ``value``, or raises a ValueError unless it is one of ``choices``."""
    if value not in tuple(choices):
        *others, last = map(repr, choices)
        allowed = f"{', '.join(others)} or {last}" if others else last
        raise ValueError(must_be(op, name, allowed, value, hint))
    return value


def number_dtype(op: str, name: str, value: Any) -> np.dtype:
    """Returns a dtype of bools, integers or floats, in native byte order."""
    try:
        dtype = np.dtype(value).newbyteorder("=")
    except TypeError:
        dtype = np.dtype(object)
    if dtype.kind not in "biuf":
        raise TypeError(must_be(op, name, "a dtype of numbers, such as np.float32", value))
    return dtype


def _is_real(value: Any) -> bool:
    if hasattr(value, "dtype"):  # a Variable is refused, since its gradient would be lost
        is_real = getattr(value.dtype, "kind", "f") in "biuf"  # other libraries have no kinds
        return is_real and value.shape == () and not hasattr(value, "array")
    return hasattr(value, "__float__")


def _range(
    minimum: float | None,
    maximum: float | None,
    above: float | None = None,
    below: float | None = None,
    finite: bool = False,
) -> str:
    if minimum is not None and maximum is not None:
        return f"from {minimum} to {maximum}"
    bounds = {"at least": minimum, "above": above, "at most": maximum, "less than": below}
    phrases = [f"{words} {bound}" for words, bound in bounds.items() if bound is not None]
    return " and ".join(["finite", *phrases] if finite else phrases)
