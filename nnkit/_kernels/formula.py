"""Reading an elementwise formula as a list of steps, for a device to run in one pass.

A formula is a function ``(xp, *operands)``. It may use the arithmetic operators, ``abs``, ``**``
with an exponent that ``is_simple_power``, comparisons, ``&``, ``|`` and ``~`` on
their results, the functions of ``xp`` in ``OPERATIONS``, and this module's own, such as ``erf``.
Those in ``ALONG_ROWS`` are not elementwise: they read whole lines of the last axis.
"""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from nnkit._kernels.reference import activation
from nnkit._kernels.reference import erf as reference
from nnkit._kernels.reference import softmax as lines
from nnkit._kernels.reference.activation import ACTIVATIONS

Formula: TypeAlias = Callable[..., Any]

_MOST_STEPS, _MOST_OPERANDS = 40, 16  # of one program

OPERATIONS = (
    *("copy", "negative", "absolute", "sign", "sqrt", "exp", "expm1", "log", "log1p"),
    *("add", "subtract", "multiply", "divide", "maximum", "minimum"),
    *("log2", "log10", "power", "fmod", "rint", "sinh", "cosh", "arctanh"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
    *("less", "less_equal", "equal", "where", "clip"),
)


def is_simple_power(exponent: float) -> bool:
    """Tells whether a few products, roots and a reciprocal make this power."""
    return 0 < abs(exponent) <= 4 and 4 * exponent % 1 == 0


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
        whole, quarters = divmod(int(4 * abs(exponent)), 4)
        x = self
        if quarters and exponent != 0.5:  # unlike a root, it drops the signs of 0 and infinity
            x = Term("where", x == -math.inf, math.inf, x + 0)
        root = Term("sqrt", x)
        factors = [x] * whole + [root] * (quarters // 2) + [Term("sqrt", root)] * (quarters % 2)
        power = functools.reduce(operator.mul, factors)
        return power if exponent > 0 else 1 / power

    def __bool__(self) -> bool:
        raise TypeError("A formula cannot branch on its operands. Use xp.where.")


_XP = SimpleNamespace(**{name: functools.partial(Term, name) for name in OPERATIONS})


def operation(name: str, definition: Formula) -> Formula:
    """Returns a formula that NumPy lacks, and that a program has as one step."""

    @functools.wraps(definition)
    def formula(xp: Any, *operands: Any) -> Any:
        return Term(name, *operands) if xp is _XP else definition(xp, *operands)

    formula.__name__ = name
    return formula


def add(xp: Any, a: Any, b: Any) -> Any:
    return a + b


def subtract(xp: Any, a: Any, b: Any) -> Any:
    return a - b


def multiply(xp: Any, a: Any, b: Any) -> Any:
    return a * b


def divide(xp: Any, a: Any, b: Any) -> Any:
    return a / b


def square(xp: Any, x: Any) -> Any:
    return x * x


def absolute(xp: Any, x: Any) -> Any:
    return abs(x)


def clip(xp: Any, x: Any, low: Any, high: Any) -> Any:
    return xp.clip(x, low, high)


def choose(xp: Any, x: Any, y: Any, mask: Any) -> Any:
    return xp.where(mask, x, y)


erf = operation("erf", lambda xp, x: reference.erf(x))
erfc = operation("erfc", lambda xp, x: reference.erfc(x))
normalize = operation("normalize", lambda xp, x, center, scale, shift: (x - center) * scale + shift)
relu = operation("relu", lambda xp, x: xp.maximum(x, 0))
_STEPS = ("sigmoid", "tanh", "silu", "gelu", "leaky_relu", "elu")
sigmoid, tanh, silu, gelu, leaky_relu, elu = (
    operation(name, ACTIVATIONS[name].value) for name in _STEPS
)
sigmoid_grad, tanh_grad, silu_grad, gelu_grad, leaky_relu_grad, elu_grad = (
    operation(f"{name}_grad", ACTIVATIONS[name].grad) for name in _STEPS
)
relu_grad = operation("relu_grad", lambda xp, y, gy: xp.where(y > 0, gy, 0))
clip_grad = operation(
    "clip_grad", lambda xp, x, gy, low, high: xp.where((x > low) & (x < high), gy, 0)
)
softplus = operation("softplus", lambda xp, x: xp.maximum(x, 0) + xp.log1p(xp.exp(-abs(x))))
tanh_gelu = operation("tanh_gelu", activation.tanh_gelu)
tanh_gelu_grad = operation("tanh_gelu_grad", activation.tanh_gelu_grad)
hard_swish = operation(
    "hard_swish",
    lambda xp, x: xp.maximum(x, -3) * xp.clip(x * (1 / 6) + 0.5, 0, 1),  # never -inf * 0
)
hard_swish_grad = operation(
    "hard_swish_grad",
    lambda xp, x, gy: xp.where(x <= -3, 0, xp.where(x >= 3, gy, gy * (x * (1 / 3) + 0.5))),
)


def _along_rows(name: str, definition: Formula) -> Formula:
    """``operation``, along the last axis. It reads rows that the program has laid out itself."""
    step = operation(name, definition)

    @functools.wraps(step)
    def formula(xp: Any, *operands: Any) -> Any:
        is_input = [xp is _XP and x.name == "input" for x in operands]
        return step(xp, *[xp.copy(x) if copies else x for x, copies in zip(operands, is_input)])

    return formula


softmax = _along_rows("softmax", lambda xp, x: lines.softmax(x, -1, False))
log_softmax = _along_rows("log_softmax", lambda xp, x: lines.softmax(x, -1, True))
softmax_grad = _along_rows("softmax_grad", lambda xp, y, gy: lines.softmax_grad(y, gy, -1, False))
log_softmax_grad = _along_rows(
    "log_softmax_grad", lambda xp, y, gy: lines.softmax_grad(y, gy, -1, True)
)
ALONG_ROWS = frozenset([softmax, log_softmax, softmax_grad, log_softmax_grad])


class Call(NamedTuple):
    """A formula applied to the values of a ``Chain`` at these places, and then to some numbers."""

    formula: Formula
    arguments: tuple[int, ...]
    numbers: tuple[float, ...] = ()


class Chain(NamedTuple):
    """A formula made of formulas. Its values are its inputs, and then the results of its calls."""

    inputs: int
    calls: tuple[Call, ...]

    def __call__(self, xp: Any, *operands: Any) -> Any:
        values = list(operands)
        for formula, arguments, numbers in self.calls:
            values.append(formula(xp, *[values[i] for i in arguments], *numbers))
        return values[-1]


class Step(NamedTuple):
    operation: str
    result: int
    arguments: tuple[int, ...]


class Steps(NamedTuple):
    """Steps on numbered slots: the results, then the inputs, constants and temporaries."""

    inputs: int
    constants: list[float]
    steps: list[Step]
    results: int


def steps_of(*formulas: Formula) -> Steps:
    """Traces formulas of the same operands. What they have in common is computed once.

    Temporaries share slots, so that few of them need be in cache.
    """
    count = getattr(formulas[0], "inputs", 0) or len(inspect.signature(formulas[0]).parameters) - 1
    inputs = [Term("input", i) for i in range(count)]
    # A value's key is ("input", i), ("constant", its digits), or an operation and its arguments.
    constants: dict[tuple, float] = {}
    terms: dict[tuple, tuple] = {}  # the arguments of each, which come before it

    def visit(term: Term | float) -> tuple:
        if not isinstance(term, Term):
            key: tuple = ("constant", float(term).hex())
            constants[key] = term
        elif term.name == "input":
            key = (term.name, *term.arguments)
        else:
            key = (term.name, *map(visit, term.arguments))
            terms.setdefault(key, key[1:])
        return key

    results: dict[tuple, int] = {}
    for slot, formula in reversed(list(enumerate(formulas))):  # only the last step writes slot 0
        is_old = (key := visit(formula(_XP, *inputs))) in results or key not in terms
        if is_old or (slot == 0 and key != next(reversed(terms))):
            copied, key = key, ("copy", key, slot)
            terms[key] = (copied,)
        results[key] = slot

    slots = {key: i for i, key in enumerate([*map(visit, inputs), *constants], len(formulas))}
    first = len(formulas) + len(slots)
    last_use = {each: i for i, arguments in enumerate(terms.values()) for each in arguments}
    free = list(reversed(range(first, first + len(terms))))
    steps = []
    for i, (key, arguments) in enumerate(terms.items()):
        free += {slots[each] for each in arguments if slots[each] >= first and last_use[each] == i}
        slots[key] = results[key] if key in results else free.pop()
        steps.append(Step(key[0], slots[key], tuple(slots[each] for each in arguments)))
    return Steps(count, list(constants.values()), steps, len(formulas))


@functools.lru_cache(maxsize=1024)
def fits_program(*formulas: Formula) -> bool:
    """Tells whether formulas are short enough to run in one pass."""
    inputs, constants, steps, results = steps_of(*formulas)
    return len(steps) <= _MOST_STEPS and results - 1 + inputs + len(constants) <= _MOST_OPERANDS
