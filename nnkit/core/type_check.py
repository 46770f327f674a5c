"""What ``check_type_forward`` is written with. ``nnkit.utils.type_check`` is its public face.

A check runs on the arrays themselves, where ``x.ndim == 2`` is a plain bool and costs nothing.
Only if it fails does it run again on expressions, which remember their text for the message.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nnkit._base.arrays import Array


class InvalidType(TypeError):
    """An input failed ``check_type_forward``.

    Attributes:
        expect: The condition that it should have met.
        actual: What was found instead.
    """

    def __init__(self, expect: str, actual: str, msg: str | None = None) -> None:
        super().__init__(expect, actual, msg)
        self.expect, self.actual, self.msg = expect, actual, msg

    def __str__(self) -> str:
        return self.msg or f"Expect: {self.expect}\nActual: {self.actual}"


class Expr:
    """A value that knows how it was written. Attributes, items and operators give new ones."""

    __array_ufunc__ = None  # makes ``np.int64(2) * expr`` call our __rmul__

    def __init__(self, text: str, compute: Callable[[], Any], is_compound: bool = False) -> None:
        self._text, self._compute, self._is_compound = text, compute, is_compound

    def eval(self) -> Any:
        """Returns the value."""
        return self._compute()

    def __repr__(self) -> str:
        return self._text

    def __getattr__(self, name: str) -> Expr:
        # NumPy follows ``.dtype`` until it finds a real one, which would never end.
        if name.startswith("_") or (name == "dtype" and self._text.endswith(".dtype")):
            raise AttributeError(name)
        return Expr(f"{_operand(self)}.{name}", lambda: getattr(self.eval(), name))

    def __getitem__(self, key: Any) -> Expr:
        return Expr(f"{_operand(self)}[{_subscript(key)}]", lambda: self.eval()[eval(key)])

    def __call__(self, *args: Any) -> Expr:
        return Expr(f"{self}({', '.join(map(_text, args))})", lambda: self.eval()(*eval(args)))

    def __neg__(self) -> Expr:
        return Expr(f"-{_operand(self)}", lambda: -self.eval(), True)

    # Python's own ``if``, ``range`` and ``for`` need the value at once.
    def __bool__(self) -> bool:
        return bool(self.eval())

    def __index__(self) -> int:
        return operator.index(self.eval())

    def __len__(self) -> int:
        return len(self.eval())

    def __iter__(self) -> Iterator[Expr]:
        return (self[i] for i in range(len(self)))


class Comparison(Expr):
    def __init__(self, left: Any, name: str, right: Any) -> None:
        compare, (symbol, self._opposite) = getattr(operator, name), _COMPARISONS[name]
        text = f"{_text(left)} {symbol} {_text(right)}"
        super().__init__(text, lambda: compare(eval(left), eval(right)), True)
        self._sides = left, right

    def _actual(self) -> str:
        return f" {self._opposite} ".join(map(_text, eval(self._sides)))


_COMPARISONS = {
    "eq": ("==", "!="),
    "ne": ("!=", "=="),
    "lt": ("<", ">="),
    "le": ("<=", ">"),
    "gt": (">", "<="),
    "ge": (">=", "<"),
}
_ARITHMETIC = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "floordiv": "//",
    "mod": "%",
    "pow": "**",
    "lshift": "<<",
    "rshift": ">>",
    "and": "&",
    "or": "|",
    "xor": "^",
}


def _bind_comparison(name: str) -> None:
    setattr(Expr, f"__{name}__", lambda a, b: Comparison(a, name, b))


def _bind_arithmetic(name: str) -> None:
    function = getattr(operator, f"__{name}__")

    def method(a: Any, b: Any) -> Expr:
        text = f"{_operand(a)} {_ARITHMETIC[name]} {_operand(b)}"
        return Expr(text, lambda: function(eval(a), eval(b)), True)

    setattr(Expr, f"__{name}__", method)
    setattr(Expr, f"__r{name}__", lambda a, b: method(b, a))


for _name in _COMPARISONS:
    _bind_comparison(_name)
for _name in _ARITHMETIC:
    _bind_arithmetic(_name)


def _text(value: Any) -> str:
    if isinstance(value, type):
        return value.__name__
    return repr(value) if isinstance(value, str) else str(value)


def _operand(value: Any) -> str:
    return f"({value})" if isinstance(value, Expr) and value._is_compound else _text(value)


def _subscript(key: Any) -> str:
    if not isinstance(key, slice):
        return _text(key)
    parts = ("" if part is None else _text(part) for part in (key.start, key.stop, key.step))
    return ":".join(parts).removesuffix(":")


def eval(exp: Any) -> Any:
    """Returns the value of an expression, or of each in a tuple or list. A value stays as it is."""
    if isinstance(exp, Expr):
        return exp.eval()
    if isinstance(exp, slice):
        return slice(*eval((exp.start, exp.stop, exp.step)))
    return type(exp)(map(eval, exp)) if type(exp) in (tuple, list) else exp


def make_variable(value: Any, name: str) -> Expr:
    """Returns ``value`` as an expression that messages call ``name``."""
    return Expr(name, lambda: value)


def prod(xs: Any) -> Any:
    """Returns the product of sizes, as in ``prod(x.shape[1:]) == W.shape[1]``."""
    if isinstance(xs, Expr) or any(isinstance(x, Expr) for x in xs):
        return make_variable(math.prod, "prod")(xs)
    return math.prod(xs)


def expect(*bool_exprs: Any) -> None:
    """Raises ``InvalidType`` for the first of the conditions that is false.

    >>> from nnkit.utils import type_check
    >>> class Determinant(nnkit.FunctionNode):
    ...     def check_type_forward(self, in_types):
    ...         (x,) = in_types
    ...         type_check.expect(x.ndim == 2, x.shape[0] == x.shape[1])
    >>> try:
    ...     Determinant().apply((np.ones((2, 3)),))
    ... except type_check.InvalidType as error:
    ...     print(error)
    Determinant: the inputs fail check_type_forward.
    Expect: in_types[0].shape[0] == in_types[0].shape[1]
    Actual: 2 != 3
    """
    for i, condition in enumerate(bool_exprs):
        text = repr(condition) if isinstance(condition, Expr) else f"condition {i} of expect"
        try:
            holds = bool(condition)
        except IndexError as error:
            raise InvalidType(text, str(error)) from None
        if not holds:
            actual = condition._actual() if isinstance(condition, Comparison) else "False"
            raise InvalidType(text, actual)


def expect_broadcast_shapes(*shape_types: Any) -> None:
    """Raises ``InvalidType`` unless the shapes broadcast together."""
    shapes = eval(shape_types)
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise InvalidType(f"shapes that broadcast: {shape_types}", str(shapes)) from None


def argname(in_types: InputTypes, names: Sequence[str]) -> None:
    """Expects one input for each name, and has messages call them so."""
    if len(in_types) != len(names):
        raise InvalidType(f"{len(names)} inputs ({', '.join(names)})", f"{len(in_types)} inputs")
    for item, name in zip(in_types, names):
        if isinstance(item, Expr):
            item._text = name


class InputTypes(tuple):
    """What ``check_type_forward`` is given. Each item has ``shape``, ``ndim`` and ``dtype``."""

    def size(self) -> Any:
        return len(self)


class NamedInputTypes(InputTypes):
    def size(self) -> Any:
        return make_variable(len(self), "in_types.size()")


def run_check(op: str, check: Callable[[InputTypes], None], arrays: Sequence[Array]) -> None:
    """Runs the ``check_type_forward`` of ``op``."""
    try:
        return check(InputTypes(arrays))
    except (InvalidType, IndexError, AttributeError):
        pass  # An axis that is not there, or a call of ``.eval()``, needs expressions too.
    try:
        check(NamedInputTypes(make_variable(x, f"in_types[{i}]") for i, x in enumerate(arrays)))
    except InvalidType as error:
        message = f"{op}: the inputs fail check_type_forward.\n{error}"
        raise InvalidType(error.expect, error.actual, message) from None
