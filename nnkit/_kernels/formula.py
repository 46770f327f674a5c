"""Reading an elementwise formula as a list of steps, for a device to run in one pass.

A formula is a function ``(xp, *operands)``. It may use the arithmetic operators, ``abs``, ``**``
with an exponent that ``is_simple_power``, comparisons, ``&``, ``|`` and ``~`` on
their results, the functions of ``xp`` in ``OPERATIONS``, and this module's ``erf``.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from nnkit._kernels.reference import erf as reference

Formula: TypeAlias = Callable[..., Any]

OPERATIONS = (
    *("copy", "negative", "absolute", "sign", "sqrt", "exp", "expm1", "log", "log1p"),
    *("add", "subtract", "multiply", "divide", "maximum", "minimum"),
    *("less", "less_equal", "equal", "where", "clip"),
)


def is_simple_power(exponent: float) -> bool:
    """Tells whether a few products, a root and a reciprocal make this power."""
    return 0 < abs(exponent) <= 4 and 2 * exponent % 1 == 0


def _operator(name: str, swapped: bool = False) -> Any:
    return lambda a, b: Term(name, b, a) if swapped else Term(name, a, b)


class Term:
    """An operation on terms and numbers. A truth value is the number 1 or 0."""

    def __init__(self, name: str, *arguments: Term | float) -> None:
        self.name, self.arguments = name, arguments

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __eq__, __and__, __or__ = _operator("equal"), _operator("multiply"), _operator("maximum")

    def __ne__(self, other: Any) -> Any:
        return ~Term("equal", self, other)

    def __neg__(self) -> Term:
        return Term("negative", self)

    def __abs__(self) -> Term:
        return Term("absolute", self)

    def __invert__(self) -> Term:
        return Term("equal", self, 0)

    def __pow__(self, exponent: float) -> Term:
        assert is_simple_power(exponent)
        whole, half = divmod(abs(exponent), 1)
        factors = [self] * int(whole) + [Term("sqrt", self)] * bool(half)
        power = functools.reduce(operator.mul, factors)
        return power if exponent > 0 else 1 / power

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on its operands. Use xp.where.")


_XP = SimpleNamespace(**{name: functools.partial(Term, name) for name in OPERATIONS})


def erf(xp: Any, x: Any) -> Any:
    """The formula of the error function, which NumPy lacks."""
    return Term("erf", x) if xp is _XP else reference.erf(x)


class Step(NamedTuple):
    operation: str
    result: int
    arguments: tuple[int, ...]


class Steps(NamedTuple):
    """Steps on numbered slots: 0 is the result, then come the inputs, constants and temporaries."""

    inputs: int
    constants: list[float]
    steps: list[Step]


def steps_of(formula: Formula) -> Steps:
    """Traces a formula. Temporaries share slots, so that few of them need be in cache."""
    inputs = [Term("input") for _ in range(formula.__code__.co_argcount - 1)]
    result = formula(_XP, *inputs)
    terms: dict[int, Term] = {}  # by id, each after its arguments
    constants: dict[int, float] = {}

    def visit(term: Term | float) -> None:
        if not isinstance(term, Term):
            constants[id(term)] = term
        elif term.arguments and id(term) not in terms:
            for argument in term.arguments:
                visit(argument)
            terms[id(term)] = term

    visit(result if result.arguments else Term("copy", result))
    slots = {key: slot for slot, key in enumerate([*map(id, inputs), *constants], 1)}
    last_use = {id(a): i for i, term in enumerate(terms.values()) for a in term.arguments}
    free = list(range(len(slots) + len(terms), len(slots), -1))
    steps = []
    for i, (key, term) in enumerate(terms.items()):
        keys = list(map(id, term.arguments))
        free += {slots[each] for each in keys if each in terms and last_use[each] == i}
        slots[key] = free.pop() if key in last_use else 0
        steps.append(Step(term.name, slots[key], tuple(slots[each] for each in keys)))
    return Steps(len(inputs), list(constants.values()), steps)
