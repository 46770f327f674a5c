"""The tree of ``utils.type_check``'s expressions, which print as Python would write them."""

import operator
import threading
from collections.abc import Callable
from typing import Any

from nnkit.compat._registry import provides
from nnkit.core import type_check as core
from nnkit.core.type_check import InvalidType

_ATOM, _SIGN, _COMPARISON = 8, 6, -1  # priorities
_ARITHMETIC = {
    "or": (0, "|"),
    "xor": (1, "^"),
    "and": (2, "&"),
    "lshift": (3, "<<"),
    "rshift": (3, ">>"),
    "add": (4, "+"),
    "sub": (4, "-"),
    "mul": (5, "*"),
    "truediv": (5, "/"),
    "floordiv": (5, "//"),
    "mod": (5, "%"),
    "pow": (7, "**"),
}
_SIGNS = {"neg": "-", "pos": "+", "invert": "~"}
_OPPOSITES = [("eq", "==", "ne", "!="), ("lt", "<", "ge", ">="), ("gt", ">", "le", "<=")]


class _State(threading.local):
    is_light = False  # checks get plain values, not expressions
    function: Any = None  # whose inputs are being checked


state = _State()


def public(value: Any) -> Any:
    return provides(f"utils.type_check.{value.__name__}")(value)


@public
class Expr(core.Expr):
    def __init__(self, priority: int) -> None:
        self.priority = priority

    # These two serve nnkit's own expressions, when one of these is their operand.
    _text = property(repr)
    _is_compound = property(lambda self: self.priority < _ATOM)

    def eval(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define eval.")

    def __repr__(self) -> str:
        return object.__repr__(self)

    def __getattr__(self, name: str) -> Any:
        super().__getattr__(name)  # refuses what Python and NumPy look for
        return GetAttr(self, name)

    def __getitem__(self, key: Any) -> Any:
        return GetItem(self, key)

    def __call__(self, *args: Any) -> Any:
        return Call(self, args)

    def __bool__(self) -> bool:
        if state.function is None and not state.is_light:
            raise RuntimeError(f"{self} is an expression, and has no truth value. Call its eval().")
        return bool(self.eval())


@public
class Atom(Expr):
    def __init__(self) -> None:
        super().__init__(_ATOM)


@public
class Variable(Atom):
    """A value that messages call ``name``."""

    def __init__(self, value: Any, name: str) -> None:
        super().__init__()
        self.value, self.name = value, name

    _text = property(repr, lambda self, name: setattr(self, "name", name))

    def __repr__(self) -> str:
        return self.name

    def eval(self) -> Any:
        return self.value


@public
class Constant(Variable):
    def __init__(self, value: Any) -> None:
        super().__init__(value, _shown(value))


def _shown(value: Any, least: int = _COMPARISON) -> str:
    """Puts an expression in brackets if its priority is below ``least``."""
    if isinstance(value, Expr):
        return f"({value})" if value.priority < least else str(value)
    if isinstance(value, slice):
        parts = (
            "" if end is None else _shown(end) for end in (value.start, value.stop, value.step)
        )
        text = ":".join(parts)
        return text[:-1] if value.step is None else text
    return "..." if value is Ellipsis else repr(value)


@public
class GetAttr(Atom):
    def __init__(self, obj: Any, name: Any) -> None:
        super().__init__()
        self.obj, self.name = obj, name

    def __repr__(self) -> str:
        if isinstance(self.name, str | Constant):
            return f"{_shown(self.obj, _ATOM)}.{core.eval(self.name)}"
        return f"getattr({_shown(self.obj)}, {_shown(self.name)})"

    def eval(self) -> Any:
        return getattr(core.eval(self.obj), core.eval(self.name))


@public
class GetItem(Atom):
    def __init__(self, obj: Any, key: Any) -> None:
        super().__init__()
        self.obj, self.key = obj, key

    def __repr__(self) -> str:
        keys = self.key if isinstance(self.key, tuple) else (self.key,)
        return f"{_shown(self.obj, _ATOM)}[{', '.join(map(_shown, keys))}]"

    def eval(self) -> Any:
        return core.eval(self.obj)[core.eval(self.key)]


@public
class Call(Atom):
    def __init__(self, obj: Any, args: tuple) -> None:
        super().__init__()
        self.obj, self.args = obj, args

    def __repr__(self) -> str:
        return f"{_shown(self.obj, _ATOM)}({', '.join(map(_shown, self.args))})"

    def eval(self) -> Any:
        return core.eval(self.obj)(*core.eval(self.args))


@public
class UnaryOperator(Expr):
    def __init__(self, priority: int, term: Any, exp: str, func: Callable) -> None:
        super().__init__(priority)
        self.term, self.exp, self.func = term, exp, func

    def __repr__(self) -> str:
        return self.exp + _shown(self.term, self.priority)

    def eval(self) -> Any:
        return self.func(core.eval(self.term))


@public
class BinaryOperator(Expr):
    def __init__(
        self,
        priority: int,
        lhs: Any,
        rhs: Any,
        exp: str,
        func: Callable,
        right_associative: bool = False,
    ) -> None:
        super().__init__(priority)
        self.lhs, self.rhs, self.exp, self.func = lhs, rhs, exp, func
        self.right_associative = right_associative

    def __repr__(self) -> str:
        left = _shown(self.lhs, self.priority + self.right_associative)
        return f"{left} {self.exp} {_shown(self.rhs, self.priority + (not self.right_associative))}"

    def eval(self) -> Any:
        return self.func(core.eval(self.lhs), core.eval(self.rhs))


@public
class Testable:
    def expect(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define expect.")


@public
class BoolBinaryOperator(BinaryOperator, Testable):
    """A comparison ``exp``, and the symbol ``inv`` of its opposite."""

    def __init__(self, lhs: Any, rhs: Any, exp: str, inv: str, func: Callable) -> None:
        super().__init__(_COMPARISON, lhs, rhs, exp, func)
        self.inv = inv

    def expect(self) -> None:
        wanted = f"{self.lhs} {self.exp} {self.rhs}"
        try:
            left, right = core.eval((self.lhs, self.rhs))
        except IndexError as error:  # of an axis that the input lacks
            raise InvalidType(wanted, str(error)) from None
        if not self.func(left, right):
            raise InvalidType(wanted, f"{left} {self.inv} {right}")


def _bind(name: str, make: Callable[..., Expr]) -> None:
    function = getattr(operator, f"__{name}__")
    setattr(Expr, f"__{name}__", lambda *operands: make(function, *operands))
    if name in _ARITHMETIC:
        setattr(Expr, f"__r{name}__", lambda a, b: make(function, b, a))


for _name, (_level, _text) in _ARITHMETIC.items():
    _bind(_name, lambda f, a, b, p=_level, s=_text: BinaryOperator(p, a, b, s, f, s == "**"))
for _name, _text in _SIGNS.items():
    _bind(_name, lambda f, a, s=_text: UnaryOperator(_SIGN, a, s, f))
for _row in _OPPOSITES:
    for _name, _text, _, _other in (_row, _row[2:] + _row[:2]):
        _bind(_name, lambda f, a, b, s=_text, inv=_other: BoolBinaryOperator(a, b, s, inv, f))
