"""Numbers that depend on the sizes of free axes, as formulas.

A whole number is a polynomial in a normal form, so that ``b * t * 64 // (b * t)`` is seen to be 64.
Its variables are *atoms*: the axes, and whatever is no polynomial, such as ``height // 2``. A
number that depends on no axis is always a plain one.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np

Bounds = tuple[float, float]
_ANYTHING = -math.inf, math.inf

# What an atom can apply to its operands.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "mul", "truediv", "floordiv", "mod")},
    **{name: getattr(np, name) for name in ("minimum", "maximum", "sqrt", "log")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "rint")},
    "pow": np.float_power,
    "float": lambda x: x * 1.0,
    "less": lambda a, b: (a < b) * 1,
    "equal": lambda a, b: (a == b) * 1,
}
_TO_INTEGERS = "floor", "ceil", "rint", "less", "equal"
_TO_FLOATS = "truediv", "sqrt", "log", "pow", "float"


class Undecided(Exception):
    """Code needs a plain number or truth, but it depends on a free axis."""

    def __init__(self, size: Size) -> None:
        self.size = size


@dataclass(frozen=True, order=True)
class Atom:
    """A function of other numbers, or else an ``extent``: the size of a Value along an axis."""

    text: str
    function: str = field(compare=False)
    operands: tuple = field(compare=False)
    bounds: Bounds = field(compare=False)
    axes: frozenset[str] = field(compare=False)
    is_integer: bool = field(default=True, compare=False)


Terms = dict[tuple[Atom, ...], int]


class Size:
    """A sum of products of atoms. A float is always one atom.

    ``==`` tells whether two are the same formula. Other tests raise ``Undecided`` unless they have
    one answer at all sizes, so code that handles a Size cannot mistake it for the example's.
    """

    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to this

    def __init__(self, terms: Terms) -> None:
        self.terms = dict(sorted(terms.items()))
        self.atoms = {atom for atoms in terms for atom in atoms}
        self.axes = frozenset[str]().union(*(atom.axes for atom in self.atoms))
        self.is_integer = all(atom.is_integer for atom in self.atoms)
        self.text = " + ".join(
            "*".join([str(factor)] * (factor != 1 or not atoms) + [atom.text for atom in atoms])
            for atoms, factor in self.terms.items()
        )

    @cached_property
    def bounds(self) -> Bounds:
        parts = [
            reduce(_times, [(factor, factor), *(atom.bounds for atom in atoms)])
            for atoms, factor in self.terms.items()
        ]
        return sum(low for low, _ in parts), sum(high for _, high in parts)

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return type(other) is Size and self.text == other.text

    def __bool__(self) -> bool:
        if self.bounds[0] <= 0 <= self.bounds[1]:
            raise Undecided(self)
        return True

    def __index__(self) -> int:
        raise Undecided(self)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise Undecided(self)


def extent(value: Any, axis: int, text: str, axes: Iterable[str], least: int = 1) -> Any:
    """Returns the size that a Value has along an axis, which follows from these free axes."""
    return Size({(Atom(text, "extent", (value, axis), (least, math.inf), frozenset(axes)),): 1})


def is_free(x: Any) -> bool:
    """Tells whether a number depends on a free axis."""
    return type(x) is Size


def axes_in(numbers: Iterable[Any]) -> tuple[str, ...]:
    """Returns the names of the free axes that any of these depend on."""
    return tuple(sorted({axis for x in numbers if is_free(x) for axis in x.axes}))


def is_integer(x: Any) -> bool:
    return x.is_integer if is_free(x) else isinstance(x, int | np.integer | np.bool_)


def bounds(x: Any) -> Bounds:
    """Returns limits that a number keeps to at all sizes from 1 up."""
    return x.bounds if is_free(x) else (x, x)


def evaluated(x: Any, known: dict[str, Any], default: int | None = None) -> Any:
    """Returns a number, given extents by their texts, or a default. They may be arrays of sizes.

    All that is computed on the way is added to ``known``.
    """
    if not is_free(x):
        return x
    for atom in x.atoms:
        if atom.function == "extent":
            known.setdefault(atom.text, default)
        elif atom.text not in known:
            operands = [evaluated(operand, known, default) for operand in atom.operands]
            known[atom.text] = _FUNCTIONS[atom.function](*map(np.asarray, operands))
    return sum(n * math.prod(known[atom.text] for atom in atoms) for atoms, n in x.terms.items())


def _terms(x: Any) -> Terms:
    return x.terms if is_free(x) else {(): int(x)}


def _number(terms: Mapping[tuple[Atom, ...], int]) -> Any:
    kept = {atoms: factor for atoms, factor in terms.items() if factor}
    return Size(kept) if any(kept) else kept.get((), 0)


def _corners(function: Callable, *limits: Bounds) -> Bounds:
    """Bounds a function that only rises or falls with each operand."""
    with np.errstate(all="ignore"):
        corners = [float(function(*map(np.float64, corner))) for corner in product(*limits)]
    corners = [x for x in corners if not math.isnan(x)]  # of 0 * inf, which others enclose
    return (min(corners), max(corners)) if corners else _ANYTHING


def _times(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _atom(function: str, *operands: Any) -> Any:
    if not any(map(is_free, operands)):
        result = np.asarray(_FUNCTIONS[function](*operands)).item()
        return int(result) if function in _TO_INTEGERS else result
    limits = list(map(bounds, operands))
    divides = function in ("truediv", "floordiv", "mod")
    if function == "equal":
        (low, high), (other_low, other_high) = limits
        span: Bounds = 0, int(low <= other_high and other_low <= high)
    elif (
        (divides and limits[1][0] <= 0)
        or (function == "pow" and limits[0][0] <= 0)
        or (function in ("sqrt", "log") and limits[0][0] < 0)
    ):
        span = _ANYTHING
    elif function == "mod":
        span = 0, limits[1][1]
    elif function == "floordiv":
        span = _corners(lambda a, b: np.floor(a / b), *limits)
    else:
        span = _corners(_FUNCTIONS[function], *limits)
    is_whole = function in _TO_INTEGERS or (
        function not in _TO_FLOATS and all(map(is_integer, operands))
    )
    if span[0] == span[1]:
        return int(span[0]) if is_whole else float(span[0])
    text = f"{function}({', '.join(map(str, operands))})"
    return Size(
        {(Atom(text, function, operands, span, frozenset(axes_in(operands)), is_whole),): 1}
    )


def add(a: Any, b: Any) -> Any:
    if not (is_integer(a) and is_integer(b)):
        return _atom("add", a, b)
    total = Counter(_terms(a))
    total.update(_terms(b))
    return _number(total)


def multiply(a: Any, b: Any) -> Any:
    if not (is_integer(a) and is_integer(b)):
        return _atom("mul", a, b)
    total: Counter = Counter()
    for (left, m), (right, n) in product(_terms(a).items(), _terms(b).items()):
        total[tuple(sorted(left + right))] += m * n
    return _number(total)


def subtract(a: Any, b: Any) -> Any:
    return add(a, multiply(b, -1))


def _long_division(a: Any, b: Size) -> Any:
    """Returns ``a / b`` if that is a polynomial, or else None."""

    def leading(x: Any) -> tuple[tuple[Atom, ...], int]:
        return max(_terms(x).items(), key=lambda term: (len(term[0]), term[0]))

    (divisor, n), quotient = leading(b), 0
    while a != 0:
        atoms, m = leading(a)
        if m % n or not Counter(divisor) <= Counter(atoms):
            return None
        term = _number({tuple((Counter(atoms) - Counter(divisor)).elements()): m // n})
        quotient, a = add(quotient, term), subtract(a, multiply(term, b))
    return quotient


def floor_divide(a: Any, b: Any) -> Any:
    if not (is_integer(a) and is_integer(b)):
        return _atom("float", _atom("floor", _atom("truediv", a, b)))
    if is_free(b):
        if (quotient := _long_division(a, b)) is not None:
            return quotient
        is_less = bounds(a)[0] >= 0 and bounds(subtract(b, a))[0] > 0
        return 0 if is_less else _atom("floordiv", a, b)
    if b < 0:
        return floor_divide(multiply(a, -1), -b)
    # What divides evenly comes out, so that like quotients get the same text.
    whole = {atoms: n // b for atoms, n in _terms(a).items() if not (atoms and n % b)}
    return add(_number(whole), _atom("floordiv", subtract(a, multiply(_number(whole), b)), b))


def remainder(a: Any, b: Any) -> Any:
    rest = subtract(a, multiply(floor_divide(a, b), b))
    return _atom("mod", a, b) if is_free(rest) and rest.is_integer else rest


def power(a: Any, b: Any) -> Any:
    if not is_free(b) and is_integer(b) and 0 <= b <= 8:
        return reduce(multiply, [a] * b, 1)
    return _atom("pow", a, b)


def less(a: Any, b: Any) -> Any:
    """Returns 1 or 0, as ``equal`` does."""
    return _atom("less", subtract(a, b), 0)


def equal(a: Any, b: Any) -> Any:
    return 1 if a == b else _atom("equal", subtract(a, b), 0)


def minimum(a: Any, b: Any) -> Any:
    low, high = bounds(subtract(a, b))
    return a if high <= 0 else b if low >= 0 else _atom("minimum", a, b)


def _encloses(a: Any, b: Any) -> bool:
    """Tells whether ``a`` is a maximum of ``b`` and others, so that sums of layers stay short."""
    alone = [atom for atom in getattr(a, "atoms", ()) if atom.text == a.text]
    parts = [x for atom in alone if atom.function == "maximum" for x in atom.operands]
    return any(x == b or _encloses(x, b) for x in parts)


def maximum(a: Any, b: Any) -> Any:
    low, high = bounds(subtract(a, b))
    if low >= 0 or _encloses(a, b):
        return a
    return b if high <= 0 or _encloses(b, a) else _atom("maximum", *sorted((a, b), key=str))


def as_float(x: Any) -> Any:
    return _atom("float", x) if is_integer(x) else x


def _rounding(function: str) -> Callable[[Any], Any]:
    return lambda x: x if is_integer(x) else _atom(function, x)


def _truncated(x: Any) -> Any:
    return x if is_integer(x) else add(_atom("floor", maximum(x, 0)), _atom("ceil", minimum(x, 0)))


COMPARISONS: dict[str, Callable[..., Any]] = {
    "lt": less,
    "gt": lambda a, b: less(b, a),
    "le": lambda a, b: subtract(1, less(b, a)),
    "ge": lambda a, b: subtract(1, less(a, b)),
    "eq": equal,
    "ne": lambda a, b: subtract(1, equal(a, b)),
}
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": add,
    "sub": subtract,
    "mul": multiply,
    "truediv": lambda a, b: _atom("truediv", a, b),
    "floordiv": floor_divide,
    "mod": remainder,
    "pow": power,
    "neg": lambda x: multiply(x, -1),
    "abs": lambda x: maximum(x, multiply(x, -1)),
}
# The names that Python gives NumPy's functions.
UFUNCS = {"subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv"}
UFUNCS |= {"remainder": "mod", "power": "pow", "negative": "neg", "absolute": "abs"}
UFUNCS |= {"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"}
UFUNCS |= {"equal": "eq", "not_equal": "ne"}
# The functions that keep a formula.
FORMULAS: dict[str, Callable[..., Any]] = {
    **_OPERATORS,
    **COMPARISONS,
    **dict.fromkeys(["min", "minimum"], lambda *xs: reduce(minimum, xs)),
    **dict.fromkeys(["max", "maximum"], lambda *xs: reduce(maximum, xs)),
    **dict.fromkeys(["pos", "item", "float"], lambda x: x),
    **{name: _rounding(name) for name in ("floor", "ceil", "rint")},
    "round": _rounding("rint"),
    "int": _truncated,
    "prod": lambda *xs: reduce(multiply, xs),
    "sqrt": lambda x: _atom("sqrt", x),
    "log": lambda x: _atom("log", x),
}


def _method(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Size, *others: Any) -> Any:
        if not all(isinstance(x, Size | int | float | np.number) for x in others):
            raise Undecided(self)
        return function(*others, self) if reflected else function(self, *others)

    return method


for _name, _function in _OPERATORS.items():
    setattr(Size, f"__{_name}__", _method(_function))
    setattr(Size, f"__r{_name}__", _method(_function, reflected=True))
for _name in "lt", "gt", "le", "ge":
    setattr(Size, f"__{_name}__", _method(COMPARISONS[_name]))
